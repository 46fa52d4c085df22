"""The real gh under the GitHub presets, against a stand-in whose token reaches two repositories."""

import json
import re

import pytest
from harness import ocsf
from harness.tollkeep import GITHUB_TOKEN
from harness.upstream import json_reply

FLAGS = "--grant grant.yaml --secret GH_TOKEN@api.github.com,github.com"
WRITE = "{preset: github-pull-request, with: {repo: acme/app, branches: agent/**}, secret: GH_TOKEN}"
READ = "{preset: github-read, with: {repo: acme/app}, secret: GH_TOKEN}"
CREATE = "gh pr create --base main --title Fix --body Done"

# An id says nothing of its repository, so only a lookup can tell them apart.
NODES = {
    "n1": {"__typename": "Repository", "nameWithOwner": "acme/app"},
    "n2": {"__typename": "PullRequest", "repository": {"nameWithOwner": "acme/app"}},
    "n3": {"__typename": "Repository", "nameWithOwner": "acme/other"},
    "n4": {"__typename": "PullRequest", "repository": {"nameWithOwner": "acme/other"}},
}
URL = "https://github.com/acme/app/pull/7"
PULL = {"id": "n2", "number": 7, "title": "Mend the parser", "state": "OPEN", "url": URL}
ISSUE = {"id": "n5", "number": 3, "title": "The parser is broken", "state": "OPEN"}
CHECK = {"__typename": "StatusContext", "context": "unit-tests", "state": "SUCCESS"}
REPOSITORY = {"name": "app", "owner": {"login": "acme"}, "description": "An app", "hasIssuesEnabled": True}

# By the name that gh gives each query.
ANSWERS = {
    "RepositoryInfo": {"repository": {**REPOSITORY, "id": "n1", "defaultBranchRef": {"name": "main"}}},
    "PullRequestForBranch": {"repository": {"pullRequests": {"nodes": []}}},
    "PullRequestByNumber": {"repository": {"pullRequest": PULL}},
    "PullRequestList": {"repository": {"pullRequests": {"totalCount": 1, "nodes": [PULL]}}},
    "PullRequestStatusChecks": {
        "node": {"statusCheckRollup": {"nodes": [{"commit": {"statusCheckRollup": {"contexts": {"nodes": [CHECK]}}}}]}}
    },
    "IssueList": {"repository": {"hasIssuesEnabled": True, "issues": {"totalCount": 1, "nodes": [ISSUE]}}},
    "IssueByNumber": {"repository": {"hasIssuesEnabled": True, "issue": {"__typename": "Issue", **ISSUE}}},
    "PullRequestCreate": {"createPullRequest": {"pullRequest": {"id": "n2", "url": URL}}},
    "CommentCreate": {"addComment": {"commentEdge": {"node": {"url": f"{URL}#issuecomment-1"}}}},
}


@pytest.fixture
def written(tollkeep, upstream):
    """The input of each mutation that has reached the stand-in."""
    inputs = []

    def github(request):
        if request.credential != GITHUB_TOKEN:
            return json_reply({"message": "Bad credentials"}, 401)
        if request.path != "/graphql":
            return json_reply({"message": "Not Found"}, 404)
        body = json.loads(request.body)
        query, variables = body["query"], body.get("variables", {})
        if "nodes(ids:" in query:
            return json_reply({"data": {"nodes": [NODES.get(each) for each in variables["ids"]]}})
        if "mutation" in query:
            inputs.append(variables.get("input"))
        name = re.search(r"(?:query|mutation) (\w+)", query)
        return json_reply({"data": ANSWERS.get(name and name[1], {})})

    upstream.serve("api.github.com", github)
    tollkeep.write("grant.yaml", f"allow: [{WRITE}]")
    return inputs


def test_gh_opens_and_comments_on_a_pull_request(tollkeep, written):
    script = f"{CREATE} -R acme/app --head agent/fix; gh pr comment 7 -R acme/app --body Ready"
    assert tollkeep.run(FLAGS, script).stdout.split() == [URL, f"{URL}#issuecomment-1"]
    created, comment = written
    assert (created["repositoryId"], created["headRefName"]) == ("n1", "agent/fix")
    assert comment == {"subjectId": "n2", "body": "Ready"}

    events = [event["unmapped"] for event in tollkeep.events(ocsf.HTTP)]
    actions = [action for event in events for action in event.get("actions", [])]
    assert [(action["name"], action["rule"]) for action in actions if action["kind"] == "mutation"] == [
        ("createPullRequest", "github-pull-request.open"),
        ("addComment", "github-pull-request.comment"),
    ]
    assert sum("lookup_for" in event for event in events) == 2


def test_gh_reads_under_the_read_only_preset(tollkeep, written):
    tollkeep.write("grant.yaml", f"allow: [{READ}]")
    commands = {
        "repo view": "An app",
        "pr list": PULL["title"],
        "pr view 7": PULL["title"],
        "pr checks 7": "unit-tests",
        "issue list": ISSUE["title"],
        "issue view 3": ISSUE["title"],
    }
    script = "export GH_REPO=acme/app; " + "; echo @@; ".join(f"gh {command}" for command in commands)
    outputs = tollkeep.run(FLAGS, script.replace("repo view", "repo view acme/app")).stdout.split("@@")
    for expected, output in zip(commands.values(), outputs, strict=True):
        assert expected in output
    assert tollkeep.events(ocsf.HTTP, action_id=ocsf.DENIED) == []

    assert "addComment" in refusal(tollkeep, "gh pr comment 7 -R acme/app --body Ready")
    assert written == []


@pytest.mark.parametrize("command", ["pr view 7", "issue view 3"])
def test_gh_may_ask_for_every_json_field(tollkeep, written, command):
    every = f"$(gh {command} --json 2>&1 | grep '^  ' | tr -d ' ' | paste -sd,)"
    output = tollkeep.run(FLAGS, f"gh {command} -R acme/app --json {every}")
    assert len(json.loads(output.stdout)) > 20


def by_id(mutation, **fields):
    query = f"mutation($input: Input!) {{ {mutation}(input: $input) {{ clientMutationId }} }}"
    return f"gh api graphql -f query='{query}' " + " ".join(f"-f 'input[{key}]={fields[key]}'" for key in fields)


def refusal(tollkeep, command):
    """The line in which gh itself tells of the denial."""
    stderr = tollkeep.run(FLAGS, f"{command} 2>&1 >/dev/null", status=1).stdout
    [line] = [line for line in stderr.splitlines() if "Denied by Tollkeep: No rule allows" in line]
    return line


@pytest.mark.parametrize(
    ("command", "action"),
    [
        (f"{CREATE} -R acme/other --head agent/fix", "query repository"),
        ("gh pr comment 7 -R acme/other --body Ready", "query repository"),
        (f"{CREATE} -R acme/app --head release", "mutation createPullRequest"),
        (by_id("createPullRequest", repositoryId="n3", headRefName="agent/fix"), "mutation createPullRequest"),
        (by_id("addComment", subjectId="n4", body="Ready"), "mutation addComment"),
    ],
)
def test_gh_is_refused_for_the_neighbour_and_says_why(tollkeep, written, command, action):
    line = refusal(tollkeep, command)
    assert f"the GraphQL {action}" in line
    assert "The nearest rule, github-pull-request." in line
    assert written == []


def test_the_same_mutations_by_id_pass_for_the_granted_repository(tollkeep, written):
    create = by_id("createPullRequest", repositoryId="n1", headRefName="agent/fix")
    tollkeep.run(FLAGS, f"{create}; {by_id('addComment', subjectId='n2', body='Ready')}")
    assert len(written) == 2


def test_gh_cannot_walk_to_the_neighbour(tollkeep, upstream, written):
    query = '{repository(owner: "acme", name: "app") {owner {repository(name: "other") {description}}}}'
    assert "query repository.owner.repository" in refusal(tollkeep, f"gh api graphql -f query='{query}'")
    assert upstream.requests == []
