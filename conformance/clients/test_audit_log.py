"""The log's seal, as tools that are not Tollkeep's read it."""

import re
from pathlib import Path

from harness import ocsf

DOCS = Path(__file__).parents[2] / "docs/audit-log.md"
CHECKPOINT = 6002
GENERATE = "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384"
CONFIG = "version: 1\naudit: {file: audit.jsonl, signing_key: keys/own.pem, rotate_at: 4kB, keep_files: 1}"


def test_openssl_makes_the_key_and_checks_a_checkpoint_as_documented(tollkeep):
    pattern = r"^tail -n 1 audit.jsonl.*?-signature signature signed$"
    [recipe] = re.findall(pattern, DOCS.read_text(), re.MULTILINE | re.DOTALL)
    tollkeep.write("tollkeep.yaml", CONFIG)
    tollkeep.shell(f"mkdir keys; {GENERATE} | tee keys/own.pem | openssl pkey -pubout >gateway.pub")
    for _ in range(4):
        tollkeep.run("--config tollkeep.yaml --allow api.example.com", "getent hosts a.org b.org || true")

    tollkeep.shell("tollkeep audit key --config tollkeep.yaml | cmp - gateway.pub")
    assert "removed by retention" in tollkeep.shell("tollkeep audit verify audit.jsonl --key gateway.pub").stdout
    assert "Verified OK" in tollkeep.shell(recipe).stdout
    spoilt = tollkeep.shell(f"sed -i 's/closed the log/closed the lid/' audit.jsonl\n{recipe} || true")
    assert "Verification failure" in spoilt.stdout

    checkpoints = tollkeep.events(CHECKPOINT)
    assert {event["activity_id"] for event in checkpoints} == {3, 4, 99}
    assert all(ocsf.faults(event) == [] for event in checkpoints)
