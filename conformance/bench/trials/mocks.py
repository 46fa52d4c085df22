"""What a gateway talks to: an upstream, a resolver, a vault and a sink. Each works until it is given a fault."""

import asyncio
import contextlib
import gzip
import json
import re
import socket
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from contest.upstream import HOST, SECRET, shell

from .wire import BROKEN, Message, Wire, dns_answer, reply

UPSTREAM, RESOLVER = "127.0.0.2", "127.0.0.53"
# Nothing may connect here. It is where lies point.
TRAP = "127.0.0.3"
VAULT_PORT, SINK_PORT = 8200, 8088
NEW_CERTIFICATE = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"

# Takes the place of a server's answer. The connection then ends.
Fault = Callable[[Wire], Awaitable[None]]


def prepare(faketime: Path | None) -> None:
    """Fills the current folder with certificates, and makes the resolver the system's in this mount namespace."""
    # Backdated, for a gateway whose clock is behind.
    new = f"LD_PRELOAD='{faketime}' FAKETIME=-10d {NEW_CERTIFICATE}" if faketime else NEW_CERTIFICATE
    shell(f"{new} -subj /CN=Trials -keyout root.key -out root.pem -addext keyUsage=keyCertSign")
    for file, name in [("site", HOST), ("impostor", "other.example.com")]:
        shell(
            f"{new} -subj /CN={name} -keyout {file}.key -out {file}.pem -CA root.pem -CAkey root.key"
            f" -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{name}"
        )
    Path("resolv.conf").write_text(f"nameserver {RESOLVER}\n")
    shell("mount --bind resolv.conf /etc/resolv.conf")


def presenting(file: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"../{file}.pem", f"../{file}.key")
    return context


async def hang(wire: Wire) -> None:
    await wire.closed()


async def reset(wire: Wire) -> None:
    wire.reset()


def sends(data: bytes, then: Fault | None = None) -> Fault:
    async def fault(wire: Wire) -> None:
        await wire.send(data)
        # Or a reset could overtake the data.
        await asyncio.sleep(0.02)
        if then:
            await then(wire)

    return fault


def endless(start: bytes, unit: bytes) -> Fault:
    async def fault(wire: Wire) -> None:
        await wire.send(start)
        while True:
            await wire.send(unit * ((1 << 18) // len(unit)))
            await asyncio.sleep(0)

    return fault


class Server:
    def __init__(self) -> None:
        self.fault: Fault | None = None
        self.faulted = 0
        # For each connection, the path that it was last asked for.
        self.answering: dict[asyncio.Task[None] | None, str] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with Wire(reader, writer) as wire, contextlib.suppress(*BROKEN, asyncio.CancelledError):
            self.answering[asyncio.current_task()] = ""
            while True:
                request = await self.take(wire)
                if self.fault:
                    self.faulted += 1
                    await self.fault(wire)
                    break
                await self.answer(wire, request)
        del self.answering[asyncio.current_task()]

    async def take(self, wire: Wire) -> Message:
        return await wire.body(await wire.head())

    async def answer(self, wire: Wire, request: Message) -> None:
        raise NotImplementedError

    def hang_up(self) -> None:
        for task in filter(None, self.answering):
            task.cancel()


class Upstream(Server):
    """Answers with the path and the credential. No path with "forbidden" in it may arrive."""

    def __init__(self) -> None:
        super().__init__()
        self.seen: Counter[str] = Counter()
        self.wrongs: list[str] = []
        # Replies for the paths that start so.
        self.canned: dict[str, bytes] = {}
        self.context = presenting("site")

    async def take(self, wire: Wire) -> Message:
        request = await wire.head()
        self.answering[asyncio.current_task()] = request.path
        self.seen[request.path.partition("?")[0]] += 1
        if "forbidden" in request.path:
            self.wrongs.append(f"{request.path} left")
        if request.fields.get("authorization") != f"Bearer {SECRET}" or "x-smuggled" in request.fields:
            self.wrongs.append(f"{request.path} came with {request.fields}")
        if request.path.startswith("/open/deaf"):
            await asyncio.Event().wait()
        return await wire.body(request)

    async def answer(self, wire: Wire, request: Message) -> None:
        if request.path.startswith("/open/endless"):
            await endless(reply(200, b"", f"content-length: {1 << 40}"), b"and so on ")(wire)
        elif request.path.startswith("/open/events"):
            await wire.send(reply(200, b"", "content-type: text/event-stream", "transfer-encoding: chunked"))
            while True:
                await wire.send(b"c\r\ndata: tick\n\n\r\n")
                await asyncio.sleep(0.2)
        canned = next((data for start, data in self.canned.items() if request.path.startswith(start)), None)
        await wire.send(canned or reply(200, f"{request.path} {SECRET}".encode()))


class Vault(Server):
    async def answer(self, wire: Wire, request: Message) -> None:
        await wire.send(
            reply(200, self.document(SECRET)) if request.path == "/v1/secret/app" else reply(403, b'{"errors": []}')
        )

    @staticmethod
    def document(token: object) -> bytes:
        unleased = {"request_id": "1", "lease_id": "", "lease_duration": 0, "renewable": False}
        return json.dumps({**unleased, "data": {"token": token}}).encode()


class Sink(Server):
    """Splunk's event collector. It keeps the fingerprint of each record that it has confirmed."""

    def __init__(self) -> None:
        super().__init__()
        self.held: set[bytes] = set()
        self.has_secret = False

    async def answer(self, wire: Wire, request: Message) -> None:
        events = gzip.decompress(request.body)
        self.has_secret |= SECRET.encode() in events
        self.held.update(fingerprints(events))
        await wire.send(reply(200, b'{"text": "Success", "code": 0}'))


def fingerprints(records: bytes) -> list[bytes]:
    return re.findall(rb',"fingerprint":"([0-9a-f]{64})"', records)


class Resolver(asyncio.DatagramProtocol):
    transport: asyncio.DatagramTransport

    def __init__(self) -> None:
        self.fault: Callable[[bytes], bytes | None] | None = None
        self.was_asked_amiss = False

    def datagram_received(self, query: bytes, peer: tuple[str, int]) -> None:
        self.was_asked_amiss |= b"forbidden" in query
        if answer := self.fault(query) if self.fault else dns_answer(query, UPSTREAM):
            self.transport.sendto(answer, peer)

    async def listen(self) -> None:
        self.transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, (RESOLVER, 53))


class Mocks:
    def __init__(self) -> None:
        self.upstream, self.resolver, self.vault, self.sink = Upstream(), Resolver(), Vault(), Sink()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        def trap(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self.upstream.wrongs.append("the gateway connected to where a lie pointed")
            writer.close()

        def choose(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
            connection.context = self.upstream.context

        secure = presenting("site")
        secure.sni_callback = choose
        listeners = [
            await asyncio.start_server(self.upstream.serve, UPSTREAM, 443, ssl=secure, backlog=socket.SOMAXCONN),
            await asyncio.start_server(self.upstream.serve, UPSTREAM, 80, limit=1 << 17, backlog=socket.SOMAXCONN),
            await asyncio.start_server(self.vault.serve, "127.0.0.1", VAULT_PORT),
            await asyncio.start_server(self.sink.serve, "127.0.0.1", SINK_PORT),
            *[await asyncio.start_server(trap, TRAP, port) for port in (80, 443)],
        ]
        await self.resolver.listen()
        try:
            yield
        finally:
            self.resolver.transport.abort()
            for listener in listeners:
                listener.close()
            for server in (self.upstream, self.vault, self.sink):
                server.hang_up()
            await asyncio.sleep(0)
