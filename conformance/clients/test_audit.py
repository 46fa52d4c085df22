"""The driver validates every event of every test. These make sure that each class and each odd shape is among them."""

import json

import pytest
from harness import ocsf
from harness.clients import FETCH, python
from harness.tollkeep import TOKEN
from harness.upstream import ADDRESS

BROKERED = "--secret API_TOKEN@api.example.com"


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


def test_each_step_of_a_life(tollkeep):
    tollkeep.write("brief.yaml", "ttl: 1s\nallow: []")
    with tollkeep.serve("version: 1"):
        tollkeep.shell("""
tollkeep sandbox create job --tenant team --task fix --label repo=app --proxy 127.0.0.1:0
tollkeep sandbox fork job child --proxy 127.0.0.1:0
tollkeep sandbox revoke child
tollkeep sandbox pause job
tollkeep sandbox resume job
tollkeep sandbox update job --grant brief.yaml
until grep -q '"change":"expire"' ~/.local/state/tollkeep/audit.jsonl; do sleep 0.1; done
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
    for script in ["echo $LEAK", "printf user:$LEAK | base64 -w0 >&2", "echo $LEAK >file"]:
        with pytest.raises(AssertionError, match="holds the real API_TOKEN"):
            tollkeep.shell(script, env=leak)
    with pytest.raises(AssertionError, match="class_uid"):
        tollkeep.shell("""rm file; echo '{"class_uid": 4002}' >audit.jsonl""")
