"""Grants and ceilings on a real node: how they combine, what their status says, and what outlasts an outage."""

import json
import math
import time

import pytest
from harness.chart import API_VERSION, HOST, MODES, NAMESPACE, SHARED_TOKEN, Pod
from harness.cluster import API_SERVICE, RefusedError, eventually
from harness.tollkeep import TOKEN

URL = f"https://{HOST}"
WITH_TOKEN = '-H "Authorization: Bearer $API_TOKEN"'
EACH_MODE = pytest.mark.parametrize("mode", MODES)
API_SERVER = "kubernetes.default.svc.cluster.local"


def rule(path, **more):
    return {"host": HOST, "path": f"/{path}", **more}


def outcomes(pod, *paths, flags=""):
    """For each path, `ok` or the denial's code."""
    return pod.shell(probe(paths, flags)).split()


def probe(paths, flags=""):
    urls = " ".join(f"-o /dev/null {URL}/{path}" for path in paths)
    return rf"curl -s -m 20 {flags} -w '%{{http_code}}%header{{tollkeep-denial}}\n' {urls} | sed 's/^200$/ok/;s/^4..//'"


def await_outcomes(pod, **expected):
    def check():
        assert dict(zip(expected, outcomes(pod, *expected), strict=False)) == expected
        return True

    eventually(check)


def await_status(team, resource, *columns):
    """The columns of `kubectl get` from VALID to PODS."""

    def check():
        assert tuple(team.kubectl("get", "--no-headers", resource).split()[1:5]) == columns
        return True

    eventually(check)


def events(pod, reason):
    selector = f"--field-selector=involvedObject.uid={pod.get()['metadata']['uid']},reason={reason}"
    return [event["message"] for event in pod.team.get("events", selector)["items"]]


def resource(kind, name, spec, **metadata):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def past_admission(team, target):
    """Spoils a resource. Admission is asked only when `spec` changes."""
    team.kubectl("patch", target, "--type=merge", '--patch={"deny": [{"methods": ["GET"]}]}')


@pytest.fixture
def ceiling(team):
    yield lambda name, **spec: team.cluster.apply(resource("EgressCeiling", name, spec))
    team.kubectl("delete", "egressceilings", "--all")


@EACH_MODE
def test_i4_grants_combine_and_follow_labels(team, other_team, upstream, mode):
    upstream.serve(HOST)
    other_team.grant("agent", [rule("**")])
    team.grant("agent", [rule("a"), rule("once", id="same", limit={"total": 1})])
    team.grant("extra", [rule("b"), rule("twice", id="same", limit={"total": 2})])
    await_status(team, "egressgrant/agent", "True", "False", "NoPods", "0")
    pod = team.start("agent", mode)
    assert outcomes(pod, "a", "b", "once", "once") == ["ok", "no_rule", "ok", "limit_reached"]
    await_status(team, "egressgrant/agent", "True", "True", "InForce", "1")

    team.kubectl("label", "--overwrite", "pod/agent", "app=extra")
    await_outcomes(pod, a="no_rule", b="ok")
    team.kubectl("label", "--overwrite", "pod/agent", "app=agent")
    team.grant("extra", [rule("b"), rule("twice", id="same", limit={"total": 2})], "agent")
    await_outcomes(pod, a="ok", b="ok")
    assert outcomes(pod, "once", "twice", "twice", "twice") == ["limit_reached", "ok", "ok", "limit_reached"]

    team.grant("guard", [], "agent", deny=[{"id": "no-a", "path": "/a"}])
    await_outcomes(pod, a="denied_by_rule", b="ok")
    assert "guard:no-a" in pod.curl(f"{URL}/a").body
    team.kubectl("delete", "egressgrant/extra", "egressgrant/guard")
    await_outcomes(pod, a="ok", b="no_rule")

    team.grant("brief", [rule("c")], "agent", ttl="8s", deny=[{"path": "/d"}])
    await_outcomes(pod, c="ok")
    await_outcomes(pod, a="ok", c="no_rule", d="denied_by_rule")
    await_status(team, "egressgrant/brief", "True", "False", "Expired", "0")
    team.kubectl("label", "--overwrite", "pod/agent", "app=none")
    await_outcomes(pod, a="no_rule")
    team.kubectl("label", "--overwrite", "pod/agent", "app=agent")
    await_outcomes(pod, a="ok")
    assert outcomes(pod, "c") == ["no_rule"]


@EACH_MODE
def test_i10_k5_ceilings_bound_and_whatever_is_invalid_shuts(team, upstream, ceiling, mode):
    upstream.serve(HOST)
    team.grant("agent", [rule("**", secret="api")])
    pod = team.start("agent", mode)
    assert outcomes(pod, "a", "b", "c", flags=WITH_TOKEN) == ["ok"] * 3

    ceiling("elsewhere", namespaces=["team-b"])
    ceiling("all", allow=[rule("a", secret="api"), rule("b"), rule("c")])
    ceiling("teams", namespaces=["team-*"], allow=[rule("**", secret="api")], deny=[{"path": "/c"}])
    await_outcomes(pod, a="ok", b="ok", c="denied_by_rule", d="no_rule")
    assert outcomes(pod, "a", "b", flags=WITH_TOKEN) == ["ok", "secret_not_granted"]
    await_status(team, "egressceiling/teams", "True", "True", "InForce", "1")

    past_admission(team, "egressceiling/teams")
    await_outcomes(pod, a="no_rule")
    await_status(team, "egressceiling/teams", "False", "False", "Invalid", "0")
    await_status(team, "egressgrant/agent", "True", "False", "PodShut", "0")
    team.kubectl("delete", "egressceilings", "--all")
    await_outcomes(pod, a="ok", d="ok")

    team.grant("second", [rule("e")], "agent")
    past_admission(team, "egressgrant/second")
    await_outcomes(pod, a="no_rule")
    await_status(team, "egressgrant/second", "False", "False", "Invalid", "0")
    eventually(lambda: any("EgressCeiling teams is invalid" in message for message in events(pod, "EgressShut")))
    eventually(lambda: any("EgressGrant second is invalid" in message for message in events(pod, "EgressShut")))
    team.kubectl("delete", "egressgrant/second")
    await_outcomes(pod, a="ok")


def test_i6_an_unknown_key_is_refused_and_not_dropped(team):
    valid = resource("EgressGrant", "agent", {"podSelector": {}, "allow": [rule("a")]})
    assert team.admit(valid)["spec"] == valid["spec"]
    for faulty, cause in [
        (valid | {"deny": []}, "beside `spec`"),
        (valid | {"spec": {"podSelector": {"app": "agent"}}}, "unknown field `app`"),
        (valid | {"spec": {"podSelector": {}, "denny": []}}, "unknown field `denny`"),
        (valid | {"spec": {"podSelector": {}, "allow": [rule("a", methods=None)]}}, "methods"),
        (valid | {"spec": {"podSelector": {}, "secrets": {"own": {"from": "env:X"}}}}, "only the operator"),
    ]:
        with pytest.raises(RefusedError, match=cause):
            team.admit(faulty)


def test_l5_a_flood_of_denials_makes_few_events_and_a_secret_rotates(team, upstream):
    upstream.serve(HOST)
    team.grant("agent", [rule("a", secret="shared")])
    pod, start = team.start("agent", "node"), time.monotonic()
    assert outcomes(pod, *(f"denied/{number}" for number in range(100))) == ["no_rule"] * 100
    eventually(lambda: len(events(pod, "EgressDenied")) >= 5)

    def sent():
        answer = pod.curl(f"{URL}/a", '-H "Authorization: Bearer $SHARED_TOKEN"')
        return answer.denial or upstream.credentials()[-1]

    def store(data):
        patch = json.dumps({"data": None, "stringData": data})
        team.cluster.kubectl(f"--namespace={NAMESPACE}", "patch", "secret/shared", "--type=merge", f"--patch={patch}")

    assert sent() == SHARED_TOKEN
    try:
        store({"token": "the-rotated-value\n"})
        eventually(lambda: sent() == "the-rotated-value")
        assert "the-rotated-value" not in pod.curl(f"{URL}/a", '-H "Authorization: Bearer $SHARED_TOKEN"').body
        store({"other": "unrelated-value"})
        eventually(lambda: sent() == "secret_unavailable")
    finally:
        store({"token": SHARED_TOKEN})
    eventually(lambda: sent() == SHARED_TOKEN)

    messages = events(pod, "EgressDenied")
    assert len(messages) <= 5 + (time.monotonic() - start) / 60
    assert any(message.startswith(f"no_rule: No rule allows GET {HOST}/denied/0.") for message in messages)


def install_sandboxes(cluster):
    """agent-sandbox's groups, kinds and scope, without its controller or the fields that Tollkeep never reads."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    for group, kind, plural in [
        ("agents.x-k8s.io", "Sandbox", "sandboxes"),
        ("extensions.agents.x-k8s.io", "SandboxWarmPool", "sandboxwarmpools"),
        ("extensions.agents.x-k8s.io", "SandboxClaim", "sandboxclaims"),
    ]:
        spec = {"group": group, "names": {"kind": kind, "plural": plural}, "scope": "Namespaced", "versions": [version]}
        definition = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
        cluster.apply(definition | {"metadata": {"name": f"{plural}.{group}"}})
        cluster.kubectl("wait", "--for=condition=Established", f"crd/{plural}.{group}")


def make_owner(team, group, kind, name, spec, **metadata):
    """Creates an object, and returns the `ownerReferences` of what it controls."""
    kind_of = {"apiVersion": f"{group}/v1beta1", "kind": kind}
    made = kind_of | {"metadata": {"name": name, **metadata}, "spec": spec}
    uid = team.kubectl("create", "--output=jsonpath={.metadata.uid}", "--filename=-", stdin=json.dumps(made))
    return [kind_of | {"name": name, "uid": uid, "controller": True, "blockOwnerDeletion": True}]


@EACH_MODE
def test_i3_a_warm_pod_gets_its_grants_at_the_claim(team, upstream, mode):
    """The definitions arrive after the gateway has started. The test does what agent-sandbox's controllers do."""
    upstream.serve(HOST)
    install_sandboxes(team.cluster)
    name, warm, extensions = f"pool-{mode}", "agents.x-k8s.io/warm-pool-sandbox", "extensions.agents.x-k8s.io"
    team.grant("all", [rule("a")], name)
    for claim in (f"job-{mode}", "another"):
        spec = {"sandboxSelector": {"claimNames": [claim]}, "allow": [rule(claim, secret="api")]}
        team.cluster.apply(resource("EgressGrant", claim, spec, namespace=team.name))

    manifest = team.manifest(name, mode)
    template = {"podTemplate": {"metadata": {"labels": manifest["metadata"]["labels"]}, "spec": manifest["spec"]}}
    pool = make_owner(team, extensions, "SandboxWarmPool", name, {"replicas": 1, "sandboxTemplateRef": {"name": "t"}})
    owner = make_owner(team, "agents.x-k8s.io", "Sandbox", name, template, labels={warm: "1a2b"}, ownerReferences=pool)
    manifest["metadata"] |= {"ownerReferences": owner, "labels": manifest["metadata"]["labels"] | {warm: "1a2b"}}
    team.cluster.apply(manifest)
    pod = Pod(team, name).ready()
    before = pod.get()["status"]["containerStatuses"]
    assert outcomes(pod, "a", f"job-{mode}") == ["no_rule", "no_rule"]
    await_status(team, "egressgrant/all", "True", "False", "AwaitingClaim", "0")

    claim = make_owner(team, extensions, "SandboxClaim", f"job-{mode}", {"warmPoolRef": {"name": name}})
    labels = {warm: None, "agents.x-k8s.io/launch-type": "warm", "agents.x-k8s.io/claim-uid": claim[0]["uid"]}
    adoption = json.dumps({"metadata": {"ownerReferences": claim, "labels": labels}})
    team.kubectl("patch", f"sandboxes.agents.x-k8s.io/{name}", "--type=merge", f"--patch={adoption}")
    await_outcomes(pod, a="ok", another="no_rule")
    assert outcomes(pod, f"job-{mode}", flags=WITH_TOKEN) == ["ok"]
    assert upstream.credentials()[-1] == TOKEN
    assert pod.get()["status"]["containerStatuses"] == before


def process(cluster, pattern):
    """The id, on the node, of the one process whose command line starts so."""
    (found,) = cluster.on_node(f"grep -lasP '^{pattern}' /proc/[0-9]*/cmdline | cut -d/ -f3").split()
    return found


def test_i12_k4_grants_and_deadlines_outlast_the_api_server_and_a_restart(team, upstream, ceiling):
    upstream.serve(HOST)
    cluster, gateway = team.cluster, "tollkeep.kubernetes.node"
    ceiling("all", allow=[rule("**")], deny=[{"path": "/capped"}])
    team.grant("agent", [rule("a"), rule("capped"), rule("once", id="once", limit={"total": 1})], ttl="1h")
    other = team.create("other", "node")
    pod = team.start("agent", "node", {"command": ["sleep", "86399"]})
    started, uids = time.monotonic(), [it.ready().get()["metadata"]["uid"] for it in (pod, other)]
    assert outcomes(pod, "once") == ["ok"]
    team.grant("brief", [rule("brief")], "agent", ttl="10s")
    await_outcomes(pod, brief="ok")

    def inside(script):
        return cluster.on_node(f"nsenter --mount --net --target={workload} sh <<'END'\n{script}\nEND")

    def holds():
        found = inside(probe(["a", "brief", "capped", "once"])).split()
        assert found == ["ok", "no_rule", "denied_by_rule", "limit_reached"]
        return True

    workload, api_server = process(cluster, "sleep.86399"), process(cluster, "kube-apiserver")
    cluster.on_node(f"kill -STOP {api_server}")
    try:
        eventually(holds)
        killed = process(cluster, gateway)
        cluster.on_node(f"kill -KILL {killed}")
        eventually(lambda: cluster.on_node(f"test ! -e /proc/{killed} && echo gone"))
        eventually(lambda: inside(probe(["a"])).split() == ["ok"])
        holds()
        most = math.ceil(3600 - (time.monotonic() - started))
        left = json.loads(inside("curl -s -H 'Accept: application/json' tollkeep.internal"))["seconds_left"]
        assert 3000 < left <= most
    finally:
        cluster.on_node(f"kill -CONT {api_server}")
    eventually(lambda: team.grant("later", [rule("b")], "agent") or True)
    await_outcomes(pod, b="ok")

    def served():
        listing = ["exec", "daemonset/tollkeep-node", "--", "tollkeep", "sandbox", "list", "--json"]
        text = cluster.kubectl(f"--namespace={NAMESPACE}", *listing, "--state-dir=/var/lib/tollkeep")
        return [uid in text for uid in uids]

    # This gateway never hears of the deletion.
    eventually(lambda: served() == [True, True])
    frozen = process(cluster, gateway)
    cluster.on_node(f"kill -STOP {frozen}")
    try:
        team.kubectl("delete", "pod/other", "--force", "--grace-period=0")
    finally:
        cluster.on_node(f"kill -KILL {frozen}")
    eventually(lambda: served() == [True, False])
    await_outcomes(pod, a="ok")


@EACH_MODE
@pytest.mark.values(
    {"config": {"network": {"private": {API_SERVER: {"ranges": [API_SERVICE], "tenants": ["team-a"]}}}}}
)
def test_d6_d12_services_are_reached_by_grant_and_where_they_are_open(team, other_team, upstream, network, mode):
    web, closed = "web.team-a.svc.cluster.local", "closed.team-a.svc.cluster.local"
    for host in (web, closed):
        upstream.serve(host)
    network.names[API_SERVER] = API_SERVICE
    tunnel = {"host": API_SERVER, "tunnel": "tls"}
    other_team.grant("agent", [tunnel])
    team.grant("agent", [{"host": web, "scheme": ["http", "https"]}])
    other, pod = other_team.create("agent", mode), team.start("agent", mode)

    for url in ("http://web", "https://web", "https://web.team-a", f"https://{web}"):
        assert pod.curl(url).status == 200, url
    assert pod.curl("http://closed").denial == pod.curl("http://web", "-H 'Host: closed'").denial == "no_rule"
    assert [request.host for request in upstream.requests] == [web] * 4
    assert not any(name.startswith("closed") for name in network.lookups)

    version = (
        "https://kubernetes.default.svc/version",
        "--cacert /var/run/secrets/kubernetes.io/serviceaccount/ca.crt",
    )
    assert pod.curl(*version).status == 0
    team.grant("api-server", [tunnel], "agent")
    eventually(lambda: "gitVersion" in pod.curl(*version).body)
    assert other.ready().curl(*version).status == 0
    eventually(lambda: any(message.startswith("address_blocked") for message in events(other, "EgressDenied")))
