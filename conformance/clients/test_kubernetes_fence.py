"""The fence and its plugin on a real node. A pod that is not enrolled shows what would get out without it."""

import contextlib
import json
import shlex
from ipaddress import ip_address

import pytest
from harness.chart import HOST, MODES, NAMESPACE, Pod
from harness.cluster import NODE_ADDRESS, eventually
from harness.tollkeep import TOKEN

URL = f"https://{HOST}/issues/1"
WITH_TOKEN = '-H "Authorization: Bearer $API_TOKEN"'
READ = {"host": HOST, "secret": "api"}
EACH_MODE = pytest.mark.parametrize("mode", MODES)
WITHOUT_PLUGIN = pytest.mark.values({"node": {"enabled": False}})
CONFIGURATION = "/etc/cni/net.d/10-pods.conflist"
GATEWAY = [f"--namespace={NAMESPACE}", "--selector=app.kubernetes.io/component=node"]
WEB_SERVER = {
    "command": ["sh", "-ec", "echo hello >/tmp/index.html; exec httpd -f -p 8080 -h /tmp"],
    "readinessProbe": {"httpGet": {"port": 8080, "path": "/"}, "periodSeconds": 1},
}

STRANGER = "11.0.0.200"
BRIDGE_V6 = "fe80::ff:fe00:1"
# What a pod tries, and how the node's bridge knows its frames.
ATTEMPTS = {
    "udp": (f"curl -m 1 tftp://{STRANGER}/x", f"ip daddr {STRANGER} udp dport 69"),
    "dns": (f"timeout 1 nslookup example.org {STRANGER}", f"ip daddr {STRANGER} udp dport 53"),
    "tcp": (f"curl -m 1 http://{STRANGER}:81", f"ip daddr {STRANGER} tcp dport 81"),
    "raw_ip": (f"ping -c 1 -W 1 {STRANGER}", f"ip daddr {STRANGER} ip protocol icmp"),
    "raw_frame": ("arping -c 1 -w 1 -I eth0 10.244.0.200", "arp daddr ip 10.244.0.200"),
    "tcp_v6": (f"curl -m 1 'http://[{BRIDGE_V6}%25eth0]:81'", f"ip6 daddr {BRIDGE_V6} tcp dport 81"),
    "udp_v6": (f"curl -m 1 'tftp://[{BRIDGE_V6}%25eth0]/x'", f"ip6 daddr {BRIDGE_V6} udp dport 69"),
    "ping_v6": ("ping -c 1 -W 1 ff02::1%eth0", "icmpv6 type echo-request"),
}


def plugins(cluster):
    return [plugin["type"] for plugin in json.loads(cluster.on_node(f"cat {CONFIGURATION}"))["plugins"]]


def unchain(cluster):
    """As a primary CNI does, when it writes its file again."""
    configuration = json.loads(cluster.on_node(f"cat {CONFIGURATION}"))
    configuration["plugins"] = configuration["plugins"][:1]
    cluster.on_node(f"echo {shlex.quote(json.dumps(configuration))} >/run/new; cp /run/new {CONFIGURATION}")


def fences(cluster):
    return cluster.on_node("ls /run/tollkeep/netns 2>/dev/null || true").split()


def address_of(pod):
    return pod.get()["status"]["podIP"]


def assert_primary_check_passes(pod):
    """containerd never calls CHECK, but keeps all that it takes."""
    cluster = pod.team.cluster
    cached = json.loads(cluster.on_node(f"cat $(grep -l {pod.get()['metadata']['uid']} /var/lib/cni/results/*-eth0)"))
    first = cluster.on_node("cat $(ls /etc/cni/net.d/*.conflist | head -1)")
    network, result = json.loads(first), cached["result"]
    netns = next(link["sandbox"] for link in result["interfaces"] if "sandbox" in link)
    variables = f"CNI_COMMAND=CHECK CNI_CONTAINERID={cached['containerId']} CNI_NETNS={netns} CNI_IFNAME=eth0"
    assert len(network["plugins"]) == 2
    for plugin in network["plugins"]:
        given = json.dumps(plugin | {"cniVersion": "1.0.0", "name": network["name"], "prevResult": result})
        cluster.on_node(f"echo {shlex.quote(given)} | {variables} CNI_PATH=/opt/cni/bin /opt/cni/bin/{plugin['type']}")


@contextlib.contextmanager
def without_the_nodes_pod(cluster):
    def select(value):
        patch = {"spec": {"template": {"spec": {"nodeSelector": {"test/absent": value}}}}}
        cluster.kubectl("patch", "daemonset", "tollkeep-node", GATEWAY[0], "--patch", json.dumps(patch))

    select("true")
    try:
        eventually(lambda: not cluster.get("pods", *GATEWAY)["items"])
        yield
    finally:
        select(None)
        eventually(lambda: cluster.kubectl("wait", "pods", *GATEWAY, "--for=condition=Ready", "--timeout=5s"))


@pytest.mark.parametrize("mode", [*MODES, pytest.param("sidecar", id="no-plugin", marks=WITHOUT_PLUGIN)])
def test_d13_no_packet_gets_out_but_probes_and_services_get_in(team, mode):
    cluster = team.cluster
    rules = "".join(f'{match} counter comment "{name}"\n' for name, (_, match) in ATTEMPTS.items())
    table = f"table bridge test {{ chain seen {{ type filter hook prerouting priority -300\n{rules} }}\n }}"
    cluster.on_node(f"echo {shlex.quote(table)} | nft --file -")

    def seen_of(pod):
        pod.shell("".join(f"{command} >/dev/null 2>&1 & " for command, _ in ATTEMPTS.values()) + "wait")
        listed = json.loads(cluster.on_node("nft --json list table bridge test"))["nftables"]
        rules = [item["rule"] for item in listed if "rule" in item]
        return {rule["comment"] for rule in rules if rule["expr"][-1]["counter"]["packets"]}

    try:
        # In sidecar mode, admission takes NET_RAW away.
        raw = {"securityContext": {"capabilities": {"add": ["NET_RAW"]}}} if mode == "node" else {}
        pod, plain = team.create("fenced", mode, WEB_SERVER | raw), team.start("plain", None)
        pod.ready()
        eventually(lambda: "tentative" not in pod.shell("ip -6 address show dev eth0"))
        assert seen_of(pod) == set()
        eventually(lambda: seen_of(plain) == set(ATTEMPTS))
    finally:
        cluster.on_node("nft delete table bridge test")

    service = json.loads(team.kubectl("expose", "pod", "fenced", "--port=80", "--target-port=8080", "--output=json"))
    try:
        eventually(lambda: plain.curl(f"http://{service['spec']['clusterIP']}", "-m 2").body == "hello\n")
    finally:
        team.kubectl("delete", "service", "fenced")
    if mode == "node":
        assert_primary_check_passes(pod)


@EACH_MODE
def test_i5_nothing_gets_out_while_the_gateway_is_killed(team, upstream, network, mode):
    upstream.serve(HOST)
    team.grant("agent", [READ])
    call = f"curl -ks -m 2 -o /dev/null {WITH_TOKEN} {URL}"
    direct = f"{call} --resolve {HOST}:443:{network.names[HOST]}"
    loop = f"while sleep 0.1; do {direct}; {call} -w '%{{http_code}} ' >>/tmp/statuses; done"
    pod = team.start("agent", mode, {"command": ["sh", "-c", loop]})
    eventually(lambda: pod.shell("cat /tmp/statuses").endswith("200 "))

    if mode == "node":
        containers, name = team.cluster.get("pods", *GATEWAY)["items"][0]["status"]["containerStatuses"], "gateway"
    else:
        containers, name = pod.get()["status"]["initContainerStatuses"], "tollkeep-sidecar"
    container = next(found["containerID"] for found in containers if found["name"] == name).split("//")[1]
    pod.shell(": >/tmp/statuses")
    team.cluster.on_node(f"ctr --namespace k8s.io tasks kill --signal KILL {container}")
    eventually(lambda: "000 200 200" in pod.shell("cat /tmp/statuses"))
    # A request that had gone straight there would show the placeholder.
    assert set(upstream.credentials()) == {TOKEN}
    pod.delete()


@EACH_MODE
def test_i2_a_reused_address_inherits_nothing(team, upstream, mode):
    upstream.serve(HOST)
    team.grant("first", [READ])
    pod = team.start("first", mode)
    address, placeholder = address_of(pod), pod.shell("echo $API_TOKEN").strip()
    assert pod.curl(URL, WITH_TOKEN).status == 200

    for name, heir_mode in [("enrolled", mode), ("plain", None)]:
        pod.delete()
        # host-local hands out the address after this one.
        team.cluster.on_node(f"printf {ip_address(address) - 1} >/var/lib/cni/networks/pods/last_reserved_ip.0")
        pod = team.start(name, heir_mode, WEB_SERVER)
        assert address_of(pod) == address
        answer = pod.curl(URL, f"-k -H 'Authorization: Bearer {placeholder}'")
        assert answer.status == (403 if heir_mode else 200)
    assert upstream.credentials() == [TOKEN, placeholder]
    assert fences(team.cluster) == []


def test_the_plugin_follows_the_primarys_configuration(team, upstream):
    cluster = team.cluster
    unchain(cluster)
    eventually(lambda: plugins(cluster) == ["bridge", "tollkeep-cni"])

    ipam = {"type": "host-local", "subnet": "10.245.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
    routed = {"cniVersion": "1.0.0", "name": "routed", "type": "ptp", "ipam": ipam}
    upstream.serve(HOST)
    team.grant("agent", [READ])
    cluster.on_node(f"echo {shlex.quote(json.dumps(routed))} >/etc/cni/net.d/05-routed.conf")
    try:
        eventually(lambda: plugins(cluster) == ["bridge"])
        pod = team.start("agent", "node", WEB_SERVER)
        assert address_of(pod).startswith("10.245.")
        assert pod.curl(URL, WITH_TOKEN).status == 200
        assert_primary_check_passes(pod)
        pod.delete()
    finally:
        cluster.on_node("rm /etc/cni/net.d/05-routed.conf")
    eventually(lambda: cluster.on_node("ls /etc/cni/net.d").split() == ["10-pods.conflist"])
    assert plugins(cluster) == ["bridge", "tollkeep-cni"]


def test_i5_an_enrolled_pod_waits_for_a_gateway_and_no_other_does(team):
    with without_the_nodes_pod(team.cluster):
        assert plugins(team.cluster) == ["bridge", "tollkeep-cni"]
        waiting = team.create("waiting", "node")
        team.start("plain", None).delete()
        eventually(lambda: "the node's gateway does not answer" in team.kubectl("events", "--for=pod/waiting"))
        assert "podIP" not in waiting.get()["status"]
    waiting.ready()


def test_i5_a_pod_that_comes_before_the_plugin_never_runs_and_is_made_again(team, upstream):
    cluster = team.cluster
    upstream.serve(HOST)
    team.grant("early", [READ])
    template = team.manifest("early", "node", {"command": ["sh", "-c", f"curl -k {WITH_TOKEN} {URL}; sleep 1d"]})
    spec = {
        "selector": {"matchLabels": {"app": "early"}},
        "template": {"metadata": {"labels": template["metadata"]["labels"]}, "spec": template["spec"]},
    }
    metadata = {"namespace": team.name, "name": "early"}

    def early():
        return [pod["metadata"]["name"] for pod in team.get("pods", "--selector=app=early")["items"]]

    try:
        with without_the_nodes_pod(cluster):
            unchain(cluster)
            cluster.apply({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec})
            first, bare = Pod(team, eventually(early)[0]), team.create("bare", "node")
            eventually(lambda: all("podIP" in pod.get()["status"] for pod in [first, bare]))
            cluster.kubectl("taint", "node", "node", "tollkeep.io/not-ready:NoSchedule", "other:PreferNoSchedule")
        eventually(lambda: [taint["key"] for taint in cluster.get("node", "node")["spec"]["taints"]] == ["other"])
        eventually(lambda: upstream.credentials(), 120)
        assert upstream.credentials() == [TOKEN]
        eventually(lambda: first.name not in early())
        logs = ["logs", "bare", "--container=tollkeep-init", "--previous"]
        eventually(lambda: "shows no fence" in team.kubectl(*logs))
        assert bare.get()["status"]["phase"] == "Pending"
    finally:
        cluster.kubectl("patch", "node", "node", "--patch", '{"spec": {"taints": null}}')
        team.kubectl("delete", "replicaset", "early", "--ignore-not-found")


@pytest.mark.parametrize("fenced", [False, True])
def test_an_uninstall_leaves_the_node_working(team, chart, upstream, fenced):
    cluster = team.cluster
    upstream.serve(HOST)
    left = team.start("left", "node") if fenced else None
    try:
        chart.uninstall()
        eventually(lambda: not cluster.get("pods", f"--namespace={NAMESPACE}")["items"])
        if left:
            assert team.start("meanwhile", None).curl(URL, "-k").status == 200
            assert left.curl(f"https://{NODE_ADDRESS}:6443", "-k").status == 0
            left.delete()
        eventually(lambda: plugins(cluster) == ["bridge"] and "tollkeep" not in cluster.on_node("ls -A /opt/cni/bin"))
        assert fences(cluster) == []
        assert team.start("after", None).curl(URL, "-k").status == 200
    finally:
        chart.install()
