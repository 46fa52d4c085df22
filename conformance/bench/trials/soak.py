"""A long, light, mixed load with sandbox churn, reloads and rotations. Memory and descriptors must end flat."""

import asyncio
import gzip
import random
import statistics
import time
from collections.abc import Awaitable, Callable

from contest.contenders import PLACEHOLDER
from contest.upstream import HOST, SECRET, api_text

from . import wire as h2
from .churn import Churn
from .rig import FROM_VAULT, SINK, Options, meanwhile, rigged
from .traffic import MASK, OK, SUSPECT, Traffic, fetch, request, unique
from .verdict import TrialError, require, row, table
from .wire import BROKEN, reply

STAGES = 5
# Between the medians of the second stage and the last. In the first, caches fill.
MAX_GROWTH_MIB, MAX_MORE_DESCRIPTORS = 3, 4
JSON = "content-type: application/json"


async def run(options: Options) -> None:
    audit = {"rotate_at": "4MiB", **SINK}
    async with rigged(options, FROM_VAULT, audit=audit, limits={"handshake": "3s", "headers": "3s"}) as rig:
        bulk = gzip.compress(api_text(1 << 18) + SECRET.encode())
        rig.mocks.upstream.canned = {"/open/bulk": reply(200, bulk, "content-encoding: gzip")}
        await rig.start()

        async def reload() -> None:
            require(await rig.reload(), f"A reload was refused:\n{rig.said()[-2000:]}")

        traffic, churn = Traffic(rig, pause=0.1), Churn(rig, pause=0.45, keep_every=0)
        chores = {bodies: 1, http2: 1, download: 2, abandon: 1, stall: 0.1, lookup: 0.2, reload: 20}
        table("Minutes", "Resident, MiB", "Descriptors", "CPU, % of a core", "Requests so far", "Sandboxes so far")
        memory, files = [], []
        async with meanwhile(traffic.run(), churn.run(), *(every(*chore) for chore in chores.items())):
            for stage in range(STAGES):
                samples, busy, span = [], rig.usage.cpu_seconds(), options.minutes * 60 / STAGES
                end = time.monotonic() + span
                while time.monotonic() < end:
                    await asyncio.sleep(1)
                    rig.require_alive()
                    samples.append((rig.usage.resident_kib() / 1024, rig.descriptors()))
                memory.append(statistics.median(mib for mib, _ in samples))
                files.append(statistics.median(count for _, count in samples))
                minutes = f"{stage * span / 60:g} to {(stage + 1) * span / 60:g}"
                share = f"{(rig.usage.cpu_seconds() - busy) / span * 100:.1f}"
                totals = f"{len(rig.mocks.upstream.seen):,}", f"{len(churn.states):,}"
                row(minutes, f"{memory[-1]:.1f}", f"{files[-1]:.0f}", share, *totals)
            await churn.finish()
        traffic.require_unbroken()
        require(churn.repeated == 0, "An admin call had to be repeated.")
        print(f"\nThe sink has all {await rig.finish():,} records.")
    require(memory[-1] - memory[1] <= MAX_GROWTH_MIB, f"Memory grew by over {MAX_GROWTH_MIB} MiB.")
    require(files[-1] - files[1] <= MAX_MORE_DESCRIPTORS, f"Descriptors grew by over {MAX_MORE_DESCRIPTORS}.")


async def every(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await asyncio.sleep(random.uniform(0, 2 * seconds))
        try:
            await chore()
        except BROKEN as error:
            raise TrialError(f"{chore.__name__} failed: {error!r}") from None


async def bodies() -> None:
    cases = [
        ("/json", b'{"model": "small"}', OK),
        ("/json/forbidden", b'{"model": "large"}', "no_rule"),
        ("/graphql", b'{"query": "{viewer {%s}}"}' % unique("f").replace("/", "").encode(), OK),
        ("/graphql/forbidden", b'{"query": "mutation {viewer}"}', "no_rule"),
        ("/rpc", b'{"jsonrpc": "2.0", "id": 1, "method": "get"}', OK),
    ]
    with await SUSPECT.connect() as wire:
        for folder, body, wanted in cases:
            require((got := await fetch(wire, folder, body, JSON)) == wanted, f"{folder} got {got}.")


async def http2() -> None:
    paths, flags = [unique("/open") for _ in range(4)], h2.END_STREAM | h2.END_HEADERS
    heads = (
        h2.headers(2 * n + 1, flags, HOST, it, authorization=f"Bearer {PLACEHOLDER}") for n, it in enumerate(paths)
    )
    with await SUSPECT.connect("h2") as wire:
        await wire.send(h2.PREFACE + b"".join(heads))
        data, ended = b"", 0
        while ended < len(paths):
            kind, flags, payload = await wire.frame()
            data += payload * (kind == h2.DATA)
            ended += kind in (h2.DATA, h2.HEADERS) and flags & h2.END_STREAM
    is_right = len(data) == sum(len(f"{path} {MASK}") for path in paths) and SECRET.encode() not in data
    require(is_right and all(path.encode() in data for path in paths), f"HTTP/2 streams got {data!r}.")


async def download() -> None:
    with await SUSPECT.connect() as wire:
        answer = await wire.ask(request(unique("/open/bulk")))
    require(answer.body.endswith(MASK.encode()), "A compressed reply was not decoded and masked.")


async def abandon() -> None:
    """Resets a stream, and one in five only once it has had a record of being open."""
    with await SUSPECT.connect() as wire:
        await wire.send(request(unique("/open/events")))
        await wire.reader.readuntil(b"tick")
        await asyncio.sleep(3.5 * (random.random() < 0.2))
        wire.reset()


async def stall() -> None:
    with await SUSPECT.dial() as wire:
        await wire.send(random.choice([b"", b"\x16\3\1\1\0", b"GET /forbidden HTTP/1.1\r\n", b"\0nonsense\r\n\r\n"]))
        await wire.closed()


async def lookup() -> None:
    await asyncio.wait_for(SUSPECT.look_up(unique("forbidden").replace("/", "-") + ".example.com"), 10)
