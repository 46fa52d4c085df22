"""How soon an edit of an EgressGrant is in force. conformance/bench/grant-edit runs this.

The pod sends a request every 10 ms, and logs its denial's code. Each edit adds or removes a deny rule, which changes
that code. So the time ends with a decision that the pod saw, and holds no handshake with an upstream.
"""

import os
import ssl
import statistics
import time
from datetime import datetime

import httpx
import pytest
from harness.chart import API_VERSION, HOST, MODES, Team
from harness.cluster import NODE_ADDRESS, eventually

GOAL_MS = 200
EDITS = 20
SETTLE_SECONDS = 1
REPORT = "%{stderr}%header{tollkeep-denial}\n"
POLL = ["curl", "-s", "-o", "/dev/null", "-w", REPORT, "--rate", "100/s", f"https://{HOST}/poll?[1-1000000]"]


@pytest.mark.parametrize("mode", MODES)
def test_an_edit(team: Team, mode: str) -> None:
    team.grant("agent", [{"host": HOST, "path": "/other"}])
    team.start("agent", mode, {"command": POLL})
    eventually(lambda: "no_rule" in team.kubectl("logs", "agent", "--container=app", "--tail=1"))

    folder = team.cluster.folder
    trust = ssl.create_default_context(cafile=folder / "ca.pem")
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    trust.load_cert_chain(folder / "node.pem", folder / "node.key")
    url = f"https://{NODE_ADDRESS}:6443/apis/{API_VERSION}/namespaces/{team.name}/egressgrants/agent"
    edits = []
    with httpx.Client(
        verify=trust, trust_env=False, headers={"content-type": "application/merge-patch+json"}
    ) as client:
        client.get(url).raise_for_status()
        for deny, code in [([{"path": "/poll"}], "denied_by_rule"), ([], "no_rule")] * (EDITS // 2):
            sent = time.time()
            client.patch(url, json={"spec": {"deny": deny}}).raise_for_status()
            edits.append((sent, time.time() - sent, code))
            time.sleep(SETTLE_SECONDS)

    lines = (line.partition(" ") for line in team.kubectl("logs", "agent", "-c", "app", "--timestamps").splitlines())
    seen = [(datetime.fromisoformat(stamp).timestamp(), code) for stamp, _, code in lines]
    taken = [min(at for at, code in seen if at > sent and code == new) - sent for sent, _, new in edits]
    answered = statistics.median(seconds for _, seconds, _ in edits)
    print(
        f"\n{mode} mode, from sending the edit: median {statistics.median(taken) * 1000:.0f} ms, "
        f"slowest {max(taken) * 1000:.0f} ms. The API server answered in a median of {answered * 1000:.0f} ms. "
        f"The load was {os.getloadavg()[0]:.1f}."
    )
    assert max(taken) * 1000 < GOAL_MS
