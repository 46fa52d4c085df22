"""A real guest with no network card, whose clients know of no proxy. One boot serves every test."""

import contextlib
import hashlib
import json
import random
import socket
import struct
import threading

import pytest
from harness import ocsf
from harness.clients import FETCH, URL
from harness.tollkeep import TOKEN, mask
from harness.upstream import ADDRESS, Reply
from harness.vm import boot

GRANT = """
version: 1
allow:
  - {host: api.example.com, methods: [GET], secret: api}
  - {host: files.example.com}
  - {host: db.example.com, port: 5432, tunnel: tcp}
  - {host: pinned.example.com, tunnel: tls}
"""
CONFIG = """
version: 1
secrets:
  api: {from: "env:API_TOKEN", hosts: [api.example.com]}
sandboxes:
  vm: {grant: vm.yaml, attach: {vsock_uds: "%s"}}
"""
RELAY = "tollkeep guest >relay.log 2>&1 & echo $! >>started"


@pytest.fixture(scope="module")
def booted(public_bin, tmp_path_factory):
    # The static build takes the place of cargo's binary, so `public_bin` has to make its copy first.
    with boot(tmp_path_factory.mktemp("vm")) as vm:
        yield vm


@pytest.fixture
def vm(booted, tollkeep, upstream, network):
    # An emulated CPU takes seconds to read a whole system's roots, and curl reads them for each connection.
    tollkeep.env["SSL_CERT_FILE"] = str(network.ca_file)
    tollkeep.write("vm.yaml", GRANT)
    for name in ("api", "db", "other", "pinned"):
        upstream.serve(f"{name}.example.com")
    booted.shell(": >started")
    yield booted
    booted.shell("for pid in $(cat started); do while kill $pid; do sleep 0.1; done; done")


def guest(script, flags=""):
    return f"cat >job <<'END'\n{script}\nEND\ntollkeep guest {flags} -- sh -e job"


def test_a_brokered_call_and_a_refused_one(tollkeep, upstream, network, vm):
    assert vm.shell("ls /sys/class/net") == "lo\n"
    with tollkeep.serve(CONFIG % vm.socket):
        allowed = vm.shell(guest(FETCH["curl"]))
        refused = vm.shell(guest("curl -sS --fail-with-body https://other.example.com/ 2>/dev/null"), status=22)
    assert json.loads(allowed) == {"credential": mask(TOKEN)}
    assert json.loads(refused)["code"] == "no_rule"
    assert upstream.credentials() == [TOKEN]
    assert set(network.lookups) == {"api.example.com"}
    assert [event["unmapped"]["sandbox"] for event in tollkeep.events(ocsf.HTTP)] == ["vm", "vm"]


def test_large_and_parallel_transfers_arrive_whole(tollkeep, upstream, vm):
    data = random.randbytes(2 << 20)
    upstream.serve("files.example.com", lambda request: Reply(body=data if request.path == "/big" else b"ok\n"))
    script = """
        curl -sSf --http1.1 -H 'connection: close' -o big https://files.example.com/big
        curl -sSf --data-binary @big https://files.example.com/upload
        curl -sSf --no-progress-meter --http1.1 --parallel --parallel-immediate 'https://files.example.com/[1-20]'
    """
    with tollkeep.serve(CONFIG % vm.socket):
        assert vm.shell(guest(script)) == "ok\n" * 21
    [upload] = [request.body for request in upstream.requests if request.path == "/upload"]
    assert hashlib.sha256(upload).digest() == hashlib.sha256(data).digest()


@contextlib.contextmanager
def database(script):
    """Gives the first connection to db.example.com:5432 to `script`."""

    def serve():
        with listener.accept()[0] as connection:
            script(connection)

    with socket.create_server((ADDRESS, 5432)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield


def test_a_half_close_crosses_a_device_that_has_none(tollkeep, vm):
    def shout(connection):
        with connection.makefile("rb") as stream:
            connection.sendall(stream.read().upper())

    with tollkeep.serve(CONFIG % vm.socket), database(shout):
        assert vm.shell(guest("echo query | nc db.example.com 5432")) == "QUERY\n"


@pytest.mark.parametrize(("resets", "status"), [(False, 0), (True, 56)])
def test_a_reset_does_not_pass_for_an_end(tollkeep, vm, resets, status):
    def answer(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nthis ends where the connection does")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))

    with tollkeep.serve(CONFIG % vm.socket), database(answer):
        vm.shell(guest("curl -sS http://db.example.com:5432/"), status)


def test_the_relay_outlives_its_gateway_and_follows_a_new_one(tollkeep, upstream, vm):
    with tollkeep.serve(CONFIG % vm.socket):
        vm.shell(RELAY)
        first = vm.shell(guest("echo $API_TOKEN; " + FETCH["curl"], "--join")).split()[0]
    vm.shell(f"curl -sS {URL}", status=6)

    # With no state, the next gateway has another CA and other placeholders, as on another host.
    tollkeep.shell("rm -r ~/.local/state/tollkeep")
    with tollkeep.serve(CONFIG % vm.socket):
        vm.shell(f"while grep -qF {first} /run/tollkeep/env; do sleep 0.1; done")
        # The placeholder is not exported, and nor is a variable for trust: curl reads the system's bundle.
        output = vm.shell(". /run/tollkeep/env; " + FETCH["curl"])
    assert json.loads(output) == {"credential": mask(TOKEN)}
    assert upstream.credentials() == [TOKEN, TOKEN]
    assert vm.shell("cat relay.log") == "tollkeep: ready\n"


def test_the_relay_can_be_process_1(tollkeep, vm):
    script = "(sleep 0.1 & echo $! >orphan); while [ -e /proc/$(cat orphan) ]; do sleep 0.1; done; echo $PPID; exit 7"
    with tollkeep.serve(CONFIG % vm.socket):
        assert vm.shell(f"unshare -pf --mount-proc tollkeep guest -- sh -c '{script}'", status=7) == "1\n"


def test_only_the_sockets_owner_can_connect(tollkeep):
    tollkeep.write("vm.yaml", GRANT)
    path = tollkeep.work / "v.sock"
    tollkeep.work.parent.chmod(0o755)
    connect = f"setpriv --clear-groups --regid 100 --reuid %d /usr/bin/curl -sS --unix-socket {path} http://vm/"
    with tollkeep.serve(CONFIG.replace('"%s"', 'v.sock, owner: "123:100"')):
        assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode) == (123, 100, 0o140600)
        tollkeep.shell(connect % 124, status=7)
        tollkeep.shell(connect % 123 + " || true")
    assert [event["status_code"] for event in tollkeep.events(ocsf.NETWORK)] == ["unknown_protocol"]


def test_the_relay_warns_of_a_network_card(tollkeep):
    tollkeep.write("vm.yaml", GRANT)
    relay = "tollkeep guest --unix v.sock --dir files --no-system-trust -- true"
    with tollkeep.serve(CONFIG % "v.sock"):
        without = tollkeep.shell(f"unshare --net {relay}")
        with_card = tollkeep.shell(f"unshare --net sh -ec 'ip link add eth0 type veth peer name eth1; {relay}'")
    assert without.stderr == ""
    assert "Start the VM with no network card" in with_card.stderr


def test_i2_i3_vsock_cid_inside_the_guest(tollkeep, upstream, vm):
    """A second gateway runs in the guest, where vsock loopback is CID 1. Its way out is a tunnel through the first."""
    grant = "{version: 1, allow: [{host: pinned.example.com, secret: inner}]}"
    config = f"""
        version: 1
        secrets: {{inner: {{from: "env:INNER", hosts: [pinned.example.com]}}}}
        network: {{hosts: {{pinned.example.com: {ADDRESS}}}}}
        sandboxes: {{%s}}
    """
    secret = "the-inner-gateways-secret"

    def configure(sandboxes):
        vm.shell(f"echo '{config % sandboxes}' >inner.yaml")

    def reload(sandboxes):
        configure(sandboxes)
        vm.shell(": >inner.log; kill -HUP $(cat inner.pid); until grep reloaded inner.log; do sleep 0.1; done")

    def call(token="$INNER", status=0):
        script = f'echo $INNER; curl -sS -H "Authorization: Bearer {token}" https://pinned.example.com/'
        flags = f"--cid 1 --wait {0 if status else 100} --dir /tmp/inner --no-system-trust"
        return vm.shell(guest(script, flags).replace("tollkeep guest", "unshare -n tollkeep guest"), status)

    def start(name):
        return f"SSL_CERT_FILE=/run/tollkeep/bundle.pem INNER={secret} tollkeep serve --state-dir {name} --config"

    other = "other: {grant: grant.yaml, attach: {vsock_cid: 9}}"
    with tollkeep.serve(CONFIG % vm.socket):
        vm.shell(f"echo '{grant}' >grant.yaml; echo 'version: 1' >empty.yaml; {RELAY}")
        configure(other)
        vm.shell(f"""
            tollkeep guest --join -- true
            {start("state")} inner.yaml >>inner.log 2>&1 &
            echo $! | tee inner.pid >>started
            until grep ready inner.log; do kill -0 $!; sleep 0.1; done
        """)
        # I3: the listener is open, but not to this CID.
        assert "no gateway answered" in call(status=125)

        reload(f"{other}, first: {{grant: grant.yaml, attach: {{vsock_cid: 1}}}}")
        placeholder, reply = call().split(maxsplit=1)
        assert json.loads(reply) == {"credential": mask(secret)}

        # I2: the next holder of the CID has neither the grant nor the placeholder.
        reload(f"{other}, second: {{grant: empty.yaml, attach: {{vsock_cid: 1}}}}")
        assert json.loads(call(placeholder))["code"] == "no_rule"
        assert upstream.credentials() == [secret]

        # The port is held only while a sandbox needs it.
        vm.shell("cp inner.yaml rival.yaml")
        assert "Only one gateway" in vm.shell(f"{start('rival')} rival.yaml", status=1)
        reload("")
        vm.shell(f"""
            {start("rival")} rival.yaml >rival.log 2>&1 &
            echo $! >>started
            until grep ready rival.log; do kill -0 $!; sleep 0.1; done
        """)
