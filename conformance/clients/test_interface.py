"""Holds the commands, routes, file keys, denial codes and Rust API to conformance/compatibility/interface.txt."""

import os
from pathlib import Path

import pytest
from harness import interface
from harness.rust_api import exposed, public_api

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


def test_every_library_is_offered_or_internal():
    libraries = [name for name in interface.WORKSPACE["members"] if (interface.ROOT / name / "src/lib.rs").exists()]
    assert sorted(libraries) == sorted(interface.OFFERED + interface.INTERNAL)
    manual = (interface.ROOT / "docs/compatibility.md").read_text()
    assert [name for name in libraries if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("library", interface.OFFERED)
def test_an_offered_library_exposes_nothing_of_an_internal_one(library):
    internal = ["tollkeep_" + name.replace("-", "_") for name in interface.INTERNAL]
    remedy = "The snapshot does not cover what these name. Wrap it, or list its crate as offered in Cargo.toml:"
    demand_none(exposed(interface.ROOT / library / "src", internal), remedy)


@pytest.mark.parametrize(
    ("text", "is_exposed"),
    [
        ("pub use hidden::Key;", True),
        ("pub fn open(key: hidden::Key) {}", True),
        ("use hidden::{Key, Lock}; pub struct Door { pub key: Key }", True),
        ("use hidden as inner; pub fn open() -> inner::Key {}", True),
        ("use hidden::Key; pub struct Door { key: Key }", False),
        ("pub use other::Key;", False),
    ],
)
def test_an_internal_crates_type_is_noticed_in_a_public_item(tmp_path, text, is_exposed):
    (tmp_path / "lib.rs").write_text(text)
    assert bool(exposed(tmp_path, ["hidden"])) == is_exposed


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
