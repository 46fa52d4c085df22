"""Runs one test, with one mutant active or with none.

It gets network and PID namespaces of its own, and can write only to its lane: the folder of the thread that runs it.
"""

import os
import select
import shutil
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from state import Baseline
from weave import SHOWN

TRACE, NONE = -1, -2
# A test that takes longer than this with no mutant is left out.
MAX_SECONDS = 12
MAX_MEMORY = 4 << 30
# These parts of the conformance suite are about other code.
UNRELATED = ("admin::crashes", "audit_log", "harness", "import", "init", "microvm", "netns", "sandboxed", "sinks")
# Mutated code runs as root. The lane is shown at one path, which the programs were built to look in.
CONFINE = """
mount --no-mtab --bind "$1" "$2"
mount --no-mtab -o remount,bind,ro /dev
mount --no-mtab -o remount,bind,ro /
ip link set lo up
shift 2
"$@"
"""


@dataclass
class Outcome:
    passes: bool
    is_timeout: bool
    cpu: float
    wall: float


@dataclass
class Bench:
    folder: Path
    programs: dict[str, Path]

    def list_tests(self) -> list[str]:
        """Each is a suite and a name, with a space between."""
        tests = []
        for suite, program in self.programs.items():
            lines = subprocess.check_output([program, "--list", "--format=terse"], text=True).splitlines()
            tests += [f"{suite} {line.removesuffix(': test')}" for line in lines]
        return [test for test in tests if not test.startswith(tuple(f"conformance {part}::" for part in UNRELATED))]

    def trace(self, test: str) -> Baseline:
        trace = self.lane() / "trace"
        trace.write_text("")
        outcome = self.run(test, TRACE, MAX_SECONDS)
        reaches = sorted(set(trace.read_text().splitlines()))
        return Baseline(passes=outcome.passes, cpu=outcome.cpu, wall=outcome.wall, reaches=reaches)

    def run(self, test: str, mutant: int, seconds: float) -> Outcome:
        suite, name = test.split()
        lane, shown = self.lane(), self.folder / SHOWN
        (lane / "active").write_text(str(mutant))
        command = ["prlimit", f"--data={MAX_MEMORY}", "--core=0"]
        command += ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        command += ["sh", "-ec", CONFINE, "sh", str(lane), str(shown), str(self.programs[suite]), name, "--exact"]
        start = time.monotonic()
        with (lane / "last-test.log").open("w") as log:
            child = subprocess.Popen(
                command,
                cwd=self.folder / "tree" / suite,
                env=os.environ | {"TMPDIR": str(shown), "RUST_BACKTRACE": "0"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        ending = os.pidfd_open(child.pid)
        is_timeout = not select.select([ending], [], [], seconds)[0]
        os.close(ending)
        if is_timeout:
            os.kill(child.pid, signal.SIGKILL)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        return Outcome(child.returncode == 0, is_timeout, usage.ru_utime + usage.ru_stime, time.monotonic() - start)

    def lane(self) -> Path:
        lane = self.folder / SHOWN / str(threading.get_native_id())
        lane.mkdir(parents=True, exist_ok=True)
        return lane

    def clear(self) -> None:
        shutil.rmtree(self.folder / SHOWN, ignore_errors=True)
