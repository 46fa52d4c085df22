"""What it costs to begin: a run, an idle gateway, and a host that the gateway has not seen."""

import statistics
import time
from pathlib import Path

from .clients import connect, fetch_small, small
from .contenders import Tollkeep, started
from .report import Report
from .upstream import HOST, shell

PROGRAMS: list[str] = []
NAMES = [f"host-{number}.{HOST}" for number in range(50)]
RUN, IDLE = "run -- true, ms", "Idle, MiB"
FIRST, SECOND = "First connection to a host, CPU µs", "A later one, CPU µs"
POOLED = "With the upstream's still open, CPU µs"


def measure(binary: Path, report: Report) -> None:
    own = report.compare("Start", {"Tollkeep": Tollkeep(binary, names=NAMES)}, once)["Tollkeep"]
    report.at_most("the time of run -- true, in ms", own[RUN], 50)
    report.at_most("an idle gateway, in MiB", own[IDLE], 20)
    report.at_most("a first connection over a later one", own[FIRST] / own[SECOND], 2)


def once(tollkeep: Tollkeep) -> dict[str, float]:
    def run_seconds() -> float:
        began = time.perf_counter()
        shell(f"exec '{tollkeep.binary}' run --state-dir state --allow {HOST} -- true")
        return time.perf_counter() - began

    figures, expected = {RUN: statistics.median(run_seconds() for _ in range(11)) * 1e3}, small()
    with started(tollkeep) as proxy:

        def connection_cost() -> float:
            before = proxy.cpu_seconds()
            for name in NAMES:
                fetch_small(connect(name=name), expected).close()
            return (proxy.cpu_seconds() - before) / len(NAMES) * 1e6

        fetch_small(connect(), expected).close()
        figures |= {IDLE: proxy.resident_kib() / 1024, FIRST: connection_cost()}
        pooled = connection_cost()
        # An update closes the upstreams' connections, and keeps the certificates.
        proxy.reload()
        return figures | {SECOND: connection_cost(), POOLED: pooled}
