"""Holds docs/guarantees.md to the tests that it names."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Where the page's file names start from.
FOLDERS = [ROOT / "conformance/tests/conformance", ROOT / "conformance/clients", ROOT]
ROWS = re.findall(r"^\| ([A-Z]\d+) \|(.*)\|$", (ROOT / "docs/guarantees.md").read_text(), re.MULTILINE)
# A test's attributes or decorators, and the ids that start its name.
RUST = re.compile(r"((?:^ *#\[.*\]\n)+) *(?:async )?fn ((?:[a-z]\d+_)+)", re.MULTILINE)
PYTHON = re.compile(r"((?:^[@ )].*\n)*)^def test_((?:[a-z]\d+_)+)", re.MULTILINE)


def ids_in(text, suffix):
    """Those of the tests that run: not helpers, and none that is skipped."""
    found = set()
    for marks, ids in (RUST if suffix == ".rs" else PYTHON).findall(text):
        is_test = suffix == ".py" or re.search(r"#\[(tokio::)?test\b", marks)
        if is_test and not re.search(r"#\[ignore|mark\.(skip|xfail)", marks):
            found.update(ids.upper().split("_")[:-1])
    return found


def is_compiled(path):
    """Whether a chain of `mod` lines leads to it from the root of a crate."""
    if path.name in ("main.rs", "lib.rs"):
        return True
    module = path.parent if path.name == "mod.rs" else path.with_suffix("")
    parents = [*(module.parent / name for name in ("mod.rs", "main.rs", "lib.rs")), module.parent.with_suffix(".rs")]
    line = re.compile(rf"^(pub\S* )?mod {module.name};", re.MULTILINE)
    return any(parent.exists() and line.search(parent.read_text()) and is_compiled(parent) for parent in parents)


@pytest.mark.parametrize(("promise", "cells"), ROWS, ids=[promise for promise, _ in ROWS])
def test_a_promise_has_a_case_in_each_file_that_it_names(promise, cells):
    names = re.findall(r"`([^`]+\.(?:rs|py))`", cells.rpartition("|")[2])
    assert names, f"{promise} names no file of cases. End its row with one."
    for name in names:
        path = next((folder / name for folder in FOLDERS if (folder / name).exists()), None)
        assert path, f"{promise} names {name}, which does not exist."
        assert is_compiled(path) if path.suffix == ".rs" else path.name.startswith("test_"), f"{name} is never run."
        assert promise in ids_in(path.read_text(), path.suffix), f"No test in {name} starts with {promise.lower()}_."


def test_every_id_in_a_cases_name_is_a_promise():
    promises = [promise for promise, _ in ROWS]
    assert len(promises) == len(set(promises))
    for pattern in ("conformance/tests/**/*.rs", "cni-plugin/tests/**/*.rs", "conformance/clients/test_*.py"):
        for path in ROOT.glob(pattern):
            assert ids_in(path.read_text(), path.suffix) <= set(promises), path


def test_only_a_test_that_runs_counts_as_a_case():
    rust = "#[test]\nfn d1_d2_a() {}\n#[test]\n#[ignore]\nfn d3_b() {}\n#[inline]\nfn d4_c() {}\n"
    assert ids_in(rust + "// #[test]\n// fn d5_d() {}", ".rs") == {"D1", "D2"}
    python = "def test_d1_a(): ...\n\n@pytest.mark.skip\ndef test_d2_b(): ...\n\ndef d3_c(): ..."
    assert ids_in(python, ".py") == {"D1"}
