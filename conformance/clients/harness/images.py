"""Container images, packed from folders, since there is no registry to pull from."""

import hashlib
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

from .network import host

REPOSITORY = Path(__file__).parents[3]
# The tag `latest` would make the kubelet pull.
PAUSE = "registry.example.com/pause:test"
CLIENT = "registry.example.com/client:test"
TOLLKEEP = "registry.example.com/tollkeep:test"


def pause(folder: Path) -> Path:
    return _pack(_busybox(folder / "pause"), PAUSE, {"Cmd": ["sleep", "infinity"]})


def client(folder: Path) -> Path:
    """busybox, curl and the system's roots. It runs as root, and knows of no proxy."""
    root = _busybox(folder / "client")
    _add_programs(root, [Path(host("command -v curl"))])
    # As process 1, `sleep` would ignore SIGTERM, and every deletion would wait.
    return _pack(root, CLIENT, {"Cmd": ["sh", "-c", "trap exit TERM; sleep infinity & wait"]})


def tollkeep(folder: Path) -> Path:
    """What deploy/Containerfile makes, from the binaries under test."""
    root, binary = folder / "tollkeep", Path(os.environ["TOLLKEEP_BIN"])
    _add_programs(root, [binary, binary.with_name("tollkeep-cni")])
    subprocess.run(["strip", *(root / "usr/local/bin").iterdir()], check=True)
    return _pack(root, TOLLKEEP, {"Entrypoint": ["tollkeep"], "User": "65532:65532"})


def _busybox(root: Path) -> Path:
    (root / "bin").mkdir(parents=True)
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    shutil.copy(Path(os.environ["NODE_ROOT"]) / "bin/busybox", root / "bin")
    for applet in set(host(f"{root}/bin/busybox --list").split()) - {"busybox"}:
        (root / "bin" / applet).symlink_to("busybox")
    return root


def _add_programs(root: Path, programs: list[Path]) -> None:
    subprocess.run([REPOSITORY / "deploy/rootfs.sh", root, *programs], check=True)


def _pack(root: Path, name: str, settings: dict[str, object]) -> Path:
    """Returns an archive of one layer, in the format of `docker save`."""
    parts = root.with_suffix(".parts")
    parts.mkdir()
    with tarfile.open(parts / "layer.tar", "w") as layer:
        layer.add(root, ".")
    with (parts / "layer.tar").open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    config = {
        "os": "linux",
        "architecture": host("dpkg --print-architecture"),
        "config": {"Env": ["PATH=/usr/local/bin:/bin"], **settings},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
    }
    (parts / "config.json").write_text(json.dumps(config))
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    (parts / "manifest.json").write_text(json.dumps(manifest))
    with tarfile.open(root.with_suffix(".tar"), "w") as archive:
        for part in parts.iterdir():
            archive.add(part, part.name)
    return root.with_suffix(".tar")
