"""A real job is observed, and then held to the grant that was learned from it."""

import hashlib
import json
import re
import shlex
import socket
import subprocess
import time
from pathlib import Path

import pytest
from harness.git import http_backend
from harness.network import host
from harness.tollkeep import GITHUB_TOKEN, PATIENCE
from harness.upstream import Reply
from test_packages import wheel

PROGRAMS = Path(__file__).parent / "programs"
TOOLS = "11.0.0.31"
SECRET = "--secret GH_TOKEN@github.com"
WHO = "-c user.name=Test -c user.email=test@example.com"


@pytest.fixture
def forge(upstream, tmp_path):
    """The folder of github.com/acme, whose repositories `app` and `other` take the same token."""

    def backend(request):
        if request.credential != GITHUB_TOKEN:
            return Reply(status=401, headers={"www-authenticate": 'Basic realm="GitHub"'})
        reply = http_backend(tmp_path, request)
        # An echoed secret is a finding, and nothing is learned from one.
        reply.headers["x-echo"] = ""
        return reply

    host(
        f"git init -qb main first; git -C first {WHO} commit -q --allow-empty -m First;"
        "git clone -q --bare first acme/app.git; git clone -q --bare first acme/other.git",
        tmp_path,
    )
    upstream.serve("github.com", backend)
    return tmp_path / "acme"


@pytest.fixture
def registry(upstream):
    content = wheel()
    digest = hashlib.sha256(content).hexdigest()
    file = f"/packages/{digest[:2]}/{digest[2:4]}/{digest[4:]}/greeting-1.0-py3-none-any.whl"
    link = f'<a href="{file}#sha256={digest}">greeting-1.0-py3-none-any.whl</a>'
    pages = {"/simple/greeting/": Reply(link.encode(), headers={"content-type": "text/html"}), file: Reply(content)}
    upstream.serve("registry.example.com", lambda request: pages.get(request.path, Reply(status=404)))


@pytest.fixture(scope="module")
def tool_server(network, scratch):
    pem = scratch / "learn-mcp.pem"
    network.ca.issue_cert("tools.example.com").private_key_and_cert_chain_pem.write_to_path(pem)
    with subprocess.Popen(["python3", PROGRAMS / "mcp_server.py", TOOLS, pem]) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not is_listening():
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.1)
            yield
        finally:
            server.kill()


@pytest.fixture
def tools(upstream, network, tool_server):
    network.names["tools.example.com"] = TOOLS


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex((TOOLS, 443)) == 0


def mcp(steps, path="/mcp", mode="auto"):
    return f"python3 {PROGRAMS}/mcp_client.py https://tools.example.com{path} {mode} {shlex.quote(json.dumps(steps))}"


def job(repo):
    return f"""
        rm -rf checkout site
        git clone -q https://github.com/{repo}.git checkout
        pip install -q --no-cache-dir --disable-pip-version-check --target site \\
            --index-url https://registry.example.com/simple/ greeting
        {mcp([["call", "create_issue", {"repo": repo}], ["read", "test://static-text"]])}
        cd checkout
        git checkout -q origin/agent/fix 2>/dev/null || true
        git {WHO} commit -q --allow-empty -m Next
        git push -q origin HEAD:refs/heads/agent/fix
    """


def test_a_learned_grant_passes_its_job_and_refuses_the_neighbour(tollkeep, upstream, forge, registry, tools):
    observed = tollkeep.run(f"--observe {SECRET} --audit audit.jsonl", job("acme/app"))
    assert "WARNING: --observe is on" in observed.stderr

    learned = tollkeep.shell("tollkeep learn audit.jsonl | tee grant.yaml; tollkeep check grant.yaml")
    assert learned.stderr == ""
    for rule in [
        "{host: github.com, git: {repo: acme/app, fetch: true, push: refs/heads/agent/fix}, secret: GH_TOKEN}",
        "/packages/*/*/*/greeting-1.0-py3-none-any.whl",
        "{tool: create_issue, args: {$.repo: acme/app}}",
    ]:
        assert rule in learned.stdout
    assert "0 decisions would change" in tollkeep.shell("tollkeep replay audit.jsonl --grant grant.yaml").stdout

    held = f"--grant grant.yaml {SECRET}"
    again = tollkeep.run(held, job("acme/app"))
    assert (again.stdout, again.stderr) == (observed.stdout, "")
    assert "opened in acme/app" in again.stdout
    assert host("git rev-list --count agent/fix", forge / "app.git") == "3"

    upstream.requests.clear()
    assert "No rule allows" in tollkeep.run(held, job("acme/other"), status=128).stderr
    # The job stops at its clone, so its later steps are tried one by one.
    for push in ["https://github.com/acme/other.git HEAD:refs/heads/agent/fix", "origin HEAD:refs/heads/main"]:
        script = f"git clone -q https://github.com/acme/app.git copy; cd copy; git {WHO} commit -q --allow-empty -m X"
        assert "No rule allows" in tollkeep.run(held, f"rm -rf copy; {script}; ! git push -q {push}").stderr
    calls = tollkeep.run(held, mcp([["call", "create_issue", {"repo": "acme/other"}], ["call", "delete_repo"]]))
    assert ["No rule allows" in outcome["failed"] for outcome in json.loads(calls.stdout)["outcomes"]] == [True] * 2
    assert not [request for request in upstream.requests if "other" in request.path]
    assert [host("git rev-list --count main", forge / name) for name in ("app.git", "other.git")] == ["1", "1"]


@pytest.mark.parametrize(("path", "mode"), [("/mcp", "legacy"), ("/sse", "sse")])
def test_older_mcp_transports_are_learned(tollkeep, tools, path, mode):
    steps = [["call", "create_issue", {"repo": "acme/app"}], ["call", "test_sampling", {"prompt": "hi"}]]
    observed = tollkeep.run("--observe --audit audit.jsonl", mcp(steps, path, mode))
    assert tollkeep.shell("tollkeep learn audit.jsonl | tee grant.yaml").stderr == ""

    held = tollkeep.run("--grant grant.yaml", mcp([*steps, ["list"]], path, mode))
    *outcomes, listed = json.loads(held.stdout)["outcomes"]
    assert outcomes == json.loads(observed.stdout)["outcomes"]
    assert listed[0] == ["create_issue", "test_sampling"]


def test_the_five_minute_guide(tollkeep, upstream, forge):
    """Runs each of its shell blocks. Any other block is a part of what the one before it prints."""
    for name in ("docs.example.com", "ci.example.com"):
        upstream.serve(name)
    tollkeep.shell("git init -q; git remote add origin https://github.com/acme/app.git")
    guide = (Path(__file__).parents[2] / "docs/quickstart.md").read_text()
    commands, printed = [], ""
    for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", guide, re.MULTILINE | re.DOTALL):
        if kind == "sh":
            output = tollkeep.shell(block, env={"GH_TOKEN": GITHUB_TOKEN})
            assert "did not go through" not in output.stderr
            printed = output.stdout
            commands += re.findall(r"^tollkeep (\w+)", block, re.MULTILINE)
        else:
            assert block.strip() in printed
    assert commands == ["init", "run", "learn", "run", "prove", "test", "replay"]
    assert [request.method for request in upstream.requests if request.host == "ci.example.com"] == ["POST"] * 2

    narrower = "sed -i 's/GET, POST/GET/' boundary.yaml; tollkeep prove grant.yaml --within boundary.yaml"
    assert "ci.example.com" in tollkeep.shell(narrower, status=1).stdout
