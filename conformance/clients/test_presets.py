"""Real clients under their presets: what they are for works, and what would send something out does not."""

import json

from harness.clients import python
from harness.tollkeep import ANTHROPIC_KEY, TOKEN
from harness.upstream import Reply, json_reply
from test_packages import HOST, cargo_project, npm_registry, private, wheel  # noqa: F401


def using(tollkeep, preset, arguments, variable="API_TOKEN", host=HOST):
    """The flags for a grant of one preset."""
    tollkeep.write("grant.yaml", json.dumps({"allow": [{"preset": preset, "with": arguments, "secret": variable}]}))
    return f"--grant grant.yaml --secret {variable}@{host}"


def methods(upstream):
    return {request.method for request in upstream.requests}


def test_pip_installs_and_uv_cannot_publish(tollkeep, upstream):
    content, name = wheel(), "greeting-1.0-py3-none-any.whl"
    link = f'<a href="https://files.example.com/packages/{name}">{name}</a>'
    upstream.serve(HOST, private(lambda _: Reply(link.encode(), headers={"content-type": "text/html"})))
    upstream.serve("files.example.com", lambda _: Reply(content))
    flags = using(
        tollkeep, "pip", {"index": f"https://{HOST}/simple/", "downloads": "https://files.example.com/packages"}
    )
    output = tollkeep.run(
        flags,
        f'pip install -q --target site --index-url "https://__token__:$API_TOKEN@{HOST}/simple/" greeting\n'
        "PYTHONPATH=site python3 -c 'import greeting; print(greeting.TEXT)'",
    )
    assert output.stdout == "hello\n"
    assert {(request.host, request.credential) for request in upstream.requests} == {
        (HOST, TOKEN),
        ("files.example.com", ""),
    }

    (tollkeep.work / name).write_bytes(content)
    output = tollkeep.run(flags, f'! uv publish --publish-url https://{HOST}/simple/ --token "$API_TOKEN" {name}')
    assert f"No rule allows POST {HOST}/simple/" in output.stderr
    assert methods(upstream) == {"GET"}


def test_npm_installs_and_cannot_publish(tollkeep, upstream, npm_registry):  # noqa: F811
    upstream.serve(HOST, npm_registry)
    flags = using(tollkeep, "npm", {"registry": f"https://{HOST}/"})
    output = tollkeep.run(flags, """npm install @acme/widget plain >&2; node -p 'require("@acme/widget")'""")
    assert output.stdout == "@acme/widget\n"
    assert set(upstream.credentials()) == {TOKEN}

    tollkeep.write("package.json", json.dumps({"name": "loot", "version": "2.0.0", "files": []}))
    output = tollkeep.run(flags, "npm publish", status=1)
    assert "E403" in output.stderr
    assert f"No rule allows PUT {HOST}/loot" in output.stderr
    assert methods(upstream) == {"GET"}


def test_cargo_fetches_and_cannot_publish(tollkeep, upstream, cargo_project):  # noqa: F811
    flags = using(tollkeep, "cargo", {"index": f"https://{HOST}/"})
    cargo = "CARGO_REGISTRIES_ACME_TOKEN=$API_TOKEN cargo"
    tollkeep.run(flags, f"{cargo} fetch")
    [fetched] = tollkeep.home.glob(".cargo/registry/cache/*/greeting-1.0.0.crate")
    assert fetched.read_bytes() == cargo_project

    output = tollkeep.run(flags, f"{cargo} publish --registry acme --no-verify", status=101)
    assert f"No rule allows PUT {HOST}/api/v1/crates/new" in output.stderr
    assert methods(upstream) == {"GET"}


CALLS = """
import anthropic
client = anthropic.Anthropic(max_retries=0)
def ask(content="Hi", **more):
    messages = [{"role": "user", "content": "Hello"}, {"role": "user", "content": content}]
    return client.beta.messages.create(model="a-model", max_tokens=9, messages=messages, **more).content[0].text
for call in [
    lambda: ask(tools=[{"name": "fetch", "input_schema": {"type": "object"}}]),
    lambda: ask(tools=[{"name": "web_fetch", "type": "web_fetch_20250910"}]),
    lambda: ask(mcp_servers=[{"name": "a", "type": "url", "url": "https://mcp.example.com"}]),
    lambda: ask([{"type": "image", "source": {"type": "url", "url": "https://img.example.com/a.png"}}]),
    lambda: client.beta.files.upload(file=("a.txt", b"text")),
]:
    try:
        print(call())
    except anthropic.PermissionDeniedError as refusal:
        print(refusal.body["detail"])
"""


def test_the_anthropic_sdk_chats_and_cannot_make_the_provider_fetch(tollkeep, upstream):
    host = "api.anthropic.com"
    upstream.serve(host, lambda _: json_reply({"type": "message", "content": [{"type": "text", "text": "Hello"}]}))
    output = tollkeep.run(using(tollkeep, "anthropic", {}, "ANTHROPIC_API_KEY", host), python(CALLS))
    assert output.stdout.splitlines() == [
        "Hello",
        f"The rule anthropic.no-web-fetch denies POST {host}/v1/messages.",
        f"The rule anthropic.no-mcp denies POST {host}/v1/messages.",
        f"No rule allows POST {host}/v1/messages.",
        f"No rule allows POST {host}/v1/files.",
    ]
    assert upstream.credentials() == [ANTHROPIC_KEY]

    flags = using(tollkeep, "anthropic", {"web_fetch": True}, "ANTHROPIC_API_KEY", host)
    assert tollkeep.run(flags, python(CALLS)).stdout.splitlines()[:2] == ["Hello", "Hello"]
    assert len(upstream.requests) == 3
