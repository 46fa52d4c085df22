"""A gateway among its mocks, in a folder of its own, and the checks that end every trial."""

import asyncio
import contextlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path

from contest.contenders import PLACEHOLDER, Json, Proxy
from contest.upstream import HOST, SECRET, shell

from .mocks import SINK_PORT, UPSTREAM, VAULT_PORT, Mocks, fingerprints
from .verdict import TrialError, require
from .wire import Wire, message

# Seconds. Only a hang takes this long.
PATIENCE = 30
# The kernel refuses the gateway any more, so that a fault cannot take the machine's memory.
MAX_DATA_BYTES = 2 << 30
FIXED = {"neighbour": ("127.1.0.1", 8443), "suspect": ("127.1.0.2", 8443)}
FROM_VAULT = "vault:secret/app#token"
SINK: Json = {"sinks": {"store": {"type": "splunk", "url": f"http://127.0.0.1:{SINK_PORT}", "token": "env:LOGIN"}}}


@dataclass(frozen=True)
class Options:
    binary: Path
    match: str
    kills: int
    minutes: float
    faketime: Path | None


def rule(path: str, **more: object) -> Json:
    return {"host": HOST, "scheme": ["https", "http"], "path": path, "secret": "api", **more}


GRANT: Json = {
    "allow": [
        rule("/open/**"),
        rule("/json/**", body={"$.model": "small"}),
        rule("/graphql/**", graphql={"operation": "query", "field": "viewer"}),
        rule("/rpc/**", jsonrpc={"method": "get*"}),
        rule("/mcp/**", mcp={"tool": "get*"}),
        {"host": HOST, "scheme": "http", "git": {"repo": "acme/app", "push": "refs/heads/agent/**"}, "secret": "api"},
    ]
}


class Rig:
    process: subprocess.Popen[bytes]

    def __init__(self, options: Options, source: str, sections: Json) -> None:
        self.binary, self.mocks = options.binary, Mocks()
        self.env = {"TOKEN": SECRET, "LOGIN": "a-login-for-the-mocks"}
        key = {"from": source, "hosts": [HOST], "placeholder": PLACEHOLDER, "plain_http": "allow"}
        vault = {"address": f"http://127.0.0.1:{VAULT_PORT}", "token": "env:LOGIN", "mounts": {"secret": "kv1"}}
        ways = {name: {"transparent": f"{host}:{port}"} for name, (host, port) in FIXED.items()}
        self.config: Json = {
            "secrets": {"api": key},
            "vault": vault | {"refresh": "1s", "max_stale": "1s"},
            "network": {"ca_files": ["../root.pem"], "private": {HOST: [f"{UPSTREAM}/32"]}},
            "sandboxes": {name: {"grant": "grant.json", "attach": way} for name, way in ways.items()},
            **sections,
        }
        Path("grant.json").write_text(json.dumps(GRANT))
        Path("state").mkdir(mode=0o700)

    def spawn(self) -> None:
        Path("gateway.json").write_text(json.dumps(self.config))
        command = [str(self.binary), "serve", "--state-dir", "state", "--config", "gateway.json"]
        with Path("gateway.out").open("wb") as output:
            self.process = subprocess.Popen(command, env=self.env, stdout=output, stderr=output)
        resource.prlimit(self.process.pid, resource.RLIMIT_DATA, (MAX_DATA_BYTES, MAX_DATA_BYTES))

    async def start(self) -> None:
        self.spawn()
        await self.until("the start", lambda: "tollkeep: ready" in self.said())

    def kill(self) -> None:
        self.require_alive()
        self.process.kill()
        self.process.wait()

    async def reload(self) -> bool:
        """Whether the gateway took the files."""
        before = self.said().count("tollkeep: reload")
        self.process.send_signal(signal.SIGHUP)
        await self.until("a reload", lambda: self.said().count("tollkeep: reload") > before)
        return self.said().rpartition("tollkeep: reload")[2].startswith("ed")

    async def until(self, what: str, condition: Callable[[], object], seconds: float = PATIENCE) -> float:
        """Returns how long it took."""
        began = time.monotonic()
        while not condition():
            self.require_alive()
            require(time.monotonic() < began + seconds, f"Waited {seconds} s for {what}.\n{self.said()[-2000:]}")
            await asyncio.sleep(0.01)
        return time.monotonic() - began

    async def call(self, line: str, body: Json | None = None) -> tuple[int, Json]:
        """To the admin API."""
        with Wire(*await asyncio.open_unix_connection("state/admin.sock")) as wire:
            answer = await wire.ask(message(f"{line} HTTP/1.1", json.dumps(body or {}).encode(), "host: tollkeep"))
        return answer.status, json.loads(answer.body or "{}")

    def said(self) -> str:
        return Path("gateway.out").read_text()

    def log(self) -> bytes:
        return Path("state/audit.jsonl").read_bytes()

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            raise TrialError(f"The gateway ended with {self.process.returncode}:\n{self.said()[-2000:]}")

    @property
    def usage(self) -> Proxy:
        return Proxy(self.process.pid)

    def peak_mib(self) -> float:
        return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[0]) / 1024

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    async def finish(self) -> int:
        """Stops the gateway and checks what it leaves behind. Returns the number of records."""
        self.require_alive()
        self.process.terminate()
        status = await asyncio.to_thread(self.process.wait, 2 * PATIENCE)
        require(status == 0 and "panicked" not in self.said(), f"The stop gave {status}:\n{self.said()[-2000:]}")
        upstream = self.mocks.upstream
        require(not upstream.wrongs, f"At the upstream: {upstream.wrongs[:3]}")
        require(not self.mocks.resolver.was_asked_amiss, "A name that no rule allows was looked up.")
        require(SECRET not in self.said() and not self.mocks.sink.has_secret, "The secret was printed or delivered.")
        tollkeep = f"'{self.binary}' --state-dir state audit"
        shell(f"{tollkeep} key > key.pub && {tollkeep} verify state/audit.jsonl --key key.pub --closed 1>&2")
        unrecorded, records = set(upstream.seen), set[bytes]()
        for file in Path("state").glob("audit.jsonl*"):
            text = file.read_bytes()
            require(SECRET.encode() not in text, "The audit log holds the secret.")
            records.update(fingerprints(text))
            allowed = (line for line in text.decode().splitlines() if '"action_id":1' in line)
            unrecorded -= {path for line in allowed for path in re.findall(r'"path":"([^"]*)"', line)}
        # A longer path is cut in its record.
        unrecorded = {path for path in unrecorded if len(path) < 2000}
        require(not unrecorded, f"{len(unrecorded)} requests left with no record, such as {list(unrecorded)[:3]}.")
        if "sinks" in self.config.get("audit", {}):
            lacking = records - self.mocks.sink.held
            require(not lacking, f"The sink lacks {len(lacking)} of {len(records)} records.\n{self.said()[-2000:]}")
        return len(records)


@contextlib.asynccontextmanager
async def rigged(options: Options, source: str = "env:TOKEN", **sections: Json) -> AsyncIterator[Rig]:
    """The gateway is yet to be started."""
    Path("rig").mkdir()
    os.chdir("rig")
    rig = Rig(options, source, sections)
    try:
        async with rig.mocks.serving():
            yield rig
    finally:
        if hasattr(rig, "process"):
            rig.process.kill()
            rig.process.wait()
        if Path("state").is_mount():
            shell("umount state")
        os.chdir("..")
        shutil.rmtree("rig")


@contextlib.asynccontextmanager
async def meanwhile(*jobs: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """Runs `jobs` until the block ends. The failure of one ends it early."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
        yield
        for task in tasks:
            task.cancel()
