"""Takes sandboxes through their lives by the admin API, and holds the gateway to whatever it has acknowledged."""

import asyncio
import contextlib
import itertools
from collections import Counter

from contest.contenders import Json

from .rig import Rig, rule
from .traffic import OK, Sandbox, unique
from .verdict import require
from .wire import BROKEN

SHARED = ("127.0.0.1", 3128)
TOTAL = 2
GONE = "gone"


class Churn:
    def __init__(self, rig: Rig, callers: int = 2, pause: float = 0.01, keep_every: int = 8) -> None:
        """One sandbox in `keep_every` is left somewhere in its life, or none if that is 0."""
        self.rig, self.callers, self.pause, self.keep_every = rig, callers, pause, keep_every
        self.numbers = itertools.count()
        # As last acknowledged.
        self.states: dict[str, str] = {}
        self.acknowledged = self.repeated = 0
        self.is_ending = False

    async def run(self) -> None:
        async def caller() -> None:
            while not self.is_ending:
                await self.live(next(self.numbers))

        await asyncio.gather(*(caller() for _ in range(self.callers)))
        self.callers = 0

    async def live(self, number: int) -> None:
        name = f"job-{number}"
        place, own = f"/v1/sandboxes/{name}", (f"127.2.{number // 250 % 250}.{number % 250 + 1}", 8443)
        attach = {"proxy": "{}:{}".format(*SHARED)} if number % 2 else {"transparent": "{}:{}".format(*own)}
        narrow = [rule("/open/**"), rule("/pay/**", id="pay", limit={"total": TOTAL})]
        # The name makes each grant a distinct one.
        wide = {"name": name, "allow": [*narrow, rule("/wide/**")]}
        steps: list[tuple[str, Json | None, str]] = [
            ("POST /v1/sandboxes", {"name": name, "grant": wide, "attach": attach}, "active 1"),
            (f"PATCH {place}", {"grant": {"allow": narrow}}, "active 2"),
            (f"POST {place}/pause", None, "paused 2"),
            (f"POST {place}/resume", None, "active 2"),
            (f"DELETE {place}", None, GONE),
        ]
        if self.keep_every and number % self.keep_every == 0:
            del steps[1 + number // self.keep_every % 4 :]
        self.states[name], sandbox = GONE, Sandbox(own)
        for line, body, state in steps:
            await self.change(name, line, body, state)
            if number % 2 and state == "active 1":
                url = (await self.read(f"{place}/env"))["variables"]["HTTPS_PROXY"]
                sandbox = Sandbox(SHARED, url.removeprefix("http://").partition("@")[0])
            if state.startswith("active"):
                await sandbox.fetch("/wide" if state == "active 1" else "/wide/forbidden")
                await sandbox.fetch(f"/pay/{name}")
            else:
                require(await sandbox.fetch(unique("/open/forbidden")) != OK, f"{name} is served while {state}.")
            await asyncio.sleep(self.pause)

    async def change(self, name: str, line: str, body: Json | None, state: str) -> None:
        """Repeats a call until it is acknowledged. Meanwhile it may have taken effect, and nothing else may have."""
        possible = {self.states[name]}
        while True:
            found = describe(await self.read(f"/v1/sandboxes/{name}"))
            require(found in possible, f"{name} is {found} before {line}, and should be one of {possible}.")
            status, answer = 0, Json()
            with contextlib.suppress(*BROKEN):
                status, answer = await self.rig.call(line, body)
            if 200 <= status < 300 or (status == 404 and state == GONE and GONE in possible):
                break
            is_short = status == 503 or (status == 422 and "open files" in answer["detail"])
            require(status == 0 or is_short, f"{line} for {name} got {answer}.")
            # A call that cuts off does so even if it cannot be stored. One that widens may not.
            possible |= {state} if status == 0 else set()
            possible |= {"detached 2"} if state in (GONE, "paused 2") else set()
            self.repeated += 1
            await asyncio.sleep(0.05)
        self.states[name] = state
        self.acknowledged += 1

    async def read(self, path: str) -> Json:
        while True:
            with contextlib.suppress(*BROKEN):
                status, answer = await self.rig.call(f"GET {path}")
                if status != 503:
                    return answer
            await asyncio.sleep(0.02)

    async def finish(self) -> None:
        """Ends the lives under way. The gateway must then have just what it acknowledged."""
        self.is_ending = True
        await self.rig.until("the last calls", lambda: self.callers == 0)
        found, after = dict[str, str](), ""
        while after is not None:
            page = await self.read(f"/v1/sandboxes?limit=1000&after={after}")
            found |= {one["name"]: describe(one) for one in page["sandboxes"] if one["name"].startswith("job-")}
            after = page["next"]
        differences = found.items() ^ {(name, state) for name, state in self.states.items() if state != GONE}
        require(not differences, f"The gateway and its callers differ on {sorted(differences)[:6]}.")
        seen = self.rig.mocks.upstream.seen
        paid = Counter(path.split("/")[2] for path in seen.elements() if path.startswith("/pay/"))
        require(max(paid.values()) == TOTAL, f"Under a total of {TOTAL}, the most spent was {paid.most_common(1)}.")


def describe(sandbox: Json) -> str:
    return GONE if sandbox.get("code") == "not_found" else f"{sandbox['state']} {sandbox['revision']}"
