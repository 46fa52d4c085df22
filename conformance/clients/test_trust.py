"""Clients trust the gateway with no option of their own, and one that does not is told what to do."""

import base64
import datetime
import hashlib
import json
import re

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from harness import ocsf
from harness.clients import FETCH, URL, python
from harness.network import SYSTEM_ROOTS, host
from harness.tollkeep import TOKEN, mask
from harness.upstream import ADDRESS, json_reply

BROKERED = "--secret API_TOKEN@api.example.com"


@pytest.mark.parametrize("client", FETCH)
def test_a_library_works_as_it_comes(tollkeep, upstream, client):
    upstream.serve("api.example.com")
    output = tollkeep.run(BROKERED, FETCH[client])
    assert json.loads(output.stdout) == {"credential": mask(TOKEN)}
    assert [request.headers["authorization"] for request in upstream.requests] == [f"Bearer {TOKEN}"]


def test_python_is_one_that_verifies_strictly(tollkeep):
    strict = "import ssl; print(ssl.VERIFY_X509_STRICT in ssl.create_default_context().verify_flags)"
    assert tollkeep.shell(python(strict)).stdout == "True\n"


@pytest.mark.parametrize("client", ["curl", "requests", "httpx", "node-fetch"])
def test_the_hosts_own_trust_and_proxy_variables_do_not_get_in_the_way(tollkeep, upstream, client):
    upstream.serve("api.example.com")
    variables = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]
    tollkeep.env |= dict.fromkeys(variables, str(SYSTEM_ROOTS))
    tollkeep.env |= dict.fromkeys(["HTTPS_PROXY", "https_proxy"], "http://127.0.0.1:3128")
    assert json.loads(tollkeep.run(BROKERED, FETCH[client]).stdout) == {"credential": mask(TOKEN)}
    assert upstream.credentials() == [TOKEN]


def test_the_aws_cli(tollkeep, upstream):
    upstream.serve("api.example.com", lambda request: json_reply({"modelSummaries": [{"modelId": request.credential}]}))
    output = tollkeep.run(
        BROKERED,
        "AWS_EC2_METADATA_DISABLED=true AWS_BEARER_TOKEN_BEDROCK=$API_TOKEN "
        "aws bedrock list-foundation-models --region eu-west-1 --endpoint-url https://api.example.com",
    )
    assert json.loads(output.stdout) == {"modelSummaries": [{"modelId": mask(TOKEN)}]}
    assert upstream.credentials() == [TOKEN]


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("api.example.com", "-verify_hostname"),
        # Too long for a common name, which holds 64 characters.
        (f"{'a' * 60}.{'b' * 60}.example.com", "-verify_hostname"),
        (ADDRESS, "-verify_ip"),
    ],
    ids=["name", "long-name", "address"],
)
def test_the_chain_passes_strict_verification_on_a_slow_clock(tollkeep, network, name, check):
    verify = f'openssl verify -x509_strict -purpose sslserver -auth_level 2 {check} {name} -CAfile "$SSL_CERT_FILE"'
    output = tollkeep.run(
        f"--allow {name}",
        f"""
        openssl s_client -connect {name}:443 </dev/null | openssl x509 >leaf.pem
        {verify} leaf.pem
        {verify} -attime $(($(date +%s) - 1800)) leaf.pem
        """,
    )
    assert output.stdout == "leaf.pem: OK\n" * 2
    leaf = x509.load_pem_x509_certificate((tollkeep.work / "leaf.pem").read_bytes())
    assert leaf.issuer != x509.load_pem_x509_certificate(network.ca_file.read_bytes()).subject
    assert leaf.extensions.get_extension_for_class(x509.KeyUsage).value.digital_signature
    assert leaf.extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value.key_identifier
    assert leaf.extensions.get_extension_for_class(x509.SubjectKeyIdentifier).value.digest
    assert leaf.not_valid_after_utc - leaf.not_valid_before_utc < datetime.timedelta(days=398)


def test_the_bundle_is_the_systems_roots_and_one_ca_that_outlives_a_run(tollkeep):
    def certificates(text):
        return {"".join(body.split()) for body in re.findall(r"BEGIN CERTIFICATE-+([^-]+)", text)}

    first, second = (certificates(tollkeep.run(BROKERED, 'cat "$SSL_CERT_FILE"').stdout) for _ in range(2))
    [ca] = certificates(tollkeep.run(BROKERED, 'cat "$(dirname "$SSL_CERT_FILE")/ca.pem"').stdout)
    # The system's folder may hold certificates that its bundle lacks.
    folder = certificates("".join(path.read_text() for path in SYSTEM_ROOTS.parent.iterdir() if path.is_file()))
    assert first == second
    assert first >= certificates(SYSTEM_ROOTS.read_text())
    assert first - folder == {ca}


def test_a_burst_of_connections_is_served_with_one_certificate(tollkeep):
    program = """
import concurrent.futures, socket, ssl
context = ssl.create_default_context()
sockets = [socket.create_connection(("api.example.com", 443)) for _ in range(300)]
def certificate(plain):
    return context.wrap_socket(plain, server_hostname="api.example.com").getpeercert(binary_form=True)
seen = list(concurrent.futures.ThreadPoolExecutor(300).map(certificate, sockets))
print(len(seen), len(set(seen)))
"""
    assert tollkeep.run(BROKERED, python(program)).stdout == "300 1\n"


@pytest.fixture
def only_the_upstreams_ca(tollkeep, network):
    """Shell lines after which a client has its own idea of whom to trust."""
    host(f"cp {network.ca_file} own.pem", tollkeep.work)
    host("keytool -importcert -noprompt -file own.pem -keystore own.p12 -storepass unused 2>&1", tollkeep.work)
    return """
        export SSL_CERT_FILE=own.pem CURL_CA_BUNDLE=own.pem REQUESTS_CA_BUNDLE=own.pem NODE_EXTRA_CA_CERTS=own.pem
        export JAVA_TOOL_OPTIONS='-Djavax.net.ssl.trustStore=own.p12 -Djavax.net.ssl.trustStorePassword=unused'
    """


@pytest.mark.parametrize(
    ("client", "status"), [("curl", 60), ("requests", 1), ("node-fetch", 1), ("java-URLConnection", 1)]
)
def test_a_rejected_certificate_is_audited_with_the_remedy(tollkeep, upstream, only_the_upstreams_ca, client, status):
    upstream.serve("api.example.com")
    output = tollkeep.run(BROKERED, only_the_upstreams_ca + FETCH[client], status)
    [event] = tollkeep.events(ocsf.NETWORK)
    assert (event["status_code"], event["dst_endpoint"]["hostname"]) == ("certificate_rejected", "api.example.com")
    assert "tunnel: tls" in json.dumps(event)
    assert "tunnel: tls" in output.stderr
    assert upstream.requests == []


TUNNEL = "version: 1\nallow: [{host: api.example.com, tunnel: tls}]"


def test_a_pinned_key_needs_a_tunnel(tollkeep, upstream):
    upstream.serve("api.example.com")
    leaf = x509.load_pem_x509_certificate(upstream.certificate("api.example.com").cert_chain_pems[0].bytes())
    key = leaf.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    curl = f"curl -sSf --pinnedpubkey sha256//{base64.b64encode(hashlib.sha256(key).digest()).decode()} {URL}"

    tollkeep.run("--allow api.example.com", curl, status=90)
    [abandoned] = tollkeep.events(ocsf.NETWORK)
    assert abandoned["dst_endpoint"]["hostname"] == "api.example.com"
    assert "tunnel: tls" in abandoned["status_detail"]
    assert upstream.requests == []

    tollkeep.write("grant.yaml", TUNNEL)
    assert json.loads(tollkeep.run("--grant grant.yaml", curl).stdout) == {"credential": ""}
    assert [request.path for request in upstream.requests] == ["/user"]
    [tunnel] = [event for event in tollkeep.events(ocsf.NETWORK, action_id=ocsf.ALLOWED) if event != abandoned]
    assert tunnel["dst_endpoint"].items() >= {"hostname": "api.example.com", "ip": ADDRESS, "port": 443}.items()


@pytest.mark.parametrize("client", ["requests", "node-fetch", "java-HttpClient"])
def test_a_tunnelled_host_is_trusted_by_its_own_root(tollkeep, upstream, network, client):
    upstream.serve("api.example.com")
    tollkeep.write("grant.yaml", TUNNEL)
    # Node carries its own roots, so its user names a private one like this.
    tollkeep.env["NODE_EXTRA_CA_CERTS"] = str(network.ca_file)
    output = tollkeep.run("--grant grant.yaml", f"export API_TOKEN=its-own-token; {FETCH[client]}")
    assert json.loads(output.stdout) == {"credential": "its-own-token"}
    assert upstream.credentials() == ["its-own-token"]
