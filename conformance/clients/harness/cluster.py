"""A real Kubernetes node in namespaces of its own. Its one link leads to the suite's small internet, and no further.

A pod that is not fenced can reach `Upstream` and the resolver, which is also the cluster's DNS.
"""

import contextlib
import json
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from . import images
from .network import RESOLVER, host
from .node_canary import NodeCanary
from .tollkeep import PATIENCE, assert_no_secret

NODE_ADDRESS = "10.244.0.1"
API_SERVICE = "10.96.0.1"
SCRIPTS = Path(__file__).parents[1] / "node"

Object = dict[str, Any]
T = TypeVar("T")


class RefusedError(Exception):
    """A command failed. The text is what it said."""


def eventually(check: Callable[[], T], seconds: float = PATIENCE) -> T:
    """Repeats `check` until it returns something true, and neither fails an assertion nor is refused."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {seconds} s"
            return result
        except (AssertionError, RefusedError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.3)


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._env = os.environ | {"HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
        self._write_credentials()
        start: list[Path | str] = [SCRIPTS / "start.sh", folder, RESOLVER, images.PAUSE, images.pause(folder)]
        self._process = subprocess.Popen(
            [SCRIPTS / "isolate.sh", folder, *start],
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )

    def start(self) -> None:
        assert self._process.stdin
        assert self._process.stdout
        assert self._process.stdout.readline() == "linked?\n"
        self._init = _child_of(_child_of(self._process.pid))
        host(f"""
            ip link add node0 up type veth peer name uplink netns {self._init}
            ip address add 11.0.1.1/30 dev node0
            ip route add 10.244.0.0/24 via 11.0.1.2
            ip route add 10.96.0.0/24 via 11.0.1.2
        """)
        self._process.stdin.write("yes\n")
        archives = [images.client(self.folder), images.tollkeep(self.folder)]
        assert self._process.stdout.readline() == "ready\n"
        for archive in archives:
            self.on_node(f"ctr --namespace k8s.io images import {archive}")
        self.canary = NodeCanary(Path(f"/proc/{self._init}/root"))

    def search_last(self) -> None:
        """Searches the node for real secrets once more, and the cluster's Events, which outlast their pods."""
        with contextlib.closing(self.canary):
            self.canary.search()
        events = self.kubectl("get", "events", "--all-namespaces", "--output=json")
        assert_no_secret(events.encode(), "an Event", self.canary.watched)

    def stop(self) -> None:
        self._process.terminate()
        self._process.communicate(timeout=PATIENCE)
        assert self._process.returncode == 143

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        """As the cluster's administrator."""
        return self._run(["kubectl", *arguments], stdin)

    def helm(self, *arguments: str, stdin: str = "") -> str:
        return self._run(["helm", *arguments], stdin)

    def apply(self, *objects: Object) -> None:
        listed = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--validate=false", "--filename=-", stdin=json.dumps(listed))

    def get(self, *arguments: str) -> Object:
        found: Object = json.loads(self.kubectl("get", "--output=json", *arguments))
        return found

    def on_node(self, script: str) -> str:
        """Runs a shell script as root on the node, with `ctr` on its PATH. It sees the node's processes only."""
        script = f'PATH="$NODE_ROOT/usr/bin:$PATH"\n{script}'
        return self._run(["nsenter", "--all", f"--target={self._init}", "sh", "-ec", script])

    def describe(self) -> str:
        """What helps to explain a failure."""
        logs = "tail --lines 15 /var/log/pods/*/tollkeep*/*.log /var/log/pods/tollkeep_*/*/*.log 2>/dev/null || true"
        events = self.kubectl("events", "--all-namespaces", "--types=Warning").splitlines()[-20:]
        return "\n".join([self.kubectl("get", "pods", "--all-namespaces"), *events, self.on_node(logs)])

    def _run(self, command: list[str], stdin: str = "") -> str:
        done = subprocess.run(
            command, env=self._env, input=stdin, capture_output=True, errors="replace", timeout=PATIENCE * 2
        )
        if done.returncode != 0:
            raise RefusedError(done.stdout[-4000:] + done.stderr)
        return done.stdout

    def _write_credentials(self) -> None:
        """One certificate serves every component, as a server and as an administrator."""
        make = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 2>/dev/null"
        script = f"""
            {make} -subj /CN=cluster -keyout ca.key -out ca.pem
            {make} -subj /O=system:masters/CN=admin -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key \
                -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \
                -addext subjectAltName=IP:{NODE_ADDRESS},IP:{API_SERVICE},DNS:kubernetes.default.svc
        """
        host(script, self.folder)
        server = {"server": f"https://{NODE_ADDRESS}:6443", "certificate-authority": "ca.pem"}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"client-certificate": "node.pem", "client-key": "node.key"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))


def _child_of(parent: int) -> int:
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            if f"\nPPid:\t{parent}\n" in status.read_text():
                return int(status.parent.name)
        except OSError:
            continue  # It has just ended.
    raise LookupError(f"process {parent} has no child")
