"""Finds the functions that a program calls, with a breakpoint on each that is removed at its first hit. For x86-64."""

import contextlib
import ctypes
import os
import re
import signal
import subprocess
from pathlib import Path

from .upstream import require

TRACE_ME, PEEK_USER, POKE_USER, CONTINUE, SET_OPTIONS = 0, 3, 6, 7, 0x4200
# Follow fork, vfork, clone and exec, and kill whatever is left if the tracer dies.
OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x100000
EXEC_EVENT, ALL_CHILDREN = 4, 0x40000000
INSTRUCTION_POINTER = 16 * 8
BREAKPOINT = 0xCC

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


class Tracer:
    def __init__(self, binary: Path) -> None:
        self.binary = binary
        # Functions with the same code share an address.
        self.names: dict[int, list[str]] = {}
        table = subprocess.check_output(["readelf", "--symbols", "--wide", binary], text=True)
        for at, name in re.findall(r"^ *\d+: (\w+) +\w+ FUNC +\w+ +\w+ +\d+ (\S+)$", table, re.MULTILINE):
            self.names.setdefault(int(at, 16), []).append(name)
        require(self.names, f"{binary} has no symbols. Use a build that is not stripped.")
        self.first_bytes: dict[int, bytes] = {}

    def follow(self, script: str) -> list[list[str]]:
        """Runs `script`. Returns what each process of the binary called, in the order of the first calls."""
        if not (root := os.fork()):
            ptrace(TRACE_ME, 0, 0, 0)
            os.execvp("sh", ["sh", "-ec", script])
        os.waitpid(root, 0)
        ptrace(SET_OPTIONS, root, 0, OPTIONS)
        ptrace(CONTINUE, root, 0, 0)
        # By where each has loaded the binary.
        calls: dict[int, list[str]] = {}
        while True:
            thread, status = os.waitpid(-1, ALL_CHILDREN)
            if not os.WIFSTOPPED(status):
                if thread == root:
                    require(status == 0, f"{script} failed.")
                    return list(calls.values())
                continue
            cause, event = os.WSTOPSIG(status), status >> 16
            if event == EXEC_EVENT and Path(f"/proc/{thread}/exe").samefile(self.binary):
                self.plant(thread)
            elif cause == signal.SIGTRAP and not event:
                # Another thread may have ended the process meanwhile.
                with contextlib.suppress(ProcessLookupError, StopIteration):
                    base = self.base(thread)
                    calls.setdefault(base, []).extend(self.resume(thread, base))
            ptrace(CONTINUE, thread, 0, 0 if cause in (signal.SIGTRAP, signal.SIGSTOP) else cause)

    def plant(self, thread: int) -> None:
        base, low, high = self.base(thread), min(self.names), max(self.names)
        with Path(f"/proc/{thread}/mem").open("r+b", buffering=0) as memory:
            code = bytearray(os.pread(memory.fileno(), high - low + 1, base + low))
            for at in self.names:
                self.first_bytes[at], code[at - low] = bytes([code[at - low]]), BREAKPOINT
            os.pwrite(memory.fileno(), code, base + low)

    def resume(self, thread: int, base: int) -> list[str]:
        """Takes the breakpoint out, steps back onto what it hid, and names the function."""
        address: int = ptrace(PEEK_USER, thread, INSTRUCTION_POINTER, 0) - 1
        with Path(f"/proc/{thread}/mem").open("r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), self.first_bytes[address - base], address)
        ptrace(POKE_USER, thread, INSTRUCTION_POINTER, address)
        return self.names[address - base]

    def base(self, thread: int) -> int:
        with Path(f"/proc/{thread}/maps").open() as maps:
            return next(int(line.partition("-")[0], 16) for line in maps if self.binary.name in line)
