"""The search for real secrets in a Kubernetes node's logs and files."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .tollkeep import assert_no_secret

# The kubelet and containerd repeat what the CNI plugin says.
LOGS = ["var/log/pods/*/*/*.log", "var/log/kubelet.log", "var/log/containerd.log"]
# Where Tollkeep and pods can write. Volumes of Secrets are left out, as the real values belong there.
FOLDERS = [
    "var/lib/tollkeep",
    "run/tollkeep",
    "etc/cni",
    "var/lib/kubelet/pods/*/volumes/kubernetes.io~empty-dir",
    "var/lib/kubelet/pods/*/containers",
]


class NodeCanary:
    """Keeps each log open from when it appears, because the kubelet deletes it with its pod."""

    def __init__(self, root: Path) -> None:
        self.watched: set[str] = set()
        self._root = root
        self._logs: dict[int, tuple[Path, BinaryIO]] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._follower = threading.Thread(target=self._follow, daemon=True)
        self._follower.start()

    def search(self) -> None:
        """Fails if a real secret is in a file, or has been logged since the last search."""
        self.open_logs()
        for path, content in [*self._new_lines(), *self._files()]:
            where = f"the node's /{path.relative_to(self._root)}"
            assert_no_secret(bytes(path), "the name of a file on the node", self.watched)
            assert_no_secret(content, where, self.watched)

    def open_logs(self) -> None:
        with self._lock:
            for path in self._matches(LOGS):
                with contextlib.suppress(FileNotFoundError):
                    if (inode := path.stat().st_ino) not in self._logs:
                        self._logs[inode] = path, path.open("rb")

    def close(self) -> None:
        self._closed.set()
        self._follower.join()
        for _, log in self._logs.values():
            log.close()

    def _follow(self) -> None:
        while not self._closed.wait(0.25):
            self.open_logs()

    def _matches(self, patterns: list[str]) -> list[Path]:
        return [path for pattern in patterns for path in self._root.glob(pattern)]

    def _new_lines(self) -> Iterator[tuple[Path, bytes]]:
        with self._lock:
            for inode, (path, log) in list(self._logs.items()):
                is_deleted = os.fstat(log.fileno()).st_nlink == 0
                content = log.read()
                # A line that is not whole yet is read again.
                log.seek(-len(content.rpartition(b"\n")[2]), os.SEEK_CUR)
                if is_deleted:
                    del self._logs[inode]
                    log.close()
                yield path, content

    def _files(self) -> Iterator[tuple[Path, bytes]]:
        for top in self._matches(FOLDERS):
            for folder, _, names in os.walk(top):
                for path in (Path(folder, name) for name in names):
                    with contextlib.suppress(FileNotFoundError):
                        # A fence is a mounted namespace: a file of no size, which cannot be read.
                        has_content = path.is_file() and not path.is_symlink() and path.stat().st_size > 0
                        yield path, path.read_bytes() if has_content else b""
