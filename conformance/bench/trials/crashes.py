"""`kill -9` at random moments, amid requests, admin calls, reloads, rotations of the log and deliveries to a sink."""

import asyncio
import random
import signal
import time

from .churn import Churn
from .rig import SINK, Options, meanwhile, rigged
from .traffic import Traffic


async def run(options: Options) -> None:
    async with rigged(options, audit={"durable": True, "rotate_at": "64KiB", **SINK}) as rig:
        # The first start makes the CA, the keys and the store.
        for _ in range(options.kills // 20):
            rig.spawn()
            await asyncio.sleep(random.uniform(0, 0.05))
            rig.kill()
        began = time.monotonic()
        await rig.start()
        start, slowest, early = time.monotonic() - began, 0.0, options.kills // 20
        traffic, churn = Traffic(rig, clients=4, pause=0.01), Churn(rig, callers=4, pause=0.005)
        async with meanwhile(traffic.run(), churn.run()):
            for _ in range(options.kills - early):
                if "tollkeep: ready" in rig.said() and random.random() < 0.2:
                    rig.process.send_signal(signal.SIGHUP)
                    await asyncio.sleep(random.uniform(0, 0.01))
                rig.kill()
                began = time.monotonic()
                if random.random() < 0.15:
                    rig.spawn()
                    await asyncio.sleep(random.uniform(0, start))
                    early += "tollkeep: ready" not in rig.said()
                    continue
                await rig.start()
                start = time.monotonic() - began
                await traffic.resumed()
                slowest = max(slowest, time.monotonic() - began)
                await asyncio.sleep(random.uniform(0, 0.15))
            await traffic.resumed()
            await churn.finish()
        records = await rig.finish()
    print(f"{options.kills} kills, {early} of them before it was ready. Service was back within {slowest:.2f} s.")
    print(f"{churn.acknowledged:,} admin calls were acknowledged and kept. {churn.repeated:,} had to be repeated.")
    print(f"{len(rig.mocks.upstream.seen):,} requests left, each on record. The sink has all {records:,} records.")
