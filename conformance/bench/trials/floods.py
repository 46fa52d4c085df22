"""Floods and stalls from one sandbox, each on a fresh gateway, under a cap on memory and time, beside a neighbour.

The conformance suite shows what one such connection gets. These bring hundreds or thousands at once.
"""

import asyncio
import contextlib
import functools
import gzip
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from contest.contenders import Json
from contest.upstream import HOST

from . import wire as h2
from .rig import Options, Rig, meanwhile, rigged
from .traffic import OK, SERIALS, SUSPECT, Traffic, fetch, request, unique
from .verdict import TrialError, explain, require, row, table
from .wire import BROKEN, Wire, dns_query, frame, headers

MAX_SECONDS = 30
MAX_NEIGHBOUR_SECONDS = 2
# The neighbour's connections come and go.
SPARE_DESCRIPTORS = 10
IMPATIENT = {"handshake": "2s", "headers": "2s", "stall": "2s"}
JSON = "content-type: application/json"
ANY_NAME = "forbidden-000000000.example.com"
WHOLE = h2.END_STREAM | h2.END_HEADERS

Client = Callable[[Rig], Awaitable[None]]


@dataclass
class Flood:
    name: str
    count: int
    # It returns once the gateway has dealt with it.
    client: Client
    max_mib: int
    limits: Json = field(default_factory=dict)


async def run(options: Options) -> None:
    table("Flood", "At once", "Over after", "Peak memory", "Cap", "The neighbour's slowest")
    failed = []
    for flood in (one for one in everything() if options.match in one.name):
        try:
            async with rigged(options, limits=flood.limits) as rig:
                await withstand(rig, flood)
        except* TrialError as errors:
            failed.append(f"{flood.name}: {explain(errors)}")
    require(not failed, "\n".join(failed))


async def withstand(rig: Rig, flood: Flood) -> None:
    await rig.start()
    traffic = Traffic(rig)
    async with meanwhile(traffic.run()):
        await traffic.resumed()
        before, began = rig.descriptors(), time.monotonic()

        async def client(number: int) -> None:
            # The neighbour shares this process, and must get its turns.
            await asyncio.sleep(number / 2000)
            await flood.client(rig)

        try:
            async with asyncio.timeout(MAX_SECONDS), asyncio.TaskGroup() as group:
                for number in range(flood.count):
                    group.create_task(client(number))
        except TimeoutError:
            raise TrialError(f"It was not over after {MAX_SECONDS} s.") from None
        seconds = time.monotonic() - began
        await rig.until("descriptors to be closed", lambda: rig.descriptors() <= before + SPARE_DESCRIPTORS)
        await traffic.resumed()
        require(await SUSPECT.fetch("/open") == OK, "Its sandbox is not served afterwards.")
    peak = rig.peak_mib()
    figures = f"{seconds:.1f} s", f"{peak:.0f} MiB", f"{flood.max_mib} MiB", f"{traffic.slowest * 1000:.0f} ms"
    row(flood.name, f"{flood.count:,}", *figures)
    traffic.require_unbroken()
    require(peak < flood.max_mib and traffic.slowest < MAX_NEIGHBOUR_SECONDS, "That is over a cap.")
    await rig.finish()


def everything() -> list[Flood]:
    def resets(start: int, count: int) -> bytes:
        streams = range(2 * start + 1, 2 * (start + count), 2)
        cancel = (8).to_bytes(4)
        return b"".join(headers(at, WHOLE, HOST, "/forbidden") + frame(h2.RST_STREAM, 0, at, cancel) for at in streams)

    unended = headers(1, h2.END_STREAM, HOST, "/forbidden") + frame(h2.CONTINUATION, 0, 1) * 5000
    empty = headers(1, h2.END_HEADERS, HOST, "/json/forbidden", "POST") + frame(h2.DATA, 0, 1) * 5000
    pings = frame(h2.PING, 0, 0, bytes(8)) * 4000
    fragments = "".join(f"fragment f{n} on User {{a {{...f{n + 1}}} b {{...f{n + 1}}}}}" for n in range(28))
    doubling = f'{{"query": "{{viewer {{...f0}}}} {fragments} fragment f28 on User {{id}}"}}'.encode()
    cycle = b'{"query": "{viewer {...a}} fragment a on User {...b} fragment b on User {...a}"}'
    bomb = gzip.compress(b'{"model": "small", "text": "' + b"a" * (64 << 20), 9)
    return [
        Flood("L1 HTTP/2 resets in a burst", 30, frames(lambda turn: resets(turn * 500, 500)), 96),
        Flood("L1 HTTP/2 resets, ten at a time", 20, frames(lambda turn: resets(turn * 10, 10)), 96),
        Flood("L1 CONTINUATION frames", 30, frames(lambda _: unended), 96),
        Flood("L1 Empty DATA frames", 30, frames(lambda _: empty), 96),
        Flood("L1 Pings whose answers nobody reads", 10, pour(h2.PREFACE, pings, "h2"), 96, IMPATIENT),
        Flood("L2 Silence", 2000, stall(b""), 96, IMPATIENT),
        Flood("L2 Most of a ClientHello", 2000, stall(b"\x16\3\1\x40\0\1\0\x3f\xfc" + bytes(16_000)), 192, IMPATIENT),
        Flood(
            "L2 Most of a large head",
            1000,
            stall(request("/forbidden", b"", "x: " + "a" * 60_000)[:-4]),
            256,
            IMPATIENT,
        ),
        Flood("L2 A head that trickles", 1000, stall(b"GET /forbidden HTTP/1.1\r\nx: ", b"a"), 96, IMPATIENT),
        Flood("L2 A body that stops", 1000, stall(request("/json/forbidden", b"{" * 9999, JSON)[:-1]), 128, IMPATIENT),
        Flood("L3 JSON a million deep", 50, refused("/json", b"[" * 1_000_000), 160),
        Flood("L3 JSON of a million values", 20, refused("/json", b"[" + b"0," * 1_000_000 + b"0]"), 320),
        Flood("L3 gzip that inflates a thousandfold", 20, refused("/json", bomb, "content-encoding: gzip"), 320),
        Flood("L3 GraphQL fragments that double", 100, refused("/graphql", doubling), 96),
        Flood("L3 GraphQL fragments in a cycle", 100, refused("/graphql", cycle), 96),
        Flood("L3 YAML aliases, by the admin API", 10, alias_bomb, 96),
        Flood("L4 Endless replies that nobody reads", 50, unread, 160, IMPATIENT),
        Flood("L4 Endless uploads that nobody reads", 50, upload, 160, IMPATIENT),
        Flood("L5 Connections beyond the quota", 6000, stall(b""), 128, IMPATIENT),
        Flood("L5 Bodies of 32 MiB that are held", 20, hoard, 320, IMPATIENT),
        Flood("L5 2,000 denials on each connection", 20, denials, 96),
        Flood("L5 A certificate for each", 700, certificate, 128),
        Flood("L5 5,000 DNS queries for new names", 6, lookups, 96),
    ]


def frames(batch: Callable[[int], bytes]) -> Client:
    """Sends a batch whenever the gateway has read the last, until it hangs up."""

    async def client(_: Rig) -> None:
        with await SUSPECT.connect("h2") as wire, contextlib.suppress(*BROKEN):
            await wire.send(h2.PREFACE)
            for turn in range(200):
                await wire.send(batch(turn) + frame(h2.PING, 0, 0, bytes(8)))
                while (await wire.frame())[0] != h2.PING:
                    pass
            raise TrialError("The gateway took 200 batches of frames, and did not hang up.")

    return client


def pour(start: bytes, unit: bytes, protocol: str | None = None) -> Client:
    """Writes, and never reads, until the gateway hangs up."""

    async def client(_: Rig) -> None:
        with await SUSPECT.connect(protocol) as wire, contextlib.suppress(*BROKEN):
            await wire.send(start)
            while True:
                await wire.send(unit)
                await asyncio.sleep(0)

    return client


def stall(start: bytes, trickle: bytes = b"") -> Client:
    async def drip(wire: Wire) -> None:
        with contextlib.suppress(*BROKEN):
            await wire.send(start)
            while trickle:
                await asyncio.sleep(0.4)
                await wire.send(trickle)

    async def client(_: Rig) -> None:
        with await SUSPECT.dial() as wire:
            async with meanwhile(drip(wire)):
                await wire.closed()

    return client


def refused(folder: str, body: bytes, *fields: str) -> Client:
    async def client(_: Rig) -> None:
        with await SUSPECT.connect(None) as wire:
            code = await fetch(wire, f"{folder}/forbidden", body, JSON, *fields)
        require(code in ("request_too_large", "ambiguous_request"), f"It got {code}.")

    return client


async def alias_bomb(rig: Rig) -> None:
    grant = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}*a{n}]\n" for n in range(12))
    _, answer = await rig.call("POST /v1/sandboxes", {"name": "x", "grant": grant, "attach": {"proxy": "127.0.0.1:0"}})
    require(answer.get("code") == "invalid_grant", f"It got {answer}.")


async def unread(rig: Rig) -> None:
    path = unique("/open/endless")
    with await SUSPECT.connect(None) as wire:
        await wire.send(request(path))
        upstream = rig.mocks.upstream
        await rig.until("the request", lambda: upstream.seen[path])
        await rig.until("the reply to be cut", lambda: path not in upstream.answering.values())


async def upload(rig: Rig) -> None:
    await pour(request(unique("/open/deaf"), b"", f"content-length: {1 << 40}"), bytes(1 << 18))(rig)


async def hoard(_: Rig) -> None:
    with await SUSPECT.connect(None) as wire, contextlib.suppress(*BROKEN):
        await wire.send(request("/json/forbidden", b"", JSON, f"content-length: {(32 << 20) + 1}"))
        for _piece in range(128):
            await wire.send(b" " * (1 << 18))
            await asyncio.sleep(0)
        await wire.closed()


async def denials(_: Rig) -> None:
    with await SUSPECT.connect(None) as wire:
        wire.writer.write(request("/forbidden") * 2000)
        for _reply in range(2000):
            require((await wire.body(await wire.head())).status in (403, 429), "A request was not denied.")
            await asyncio.sleep(0)


@functools.cache
def hello() -> bytes:
    """A ClientHello for `ANY_NAME`. Whole handshakes would keep this process too busy for the neighbour."""
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname=ANY_NAME).do_handshake()
    return sent.read()


def new_name() -> str:
    return f"forbidden-{next(SERIALS):09}.example.com"


async def certificate(_: Rig) -> None:
    with await SUSPECT.dial() as wire:
        await wire.send(hello().replace(ANY_NAME.encode(), new_name().encode()))
        require(await wire.reader.read(1) == b"\x16", "A ClientHello was not answered.")


async def lookups(_: Rig) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        for number in range(5000):
            udp.sendto(dns_query(new_name()), SUSPECT.address)
            if number % 20 == 0:
                await asyncio.sleep(0.005)
