"""Real containers with no network, under the OCI hook as it is shipped."""

import json
import shlex
import time
from pathlib import Path

import pytest
from harness import ocsf
from harness.clients import FETCH
from harness.podman import IMAGE, podman
from harness.tollkeep import PATIENCE, TOKEN, mask

HOOK = Path(__file__).parents[2] / "deploy/podman/tollkeep.json"
CONFIG = """
version: 1
secrets:
  api: {from: "env:API_TOKEN", hosts: [api.example.com], tenants: [team-a]}
tenants: {team-a: {}}
"""
GRANT = "version: 1\nallow: [{host: api.example.com, methods: [GET], secret: api}]\n"
FENCED = "--network none --annotation tollkeep.grant=ci"


@pytest.fixture(scope="module")
def installed(scratch):
    (scratch / "podman").mkdir()
    with podman(scratch / "podman") as command:
        yield command


@pytest.fixture
def command(tollkeep, upstream, public_bin, installed):
    """podman, with the hook."""
    upstream.serve("api.example.com")
    upstream.serve("other.example.com")
    tollkeep.write("grants/ci.yaml", GRANT)
    tollkeep.write("grants/broken.yaml", "version: 1\nallow: [{hots: api.example.com}]\n")
    hook = HOOK.read_text().replace("/usr/local/bin", str(public_bin)).replace("/etc/tollkeep", str(tollkeep.work))
    tollkeep.env["TOLLKEEP_STATE_DIR"] = str(tollkeep.work / "state")
    tollkeep.write("hooks/tollkeep.json", hook.replace("/var/lib/tollkeep", str(tollkeep.work / "state")))
    return f"{installed} --hooks-dir {tollkeep.work}/hooks"


def sandboxes(tollkeep):
    return json.loads(tollkeep.shell("tollkeep sandbox list --json").stdout)


def assert_all_revoked(tollkeep):
    deadline = time.monotonic() + PATIENCE
    while sandboxes(tollkeep):
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize("user", ["0", "1000"])
def test_an_unchanged_image_makes_a_brokered_call(tollkeep, upstream, command, user):
    script = shlex.quote(f'[ -z "$HTTPS_PROXY" ]; {FETCH["curl"]}; echo; curl -sS https://other.example.com/')
    whose = "--annotation tollkeep.tenant=team-a --annotation tollkeep.task=fix-42"
    with tollkeep.serve(CONFIG):
        output = tollkeep.shell(f"{command} run --rm --user {user} {FENCED} {whose} {IMAGE} sh -ec {script}")
        assert_all_revoked(tollkeep)
    allowed, denied = (json.loads(line) for line in output.stdout.splitlines() if line)
    assert (allowed, denied["code"]) == ({"credential": mask(TOKEN)}, "no_rule")
    assert upstream.credentials() == [TOKEN]
    [event] = tollkeep.events(ocsf.HTTP, action_id=ocsf.ALLOWED)
    assert (event["unmapped"]["tenant"], event["unmapped"]["task"]) == ("team-a", "fix-42")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--network host --annotation tollkeep.grant=ci", "the gateway's own namespace"),
        ("--network none --annotation tollkeep.grant=broken", "hots"),
        ("--network none --annotation tollkeep.grant=../grants/ci", "must be the NAME"),
        ("--network none --annotation tollkeep.grant=missing", "missing.yaml"),
    ],
)
def test_i5_a_container_that_cannot_be_fenced_does_not_start(tollkeep, command, flags, cause):
    with tollkeep.serve(CONFIG):
        output = tollkeep.shell(f"! {command} run --rm {flags} {IMAGE} sh -c 'echo started'")
        assert_all_revoked(tollkeep)
    assert output.stdout == ""
    assert cause in (tollkeep.work / "state/hook.log").read_text()


def test_i5_a_container_outlives_its_gateway_with_no_way_out(tollkeep, upstream, command):
    def call(status):
        script = shlex.quote(FETCH["curl"])
        tollkeep.shell(f"{command} exec --env-file env lasting sh -c {script}", status)

    with tollkeep.serve(CONFIG):
        tollkeep.shell(f"{command} run -d --name lasting {FENCED} --annotation tollkeep.name=job {IMAGE} sleep 600")
        tollkeep.shell(f"{command} exec lasting sh -c '[ -z $API_TOKEN ]'")
        tollkeep.shell("tollkeep sandbox env job | sed 's|=/.*/trust/|=/.tollkeep/trust/|' >env")
        call(0)
    call(6)
    assert tollkeep.shell(f"! {command} run --rm {FENCED} {IMAGE} sh -c 'echo started'").stdout == ""
    with tollkeep.serve(CONFIG):
        call(0)
        tollkeep.shell(f"{command} stop --time 0 lasting")
        assert_all_revoked(tollkeep)
    assert upstream.credentials() == [TOKEN, TOKEN]


def test_a_runtime_without_precreate_gets_its_sandbox_too(tollkeep, upstream, command):
    hook = tollkeep.work / "hooks/tollkeep.json"
    hook.write_text(hook.read_text().replace('"precreate", ', ""))
    fixed = CONFIG.replace("tenants: [team-a]", "placeholder: baked-into-the-image")
    flags = f"{FENCED} -v {tollkeep.work}/state/trust:/trust:ro -e CURL_CA_BUNDLE=/trust/bundle.pem"
    run = f"{command} run --rm {flags} -e API_TOKEN=baked-into-the-image"
    with tollkeep.serve(fixed):
        tollkeep.shell(f"{run} {IMAGE} sh -c {shlex.quote(FETCH['curl'])}")
        assert_all_revoked(tollkeep)

        tollkeep.shell("tollkeep sandbox create other --grant grants/ci.yaml --proxy 127.0.0.1:0")
        [other] = sandboxes(tollkeep)
        assert (
            tollkeep.shell(f"! {run} --annotation tollkeep.prepared={other['id']} {IMAGE} sh -c 'echo x'").stdout == ""
        )
        assert sandboxes(tollkeep) == [other]
    assert upstream.credentials() == [TOKEN]
