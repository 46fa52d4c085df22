"""Real resolvers inside a sandbox. Their questions are answered locally: the network's resolver hears none."""

import ipaddress
import json

import pytest
from harness import ocsf
from harness.clients import FETCH, python
from harness.network import RESOLVER
from harness.tollkeep import TOKEN, mask

BROKERED = "--secret API_TOKEN@api.example.com"
SYNTHETIC = ipaddress.ip_network("198.18.0.0/15")


@pytest.fixture(params=["+notcp", "+tcp", f"+notcp @{RESOLVER}", f"+tcp @{RESOLVER}"])
def dig(request, upstream):
    upstream.serve("api.example.com")
    return f"dig +tries=1 +timeout=20 {request.param}"


def test_a_granted_name_gets_a_short_lived_synthetic_address(tollkeep, network, dig):
    name, ttl, _, kind, address = tollkeep.run(BROKERED, f"{dig} +noall +answer API.Example.com").stdout.split()
    assert (name.lower(), kind) == ("api.example.com.", "A")
    assert int(ttl) <= 30
    assert ipaddress.ip_address(address) in SYNTHETIC
    assert network.lookups == []


def test_other_types_get_an_empty_answer(tollkeep, network, dig):
    questions = [f"{name}.example.com {kind}" for name in ("api", "other") for kind in ("AAAA", "HTTPS", "TXT")]
    output = tollkeep.run(BROKERED, f"{dig} {' '.join(questions)}")
    assert output.stdout.count("status: NOERROR") == output.stdout.count("ANSWER: 0") == len(questions)
    assert network.lookups == []


def test_ungranted_names_share_one_address(tollkeep, network, dig):
    output = tollkeep.run(BROKERED, f"{dig} +short one.example.com two.example.org api.example.com")
    one, two, granted = map(ipaddress.ip_address, output.stdout.split())
    assert one == two != granted
    denied = tollkeep.events(ocsf.DNS, action_id=ocsf.DENIED)
    assert {event["query"]["hostname"] for event in denied} == {"one.example.com", "two.example.org"}
    assert network.lookups == []


def test_a_kubernetes_expansion_does_not_exist_and_raises_no_alert(tollkeep, network, dig):
    output = tollkeep.run(BROKERED, f"{dig} api.example.com.ns.svc.cluster.local")
    assert "status: NXDOMAIN" in output.stdout
    assert "cluster.local" not in output.stderr
    assert tollkeep.events(ocsf.FINDING) == []
    assert network.lookups == []


@pytest.mark.parametrize("options", ["ndots:5", "ndots:5 use-vc"], ids=["udp", "tcp"])
def test_libc_gets_through_a_kubernetes_search_list(tollkeep, upstream, network, options):
    upstream.serve("api.example.com")
    output = tollkeep.run(
        BROKERED,
        f"""
        export LOCALDOMAIN='ns.svc.cluster.local svc.cluster.local cluster.local' RES_OPTIONS='{options}'
        getent ahosts api.example.com | head -n 1
        {FETCH["curl"]}
        """,
    )
    lookup, body = output.stdout.splitlines()
    address, _, name = lookup.split()
    assert ipaddress.ip_address(address) in SYNTHETIC
    assert name == "api.example.com"
    assert json.loads(body) == {"credential": mask(TOKEN)}
    assert upstream.credentials() == [TOKEN]
    assert set(network.lookups) == {"api.example.com"}


def test_a_remembered_address_outlives_many_other_lookups(tollkeep, upstream):
    upstream.serve("api.example.com")
    output = tollkeep.run(
        BROKERED,
        f"""
        address=$(dig +short api.example.com)
        seq -f 'name-%g.example.com' 100 | dig +short -f - >others
        {FETCH["curl"]} --resolve "api.example.com:443:$address"
        """,
    )
    assert json.loads(output.stdout) == {"credential": mask(TOKEN)}
    assert upstream.credentials() == [TOKEN]


def test_quic_fails_with_an_error_and_not_a_wait(tollkeep):
    program = """
import socket
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.settimeout(20)
try:
    udp.connect((socket.gethostbyname("api.example.com"), 443))
    udp.send(bytes(1200))
    udp.recv(1)
except (PermissionError, ConnectionRefusedError):
    print("refused")
"""
    assert tollkeep.run(BROKERED, python(program)).stdout == "refused\n"
