"""The Helm chart on the cluster, and a team that uses it."""

import json
import secrets
import shlex
from dataclasses import dataclass

from . import images
from .canary import forms_of, readings
from .cluster import Cluster, Object, RefusedError, eventually
from .tollkeep import PATIENCE, TOKEN

CHART = images.REPOSITORY / "deploy/chart"
NAMESPACE = "tollkeep"
TEAMS = ["team-a", "team-b"]
MODES = ["node", "sidecar"]
HOST = "api.example.com"
SHARED_TOKEN = secrets.token_hex(20)

# `api` is team-a's own, so it works in both modes. `shared` is the operator's, so it works in node mode only.
CONFIG: Object = {
    "secrets": {
        "api": {"from": "k8s:team-a/api#token", "env": "API_TOKEN", "hosts": [HOST], "tenants": ["team-a"]},
        "shared": {"from": "k8s:tollkeep/shared#token", "env": "SHARED_TOKEN", "hosts": [HOST], "tenants": ["*"]},
    },
}


def merged(base: Object, changes: Object) -> Object:
    both = [key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict)]
    return base | changes | {key: merged(base[key], changes[key]) for key in both}


class Chart:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._values: Object | None = None
        self._failed: list[Object] = []
        cluster.canary.watched.add(SHARED_TOKEN)
        cluster.apply(
            *({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in [NAMESPACE, *TEAMS]),
            _secret("team-a", "api", TOKEN),
            _secret(NAMESPACE, "shared", SHARED_TOKEN),
        )

    def install(self, changes: Object | None = None) -> None:
        """Installs or upgrades to the suite's values with `changes`, unless those are in place already."""
        repository, tag = images.TOLLKEEP.split(":")
        usual = {"image": {"repository": repository, "tag": tag}, "config": CONFIG}
        values = merged(usual, changes or {})
        if values == self._values:
            return
        assert values not in self._failed, "these values have failed to install, in an earlier test"
        self._values = None
        self._failed.append(values)
        upgrade = ["upgrade", "--install", "tollkeep", str(CHART), "--values=-"]
        self.cluster.helm(*upgrade, *_HELM_FLAGS, stdin=json.dumps(values))
        self.await_webhook()
        self._values = self._failed.pop()

    def uninstall(self) -> None:
        self._values = None
        self.cluster.helm("uninstall", "tollkeep", *_HELM_FLAGS)

    def await_webhook(self) -> None:
        """A Service's rules follow a moment after its pods, the old ones included."""
        pods = ["pods", f"--namespace={NAMESPACE}"]
        eventually(lambda: all("deletionTimestamp" not in pod["metadata"] for pod in self.cluster.get(*pods)["items"]))
        team = Team(self.cluster, TEAMS[0])
        probe = team.manifest("probe", None)
        probe["metadata"]["labels"]["tollkeep.io/enabled"] = "true"
        eventually(lambda: team.admit(probe))


_HELM_FLAGS = [f"--namespace={NAMESPACE}", "--wait", f"--timeout={PATIENCE}s"]


def _secret(namespace: str, name: str, token: str) -> Object:
    metadata = {"namespace": namespace, "name": name}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": token}}


@dataclass
class Team:
    """One namespace."""

    cluster: Cluster
    name: str

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return self.cluster.kubectl(f"--namespace={self.name}", *arguments, stdin=stdin)

    def get(self, *arguments: str) -> Object:
        return self.cluster.get(f"--namespace={self.name}", *arguments)

    def grant(self, name: str, allow: list[Object], selects: str | None = None, **more: object) -> None:
        """Makes or edits an EgressGrant for the pods whose label `app` is `selects`, or else `name`."""
        spec = {"podSelector": {"matchLabels": {"app": selects or name}}, "allow": allow, **more}
        metadata = {"namespace": self.name, "name": name}
        self.cluster.apply({"apiVersion": API_VERSION, "kind": "EgressGrant", "metadata": metadata, "spec": spec})

    def manifest(self, name: str, mode: str | None, container: Object | None = None, **spec: object) -> Object:
        """A pod of the client image, with the label `app: NAME`. Without a mode it is not enrolled."""
        enrolment = {"tollkeep.io/enabled": "true", "tollkeep.io/mode": mode} if mode else {}
        containers = [{"name": "app", "image": images.CLIENT, **(container or {})}]
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": self.name, "name": name, "labels": {"app": name, **enrolment}},
            "spec": {"containers": containers, "terminationGracePeriodSeconds": 1, **spec},
        }

    def admit(self, manifest: Object) -> Object:
        """What admission makes of an object. Nothing is stored or started."""
        create = ["create", "--dry-run=server", "--validate=false", "--output=json", "--filename=-"]
        admitted: Object = json.loads(self.kubectl(*create, stdin=json.dumps(manifest)))
        return admitted

    def create(self, name: str, mode: str | None, container: Object | None = None, **spec: object) -> "Pod":
        """Does not wait for the pod."""
        self.cluster.apply(self.manifest(name, mode, container, **spec))
        return Pod(self, name)

    def start(self, name: str, mode: str | None, container: Object | None = None, **spec: object) -> "Pod":
        return self.create(name, mode, container, **spec).ready()

    def clear(self) -> None:
        """Searches the node first, while the pods' volumes are there."""
        try:
            self.cluster.canary.search()
        finally:
            self.kubectl("delete", "jobs,pods", "--all", f"--timeout={PATIENCE}s")
            self.kubectl("delete", "egressgrants", "--all")


API_VERSION = "tollkeep.io/v1alpha1"


@dataclass
class Answer:
    status: int
    """0 if there was no reply."""
    denial: str
    body: str


@dataclass
class Pod:
    team: Team
    name: str

    def ready(self) -> "Pod":
        self.team.kubectl("wait", "--for=condition=Ready", f"--timeout={PATIENCE}s", f"pod/{self.name}")
        return self

    def get(self) -> Object:
        return self.team.get("pod", self.name)

    def delete(self) -> None:
        self.team.cluster.canary.search()
        self.team.kubectl("delete", "pod", self.name, f"--timeout={PATIENCE}s")

    def shell(self, script: str, container: str = "app") -> str:
        """Raises RefusedError if the script fails. No real secret may be in what it prints."""
        try:
            output = self.team.kubectl("exec", self.name, f"--container={container}", "--", "sh", "-ec", script)
        except RefusedError as error:
            _check_no_secret(str(error))
            raise
        _check_no_secret(output)
        return output

    def curl(self, url: str, flags: str = "", container: str = "app") -> Answer:
        """`flags` goes through the pod's shell, so it can name variables."""
        trailer = r"\n%{http_code} %header{tollkeep-denial}"
        output = self.shell(f"curl -s -m 20 -w '{trailer}' {flags} {shlex.quote(url)} || true", container)
        body, _, last = output.rpartition("\n")
        status, _, denial = last.partition(" ")
        return Answer(int(status), denial, body)


def _check_no_secret(text: str) -> None:
    # Not an assertion, which `eventually` would forgive.
    forms = forms_of(TOKEN) | forms_of(SHARED_TOKEN)
    if any(form in reading for reading in readings(text.encode()) for form in forms):
        raise RuntimeError("a real secret is visible in the pod")
