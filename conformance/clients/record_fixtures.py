"""Has the binary write the state of its own release, for test_stored.py. docs/compatibility.md says when to run it."""

import datetime
import json
import shutil
import time
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from harness.stored import PLACE, RELEASES, Site, copy_of
from harness.tollkeep import PATIENCE, Tollkeep
from harness.upstream import Upstream

NOTICE = "TEST KEY. It is published with Tollkeep's source, and protects nothing.\n"
# These hash to one address, so only what is stored says which of them has it.
NAMES = ["m10944.mirror.example.com", "db.example.com"]


def test_record(tollkeep: Tollkeep, upstream: Upstream) -> None:
    release = RELEASES / tollkeep.shell("tollkeep --version").stdout.split()[1]
    assert (release / "tollkeep.yaml").exists(), f"Copy the last release's files, less its state, to {release}."
    assert not (release / "state").exists(), "A release's state is never written again."
    with copy_of(release, tollkeep, upstream) as site:
        with site.serve():
            expected = populate(site)
        # The sink is left behind by all that a second start writes.
        site.is_sink_up = False
        with site.serve():
            site.ask("sandbox create revoked --proxy 127.0.0.1:3128")
            tollkeep.shell("tollkeep sandbox revoke revoked")
            expected["sandboxes"] = site.ask("sandbox list")
        expected["delivered"] = max(site.delivered)
        (release / "audit.pub").write_text(tollkeep.shell("tollkeep audit key").stdout)

        never_expire(PLACE / "state/ca")
        for key in PLACE.glob("state/**/key.pem"):
            key.write_text(NOTICE + key.read_text())
        # trust/ has the machine's roots, and is made at each start.
        shutil.copytree(PLACE / "state", release / "state", ignore=shutil.ignore_patterns("trust", "*lock", "*.pin"))
        (release / "expected.json").write_text(json.dumps(expected, indent=1, sort_keys=True) + "\n")


def populate(site: Site) -> dict[str, object]:
    proxy = "--proxy 127.0.0.1:3128"
    site.tollkeep.write("brief.yaml", "{ttl: 1s, allow: [{host: api.example.com}]}")
    site.ask(f"sandbox create expired --grant brief.yaml {proxy}")
    site.ask(f"sandbox create job --tenant team-a --task fix-42 --label repo=acme/app --grant job.json {proxy}")
    site.ask(f"sandbox fork job fork --grant job.json {proxy}")
    site.ask(f"sandbox create warm {proxy}")
    site.ask(f"sandbox create paused --grant job.json {proxy}")
    site.ask("sandbox pause paused")
    variables = {name: site.variables(name) for name in ("job", "fork", "warm", "expired")}

    job = variables["job"]
    for path, flags in [
        ("earlier", ""),
        ("read", '-H "Authorization: Bearer $API_TOKEN"'),
        ("spend", ""),
        ("thrice", ""),
        ("thrice", ""),
        ("upload", "-d " + "x" * 60),
    ]:
        assert site.call(job, f"api.example.com/{path}", flags) == "200"
    assert site.call(job, "docs.example.com/") == "no_rule"
    proposal = json.dumps({"rule": "GET docs.example.com/**", "reason": "To read the reference"})
    reply = site.tollkeep.shell(f"curl -fsS http://tollkeep.internal/proposals -d '{proposal}'", env=job)
    site.tollkeep.shell(f"tollkeep approvals approve {json.loads(reply.stdout)['id']}")

    deadline = time.monotonic() + PATIENCE
    while site.ask("sandbox show expired")["state"] != "expired":
        assert time.monotonic() < deadline
        time.sleep(0.2)
    kept = ("API_TOKEN", "HTTPS_PROXY")
    return {
        "addresses": {name: site.address(name) for name in NAMES},
        "variables": {name: {key: all_of[key] for key in kept} for name, all_of in variables.items()},
    }


def never_expire(folder: Path) -> None:
    """Signs the CA's certificate again with other dates and nothing else changed, as it would last only ten years."""
    key = serialization.load_pem_private_key((folder / "key.pem").read_bytes(), None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    old = x509.load_pem_x509_certificate((folder / "ca.pem").read_bytes())
    dates = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)
    new = x509.CertificateBuilder(
        old.issuer, old.subject, key.public_key(), old.serial_number, *dates, [*old.extensions]
    )
    (folder / "ca.pem").write_bytes(new.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
