"""Node's WebSocket client against Hypercorn. Both would compress their messages if they could."""

import json
from pathlib import Path

from harness import ocsf
from harness.tollkeep import TOKEN, mask

CONFIG = "secrets: {chat: {from: 'env:API_TOKEN', hosts: [chat.example.com], slots: ['websocket:$.params.token']}}"
GRANT = """
allow: [{host: chat.example.com, path: /live, websocket: allow, jsonrpc: {method: [login, say]}, secret: chat}]
"""


def test_node_logs_in_by_message_and_is_refused_a_call(tollkeep, upstream):
    heard = []

    def answer(text):
        heard.append(json.loads(text))
        return json.dumps({"jsonrpc": "2.0", "id": heard[-1]["id"], "result": heard[-1]["params"]})

    upstream.serve_websocket("chat.example.com", answer)
    # The harness gives the gateway the variables that its flags mention.
    tollkeep.write("API_TOKEN.yaml", CONFIG)
    tollkeep.write("grant.yaml", GRANT)
    tollkeep.write("chat.mjs", (Path(__file__).parent / "programs/chat.mjs").read_text())
    seen = json.loads(tollkeep.run("--config API_TOKEN.yaml --grant grant.yaml", "node chat.mjs").stdout)

    login, purge, say = seen["replies"]
    assert (heard[0]["params"], login["result"]) == ({"token": TOKEN}, {"token": mask(TOKEN)})
    assert (purge["id"], purge["error"]["data"]["code"]) == (2, "no_rule")
    assert say["result"] == {"text": "é" * 300_000}
    assert [call["method"] for call in heard] == ["login", "say"]
    assert (seen["protocol"], seen["code"]) == ("chat", 1008)
    assert seen["reason"].startswith("Denied by Tollkeep (no_rule)")
    messages = [event for event in tollkeep.events(ocsf.HTTP) if "websocket" in event["unmapped"]]
    outcomes = [(event["unmapped"]["actions"][0]["name"], event["action_id"]) for event in messages]
    assert outcomes == [("login", 1), ("purge", 2), ("say", 1), ("purge", 2)]
