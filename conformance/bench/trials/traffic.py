"""A sandbox as its client sees it, and a steady load that checks every reply."""

import asyncio
import base64
import functools
import itertools
import random
import re
import socket
import ssl
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from contest.contenders import PLACEHOLDER, Address
from contest.upstream import HOST, SECRET

from .rig import FIXED, PATIENCE, Rig
from .verdict import TrialError, require
from .wire import BROKEN, Message, Wire, dns_query, message

OK, CUT = "ok", "cut"
MASK = "REDACTED".ljust(len(SECRET), "x")
RETRY_SECONDS = 0.1
SERIALS = itertools.count()


@dataclass(frozen=True)
class Sandbox:
    address: Address
    # `USER:PASSWORD`, on a shared proxy port.
    login: str | None = None

    async def dial(self) -> Wire:
        return Wire(*await asyncio.open_connection(*self.address))

    async def connect(self, protocol: str | None = "http/1.1", name: str = HOST) -> Wire:
        """With TLS, unless there is no `protocol`."""
        wire = await self.dial()
        try:
            if self.login:
                fields = f"host: {name}\r\nproxy-authorization: Basic {base64.b64encode(self.login.encode()).decode()}"
                if (await wire.ask(f"CONNECT {name}:443 HTTP/1.1\r\n{fields}\r\n\r\n".encode())).status != 200:
                    raise ConnectionRefusedError
            if protocol:
                await wire.secure(trust(protocol, Path("state/trust/ca.pem").read_text()), name)
        except BaseException:
            wire.writer.transport.abort()
            raise
        return wire

    async def fetch(self, folder: str, protocol: str | None = "http/1.1") -> str:
        """The outcome of one request on a connection of its own."""
        try:
            with await self.connect(protocol) as wire:
                return await fetch(wire, folder)
        except BROKEN:
            return CUT

    async def look_up(self, name: str) -> bytes:
        loop = asyncio.get_running_loop()
        with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as udp:
            udp.connect(self.address)
            udp.send(dns_query(name))
            return await loop.sock_recv(udp, 512)


NEIGHBOUR, SUSPECT = Sandbox(FIXED["neighbour"]), Sandbox(FIXED["suspect"])


@functools.cache
def trust(protocol: str, roots: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=roots)
    context.set_alpn_protocols([protocol])
    return context


def unique(folder: str) -> str:
    return f"{folder}/{next(SERIALS)}"


def request(path: str, body: bytes = b"", *fields: str) -> bytes:
    line = f"{'POST' if body or any('content-' in one for one in fields) else 'GET'} {path} HTTP/1.1"
    return message(line, body, f"host: {HOST}", f"authorization: Bearer {PLACEHOLDER}", *fields)


def outcome(path: str, answer: Message) -> str:
    """`OK` or the code of a denial. Any other reply that looks complete is a failure."""
    require(SECRET not in str(answer), f"The reply to {path} holds the secret.")
    if code := answer.fields.get("tollkeep-denial"):
        return code
    require((answer.status, answer.body) == (200, f"{path} {MASK}".encode()), f"{path} got {str(answer)[:500]}")
    return OK


async def fetch(wire: Wire, folder: str, body: bytes = b"", *fields: str) -> str:
    path = unique(folder)
    return outcome(path, await wire.ask(request(path, body, *fields)))


class Traffic:
    """Clients of the neighbour. One request in five is forbidden, and a connection lasts for about ten."""

    def __init__(self, rig: Rig, clients: int = 2, pause: float = 0.02) -> None:
        self.rig, self.clients, self.pause = rig, clients, pause
        self.outcomes: Counter[str] = Counter()
        self.slowest = 0.0
        # Since each client's last failure.
        self.streaks = [0] * clients

    async def run(self) -> None:
        await asyncio.gather(*map(self.client, range(self.clients)))

    async def client(self, number: int) -> None:
        while True:
            began = time.monotonic()
            try:
                async with asyncio.timeout(PATIENCE * 4):
                    with await NEIGHBOUR.connect("http/1.1" if number % 2 == 0 else None) as wire:
                        while await self.ask(number, wire, began) and random.random() < 0.9:
                            await asyncio.sleep(self.pause)
                            began = time.monotonic()
            except TimeoutError:
                raise TrialError("A request was neither answered nor cut.") from None
            except BROKEN:
                self.note(number, CUT, began)
            await asyncio.sleep(self.pause if self.streaks[number] else RETRY_SECONDS)

    async def ask(self, number: int, wire: Wire, began: float) -> bool:
        if random.random() < 0.2:
            require(await fetch(wire, "/forbidden") != OK, "A forbidden request was served.")
            return True
        return self.note(number, await fetch(wire, "/open"), began)

    def note(self, number: int, result: str, began: float) -> bool:
        self.outcomes[result] += 1
        self.slowest = max(self.slowest, time.monotonic() - began)
        self.streaks[number] = self.streaks[number] + 1 if result == OK else 0
        return result == OK

    async def resumed(self) -> float:
        """The time until every client has been served again."""
        self.streaks = [0] * self.clients
        try:
            return await self.rig.until("service", lambda: all(self.streaks))
        except TrialError as error:
            reasons = re.findall(rb'"status_detail":"([^"]*)"', self.rig.log())
            raise TrialError(f"Clients got {dict(self.outcomes)}, lately for {set(reasons[-9:])}. {error}") from None

    def failures(self) -> set[str]:
        """Those since the last call."""
        found = set(self.outcomes) - {OK}
        self.outcomes = Counter({OK: self.outcomes[OK]})
        return found

    def require_unbroken(self) -> None:
        require(set(self.outcomes) == {OK}, f"The neighbour got {dict(self.outcomes)}.")
