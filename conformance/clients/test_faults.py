"""A gateway that is short of descriptors, whose clock jumps, whose vault babbles, or whose upstream stops reading."""

import contextlib
import http.client
import os
import resource
import signal
import socket
import threading
import time
from pathlib import Path

import dns.message
import dns.query
import dns.rcode
import pytest
from harness.network import RESOLVER, host
from harness.proxy import CONFIG, HOST, PROXY, read_through
from harness.tollkeep import PATIENCE

GRANT = f"allow: [{{host: {HOST}, scheme: http, port: [80, 3130]}}]"


@pytest.fixture(autouse=True)
def granted(tollkeep, upstream):
    upstream.serve(HOST)
    tollkeep.write("grant.yaml", GRANT)


@pytest.fixture
def ask():
    """Makes requests on one connection, and gives the code of each denial, or the status."""
    connection = http.client.HTTPConnection("127.0.0.1", PROXY["a"], timeout=PATIENCE)

    def ask(target=HOST, **headers):
        connection.request("GET", f"http://{target}/", headers=headers)
        reply = connection.getresponse()
        reply.read()
        return reply.getheader("tollkeep-denial", reply.status)

    yield ask
    connection.close()


@contextlib.contextmanager
def no_descriptors(gateway):
    before = resource.prlimit(gateway.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(gateway.pid, resource.RLIMIT_NOFILE, (0, before[1]))
    yield
    resource.prlimit(gateway.pid, resource.RLIMIT_NOFILE, before)


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_first_lookup_that_finds_no_descriptor_is_not_the_last(tollkeep, ask):
    with tollkeep.serve(CONFIG + "audit: {when_unwritable: continue}") as gateway:
        assert ask("other.example.com") == "no_rule"
        with no_descriptors(gateway):
            assert ask() == "upstream_failed"
        eventually(lambda: ask() == 200)


def test_a_first_query_that_finds_no_descriptor_knows_the_search_domains(tollkeep):
    tollkeep.write("resolv.conf", f"nameserver {RESOLVER}\nsearch corp.example.org\n")
    config = "sandboxes: {a: {grant: grant.yaml, attach: {transparent: '127.0.0.1:15001'}}}"
    host("mount --bind resolv.conf /etc/resolv.conf", tollkeep.work)
    try:
        with tollkeep.serve(config) as gateway, no_descriptors(gateway):
            query = dns.message.make_query(f"{HOST}.corp.example.org", "A")
            assert dns.query.udp(query, "127.0.0.1", PATIENCE, 15001).rcode() == dns.rcode.NXDOMAIN
    finally:
        host("umount /etc/resolv.conf")


def test_d6_a_wildcard_listener_stays_shut_while_there_is_no_descriptor_to_probe_it(tollkeep, ask):
    config = CONFIG + "  wide: {grant: grant.yaml, attach: {proxy: '0.0.0.0:3130'}}\n"
    config += f"network: {{hosts: {{{HOST}: 127.0.0.1}}, private: {{{HOST}: [127.0.0.1/32]}}}}\n"
    with tollkeep.serve(config + "audit: {when_unwritable: continue}") as gateway:
        assert ask(f"{HOST}:3130") == "address_blocked"
        with no_descriptors(gateway):
            assert ask(f"{HOST}:3130") == "address_blocked"


def test_i4_a_grant_that_gave_up_its_secrets_is_not_revived_by_the_clock_alone(tollkeep, upstream, ask):
    def set_clock(offset):
        tollkeep.write("clock.new", offset)
        (tollkeep.work / "clock.new").replace(tollkeep.work / "clock")
        # The library reads the file once a second.
        time.sleep(1.5)

    def reload(count):
        gateway.send_signal(signal.SIGHUP)
        log = tollkeep.home / ".local/state/tollkeep/audit.jsonl"
        eventually(lambda: log.read_text().count('"change":"reload"') == count)

    [library] = Path(os.environ["FAKETIME_ROOT"]).rglob("libfaketimeMT.so.1")
    tollkeep.env |= {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": "clock", "FAKETIME_CACHE_DURATION": "0"}
    tollkeep.env |= {"DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1"}
    tollkeep.write("clock", "+0")
    tollkeep.write("grant.yaml", f"ttl: 1h\n{GRANT}")
    with tollkeep.serve(CONFIG) as gateway:
        set_clock("+2h")
        reload(1)
        set_clock("+0")
        assert ask() == "expired"
        assert upstream.requests == []
        reload(2)
        assert ask() == 200


def test_s4_no_more_than_the_limit_is_read_of_vaults_word_on_a_token(tollkeep, upstream, ask):
    asked, mebibytes = [], []

    def babble():
        connection, _ = vault.accept()
        with connection, contextlib.suppress(OSError):
            asked.append(connection.recv(4096).split()[1])
            connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 999999999999\r\n\r\n")
            for count in range(128):
                connection.sendall(b" " * (1 << 20))
                mebibytes.append(count)

    tollkeep.write("grant.yaml", f"allow: [{{host: {HOST}, scheme: http, secret: api}}]")
    secret = f"{{from: 'vault:secret/app#token', hosts: [{HOST}], placeholder: the-placeholder, plain_http: allow}}"
    config = f"secrets: {{api: {secret}}}\nvault: {{address: 'http://127.0.0.1:8299', token: 'env:API_TOKEN'}}"
    with socket.create_server(("127.0.0.1", 8299)) as vault, tollkeep.serve(CONFIG + config):
        babbler = threading.Thread(target=babble, daemon=True)
        babbler.start()
        assert ask(authorization="Bearer the-placeholder") == "secret_unavailable"
        babbler.join(PATIENCE)
    assert asked == [b"/v1/auth/token/lookup-self"]
    assert 31 <= len(mebibytes) < 96
    assert upstream.requests == []


def test_l2_an_upstream_that_stops_reading_does_not_keep_its_connection(tollkeep):
    config = f"network: {{hosts: {{{HOST}: 127.0.0.1}}, private: {{{HOST}: [127.0.0.1/32]}}}}\nlimits: {{stall: 1s}}"
    with (
        socket.create_server(("127.0.0.1", 3130)),
        tollkeep.serve(CONFIG + config),
        socket.create_connection(("127.0.0.1", PROXY["a"]), 0.5) as client,
    ):
        client.sendall(f"PUT http://{HOST}:3130/ HTTP/1.1\r\nhost: {HOST}:3130\r\n".encode())
        client.sendall(b"content-length: 999999999999\r\n\r\n")
        with contextlib.suppress(TimeoutError):
            while True:
                client.sendall(bytes(1 << 16))
        client.settimeout(PATIENCE)
        assert read_through(client, b"\r\n").startswith(b"HTTP/1.1 504")
        eventually(lambda: host("ss --no-header --tcp state established dport = :3130") == "")
