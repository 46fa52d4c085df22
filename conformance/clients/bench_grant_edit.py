"""How soon an edit of an EgressGrant is in force. conformance/bench/grant-edit runs this."""

import ssl
import statistics
import time

import httpx
import pytest
from harness.chart import API_VERSION, HOST, MODES, Team
from harness.cluster import NODE_ADDRESS, eventually
from harness.upstream import Reply, Request, Upstream

GOAL_MS = 200
ROUNDS = 15
SETTLE_SECONDS = 1
POLL = ["curl", "-s", "-o", "/dev/null", "--rate", "100/s", f"https://{HOST}/poll?[1-1000000]"]


@pytest.mark.parametrize("mode", MODES)
def test_an_edit(team: Team, upstream: Upstream, mode: str) -> None:
    """The pod asks every 10 ms. The clock runs from sending the edit to the first request through, or the last."""
    arrivals: list[float] = []

    def note(_: Request) -> Reply:
        arrivals.append(time.monotonic())
        return Reply()

    upstream.serve(HOST, note)
    team.grant("agent", [{"host": HOST, "path": "/poll"}])
    team.start("agent", mode, {"command": POLL})
    eventually(lambda: arrivals)

    folder = team.cluster.folder
    trust = ssl.create_default_context(cafile=folder / "ca.pem")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    trust.load_cert_chain(folder / "node.pem", folder / "node.key")
    url = f"https://{NODE_ADDRESS}:6443/apis/{API_VERSION}/namespaces/{team.name}/egressgrants/agent"
    headers = {"content-type": "application/merge-patch+json"}
    with httpx.Client(verify=trust, trust_env=False, headers=headers) as client:
        client.get(url).raise_for_status()

        def edit(path: str) -> float:
            arrivals.clear()
            sent = time.monotonic()
            client.patch(url, json={"spec": {"allow": [{"host": HOST, "path": path}]}}).raise_for_status()
            time.sleep(SETTLE_SECONDS)
            return sent

        times: dict[str, list[float]] = {"Closing": [], "Opening": []}
        for _ in range(ROUNDS):
            sent = edit("/other")
            times["Closing"].append((max([sent, *arrivals]) - sent) * 1000)
            sent = edit("/poll")
            times["Opening"].append((eventually(lambda: arrivals)[0] - sent) * 1000)

    for name, taken in times.items():
        print(f"\n{name}, {mode} mode: median {statistics.median(taken):.0f} ms, slowest {max(taken):.0f} ms", end="")
    assert max(max(taken) for taken in times.values()) < GOAL_MS
