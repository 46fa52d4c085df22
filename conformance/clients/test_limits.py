"""Holds docs/limits.md to the settings that the binary takes, and to the sizes in the source."""

import json
import re
from collections import Counter

from harness.interface import ROOT

NOT_SHIPPED = ("conformance", "fuzz")


def test_the_table_has_every_key_of_limits_and_no_key_that_does_not_exist(tollkeep):
    schema = json.loads(tollkeep.shell("tollkeep schema config").stdout)
    rows = [line.split("|") for line in (ROOT / "docs/limits.md").read_text().splitlines() if line.startswith("| ")]
    listed = {key for row in rows for key in re.findall(r"`(\w+(?:\.\w+)+)`", row[3])}
    assert {f"limits.{key}" for key in schema["properties"]["limits"]["properties"]} <= listed
    for key in listed:
        section = schema
        for part in key.split("."):
            section = section["additionalProperties"] if part == "NAME" else section["properties"].get(part)
            assert section, f"The configuration has no {key}."


def test_the_table_names_a_size_as_often_as_the_source_has_it_for_a_maximum():
    """Of whole mebibytes. So a new `MAX_` constant that gets no row soon fails, whatever its name."""
    constant = re.compile(r"const MAX_\w+: \w+ = (?:(\d+) << 20|(?:(\d+) \* )?1024 \* 1024);")
    files = [path for path in ROOT.glob("*/src/**/*.rs") if path.relative_to(ROOT).parts[0] not in NOT_SHIPPED]
    wanted = Counter(shifted or times or "1" for path in files for shifted, times in constant.findall(path.read_text()))
    listed = Counter(re.findall(r"(\d+) MiB", (ROOT / "docs/limits.md").read_text()))
    assert wanted
    assert not wanted - listed, "A limit of this many MiB has no row."
