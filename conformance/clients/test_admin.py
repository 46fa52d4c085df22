"""The admin API under a fuzzer, and the examples that drive or embed a gateway."""

import hashlib
import json
import os
import secrets
from pathlib import Path

from harness import ocsf

EXAMPLES = Path(__file__).parents[2] / "examples"
URLS = "https://registry.example.com/ https://api.example.com/"

# The fuzzer invents addresses and paths, so it is a tenant, with only the port of the document's example.
SHARED = """
version: 1
tenants:
  fuzz: {token_sha256: %s, attach: {proxy: "127.0.0.1:3128"}}
admin: {listen: "127.0.0.1:7443", certificate: admin.pem, key: admin.pem}
"""
# A server error, or a reply that the document does not describe. What the schema allows may still be refused.
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
SETTINGS = """
[dictionaries.sandboxes]
values = ["kept", "job-42", "job-42-a"]
[dictionaries.tenants]
values = ["fuzz"]
[dictionaries.places]
values = ["127.0.0.1:3128"]

[parameters]
"path.sandbox" = { dictionary = "sandboxes", probability = 0.7 }
"query.tenant" = { dictionary = "tenants", probability = 0.9 }
"body.tenant" = { dictionary = "tenants", probability = 0.9 }
"body.attach.proxy" = { dictionary = "places", probability = 0.9 }
"""


def test_schemathesis_finds_no_fault(tollkeep, network):
    token = secrets.token_hex(32)
    network.ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tollkeep.work / "admin.pem")
    tollkeep.write("schemathesis.toml", SETTINGS)
    # A stream that succeeds never ends, and the webhook's route needs a signature, so the fuzzer is kept from those.
    # A list of approvals may wait 25 s for a change.
    fuzz = f"""
schemathesis run https://127.0.0.1:7443/v1/openapi.json --tls-verify {network.ca_file} --checks {CHECKS} \\
  --request-timeout 30 \\
  -H 'Authorization: Bearer {token}' --exclude-path-regex '/(events|webhook)$' --seed 1 --max-examples 40 --no-color"""
    with tollkeep.serve(SHARED % hashlib.sha256(token.encode()).hexdigest()):
        tollkeep.shell("tollkeep sandbox create kept --tenant fuzz --proxy 127.0.0.1:3128")
        # Revocations come last, so that the other calls have sandboxes to work on.
        tollkeep.shell(f"{fuzz} --exclude-method DELETE")
        tollkeep.shell(f"{fuzz} --include-method DELETE")

    changes = [event["unmapped"] for event in tollkeep.events(ocsf.LIFECYCLE)]
    done = {change["change"] for change in changes if change["by"] == "tenant:fuzz"}
    assert done >= {"create", "fork", "update", "pause", "resume", "revoke"}, "the fuzzer got past the first checks"


def test_the_python_runtime(tollkeep, upstream):
    for name in ("registry.example.com", "api.example.com"):
        upstream.serve(name)
    with tollkeep.serve("version: 1"):
        output = tollkeep.shell(f"python3 -I -S {EXAMPLES}/runtime.py {URLS}")
        assert json.loads(tollkeep.shell("tollkeep sandbox list --json").stdout) == []
    *steps, events = output.stdout.splitlines()
    assert steps == ["warm: 403 403", "claimed: 200 403", "tightened: 403 200", "forked: 403 200"]
    assert sorted(events.split()[1:]) == [*["200"] * 2, *["403"] * 4, "pause", "resume", "revoke", "update", "update"]
    assert [request.host.split(".")[0] for request in upstream.requests] == ["registry", "api", "api"]


def test_the_embedded_gateway(tollkeep, upstream):
    upstream.serve("api.example.com")
    tollkeep.write("gateway.yaml", "version: 1")
    embed = Path(os.environ["TOLLKEEP_BIN"]).parent / "examples/embed"
    assert tollkeep.shell(f"{embed} gateway.yaml state https://api.example.com/").stdout == "200\n403\n"
    assert len(upstream.requests) == 1
    assert [event["action_id"] for event in tollkeep.events(ocsf.HTTP)] == [ocsf.ALLOWED, ocsf.DENIED]
