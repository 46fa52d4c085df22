"""A full disk and exhausted descriptors, each of which comes and goes under load."""

import asyncio
import contextlib
import random
import resource
from pathlib import Path

from contest.upstream import HOST, shell

from .churn import Churn
from .rig import FROM_VAULT, SINK, Options, Rig, meanwhile, rigged
from .traffic import CUT, NEIGHBOUR, Traffic, fetch
from .verdict import require

ROUNDS = 12
AUDIT = {"durable": True, "rotate_at": "64KiB", **SINK}


async def disk(options: Options) -> None:
    """The whole state directory is on a small tmpfs. Every fourth time, the gateway is killed while that is full."""
    async with rigged(options, audit=AUDIT) as rig:
        shell("mount -t tmpfs -o size=48m,mode=700 small state")
        await rig.start()
        traffic, churn, slowest = Traffic(rig), Churn(rig), 0.0
        async with meanwhile(traffic.run(), churn.run()):
            for number in range(ROUNDS):
                await traffic.resumed()
                traffic.failures()
                fill(leave=random.randrange(16) * 4096)
                await rig.until("a denial", lambda: "audit_unavailable" in traffic.outcomes)
                await asyncio.sleep(random.uniform(0.2, 1))
                require(traffic.failures() == {"audit_unavailable"}, "A full disk caused another failure.")
                if number % 4 == 3:
                    await restart_while_full(rig)
                Path("state/filler").unlink()
                if rig.process.poll() is not None:
                    await rig.start()
                slowest = max(slowest, await traffic.resumed())
            await churn.finish()
        report(rig, churn, f"The disk was full {ROUNDS} times", slowest, await rig.finish())


def fill(leave: int) -> None:
    with Path("state/filler").open("wb", buffering=0) as filler:
        with contextlib.suppress(OSError):
            while True:
                filler.write(bytes(1 << 20))
        filler.truncate(filler.tell() - leave)


async def restart_while_full(rig: Rig) -> None:
    """It may start, or say why not."""
    rig.kill()
    rig.spawn()
    await rig.until("a start or a refusal", lambda: rig.process.poll() is not None or "tollkeep: ready" in rig.said())
    is_clear = rig.process.returncode is None or "No space" in rig.said() or "disk is full" in rig.said()
    require(is_clear, f"A start on a full disk gave {rig.process.returncode}:\n{rig.said()}")


async def descriptors(options: Options) -> None:
    """The limit of the running gateway is lowered, as if something else had taken all but a few of its files."""
    async with rigged(options, FROM_VAULT, audit=AUDIT) as rig:
        await rig.start()
        # What is set up on first use must not remember that it failed.
        with await NEIGHBOUR.connect(None) as wire:
            await fetch(wire, "/forbidden")
            limit_files(rig, 0)
            await NEIGHBOUR.look_up(HOST)
            await fetch(wire, "/open")
            limit_files(rig, None)
        traffic, churn, slowest = Traffic(rig), Churn(rig), 0.0
        async with meanwhile(traffic.run(), churn.run()):
            await traffic.resumed()
            for spare in range(ROUNDS):
                limit_files(rig, rig.descriptors() + spare - ROUNDS if spare else 0)
                await asyncio.sleep(random.uniform(0.2, 1.2))
                await rig.reload()
                busy = rig.usage.cpu_seconds()
                await asyncio.sleep(0.5)
                require(rig.usage.cpu_seconds() - busy < 0.25, "The gateway spins while it has no descriptors.")
                limit_files(rig, None)
                slowest = max(slowest, await traffic.resumed())
            await churn.finish()
        expected = {CUT, "upstream_failed", "secret_unavailable", "audit_unavailable"}
        require((failures := traffic.failures()) <= expected, f"Clients got {failures}.")
        require(await rig.reload(), f"A reload is still refused:\n{rig.said()[-2000:]}")
        report(rig, churn, f"Descriptors ran out {ROUNDS + 1} times", slowest, await rig.finish())


def limit_files(rig: Rig, count: int | None) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.prlimit(rig.process.pid, resource.RLIMIT_NOFILE, (most if count is None else count, most))


def report(rig: Rig, churn: Churn, what: str, slowest: float, records: int) -> None:
    print(f"{what}. Service was back within {slowest:.2f} s.")
    print(f"{churn.acknowledged:,} admin calls were acknowledged and kept. {churn.repeated:,} had to be repeated.")
    print(f"{len(rig.mocks.upstream.seen):,} requests left, each on record. The sink has all {records:,} records.")
