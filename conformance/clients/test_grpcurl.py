"""grpcurl, which is grpc-go, against a grpcio server that compresses its replies and repeats the credential."""

import concurrent.futures
import json

import grpc
import pytest
from harness import ocsf
from harness.tollkeep import TOKEN, mask

PROTO = """
syntax = "proto3";
package test;
message Text { string text = 1; }
service Echo {
  rpc One(Text) returns (Text);
  rpc Spread(Text) returns (stream Text);
  rpc Gather(stream Text) returns (Text);
  rpc Talk(stream Text) returns (stream Text);
  rpc Fail(Text) returns (Text);
  rpc Drop(Text) returns (Text);
}
"""

GRANT = """
allow:
  - host: rpc.example.com
    scheme: [http, https]
    grpc: {service: test.Echo, method: [One, Spread, Gather, Talk, Fail]}
    secret: api
"""
CONFIG = "secrets: {api: {from: 'env:API_TOKEN', hosts: [rpc.example.com], plain_http: allow}}"
# The harness gives the gateway the variables that its flags mention.
FLAGS = "--config API_TOKEN.yaml --grant grant.yaml"
# grpcio sends a message uncompressed unless that saves space.
PADDING = " " * 60


@pytest.fixture
def calls(tollkeep, upstream, network):
    """The credential of each call that has reached the server."""
    seen = []

    def answer(text, context):
        credential = dict(context.invocation_metadata())["authorization"].removeprefix("Bearer ")
        context.set_trailing_metadata([("echo-bin", b"\0" + credential.encode())])
        seen.append(credential)
        return text + PADDING + credential

    def handler(kind, behaviour):
        return kind(behaviour, lambda wire: wire[2:].decode(), lambda text: bytes([0x0A, len(text)]) + text.encode())

    def fail(text, context):
        context.abort(grpc.StatusCode.UNAUTHENTICATED, answer(text, context))

    methods = {
        "One": handler(grpc.unary_unary_rpc_method_handler, answer),
        "Drop": handler(grpc.unary_unary_rpc_method_handler, answer),
        "Fail": handler(grpc.unary_unary_rpc_method_handler, fail),
        "Spread": handler(grpc.unary_stream_rpc_method_handler, lambda text, call: (answer(c, call) for c in text)),
        "Gather": handler(grpc.stream_unary_rpc_method_handler, lambda texts, call: answer("".join(texts), call)),
        "Talk": handler(grpc.stream_stream_rpc_method_handler, lambda texts, call: (answer(t, call) for t in texts)),
    }
    service = grpc.method_handlers_generic_handler("test.Echo", methods)
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(2), [service], compression=grpc.Compression.Gzip)
    leaf = upstream.certificate("rpc.example.com")
    pair = leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes()
    network.names["rpc.example.com"] = "11.0.0.13"
    server.add_secure_port("11.0.0.13:443", grpc.ssl_server_credentials([pair]))
    server.add_insecure_port("11.0.0.13:80")
    for name, text in [("echo.proto", PROTO), ("grant.yaml", GRANT), ("API_TOKEN.yaml", CONFIG)]:
        tollkeep.write(name, text)
    server.start()
    yield seen
    server.stop(None).wait()


def grpcurl(method, *texts, target="rpc.example.com:443", data=None):
    data = data or " ".join(json.dumps({"text": text}) for text in texts)
    options = '-max-time 60 -proto echo.proto -H "authorization: Bearer $API_TOKEN"'
    return f"grpcurl {options} -d '{data}' {target} test.Echo/{method}"


def replies(output):
    return [json.loads(f"{{{line}}}")["text"] for line in output.stdout.splitlines() if '"text"' in line]


@pytest.mark.parametrize("target", ["rpc.example.com:443", "-plaintext rpc.example.com:80"])
def test_all_four_kinds_of_call_get_a_masked_echo(tollkeep, calls, target):
    kinds = [("One", "a"), ("Spread", "bc"), ("Gather", "d", "e"), ("Talk", "f", "g")]
    output = tollkeep.run(FLAGS, "\n".join(grpcurl(*kind, target=target) for kind in kinds))
    assert replies(output) == [text + PADDING + mask(TOKEN) for text in ["a", "b", "c", "de", "f", "g"]]
    assert set(calls) == {TOKEN}
    events = tollkeep.events(ocsf.HTTP, status_id=1)
    assert [event["unmapped"]["actions"][0]["name"] for event in events] == [f"test.Echo/{kind[0]}" for kind in kinds]


def test_a_conversation_gets_each_reply_before_it_says_more(tollkeep, calls):
    speak = """for n in 1 2; do echo '{"text": "x"}'; until [ "$(grep -c text out)" = $n ]; do sleep 0.05; done; done"""
    output = tollkeep.run(FLAGS, f"touch out; {speak} | {grpcurl('Talk', data='@')} > out; cat out")
    assert replies(output) == ["x" + PADDING + mask(TOKEN)] * 2
    assert calls == [TOKEN] * 2


def test_an_error_keeps_its_status_and_loses_the_secret(tollkeep, calls):
    output = tollkeep.run(FLAGS, grpcurl("Fail", "no"), status=64 + 16)
    assert f"Message: no{PADDING}{mask(TOKEN)}" in output.stderr
    assert calls == [TOKEN]


def test_a_refused_call_is_permission_denied(tollkeep, calls):
    output = tollkeep.run(FLAGS, grpcurl("Drop", "all"), status=64 + 7)
    assert "Code: PermissionDenied\n  Message: Denied by Tollkeep: No rule allows" in output.stderr
    assert calls == []


def test_replies_stay_compressed_on_a_host_without_a_secret(tollkeep, calls):
    output = tollkeep.run("--allow rpc.example.com", "API_TOKEN=own; " + grpcurl("One", "a"))
    assert replies(output) == ["a" + PADDING + "own"]
    [event] = tollkeep.events(ocsf.HTTP)
    assert event["traffic"]["bytes_in"] < len(PADDING)
