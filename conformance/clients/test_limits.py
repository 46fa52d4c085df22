"""Holds the settings in docs/limits.md to those that the binary takes."""

import json
import re

from harness.interface import ROOT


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
