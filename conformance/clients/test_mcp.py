"""The Python and TypeScript MCP SDKs with their servers, on every transport, and the MCP conformance suite."""

import contextlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness import ocsf
from harness.tollkeep import PATIENCE, TOKEN, mask

PROGRAMS = Path(__file__).parent / "programs"
CLIENTS = {"python": f"python3 {PROGRAMS}/mcp_client.py", "typescript": f"node {PROGRAMS}/mcp_client.cjs"}
ADDRESS = "11.0.0.30"
PYTHON = "https://tools.example.com"
EVERYTHING = {"legacy": "http://everything.example.com:3001/mcp", "sse": "http://everything.example.com:3002/sse"}
FAVOURS = ["sampling/createMessage", "elicitation/create", "roots/list"]
ASKING = [
    ["call", "test_sampling", {"prompt": "hi"}],
    ["call", "test_elicitation", {"message": "hi"}],
    ["call", "roots"],
]

WAYS = [
    ("python", "/mcp", "auto"),
    ("python", "/json", "auto"),
    ("python", "/mcp", "legacy"),
    ("python", "/sse", "sse"),
    ("typescript", "/mcp", "legacy"),
    ("typescript", "/json", "legacy"),
    ("typescript", "/sse", "sse"),
]


@pytest.fixture(scope="module")
def server_log(network, scratch):
    pem, log = scratch / "mcp.pem", scratch / "mcp.log"
    network.ca.issue_cert("tools.example.com").private_key_and_cert_chain_pem.write_to_path(pem)
    commands = {
        443: ["python3", PROGRAMS / "mcp_server.py", ADDRESS, pem],
        3001: ["mcp-server-everything", "streamableHttp"],
        3002: ["mcp-server-everything", "sse"],
    }
    with contextlib.ExitStack() as stack:
        output = stack.enter_context(log.open("w"))
        for port, command in commands.items():
            env = os.environ | {"PORT": str(port)}
            server = stack.enter_context(subprocess.Popen(command, env=env, stdout=output, stderr=output))
            stack.callback(server.kill)
            deadline = time.monotonic() + PATIENCE
            while not is_listening(port):
                assert server.poll() is None, log.read_text()
                assert time.monotonic() < deadline
                time.sleep(0.1)
        yield log


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((ADDRESS, port)) == 0


@pytest.fixture
def under(tollkeep, network, server_log):
    """Runs a command under a grant that gives these selectors for both servers."""
    network.names.update({"tools.example.com": ADDRESS, "everything.example.com": ADDRESS})
    tollkeep.env["NODE_PATH"] = str(Path(shutil.which("conformance")).parents[1])

    def run(selectors, command, *, with_secret=False):
        rule = {"path": ["/mcp", "/json", "/sse", "/messages/", "/message"], "mcp": selectors}
        python = rule | {"host": "tools.example.com"} | ({"secret": "api"} if with_secret else {})
        everything = rule | {"host": "everything.example.com", "scheme": "http", "port": [3001, 3002]}
        secrets = {"api": {"from": "env:API_TOKEN", "env": "API_TOKEN", "hosts": ["tools.example.com"]}}
        grant = {"allow": [python, everything]} | ({"secrets": secrets} if with_secret else {})
        tollkeep.write("grant.yaml", json.dumps(grant))
        line = f"exec tollkeep run --grant grant.yaml -- sh -ec {shlex.quote(command)}"
        return tollkeep.shell(line, env={"API_TOKEN": TOKEN} if with_secret else {}).stdout

    return run


def session(client, url, mode, steps):
    return f"{CLIENTS[client]} {url} {mode} {shlex.quote(json.dumps(steps))}"


def denied_actions(tollkeep):
    return [event["unmapped"]["actions"][-1]["name"] for event in tollkeep.events(ocsf.HTTP, action_id=ocsf.DENIED)]


@pytest.mark.parametrize(("client", "path", "mode"), WAYS)
def test_one_tool_is_enough_and_a_refusal_leaves_the_session_alive(tollkeep, under, server_log, client, path, mode):
    steps = [
        ["list"],
        ["call", "delete_repo"],
        ["call", "create_issue", {"repo": "acme/other"}],
        ["read", "test://static-text"],
        ["call", "create_issue", {"repo": "acme/app"}],
    ]
    selector = {"tool": "create_issue", "args": {"$.repo": "acme/app"}}
    report = json.loads(under(selector, session(client, PYTHON + path, mode, steps), with_secret=True))
    assert report["version"] == ("2026-07-28" if mode == "auto" else "2025-11-25")
    lists, hidden, neighbour, resource, allowed = report["outcomes"]
    assert lists == [["create_issue"], [], []]
    assert "No rule allows the MCP tool delete_repo" in hidden["failed"]
    assert '$.repo is "acme/app"' in neighbour["failed"]
    assert "No rule allows the MCP resource test://static-text" in resource["raised"]
    assert allowed == {"text": f"opened in acme/app by Bearer {mask(TOKEN)}"}
    assert denied_actions(tollkeep) == ["delete_repo", "create_issue", "test://static-text"]
    assert "deleted" not in server_log.read_text()


# A 2025 server that answers in plain JSON has no way to ask for anything.
@pytest.mark.parametrize(("client", "path", "mode"), [way for way in WAYS if way[1:] != ("/json", "legacy")])
def test_sampling_elicitation_and_roots_each_need_their_permission(tollkeep, under, client, path, mode):
    command = session(client, PYTHON + path, mode, [*ASKING, ["read", "test://static-text"]])
    report = json.loads(under([{}, {"method": "*"}], command, with_secret=True))
    assert report["asked"] == []
    for method, outcome in zip(FAVOURS, report["outcomes"], strict=False):
        assert f"No rule allows the MCP method {method}" in outcome.get("failed", outcome.get("raised", ""))
    assert report["outcomes"][-1] == {"text": "text"}
    assert denied_actions(tollkeep) == FAVOURS

    report = json.loads(under([{}, {"method": FAVOURS}], command, with_secret=True))
    assert report["asked"] == ["sampling", "elicitation", "roots"]
    assert report["outcomes"] == [{"text": "got an answer"}] * 3 + [{"text": "text"}]


@pytest.mark.parametrize("mode", EVERYTHING)
@pytest.mark.parametrize("client", CLIENTS)
def test_the_typescript_server(under, client, mode):
    document = "demo://resource/static/document/features.md"
    selectors = [{"tool": ["echo", "trigger-sampling-request"]}, {"prompt": "simple-*"}, {"resource": document}]
    steps = [
        ["call", "get-env"],
        ["call", "echo", {"message": "hello"}],
        ["list"],
        ["call", "trigger-sampling-request", {"prompt": "hi"}],
        ["read", document],
    ]
    # In its automatic mode, the Python client first tries the newest revision and then falls back.
    report = json.loads(under(selectors, session(client, EVERYTHING[mode], mode.replace("legacy", "auto"), steps)))
    hidden, echo, lists, sampling, resource = report["outcomes"]
    assert "No rule allows the MCP tool get-env" in hidden["failed"]
    assert echo == {"text": "Echo: hello"}
    assert lists == [["echo", "trigger-sampling-request"], ["simple-prompt"], [document]]
    assert "No rule allows the MCP method sampling/createMessage" in sampling["failed"]
    assert "Features" in resource["text"]
    assert report["asked"] == []


@pytest.mark.parametrize("url", [f"{PYTHON}/mcp", EVERYTHING["legacy"]])
def test_the_conformance_suite_gives_the_same_results_as_directly(tollkeep, network, under, url):
    def suite(folder):
        # It exits with 1 when a scenario fails, as some do against these servers.
        return f"conformance server --url {url} --suite all --output-dir {folder} >/dev/null || test $? = 1"

    def results(folder):
        found = {}
        for path in (tollkeep.work / folder).glob("*/checks.json"):
            scenario = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", path.parent.name)
            checks = [check for check in json.loads(path.read_text()) if check["status"] != "INFO"]
            found[scenario] = [(check["id"], check["status"], check.get("errorMessage")) for check in checks]
        return found

    tollkeep.shell(suite("direct"), env={"NODE_EXTRA_CA_CERTS": str(network.ca_file)})
    under([{}, {"method": ["*", *FAVOURS]}], suite("through"))
    direct = results("direct")
    assert results("through") == direct
    passed = [name for name, checks in direct.items() if {status for _, status, _ in checks} == {"SUCCESS"}]
    print(f"{len(passed)} of {len(direct)} pass: {sorted(passed)}")
    assert len(direct) == 32
    assert len(passed) >= 10
    assert denied_actions(tollkeep) == []
