"""Checks that the tests notice faults in the decision, address vetting, the broker and redaction.

Needs root, for namespaces. See docs/assurance-mutants.md.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench import Bench
from catalogue import list_mutants
from hunt import Hunt
from report import fate, read_accepted, report
from state import State
from weave import build

ROOT = Path(__file__).resolve().parents[2]
UNFINISHED = 3


def main() -> int:
    parser = argparse.ArgumentParser(prog="conformance/mutants/run", description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "target/mutants", help="for the build and the results")
    parser.add_argument("--budget", type=float, default=9, help="seconds of tests for each mutant (9)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="tests at a time (one for each core)")
    parser.add_argument("--only", default="", metavar="TEXT", help="try only the mutants with this in their names")
    parser.add_argument("--test", action="append", default=[], metavar="TEXT", help="try these, whatever the budget")
    parser.add_argument("--forget", action="append", default=[], metavar="TEXT", help="for tests that have changed")
    parser.add_argument("--pause", type=float, default=float("inf"), metavar="SECONDS", help="then exit with 3")
    options = parser.parse_args()

    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    mutants = list_mutants(ROOT, folder)
    state = State(folder, mutants)
    bench = Bench(folder, build(ROOT, mutants, state))
    deadline = time.monotonic() + options.pause
    tests = bench.list_tests()
    for part in [*options.forget, *(state.tests.keys() - tests)]:
        state.forget(part)

    def trace(test: str) -> None:
        state.tests[test] = bench.trace(test)

    try:
        traces = [partial(trace, test) for test in tests if test not in state.tests]
        if not work_through(traces, options.jobs, deadline):
            print(f"Paused after tracing {len(state.tests)} of {len(tests)} tests")
            return UNFINISHED
        state.save()
        hunt, accepted = Hunt(bench, state, mutants), read_accepted()
        # Everything gets a short chase first: most mutants need no more, and their killers guide the longer ones.
        for budget in (options.budget / 9, options.budget / 3, options.budget):
            chases = [
                partial(hunt.chase, number, budget, options.test)
                for number, mutant in enumerate(mutants)
                if options.only in mutant.name and fate(mutant, hunt, accepted) == "missed"
            ]
            print(f"Chasing {len(chases)} mutants, with a budget of {budget:.1f} s", flush=True)
            if not work_through(chases, options.jobs, deadline):
                print("Paused")
                return UNFINISHED
            state.save()
    finally:
        state.save()
        bench.clear()
    return 0 if report(hunt, options.only) else 1


def work_through(tasks: Sequence[Callable[[], None]], jobs: int, deadline: float) -> bool:
    """Whether all were done by the deadline."""
    pool = ThreadPoolExecutor(jobs)
    try:
        for future in [pool.submit(task) for task in tasks]:
            if time.monotonic() > deadline:
                return False
            future.result()
        return True
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    sys.exit(main())
