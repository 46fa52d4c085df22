"""Holds the commands, routes, file keys, denial codes and Rust API to conformance/compatibility/interface.txt."""

import os
from pathlib import Path

import pytest
from harness import interface
from harness.rust_api import public_api

RECORD = "conformance/clients/record-interface"


@pytest.fixture(scope="module")
def current():
    return interface.current(Path(os.environ["TOLLKEEP_BIN"]))


def demand_none(lines, remedy):
    if lines:
        pytest.fail("\n  ".join([remedy, *sorted(lines)]), pytrace=False)


def test_nothing_was_removed_or_changed(current):
    remedy = f"Users rely on these. Put them back or, if the break is meant, run `{RECORD} --allow-breaks`:"
    demand_none(interface.recorded() - current, remedy)


def test_every_addition_is_recorded(current):
    demand_none(current - interface.recorded(), f"These are new. Run `{RECORD}`, and commit what it writes:")


CRATE = """
mod inner {
    #[derive(Clone)]
    pub struct Door { pub width: u8, key: u8 }
    pub enum Side { In, Out(u8) }
    pub trait Open { fn open(&self) -> bool; }
    impl Open for Door { fn open(&self) -> bool { let _ = ('}', "{ pub fn no() {}"); true } }
    impl Door {
        /// Makes one.
        pub fn new(width: u8) -> Self { todo!() }
        pub(crate) fn pick(&self) {}
    }
}
pub use inner::{Door, Open, Side};
"""


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ("{Door, Open, Side}", "{Door, Open}", True),
        ("pub fn new", "pub(crate) fn new", True),
        ("new(width: u8)", "new(width: u16)", True),
        ("pub width", "width", True),
        ("Out(u8)", "Out", True),
        ("#[derive(Clone)]", "", True),
        ("-> bool;", "-> u8;", True),
        ("impl Open for", "impl Shut for", True),
        ("new(width: u8)", "new(\n    span: u8,\n)", False),
        ("key: u8", "key: u16", False),
        ("fn pick", "fn force", False),
        ("inner", "moved", False),
    ],
)
def test_the_rust_api_loses_a_line_only_at_a_break(tmp_path, old, new, breaks):
    def read(text):
        (tmp_path / "lib.rs").write_text(text)
        return public_api(tmp_path)

    assert old in CRATE
    assert bool(read(CRATE) - read(CRATE.replace(old, new))) == breaks
