"""What each release wrote or read, this one opens whole."""

import json
import shutil

import pytest
from harness.stored import PLACE, RELEASES, SECRET, copy_of
from record_fixtures import populate

FOLDERS = sorted(path.parent for path in RELEASES.glob("*/expected.json"))
WITH_TOKEN = '-H "Authorization: Bearer $API_TOKEN"'
VERIFY = "audit verify state/audit.jsonl --key audit.pub --closed"


@pytest.fixture(params=FOLDERS, ids=[folder.name for folder in FOLDERS])
def site(request, tollkeep, upstream):
    with copy_of(request.param, tollkeep, upstream) as site:
        yield site


@pytest.fixture
def expected(site):
    return json.loads((PLACE / "expected.json").read_text())


def like(old, new):
    """`new`, less the fields that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: like(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [like(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_the_files_are_valid_and_the_grant_decides_as_it_did(site, tollkeep):
    tollkeep.shell("tollkeep check tollkeep.yaml grant.yaml ceiling.yaml job.json preset.yaml")
    count = (PLACE / "grant.tests.yaml").read_text().count("request:")
    assert f" {count} passed, 0 failed" in tollkeep.shell("tollkeep test grant.tests.yaml").stdout


def test_every_sandbox_comes_back_as_it_was(site, expected):
    for sandbox in expected["sandboxes"]:
        sandbox["generation"] += sandbox["state"] != "paused"
        del sandbox["warnings"]
    with site.serve():
        assert like(expected["sandboxes"], site.ask("sandbox list")) == expected["sandboxes"]
        for name, variables in expected["variables"].items():
            assert like(variables, site.variables(name)) == variables
        # In the other order than at first, which would swap them if they were given out afresh.
        assert {name: site.address(name) for name in sorted(expected["addresses"])} == expected["addresses"]


def test_a_sandbox_goes_on_with_its_ca_password_placeholder_and_counters(site, expected, upstream):
    ca = (PLACE / "state/ca/ca.pem").read_text()
    (PLACE / "trusted.pem").write_text(ca)

    def calls(sandbox, *paths, flags=""):
        variables = expected["variables"][sandbox] | {"CURL_CA_BUNDLE": "trusted.pem"}
        return [site.call(variables, path if "/" in path else f"api.example.com/{path}", flags) for path in paths]

    with site.serve():
        assert calls("job", "earlier", "later") == ["no_longer_allowed", "200"]
        # The ceiling's counter, and one that the family shares.
        assert calls("job", "spend") == ["limit_reached"]
        assert calls("fork", "thrice") + calls("job", "thrice") == ["200", "limit_reached"]
        assert calls("job", "upload", "upload", flags="-d " + "x" * 40) == ["200", "limit_reached"]
        # The rule that was proposed and accepted.
        assert calls("job", "docs.example.com/") + calls("fork", "docs.example.com/") == ["200", "no_rule"]
        assert calls("warm", "read") + calls("expired", "read") == ["no_rule", "expired"]
        assert calls("job", "read", flags=WITH_TOKEN) == ["200"]
    assert [request.path for request in upstream.requests if request.host != "logs.example.com"] == [
        "/later",
        "/thrice",
        "/upload",
        "/",
        "/read",
    ]
    assert [request.credential for request in upstream.requests if request.path == "/read"] == [SECRET]


def test_the_log_verifies_and_is_read_whole(site, tollkeep):
    records = site.log()
    assert len(list(PLACE.glob("state/audit.jsonl.*"))) >= 2
    whole = {"intact": True, "first": 1, "records": len(records), "signed_through": len(records), "notes": []}
    assert like(whole, site.ask(VERIFY)) == whole

    every = "--outcome allowed,denied,failed,open,finding,change,checkpoint"
    found = tollkeep.shell(f"tollkeep audit search state/audit.jsonl {every} --json").stdout
    assert [json.loads(line) for line in found.splitlines()] == records
    task = site.ask("audit search state/audit.jsonl --task fix-42 --summary")
    sums = {"allowed": 7, "denials": {"no_rule": 1}, "secrets": {"api": 1}, "findings": {"secret_echoed": 1}}
    assert like(sums, task) == sums
    replay = {"changed": [], "gaps": [], "undecided": [], "unchanged": 7}
    assert like(replay, site.ask("replay state/audit.jsonl --grant job.json --sandbox job")) == replay


def fields(value, path):
    """The path and the type of each value in a record."""
    if isinstance(value, dict):
        return {field for key, inner in value.items() for field in fields(inner, f"{path}.{key}")}
    if isinstance(value, list):
        return {field for inner in value for field in fields(inner, f"{path}[]")}
    return {f"{path}: {type(value).__name__}"}


def test_the_same_deeds_are_recorded_with_every_field_that_they_had(site):
    def logged():
        return {field for record in site.log() for field in fields(record, record["class_uid"])}

    old = logged()
    shutil.rmtree(PLACE / "state")
    with site.serve():
        populate(site)
    assert sorted(old - logged()) == []


def test_the_chain_goes_on_under_its_key_and_the_sink_from_its_cursor(site, expected):
    old = len(site.log())
    assert 0 < expected["delivered"] < old
    # Its pace is not under test, and a busy machine must not cut the last batch off.
    config = PLACE / "tollkeep.yaml"
    config.write_text(config.read_text().replace("flush_within: 1s", "flush_within: 60s"))
    with site.serve():
        site.ask("sandbox pause job")
    report = site.ask(VERIFY)
    assert (report["first"], report["notes"]) == (1, [])
    assert report["last"] == len(site.log()) > old
    assert sorted(set(site.delivered)) == list(range(expected["delivered"] + 1, report["last"] + 1))


def test_a_log_that_was_cut_short_is_noticed(site):
    """The last record is remembered in the state directory."""
    log = PLACE / "state/audit.jsonl"
    last = site.log()[-1]["unmapped"]["attestation"]["sequence"]
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    with site.serve():
        pass
    missing = [record["unmapped"].get("checkpoint", {}).get("missing") for record in site.log()]
    assert [each["sequence"] for each in missing if each] == [last]
