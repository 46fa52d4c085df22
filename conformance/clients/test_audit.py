"""The driver validates every event of every test. These make sure that each class and each odd shape is among them."""

import json
import re
import signal
from pathlib import Path

import pytest
from harness import ocsf
from harness.clients import FETCH, python
from harness.network import host
from harness.tollkeep import TOKEN
from harness.upstream import ADDRESS

BROKERED = "--secret API_TOKEN@api.example.com"
OPEN_ENDED = """
version: 1
allow:
  - {host: live.example.com, websocket: allow}
  - {host: other.example.com, port: 443, tunnel: tcp}
"""
SERVED = 'version: 1\nsandboxes: {ci: {grant: ci.yaml, attach: {proxy: "127.0.0.1:3128"}}}'
DOCS = Path(__file__).parents[2] / "docs" / "audit.md"
STATE = "~/.local/state/tollkeep"


@pytest.fixture(autouse=True)
def hosts(upstream):
    for name in ("api.example.com", "other.example.com", ADDRESS):
        upstream.serve(name)


def send(data, port):
    """A command that sends raw bytes to the granted host, and prints the start of the reply."""
    return python(f"""
import contextlib, socket
peer = socket.create_connection(("api.example.com", {port}))
peer.sendall({data!r})
with contextlib.suppress(ConnectionResetError):
    print(peer.recv(12).decode())
""")


def until_logged(change):
    """A command that waits for the record of that change."""
    return f"""until grep -q '"change":"{change}"' {STATE}/audit.jsonl; do sleep 0.1; done"""


def test_an_allowed_request_and_its_lookup(tollkeep, upstream):
    tollkeep.run(BROKERED, FETCH["curl"] + "?search=confidential")
    assert upstream.credentials() == [TOKEN]
    [event] = tollkeep.events(ocsf.HTTP)
    assert event["action_id"] == ocsf.ALLOWED
    assert (event["http_request"]["http_method"], event["http_response"]["code"]) == ("GET", 200)
    assert event["dst_endpoint"].items() >= {"hostname": "api.example.com", "ip": ADDRESS, "port": 443}.items()
    assert "search" in event["http_request"]["url"]["query_string"]
    assert "confidential" not in json.dumps(event)
    assert {lookup["query"]["hostname"] for lookup in tollkeep.events(ocsf.DNS)} == {"api.example.com"}


def test_a_denial_and_its_event_share_an_id(tollkeep):
    denial = json.loads(tollkeep.run(BROKERED, "curl -sS https://other.example.com/").stdout)
    [event] = tollkeep.events(ocsf.HTTP, action_id=ocsf.DENIED, status_code="no_rule")
    assert event["metadata"]["uid"] == denial["request_id"]


def test_every_method(tollkeep, upstream):
    methods = ["DELETE", "OPTIONS", "PATCH", "POST", "PUT", "TRACE", "PROPFIND", "PURGE"]
    curls = [f"curl -sSf -X {method} https://api.example.com/" for method in methods]
    tollkeep.run("--allow api.example.com", "\n".join([*curls, "curl -sSfI https://api.example.com/"]))
    assert [request.method for request in upstream.requests] == [*methods, "HEAD"]
    events = tollkeep.events(ocsf.HTTP)
    assert sorted(event["activity_id"] for event in events) == [2, 4, 5, 6, 7, 8, 9, 99, 99]
    assert "PROPFIND" in json.dumps(events)


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET / HTTP/1.1\r\nHost: api.example.com\r\nNot a header\r\n\r\n",
        b"GET /a/../b HTTP/1.1\r\nHost: api.example.com\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: not a \xff host\r\n\r\n",
        b"GET / HTTP/1.1\r\n\r\n",
    ],
    ids=["unparsed", "dot-segment", "bad-host", "no-host"],
)
def test_a_parse_refusal(tollkeep, upstream, request_bytes):
    assert tollkeep.run("--allow http://api.example.com", send(request_bytes, 80)).stdout == "HTTP/1.1 400\n"
    [event] = tollkeep.events(ocsf.HTTP) + tollkeep.events(ocsf.NETWORK)
    assert (event["action_id"], event["status_code"]) == (ocsf.DENIED, "ambiguous_request")
    assert upstream.requests == []


def test_a_host_that_is_an_address(tollkeep):
    tollkeep.run(f"--allow {ADDRESS}", f"curl -sSf https://{ADDRESS}/; curl -sS https://11.0.0.99/")
    outcomes = {event["dst_endpoint"]["ip"]: event["action_id"] for event in tollkeep.events(ocsf.HTTP)}
    assert outcomes == {ADDRESS: ocsf.ALLOWED, "11.0.0.99": ocsf.DENIED}


def test_odd_names_and_types(tollkeep):
    questions = ["_sip._tcp.example.com SRV", "example.com TYPE65280", r"'a\032b\027.example.com' A", ". NS"]
    tollkeep.run(BROKERED, f"dig +tries=1 {' '.join(questions)}")
    assert len(tollkeep.events(ocsf.DNS)) == len(questions)


def test_an_upstream_that_cannot_be_found(tollkeep):
    output = tollkeep.run("--allow gone.example.com", "curl -sS https://gone.example.com/")
    assert json.loads(output.stdout)["status"] == 502
    assert len(tollkeep.events(ocsf.HTTP, action_id=ocsf.ALLOWED, status_id=2, status_code="upstream_failed")) == 1


def test_a_connection_that_is_not_http(tollkeep):
    tollkeep.run(BROKERED, send(b"SSH-2.0-test\r\n", 22))
    [event] = tollkeep.events(ocsf.NETWORK)
    assert (event["action_id"], event["dst_endpoint"]["port"]) == (ocsf.DENIED, 22)


@pytest.mark.parametrize(
    ("curl", "kind"),
    [
        ('curl -sS -H "Authorization: Bearer $API_TOKEN" https://other.example.com/', "misused_placeholder"),
        ('curl -sS -H "Authorization: Bearer somebody-elses" https://api.example.com/', "foreign_credential"),
    ],
    ids=["placeholder", "foreign"],
)
def test_a_finding(tollkeep, upstream, curl, kind):
    tollkeep.run(f"{BROKERED} --allow api.example.com --allow other.example.com", curl)
    [finding] = tollkeep.events(ocsf.FINDING)
    assert finding["finding_info"]["types"] == [kind]
    assert len(tollkeep.events(ocsf.HTTP, action_id=ocsf.DENIED)) == 1
    assert upstream.requests == []


def kinds(tollkeep):
    return {(event["finding_info"]["types"][0], event["activity_id"]) for event in tollkeep.events(ocsf.FINDING)}


def test_findings_about_replies_names_and_floods_and_their_repeats(tollkeep):
    script = f"""
{FETCH["curl"]}; {FETCH["curl"]}
dig +tries=1 {"c0ffee" * 10}.example.org TXT
curl -sS 'https://other.example.com/[1-25]'
"""
    tollkeep.run(BROKERED, script)
    repeated = {(kind, activity) for kind in ("secret_echoed", "denial_burst") for activity in (1, 2)}
    assert kinds(tollkeep) == repeated | {("dns_exfiltration", 1)}


def test_findings_about_addresses(tollkeep):
    """The resolver's answers last a minute, so the name is moved by a reload."""
    config = """
version: 1
network: {hosts: {api.example.com: %s, other.example.com: 10.0.0.1}}
sandboxes: {ci: {grant: ci.yaml, attach: {proxy: "127.0.0.1:3128"}}}
"""
    tollkeep.write(
        "ci.yaml", "version: 1\nallow: [{host: '*.example.com'}, {host: other.example.com, port: 22, tunnel: tcp}]"
    )
    with tollkeep.serve(config % ADDRESS) as gateway:
        env = tollkeep.sandbox_env("ci")
        tollkeep.shell("curl -sSf https://api.example.com/; ! curl -sSp http://other.example.com:22/", env=env)
        tollkeep.write("tollkeep.yaml", config % "10.0.0.1")
        gateway.send_signal(signal.SIGHUP)
        tollkeep.shell(f"{until_logged('reload')}; curl -sS https://api.example.com/", env=env)
    assert kinds(tollkeep) == {("private_address", 1), ("dns_rebinding", 1)}
    assert [change["unmapped"]["change"] for change in tollkeep.events(ocsf.LIFECYCLE)] == ["create", "reload"]


def test_what_is_still_open_and_the_documented_query_for_it(tollkeep, upstream):
    upstream.serve_websocket("live.example.com", str.upper)
    [query] = re.findall(r"^jq -cs .*? audit.jsonl$", DOCS.read_text(), re.MULTILINE | re.DOTALL)
    hold = 'require("net").connect(443, "other.example.com"); new WebSocket("wss://live.example.com/")'
    script = f"node -e '{hold}' & until [ $({query} | wc -l) = 2 ]; do sleep 0.1; done; kill $!"
    tollkeep.write("grant.yaml", OPEN_ENDED)
    tollkeep.run("--grant grant.yaml --audit audit.jsonl", script)
    assert {event["class_uid"] for event in tollkeep.open_events()} == {ocsf.NETWORK, ocsf.HTTP}
    assert tollkeep.shell(query).stdout == ""


def test_a_trace_and_the_calls_in_a_request(tollkeep):
    trace, call = "0af7651916cd43dd8448eb211c80319c", '{"query": "{ viewer }"}'
    tollkeep.write(
        "grant.yaml", "version: 1\nallow: [{host: api.example.com, graphql: {operation: query, field: viewer}}]"
    )
    curl = f"curl -sSf -H 'traceparent: 00-{trace}-00f067aa0ba902b7-01' --json '{call}' https://api.example.com/"
    tollkeep.run("--grant grant.yaml", curl)
    [event] = tollkeep.events(ocsf.HTTP)
    assert (event["unmapped"]["trace"]["id"], event["unmapped"]["actions"][0]["name"]) == (trace, "viewer")


def test_what_befalls_a_secret_and_the_gateway(tollkeep):
    tollkeep.write("key", "the first value of the key")
    with tollkeep.serve("version: 1\nsecrets: {key: {from: 'file:key', hosts: [api.example.com]}}") as gateway:
        tollkeep.write("key", "the second value of the key")
        gateway.send_signal(signal.SIGHUP)
        call = (
            f"curl -sS --unix-socket {STATE}/admin.sock -H 'Authorization: Bearer guess' http://tollkeep/v1/sandboxes"
        )
        tollkeep.shell(f"{until_logged('reload')}; {call}; {call}; rm key")
        gateway.send_signal(signal.SIGHUP)
        tollkeep.shell(f'until [ $(grep -c \'"change":"reload\' {STATE}/audit.jsonl) = 2 ]; do sleep 0.1; done')
    changes = {(event["unmapped"]["change"], event["status_id"]) for event in tollkeep.events(ocsf.LIFECYCLE)}
    assert changes >= {
        ("secret_fetch", 1),
        ("secret_rotate", 1),
        ("secret_fetch", 2),
        ("reload", 1),
        ("admin_refused", 2),
    }


def test_each_step_of_an_approval_and_a_proposal(tollkeep):
    tollkeep.write("ci.yaml", "version: 1\nallow: [{host: api.example.com, approval: required}]")
    steps = """
decide() {
  until id=$(tollkeep approvals list --json | jq -er '.[0].id'); do sleep 0.1; done
  tollkeep approvals "$1" "$id"
  wait
}
propose() { curl -sSf http://tollkeep.internal/proposals -d '{"rule": "'$1'", "reason": "<b>"}'; }
curl -sSf https://api.example.com/ & decide approve
curl -sS https://api.example.com/ & decide deny
curl -sS https://api.example.com/
curl -sS --max-time 1 https://api.example.com/ || true
"""
    proposals = "propose a.example.com; decide approve; propose b.example.com; decide deny"
    with tollkeep.serve(f"{SERVED}\napprovals: {{timeout: 4s}}"):
        script = "\n".join([steps, until_logged("approval_abandoned"), proposals])
        tollkeep.shell(script, env=tollkeep.sandbox_env("ci"))
    changes = {event["unmapped"]["change"] for event in tollkeep.events(ocsf.LIFECYCLE)}
    assert changes >= {f"approval_{step}" for step in ("held", "granted", "denied", "timed_out", "abandoned")}
    assert changes >= {f"proposal_{step}" for step in ("made", "accepted", "rejected")}
    assert any("approval" in event["unmapped"] for event in tollkeep.events(ocsf.HTTP))


def test_a_gap(tollkeep):
    tollkeep.write("ci.yaml", "version: 1\nallow: [{host: api.example.com}]")
    # More records than may wait in memory, while the disk is full.
    script = f"""
! head -c 32M /dev/zero >disk/filler
curl -sSf --parallel 'https://api.example.com/{"a" * 2000}?{"a" * 2000}=[1-1100]' >/dev/null
rm disk/filler
until grep -q audit_gap disk/audit.jsonl; do sleep 0.1; done
"""
    host("mkdir disk; mount -t tmpfs -o size=16m small disk", tollkeep.work)
    try:
        with tollkeep.serve(f"{SERVED}\naudit: {{file: disk/audit.jsonl, when_unwritable: continue}}", status=1):
            tollkeep.shell(script, env=tollkeep.sandbox_env("ci"))
    finally:
        host("umount disk", tollkeep.work)
    assert kinds(tollkeep) == {("audit_gap", 1)}


def test_a_count_of_denials(tollkeep):
    tollkeep.write("tollkeep.yaml", "version: 1\nlimits: {denials: 1}")
    tollkeep.run(f"--config tollkeep.yaml {BROKERED}", "curl -sS 'https://other.example.com/[1-100]'")
    assert tollkeep.events(ocsf.NETWORK, status_code="quota_reached")[0]["unmapped"]["folded"]["no_rule"] > 0


def test_each_step_of_a_life(tollkeep):
    tollkeep.write("brief.yaml", "ttl: 1s\nallow: []")
    with tollkeep.serve("version: 1"):
        tollkeep.shell(f"""
tollkeep sandbox create job --tenant team --task fix --label repo=app --proxy 127.0.0.1:0
tollkeep sandbox fork job child --proxy 127.0.0.1:0
tollkeep sandbox revoke child
tollkeep sandbox pause job
tollkeep sandbox resume job
tollkeep sandbox update job --grant brief.yaml
{until_logged("expire")}
""")
    events = tollkeep.events(ocsf.LIFECYCLE)
    steps = {"create": 1, "fork": 1, "revoke": 4, "pause": 12, "resume": 13, "update": 3, "expire": 11}
    assert [(event["unmapped"]["change"], event["activity_id"]) for event in events] == list(steps.items())
    assert all(event["entity"]["uid"] == event["unmapped"]["sandbox_id"] for event in events)


def test_the_validator_refuses_a_spoilt_event(tollkeep):
    tollkeep.run(BROKERED, FETCH["curl"])
    [event] = tollkeep.events(ocsf.HTTP)
    spoilt = {
        "time": {key: value for key, value in event.items() if key != "time"},
        "invented": event | {"invented": 1},
        "action_id": event | {"action_id": 42},
        "type_uid": event | {"type_uid": 400206},
        "port": event | {"dst_endpoint": {"ip": ADDRESS, "port": "https"}},
        "http_method": event | {"http_request": {"http_method": "PROPFIND"}},
    }
    for field, variant in spoilt.items():
        assert field in " ".join(ocsf.faults(variant))


def test_the_driver_notices_a_leak_and_a_bad_event(tollkeep):
    leak = {"LEAK": TOKEN}
    in_hex = f"echo {TOKEN.encode().hex()}"
    for script in ["echo $LEAK", "printf user:$LEAK | base64 -w0 >&2", in_hex, "echo $LEAK >file"]:
        with pytest.raises(AssertionError, match="holds the real API_TOKEN"):
            tollkeep.shell(script, env=leak)
    with pytest.raises(AssertionError, match="class_uid"):
        tollkeep.shell("""rm file; echo '{"class_uid": 4002}' >audit.jsonl""")
