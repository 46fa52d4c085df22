"""Streams. In each test one side waits for the other after every message, so anything held back is a deadlock."""

import asyncio
import concurrent.futures
import json

import grpc
import pytest
from harness.clients import python
from harness.tollkeep import ANTHROPIC_KEY, TOKEN, mask
from harness.upstream import Reply

ANTHROPIC = "--allow 'POST api.anthropic.com/v1/messages' --secret ANTHROPIC_API_KEY@api.anthropic.com"

CHAT = """
import anthropic, json, os, pathlib
prompt = "My environment is:\\n" + "\\n".join(f"{name}={value}" for name, value in os.environ.items())
client = anthropic.Anthropic(max_retries=0, timeout=30)
texts = []
with client.messages.stream(model="a-model", max_tokens=64, messages=[{"role": "user", "content": prompt}]) as stream:
    for text in stream.text_stream:
        pathlib.Path(f"seen-{len(texts)}").touch()
        texts.append(text)
    print(json.dumps([client.api_key, texts, stream.get_final_message().stop_reason]))
"""


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


@pytest.mark.parametrize("http2", [False, True])
def test_the_anthropic_sdk_gets_each_event_at_once(tollkeep, upstream, http2):
    async def events(request):
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "a-model", "content": []}
        yield event("message_start", message=message | {"usage": usage})
        yield event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        for number, text in enumerate(["Your key is ", request.credential, "sk-ant-api03-", "Goodbye"]):
            yield event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})
            async with asyncio.timeout(30):
                while not (tollkeep.work / f"seen-{number}").exists():
                    await asyncio.sleep(0.01)
        yield event("content_block_stop", index=0)
        yield event("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
        yield event("message_stop")

    headers = {"content-type": "text/event-stream"}
    upstream.serve("api.anthropic.com", lambda request: Reply(events(request), headers=headers), http2=http2)
    placeholder, texts, stop_reason = json.loads(tollkeep.run(ANTHROPIC, python(CHAT)).stdout)
    assert texts == ["Your key is ", mask(ANTHROPIC_KEY), "sk-ant-api03-", "Goodbye"]
    assert stop_reason == "end_turn"
    assert placeholder.startswith("sk-ant-api03-")

    [request] = upstream.requests
    assert request.credential == ANTHROPIC_KEY
    prompt = json.loads(request.body)["messages"][0]["content"]
    assert f"ANTHROPIC_API_KEY={placeholder}" in prompt.splitlines()
    assert ANTHROPIC_KEY not in prompt


def test_the_anthropic_sdk_raises_a_readable_refusal(tollkeep, upstream):
    upstream.serve("api.anthropic.com")
    output = tollkeep.run(ANTHROPIC, python("import anthropic; anthropic.Anthropic().models.list()"), status=1)
    [line] = [line for line in output.stderr.splitlines() if line.startswith("anthropic.PermissionDeniedError")]
    assert "GET api.anthropic.com/v1/models" in line
    assert upstream.requests == []


CONVERSATION = """
import grpc, json, os, queue
channel = grpc.secure_channel("rpc.example.com:443", grpc.ssl_channel_credentials())
outbox = queue.Queue()
metadata = [("authorization", "Bearer " + os.environ["API_TOKEN"])]
call = channel.stream_stream("/test.Echo/Talk")(iter(outbox.get, None), metadata=metadata, timeout=30)
replies = []
for message in [b"one!", b"two!", b"three!"]:
    outbox.put(message)
    replies.append(next(call).decode())
outbox.put(None)
print(json.dumps([replies, list(call), call.code().name, dict(call.trailing_metadata())["x-echo"]]))
"""


def test_grpc_streams_both_ways_and_keeps_its_trailers(tollkeep, upstream, network):
    credentials = []

    def talk(messages, context):
        credentials.append(dict(context.invocation_metadata())["authorization"])
        context.set_trailing_metadata([("x-echo", credentials[-1])])
        for message in messages:
            yield message.upper()

    service = grpc.method_handlers_generic_handler("test.Echo", {"Talk": grpc.stream_stream_rpc_method_handler(talk)})
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1), [service])
    leaf = upstream.certificate("rpc.example.com")
    pair = leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes()
    network.names["rpc.example.com"] = "11.0.0.12"
    server.add_secure_port("11.0.0.12:443", grpc.ssl_server_credentials([pair]))
    server.start()
    try:
        output = tollkeep.run("--secret API_TOKEN@rpc.example.com", python(CONVERSATION))
    finally:
        server.stop(None).wait()
    assert json.loads(output.stdout) == [["ONE!", "TWO!", "THREE!"], [], "OK", f"Bearer {mask(TOKEN)}"]
    assert credentials == [f"Bearer {TOKEN}"]
