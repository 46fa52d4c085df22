"""The metrics under a real Prometheus, and the dashboard, alerts and Sigma rules of deploy/ against a real gateway."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import secrets
import sqlite3
import subprocess
from pathlib import Path

import httpx
import pytest
from harness.cluster import eventually
from harness.network import host

DEPLOY = Path(__file__).parents[2] / "deploy"
MONITOR = "127.0.0.1:9464"
PROMETHEUS = "127.0.0.1:9090"

GRANT = """
allow:
  - {host: api.example.com, secret: api}
  - {host: [other.example.com, inner.example.com]}
deny:
  - {path: /forbidden}
"""
# Nothing listens for the sink, which gives it a lag to show.
CONFIG = f"""
secrets:
  api: {{from: "env:API_TOKEN", hosts: [api.example.com]}}
network:
  hosts: {{inner.example.com: 127.0.0.1}}
sandboxes:
  ci: {{grant: ci.yaml, attach: {{proxy: "127.0.0.1:3128"}}}}
tenants:
  team: {{token_sha256: {hashlib.sha256(b"unused").hexdigest()}}}
admin: {{listen: "127.0.0.1:7443", certificate: admin.pem, key: admin.pem}}
audit:
  file: audit.jsonl
  sinks: {{siem: {{type: syslog, url: "tcp://127.0.0.1:5514"}}}}
monitoring: {{listen: "{MONITOR}"}}
"""
SCRAPING = f"""
global: {{scrape_interval: 1s}}
scrape_configs: [{{job_name: tollkeep, static_configs: [{{targets: ["{MONITOR}"]}}]}}]
"""
VARIABLES = {"$job": "tollkeep", "$instance": ".*", "$__rate_interval": "1m", "$__range": "1h"}

WITH_TOKEN = '-H "Authorization: Bearer $API_TOKEN"'
# For each Sigma rule, what curl must do to set it off. The mock echoes every credential.
DEEDS = {
    "secret_echoed": f"{WITH_TOKEN} https://api.example.com/",
    "misused_placeholder": f"{WITH_TOKEN} https://other.example.com/",
    "foreign_credential": "-H 'Authorization: Bearer mine' https://api.example.com/",
    "internal_address": "https://inner.example.com/",
    "dns_exfiltration": f"https://{secrets.token_hex(31)}.example.org/",
    "denied_by_rule": "https://other.example.com/forbidden",
    "admin_refused": "--noproxy '*' https://127.0.0.1:7443/v1/sandboxes",
    "denial_burst": "'https://example.org/[1-25]'",
}
# Prints a rule's query. pySigma has a virtual environment of its own.
CONVERT = """
import sys
from sigma.backends.sqlite import sqliteBackend
from sigma.collection import SigmaCollection
print(sqliteBackend().convert(SigmaCollection.from_yaml(open(sys.argv[1]).read()))[0])
"""


@pytest.fixture
def curl(tollkeep, upstream, network):
    """Runs curl in the sandbox of a gateway that is being served."""
    for name in ("api", "other"):
        upstream.serve(f"{name}.example.com")
    network.ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tollkeep.work / "admin.pem")
    tollkeep.write("ci.yaml", GRANT)
    with tollkeep.serve(CONFIG):
        env = tollkeep.sandbox_env("ci")
        yield lambda arguments: tollkeep.shell(f"curl -sS -o /dev/null {arguments}", env=env)


@pytest.fixture
def query(tmp_path):
    """Asks a Prometheus that scrapes the gateway."""
    (tmp_path / "prometheus.yml").write_text(SCRAPING)
    server = subprocess.Popen(
        [
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={PROMETHEUS}",
        ],
        cwd=tmp_path,
    )

    def ask(expression):
        with contextlib.suppress(httpx.TransportError):
            reply = httpx.get(f"http://{PROMETHEUS}/api/v1/query", params={"query": expression})
            if reply.status_code != httpx.codes.SERVICE_UNAVAILABLE:
                return reply.raise_for_status().json()["data"]["result"]
        return []

    yield ask
    server.kill()
    server.wait()


def test_promtool_accepts_the_metrics_and_sigma_knows_their_findings(curl):
    for deed in DEEDS.values():
        curl(deed)
    page = httpx.get(f"http://{MONITOR}/metrics").raise_for_status().text
    subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)
    kinds = re.findall(r'^tollkeep_findings_total\{kind="(\w+)"', page, re.MULTILINE)
    rules = "".join(path.read_text() for path in (DEPLOY / "sigma").iterdir())
    assert kinds
    assert [kind for kind in kinds if f" {kind}\n" not in rules] == [], "each kind of finding has a Sigma rule"


def test_promtool_accepts_the_alerts_and_each_has_a_test():
    folder = DEPLOY / "prometheus"
    host("promtool check rules --lint-fatal alerts.yaml && promtool test rules alerts.test.yaml", folder)
    alerts = re.findall(r"- alert: (\w+)", (folder / "alerts.yaml").read_text())
    assert alerts == re.findall(r"alertname: (\w+)", (folder / "alerts.test.yaml").read_text())


def test_every_alert_and_panel_finds_its_series(curl, query):
    # An alert cannot see the first event of a series that is born with it.
    eventually(lambda: query("tollkeep_ready == 1"))
    alerts = (DEPLOY / "prometheus/alerts.yaml").read_text()
    selectors = re.findall(r"\b(?:tollkeep_\w+|up(?=\{))(?:\{[^}]*\})?", alerts)
    assert len(selectors) >= alerts.count("- alert:")
    assert [selector for selector in selectors if not query(selector)] == []

    curl(DEEDS["secret_echoed"])
    eventually(lambda: query("rate(tollkeep_secret_uses_total[1m])"))
    panels = json.loads((DEPLOY / "grafana/tollkeep.json").read_text())["panels"]
    expressions = [target["expr"] for panel in panels if panel["type"] != "row" for target in panel["targets"]]
    filled = [re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], expression) for expression in expressions]
    assert filled
    assert [expression for expression in filled if not query(expression)] == []


def flatten(value, path=""):
    """The dotted paths of a record's values. Of a list, the last item counts."""
    if isinstance(value, dict):
        return {k: v for key, inner in value.items() for k, v in flatten(inner, f"{path}.{key}".lstrip(".")).items()}
    if isinstance(value, list):
        return flatten(value[-1] if value else None, path)
    return {path: value}


def sql_of(name):
    command = [os.environ["SIGMA_PYTHON"], "-c", CONVERT, DEPLOY / f"sigma/tollkeep_{name}.yml"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def hits(queries, log):
    """The names of the rules that match a record."""
    records = [flatten(json.loads(line)) for line in log.read_text().split("\n")[:-1]]
    columns = sorted({*itertools.chain(*records), *re.findall(r"`([^`]+)`", "".join(queries.values())), "status_code"})
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE logs ({', '.join(f'`{column}`' for column in columns)})")
        insert = f"INSERT INTO logs VALUES ({', '.join('?' * len(columns))})"
        database.executemany(insert, [[record.get(column) for column in columns] for record in records])
        return {name for name, sql in queries.items() if database.execute(sql).fetchone()}


def test_each_sigma_rule_matches_its_deed_and_no_earlier_one(tollkeep, curl):
    names = {path.stem.removeprefix("tollkeep_") for path in (DEPLOY / "sigma").iterdir()}
    assert names == {*DEEDS, "audit_gap"}
    queries, log, expected = {name: sql_of(name) for name in names}, tollkeep.work / "audit.jsonl", set()
    curl("https://other.example.com/ https://example.org/")
    eventually(lambda: '"no_rule"' in log.read_text())
    for name, deed in DEEDS.items():
        assert hits(queries, log) == expected
        curl(deed)
        expected.add(name)
        eventually(lambda: hits(queries, log) >= expected)
    assert hits(queries, log) == expected
