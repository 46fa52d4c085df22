"""Raw connections through the proxies of two fixed sandboxes, `a` and `b`, which both have grant.yaml."""

import socket
import ssl

from .tollkeep import PATIENCE, Tollkeep, assert_no_secret

HOST = "api.example.com"
PROXY = {"a": 3128, "b": 3129}
CONFIG = "sandboxes:\n" + "".join(
    f'  {name}: {{grant: grant.yaml, attach: {{proxy: "127.0.0.1:{port}"}}}}\n' for name, port in PROXY.items()
)


def tunnel(port: int, target: str) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", port), PATIENCE)
    connection.sendall(f"CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n\r\n".encode())
    assert read_through(connection, b"\r\n\r\n").startswith(b"HTTP/1.1 200")
    return connection


def trust(tollkeep: Tollkeep) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=tollkeep.home / ".local/state/tollkeep/trust/ca.pem")


def connect(tollkeep: Tollkeep, port: int, protocol: str = "http/1.1") -> ssl.SSLSocket:
    """To `HOST`, with TLS."""
    context = trust(tollkeep)
    context.set_alpn_protocols([protocol])
    return context.wrap_socket(tunnel(port, f"{HOST}:443"), server_hostname=HOST)


def read_through(connection: socket.socket, end: bytes) -> bytes:
    seen = b""
    while not seen.endswith(end):
        byte = connection.recv(1)
        assert byte, f"closed after {seen!r}"
        seen += byte
    assert_no_secret(seen, "what a raw client received")
    return seen
