"""git's own server, behind the mock upstream."""

import os
import subprocess
from pathlib import Path

from .upstream import Reply, Request


def http_backend(root: Path, request: Request) -> Reply:
    """Serves the bare repositories under `root` to anyone."""
    cgi = {
        "GIT_PROJECT_ROOT": str(root),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
        "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        "CONTENT_TYPE": request.headers.get("content-type", ""),
        "PATH_INFO": request.path,
        "QUERY_STRING": request.query,
        "REMOTE_USER": "test",
        "REQUEST_METHOD": request.method,
    }
    output = subprocess.check_output(["git", "http-backend"], input=request.body, env=os.environ | cgi)
    head, _, body = output.partition(b"\r\n\r\n")
    headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return Reply(body, int(headers.pop("Status", "200").split()[0]), headers)
