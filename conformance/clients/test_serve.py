"""`serve`, with clients that are set up from `sandbox env` and nothing else."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import ocsf
from harness.clients import FETCH
from harness.network import host
from harness.tollkeep import TOKEN, mask
from harness.upstream import ADDRESS

GRANT = """
version: 1
allow:
  - {host: api.example.com, methods: [GET], secret: api}
  - {host: plain.example.com, scheme: http}
"""
CONFIG = """
version: 1
secrets:
  api: {from: "env:API_TOKEN", hosts: [api.example.com]}
sandboxes:
  ci: {grant: ci.yaml, attach: {%s}}
"""
PROXY = CONFIG % 'proxy: "127.0.0.1:3128"'
SHARED = CONFIG % 'proxy: "127.0.0.1:3128", password: ci-0123456789abcdef'
TRANSPARENT = CONFIG % 'transparent: "10.200.0.1:15001"'


@pytest.fixture(autouse=True)
def hosts(tollkeep, upstream):
    tollkeep.write("ci.yaml", GRANT)
    for name in ("api", "plain", "other"):
        upstream.serve(f"{name}.example.com")


@pytest.mark.parametrize(
    "command",
    [*FETCH.values(), FETCH["curl"] + " --proxy socks5h://127.0.0.1:3128"],
    ids=[*FETCH, "curl-socks5"],
)
def test_a_proxy_attachment(tollkeep, upstream, command):
    with tollkeep.serve(PROXY):
        output = tollkeep.shell(command, env=tollkeep.sandbox_env("ci"))
    assert upstream.credentials() == [TOKEN]
    assert json.loads(output.stdout) == {"credential": mask(TOKEN)}
    [event] = tollkeep.events(ocsf.HTTP)
    assert (event["action_id"], event["unmapped"]["sandbox"]) == (ocsf.ALLOWED, "ci")


WITH_A_PASSWORD = {name: command for name, command in FETCH.items() if not name.startswith("java")} | {
    "curl-challenged": FETCH["curl"] + " --proxy-anyauth",
    "curl-socks5": FETCH["curl"] + ' --proxy "socks5h${HTTPS_PROXY#http}"',
    "java-Authenticator": "java -Djdk.http.auth.tunneling.disabledSchemes="
    + FETCH["java-URLConnection"].removeprefix("java"),
}


@pytest.mark.parametrize("client", WITH_A_PASSWORD)
def test_a_proxy_with_a_password(tollkeep, upstream, client):
    with tollkeep.serve(SHARED):
        output = tollkeep.shell(WITH_A_PASSWORD[client], env=tollkeep.sandbox_env("ci"))
    assert upstream.credentials() == [TOKEN]
    assert json.loads(output.stdout) == {"credential": mask(TOKEN)}
    [event] = tollkeep.events(ocsf.HTTP)
    assert (event["action_id"], event["unmapped"]["sandbox"]) == (ocsf.ALLOWED, "ci")


def test_git_logs_in_to_a_proxy(tollkeep, upstream):
    with tollkeep.serve(SHARED):
        output = tollkeep.shell("git ls-remote https://other.example.com/app", 128, tollkeep.sandbox_env("ci"))
    assert "No rule allows" in output.stderr
    assert [event["unmapped"]["sandbox"] for event in tollkeep.events(ocsf.HTTP)] == ["ci"]


def test_a_proxy_carries_plain_http_and_readable_denials(tollkeep, upstream):
    with tollkeep.serve(PROXY):
        env = tollkeep.sandbox_env("ci")
        tollkeep.shell("curl -sSf http://plain.example.com/", env=env)
        denial = json.loads(tollkeep.shell("curl -sS https://other.example.com/", env=env).stdout)
    assert denial["code"] == "no_rule"
    assert [request.host for request in upstream.requests] == ["plain.example.com"]
    assert len(tollkeep.events(ocsf.HTTP, action_id=ocsf.ALLOWED)) == 1


def test_a_sandboxs_environment_outlives_a_restart(tollkeep, upstream):
    with tollkeep.serve(PROXY):
        env = tollkeep.sandbox_env("ci")
        tollkeep.write("old.pem", Path(env["SSL_CERT_FILE"]).read_text())
    with tollkeep.serve(PROXY):
        output = tollkeep.shell(FETCH["curl"] + " --cacert old.pem", env=env)
    assert json.loads(output.stdout) == {"credential": mask(TOKEN)}
    assert upstream.credentials() == [TOKEN]


@pytest.fixture
def inside():
    """Makes a second network namespace behind the redirect. Gives a function that moves a script into it."""
    holder = subprocess.Popen(
        ["unshare", "--net", "sh", "-c", "echo; read _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    holder.stdout.readline()

    def enter(script):
        return f"nsenter --net --target {holder.pid} sh -ec {shlex.quote(script)}"

    host(f"""
        ip link add sandbox0 type veth peer name eth0 netns {holder.pid}
        ip address add 10.200.0.1/30 dev sandbox0
        ip link set sandbox0 up
        nft --file {shlex.quote(str(Path(__file__).with_name("transparent.nft")))}
    """)
    host(enter("ip address add 10.200.0.2/30 dev eth0; ip link set eth0 up; ip route add default via 10.200.0.1"))
    yield enter
    host("ip link delete sandbox0; nft delete table inet tollkeep")
    holder.communicate()


@pytest.mark.parametrize("client", ["curl", "requests", "node-fetch"])
def test_a_transparent_attachment(tollkeep, upstream, inside, client):
    with tollkeep.serve(TRANSPARENT):
        env = tollkeep.sandbox_env("ci")
        output = tollkeep.shell(inside(FETCH[client]), env=env)
    assert [name for name in env if name.lower() in ("http_proxy", "https_proxy", "all_proxy")] == []
    assert json.loads(output.stdout) == {"credential": mask(TOKEN)}
    assert upstream.credentials() == [TOKEN]


def test_a_transparent_attachment_answers_dns_and_denies_the_rest(tollkeep, upstream, network, inside):
    with tollkeep.serve(TRANSPARENT):
        env = tollkeep.sandbox_env("ci")
        lookups = tollkeep.shell(inside("dig +short api.example.com; dig +short +tcp api.example.com"))
        by_name = tollkeep.shell(inside("curl -sS https://other.example.com/"), env=env)
        by_address = tollkeep.shell(inside(f"curl -sS https://{ADDRESS}/"), env=env)
    over_udp, over_tcp = lookups.stdout.split()
    assert over_udp == over_tcp
    assert over_udp.startswith(("198.18.", "198.19."))
    assert json.loads(by_name.stdout)["code"] == json.loads(by_address.stdout)["code"] == "no_rule"
    assert (upstream.requests, network.lookups) == ([], [])


def test_the_redirect_leaves_no_way_out_while_the_gateway_is_down(tollkeep, upstream, inside):
    curl = inside(f"curl -sSf --resolve plain.example.com:80:{ADDRESS} http://plain.example.com/")
    tollkeep.shell(curl, status=7)
    assert upstream.requests == []
    with tollkeep.serve(TRANSPARENT):
        tollkeep.shell(curl)
    assert len(upstream.requests) == 1
