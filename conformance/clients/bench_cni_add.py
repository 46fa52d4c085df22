"""Times the plugin's ADD on the real node, with the real gateway. Run it by name, with `-s`."""

import shlex
import statistics

from harness.chart import Team

PODS = 10
PLUGIN = "/opt/cni/bin/tollkeep-cni"
STOPWATCH = f"""#!/bin/bash
started=$EPOCHREALTIME
{PLUGIN}.real || exit
[ "$CNI_COMMAND" != ADD ] || echo "$started $EPOCHREALTIME" >>/run/add-times
"""


def test_add_in_node_mode(team: Team) -> None:
    cluster = team.cluster
    cluster.on_node(f"""
        cp {PLUGIN} {PLUGIN}.real; printf %s {shlex.quote(STOPWATCH)} >{PLUGIN}.new
        chmod +x {PLUGIN}.new; mv {PLUGIN}.new {PLUGIN}
    """)
    try:
        for number in range(PODS):
            team.start(f"pod{number}", "node")
    finally:
        cluster.on_node(f"mv {PLUGIN}.real {PLUGIN}")
    spans = [line.split() for line in cluster.on_node("cat /run/add-times; rm /run/add-times").splitlines()]
    taken = [(float(ended) - float(started)) * 1000 for started, ended in spans]
    assert len(taken) == PODS
    print(f"\nADD in node mode: median {statistics.median(taken):.1f} ms, slowest {max(taken):.1f} ms")
