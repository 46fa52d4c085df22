#!/usr/bin/env python3
"""A small sandbox runtime that drives the admin API. It needs only the standard library.

    tollkeep serve --config gateway.yaml &
    examples/runtime.py https://example.com/ https://example.org/

A warm sandbox is claimed for a task that may fetch the first URL, as if to install packages, and is then tightened to
the second. A fork that asks for both gets only what its parent has. curl stands in for the sandbox. A proxy fences
nothing, so a real runtime attaches a namespace or a microVM instead.
"""

import argparse
import http.client
import json
import os
import secrets
import socket
import subprocess
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

Json = dict[str, Any]
# Port 0 lets the gateway choose. Sandboxes share that port, and are told apart by password.
ATTACH = {"proxy": "127.0.0.1:0"}
ATTEMPTS = 5
TIMEOUT_SECONDS = 60


class RefusedError(Exception):
    def __init__(self, problem: Json) -> None:
        super().__init__(problem["detail"])
        self.code: str = problem["code"]


class Admin:
    def __init__(self, path: Path) -> None:
        self.path = path

    def call(self, method: str, target: str, body: Json | None = None) -> Json:
        """Every call is safe to repeat, so one whose reply is lost is sent again."""
        for attempt in range(ATTEMPTS):
            try:
                with self.open(method, target, body) as reply:
                    answer: Json = json.loads(reply.read() or "{}")
                    return answer
            except (OSError, http.client.HTTPException):
                time.sleep(0.1 * 2**attempt)
        raise SystemExit(f"No gateway answers at {self.path}. Start `tollkeep serve`.")

    def open(self, method: str, target: str, body: Json | None = None) -> http.client.HTTPResponse:
        with socket.socket(socket.AF_UNIX) as unix:
            unix.settimeout(TIMEOUT_SECONDS)
            unix.connect(str(self.path))
            connection = http.client.HTTPConnection("tollkeep")
            connection.sock = unix
            connection.request(method, f"/v1{target}", None if body is None else json.dumps(body))
            reply = connection.getresponse()
        if reply.status >= 400:
            raise RefusedError(json.load(reply))
        return reply

    def revoke(self, sandbox: str) -> None:
        try:
            self.call("DELETE", sandbox)
        except RefusedError as refusal:
            # A first attempt may have done it.
            if refusal.code != "not_found":
                raise


def grant(*urls: str) -> Json:
    return {"ttl": "10m", "allow": [{"host": urlsplit(url).hostname, "methods": ["GET"]} for url in urls]}


def attempt(step: str, admin: Admin, sandbox: str, urls: list[str]) -> None:
    """Prints the status that the sandbox gets for each URL."""
    env = {"PATH": os.environ["PATH"], **admin.call("GET", f"{sandbox}/env")["variables"]}
    curl = ["curl", "-sS", "-o", os.devnull, "-w", "%{http_code}", "--url"]
    print(f"{step}:", *(subprocess.check_output([*curl, url], env=env, text=True) for url in urls))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("urls", nargs=2, metavar="URL")
    parser.add_argument("--admin", type=Path, default=Path.home() / ".local/state/tollkeep/admin.sock")
    arguments = parser.parse_args()
    admin, urls, name = Admin(arguments.admin), arguments.urls, f"job-{secrets.token_hex(4)}"

    sandbox = "/sandboxes/" + admin.call("POST", "/sandboxes", {"name": name, "attach": ATTACH})["id"]
    try:
        events = admin.open("GET", f"{sandbox}/events")
        attempt("warm", admin, sandbox, urls)
        claimed = admin.call("PATCH", sandbox, {"task": "example", "grant": grant(urls[0])})
        attempt("claimed", admin, sandbox, urls)
        admin.call("PATCH", sandbox, {"grant": grant(urls[1]), "revision": claimed["revision"]})
        attempt("tightened", admin, sandbox, urls)

        admin.call("POST", f"{sandbox}/pause")
        fork = admin.call("POST", f"{sandbox}/fork", {"name": f"{name}-a", "grant": grant(*urls), "attach": ATTACH})
        admin.call("POST", f"{sandbox}/resume")
        attempt("forked", admin, f"/sandboxes/{fork['id']}", urls)
    finally:
        admin.revoke(sandbox)

    # A long task would read these as they come. The stream ends with the sandbox.
    records = [json.loads(line) for line in events]
    print("events:", *(record["unmapped"].get("change") or record["http_response"]["code"] for record in records))


if __name__ == "__main__":
    main()
