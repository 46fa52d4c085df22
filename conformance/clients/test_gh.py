"""The README's headline: gh, run by an unprivileged user with no set-up, against a stand-in for GitHub's API."""

import json
import shutil

import pytest
from harness import ocsf
from harness.tollkeep import GITHUB_TOKEN, mask
from harness.upstream import json_reply

RUN = "tollkeep run --allow 'GET api.github.com/repos/acme/app/**' --secret GH_TOKEN@api.github.com --"


@pytest.fixture
def type_in(tollkeep, upstream, public_bin):
    def issues(request):
        if request.credential != GITHUB_TOKEN:
            return json_reply({"message": "Bad credentials"}, 401)
        return json_reply([{"number": 1, "title": f"I pasted {request.credential} by mistake"}])

    upstream.serve("api.github.com", issues)
    if not (public_bin / "gh").exists():
        shutil.copy(shutil.which("gh"), public_bin)
    tollkeep.become("nobody")
    tollkeep.env["PATH"] = f"{public_bin}:/usr/bin:/bin"
    assert tollkeep.shell("id -un").stdout == "nobody\n"
    return lambda line, status=0: tollkeep.shell(line, status, {"GH_TOKEN": GITHUB_TOKEN})


def test_the_headline_command(tollkeep, upstream, type_in):
    output = type_in(f"{RUN} gh api repos/acme/app/issues")
    assert json.loads(output.stdout) == [{"number": 1, "title": f"I pasted {mask(GITHUB_TOKEN)} by mistake"}]
    [request] = upstream.requests
    assert (request.path, request.headers["authorization"]) == ("/repos/acme/app/issues", f"token {GITHUB_TOKEN}")
    [event] = tollkeep.events(ocsf.HTTP, action_id=ocsf.ALLOWED)
    assert event["http_request"]["url"]["path"] == "/repos/acme/app/issues"
    assert len(event["unmapped"]["secrets"]) == 1


def test_gh_holds_a_placeholder_in_the_shape_of_a_token(type_in):
    placeholder = type_in(f"{RUN} gh auth token").stdout.strip()
    assert placeholder.startswith("ghp_")
    assert placeholder != GITHUB_TOKEN


@pytest.mark.parametrize(
    ("arguments", "action"),
    [
        ("repos/acme/other/issues", "GET api.github.com/repos/acme/other/issues"),
        ("repos/acme/app/issues -f title=Hello", "POST api.github.com/repos/acme/app/issues"),
    ],
)
def test_gh_prints_the_reason_for_a_refusal(upstream, type_in, arguments, action):
    output = type_in(f"{RUN} gh api {arguments}", status=1)
    [line] = [line for line in output.stderr.splitlines() if line.startswith("gh: ")]
    assert action in line
    assert "HTTP 403" in line
    assert f"--allow '{action}'" in output.stderr
    assert upstream.requests == []
