"""git over smart HTTP, against git's own server."""

import os
import random
import subprocess

import pytest
from harness.network import host
from harness.tollkeep import GITHUB_TOKEN, mask
from harness.upstream import Reply

FLAGS = "--allow 'github.com/acme/app.git/**' --secret GH_TOKEN@github.com"
GIT_CONFIG = """
[user]
    name = Test
    email = test@example.com
[credential]
    helper = "!f() { echo username=x-access-token; echo password=$GH_TOKEN; }; f"
"""


@pytest.fixture
def repository(upstream, tollkeep, tmp_path):
    """The bare repository behind github.com/acme/app.git, with one commit."""

    def backend(request):
        if request.credential != GITHUB_TOKEN:
            return Reply(status=401, headers={"www-authenticate": 'Basic realm="GitHub"'})
        cgi = {
            "GIT_PROJECT_ROOT": str(tmp_path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query,
            "REMOTE_USER": "test",
            "REQUEST_METHOD": request.method,
        }
        output = subprocess.check_output(["git", "http-backend"], input=request.body, env=os.environ | cgi)
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Reply(body, int(headers.pop("Status", "200").split()[0]), headers)

    (tollkeep.home / ".gitconfig").write_text(GIT_CONFIG)
    (tmp_path / "first").mkdir()
    (tmp_path / "first/data").write_bytes(random.Random(1).randbytes(2 << 20))
    host(
        "git init -qb main; git add data; git -c user.name=Test -c user.email=test@example.com commit -qm First;"
        "git clone -q --bare . ../acme/app.git",
        tmp_path / "first",
    )
    upstream.serve("github.com", backend)
    return tmp_path / "acme/app.git"


@pytest.mark.parametrize("version", ["HTTP/1.1", "HTTP/2"])
def test_clone_and_push(tollkeep, upstream, repository, version):
    # Above 1 MiB git probes first, then streams the pack with no length.
    (tollkeep.work / "more").write_bytes(random.Random(2).randbytes(3 << 20))
    output = tollkeep.run(
        FLAGS,
        f"""
        git config --global http.version {version}
        export GIT_TRACE_CURL=$PWD/trace GIT_TRACE_CURL_NO_DATA=1 GIT_TRACE_REDACT=0
        git clone -q https://github.com/acme/app.git
        cd app
        mv ../more .
        git add more
        git commit -qm Second
        git push -q origin main
        git rev-parse HEAD
        """,
    )
    assert host("git fsck --no-progress; git rev-parse main", repository) == output.stdout.strip()
    assert host("git log --format=%s main", repository).split() == ["Second", "First"]

    challenged, retried = upstream.requests[:2]
    assert "authorization" not in challenged.headers
    assert retried.headers["authorization"].startswith("Basic ")
    assert set(upstream.credentials()) == {"", GITHUB_TOKEN}
    trace = (tollkeep.work / "trace").read_text()
    assert f"{version} 401" in trace
    assert mask(GITHUB_TOKEN) in trace


def test_another_repository_is_refused_with_the_rule_to_add(tollkeep, upstream, repository):
    output = tollkeep.run(FLAGS, "git clone https://github.com/acme/other.git", status=128)
    assert "403" in output.stderr
    assert "--allow 'GET github.com/acme/other.git/info/refs'" in output.stderr
    assert upstream.requests == []
