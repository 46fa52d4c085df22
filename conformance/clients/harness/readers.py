"""Real web servers that take any request, and tell how they read it."""

import contextlib
import json
import os
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs, unquote
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from .network import Network
from .tollkeep import PATIENCE
from .upstream import Reply, Upstream

# Each server that the shared upstream does not play, with the version of HTTP that it offers.
ADDRESSES = {
    "nginx-1": "11.0.0.21",
    "nginx-2": "11.0.0.22",
    "node-1": "11.0.0.23",
    "node-2": "11.0.0.24",
    "wsgiref-1": "11.0.0.25",
}
HOSTS = [f"{name}.example.com" for name in [*ADDRESSES, "hypercorn-1", "hypercorn-2"]]

# nginx reads a body only to pass it on.
NGINX_CONFIG = """user root; daemon off; master_process off; pid nginx.pid; events {}
http {
  client_body_temp_path spool; fastcgi_temp_path spool; proxy_temp_path spool;
  scgi_temp_path spool; uwsgi_temp_path spool;
  log_format reading escape=json '{"method": "$request_method", "host": "$host", "target": "$request_uri", '
    '"path": "$uri", "modes": "$arg_mode", "env": "$http_x_env", "body": "$request_body"}';
  server { listen FIRST:80; access_log off; return 200; }
  server {
    listen FIRST:443 ssl; listen SECOND:443 ssl http2; ssl_certificate site.pem; ssl_certificate_key site.pem;
    underscores_in_headers on; access_log nginx.jsonl reading if=$upstream_addr;
    location / { proxy_pass http://FIRST; }
  }
}""".replace("FIRST", ADDRESSES["nginx-1"]).replace("SECOND", ADDRESSES["nginx-2"])


@dataclass
class Reading:
    method: str
    host: str
    target: str
    """As it came."""
    path: str
    """Decoded, as an application gets it."""
    modes: list[str]
    """The values of the query's `mode`."""
    env: str
    """The header X-Env."""
    body: str


@contextlib.contextmanager
def readers(network: Network, upstream: Upstream, folder: Path) -> Iterator[list[Reading]]:
    """Serves `HOSTS` with TLS. The list is complete once the block has ended."""
    for host in HOSTS:
        for spelling in [host, f"{host}:443"]:
            upstream.serve(spelling, lambda _: Reply(), http2="-2." in host)
    network.names.update({f"{name}.example.com": address for name, address in ADDRESSES.items()})
    network.ca.issue_cert("*.example.com").private_key_and_cert_chain_pem.write_to_path(folder / "site.pem")
    (folder / "nginx.conf").write_text(NGINX_CONFIG)
    (folder / "node.jsonl").touch()
    nginx = [f"{os.environ['NGINX_ROOT']}/usr/sbin/nginx", "-p", ".", "-e", "stderr", "-c", "nginx.conf"]
    script = Path(__file__).parent.parent / "programs/reader.mjs"
    node = ["node", str(script), ADDRESSES["node-1"], ADDRESSES["node-2"], "site.pem", "node.jsonl"]
    readings: list[Reading] = []
    with _running(nginx, folder, "nginx-2"), _running(node, folder, "node-2"), _wsgi(folder / "site.pem", readings):
        yield readings

    readings.extend(Reading(**json.loads(line)) for line in (folder / "node.jsonl").read_bytes().splitlines())
    for line in (folder / "nginx.jsonl").read_bytes().splitlines():
        fields = json.loads(line.decode(errors="replace"))
        readings.append(Reading(**fields | {"modes": [unquote(mode) for mode in [fields["modes"]] if mode]}))
    for it in upstream.requests:
        target, env = f"{it.path}?{it.query}", it.headers.get("x-env", "")
        body = it.body.decode(errors="replace")
        readings.append(Reading(it.method, it.host, target, unquote(it.path), _modes(it.query), env, body))


@contextlib.contextmanager
def _running(command: list[str], folder: Path, name: str) -> Iterator[None]:
    with subprocess.Popen(command, cwd=folder) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not _accepts(ADDRESSES[name]):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.02)
            yield
            assert server.poll() is None
        finally:
            server.kill()


def _accepts(address: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((address, 443)) == 0


@contextlib.contextmanager
def _wsgi(pem: Path, readings: list[Reading]) -> Iterator[None]:
    """Like CGI, it turns a header's `-` into `_`."""

    class Server(socketserver.ThreadingMixIn, WSGIServer):
        daemon_threads = True

    class Handler(WSGIRequestHandler):
        def get_environ(self) -> WSGIEnvironment:
            return super().get_environ() | {"target": self.path}

        def log_message(self, *_: object) -> None:
            pass

    def application(it: WSGIEnvironment, start: StartResponse) -> list[bytes]:
        length = int(it["CONTENT_LENGTH"] or 0)
        if len(body := it["wsgi.input"].read(length)) == length:
            head = it["REQUEST_METHOD"], it["HTTP_HOST"], it["target"], it["PATH_INFO"], _modes(it["QUERY_STRING"])
            readings.append(Reading(*head, it.get("HTTP_X_ENV", ""), body.decode(errors="replace")))
        start("200 OK", [("content-length", "0")])
        return []

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    with Server((ADDRESSES["wsgiref-1"], 443), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.set_app(application)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _modes(query: str) -> list[str]:
    return parse_qs(query, keep_blank_values=True).get("mode", [])
