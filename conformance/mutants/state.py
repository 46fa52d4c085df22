"""What a run has found so far. It is kept in the run's folder, so that a run can be stopped and taken up again."""

import hashlib
import json
from pathlib import Path
from typing import TypedDict

from catalogue import Mutant


class Baseline(TypedDict):
    """How a test does with no mutant."""

    passes: bool
    cpu: float
    wall: float
    reaches: list[str]


class Kill(TypedDict):
    test: str
    is_timeout: bool


class State:
    """Starts afresh when the mutated code has changed, but for a hint of which test to try first."""

    def __init__(self, folder: Path, mutants: list[Mutant]) -> None:
        self.folder = folder
        self.digest = hashlib.sha256(repr([(mutant.name, mutant.body) for mutant in mutants]).encode()).hexdigest()
        path = folder / "state.json"
        stored = json.loads(path.read_text()) if path.exists() else {}
        earlier = {name: kill["test"] for name, kill in stored.get("kills", {}).items()}
        self.hints: dict[str, str] = stored.get("hints", {}) | earlier
        stored = stored if stored.get("digest") == self.digest else {}
        self.tests: dict[str, Baseline] = stored.get("tests", {})
        # By a mutant's name: rustc's error, the test that failed, and the tests that did not.
        self.unviable: dict[str, str] = stored.get("unviable", {})
        self.kills: dict[str, Kill] = stored.get("kills", {})
        self.passed: dict[str, list[str]] = stored.get("passed", {})

    def forget(self, part: str) -> None:
        """Drops what is known of the tests with `part` in their names."""
        self.tests = {test: baseline for test, baseline in self.tests.items() if part not in test}
        self.kills = {name: kill for name, kill in self.kills.items() if part not in kill["test"]}
        self.passed = {name: [test for test in tests if part not in test] for name, tests in self.passed.items()}

    def save(self) -> None:
        draft = self.folder / "state.draft"
        draft.write_text(json.dumps({key: value for key, value in vars(self).items() if key != "folder"}))
        draft.replace(self.folder / "state.json")
