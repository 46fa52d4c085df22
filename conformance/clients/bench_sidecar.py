"""The memory of a sidecar. conformance/bench/sidecar runs this."""

import time

from harness.chart import HOST, Team
from harness.upstream import Upstream

GOAL_MIB = 25
IDLE_SECONDS = 10


def test_an_idle_sidecar(team: Team, upstream: Upstream) -> None:
    upstream.serve(HOST)
    team.grant("agent", [{"host": HOST, "secret": "api"}])
    pod = team.start("agent", "sidecar")
    for _ in range(20):
        assert pod.curl(f"https://{HOST}/", '-H "Authorization: Bearer $API_TOKEN"').status == 200
    time.sleep(IDLE_SECONDS)

    find = "grep -laP '^tollkeep.kubernetes.sidecar.$' /proc/*/cmdline | cut -d/ -f3"
    lines = team.cluster.on_node(f"grep ^Rss /proc/$({find})/status").splitlines()
    mib = {name.rstrip(":"): int(kib) / 1024 for name, kib, _ in map(str.split, lines)}
    resident = sum(mib.values())
    print(f"\nResident: {resident:.1f} MiB, of which {mib['RssFile']:.1f} MiB is code that a node's sidecars share")
    assert resident < GOAL_MIB
