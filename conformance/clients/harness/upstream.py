"""One web server that plays any host, on HTTP/1.1 and HTTP/2, and records what reaches it.

Every reply repeats the request's credential in an `X-Echo` header, so every client is offered the real secret.
"""

import asyncio
import base64
import functools
import json
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

import hypercorn.asyncio
import hypercorn.config
import trustme

from .network import Network

ADDRESS = "11.0.0.10"
HTTP1_ADDRESS = "11.0.0.11"


@dataclass
class Request:
    version: str
    method: str
    host: str
    path: str
    """As it came, with its escapes."""
    query: str
    headers: dict[str, str]
    body: bytes

    @property
    def credential(self) -> str:
        """The secret that the request carries, whichever way: an API key, a token or a Basic password."""
        scheme, _, value = self.headers.get("authorization", "").rpartition(" ")
        if scheme == "Basic":
            return base64.b64decode(value).decode().partition(":")[2]
        return value or self.headers.get("x-api-key", "")


@dataclass
class Reply:
    body: bytes | AsyncIterator[bytes] = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


Handler = Callable[[Request], Reply]


def json_reply(value: object, status: int = 200) -> Reply:
    return Reply(json.dumps(value).encode(), status, {"content-type": "application/json"})


def echo(request: Request) -> Reply:
    return json_reply({"credential": request.credential})


class Upstream:
    def __init__(self, network: Network) -> None:
        self.requests: list[Request] = []
        self._network = network
        self._handlers: dict[str, Handler] = {}
        self._answers: dict[str, Callable[[str], str]] = {}
        self.certificate: Callable[[str], trustme.LeafCert] = functools.cache(network.ca.issue_cert)
        for address, protocols in [(ADDRESS, ["h2", "http/1.1"]), (HTTP1_ADDRESS, ["http/1.1"])]:
            server = self._listen(_Config(address, protocols, self.certificate))
            threading.Thread(target=asyncio.run, args=[server], daemon=True).start()

    def serve(self, host: str, handler: Handler = echo, *, http2: bool = True) -> None:
        """Makes `host` resolve, and answers its requests on ports 443 and 80."""
        self._network.names[host] = ADDRESS if http2 else HTTP1_ADDRESS
        self._handlers[host] = handler

    def serve_websocket(self, host: str, answer: Callable[[str], str]) -> None:
        """Makes `host` resolve, and answers each text message of its WebSockets."""
        self._network.names[host] = ADDRESS
        self._answers[host] = answer

    def credentials(self) -> list[str]:
        """The credential of each request so far, in order."""
        return [request.credential for request in self.requests]

    def reset(self) -> None:
        for record in (self.requests, self._handlers, self._answers, self._network.names, self._network.lookups):
            record.clear()

    async def _listen(self, config: hypercorn.config.Config) -> None:
        await hypercorn.asyncio.serve(self._application, config, shutdown_trigger=asyncio.Event().wait, mode="asgi")

    async def _application(self, scope: Any, receive: Any, send: Any) -> None:  # noqa: ANN401
        if scope["type"] == "websocket":
            answer = self._answers[dict(scope["headers"])[b"host"].decode()]
            await receive()
            await send({"type": "websocket.accept", "subprotocol": next(iter(scope["subprotocols"]), None)})
            while (event := await receive())["type"] == "websocket.receive":
                await send({"type": "websocket.send", "text": answer(event["text"])})
        if scope["type"] != "http":
            return
        chunks = []
        while True:
            message = await receive()
            chunks.append(message.get("body", b""))
            if not message.get("more_body"):
                break
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        target = scope["raw_path"].decode(), scope["query_string"].decode()
        request = Request(scope["http_version"], scope["method"], headers["host"], *target, headers, b"".join(chunks))
        self.requests.append(request)

        reply = self._handlers[request.host](request)
        fields = {"x-echo": request.credential, **reply.headers}
        if isinstance(reply.body, bytes) and reply.status not in (204, 304):
            fields["content-length"] = str(len(reply.body))
        encoded = [(name.encode(), value.encode()) for name, value in fields.items()]
        await send({"type": "http.response.start", "status": reply.status, "headers": encoded})
        if isinstance(reply.body, bytes):
            await send({"type": "http.response.body", "body": reply.body})
            return
        async for chunk in reply.body:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


class _Config(hypercorn.config.Config):
    """Listens from the moment it is made, and presents a certificate for whichever name the client asks for."""

    loglevel = "WARNING"
    backlog = 1024
    # Closing an idle connection would race with its reuse on a busy machine, in tests that allow no retry.
    keep_alive_timeout = 600
    # At this limit Hypercorn ends an HTTP/2 connection without answering the requests that it has accepted.
    keep_alive_max_requests = 1 << 30
    ssl_enabled = True

    def __init__(self, address: str, protocols: list[str], certificate: Callable[[str], trustme.LeafCert]) -> None:
        self._address = address
        self._protocols = protocols
        self._certificate = certificate
        secure, plain = (socket.create_server((address, port), backlog=self.backlog) for port in (443, 80))
        self._sockets = hypercorn.config.Sockets([secure], [plain], [])

    def create_sockets(self) -> hypercorn.config.Sockets:
        return self._sockets

    def create_ssl_context(self) -> ssl.SSLContext:
        @functools.cache
        def context_for(name: str) -> ssl.SSLContext:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.set_alpn_protocols(self._protocols)
            self._certificate(name).configure_cert(context)
            return context

        def choose(connection: ssl.SSLSocket | ssl.SSLObject, name: str | None, _: object) -> None:
            connection.context = context_for(name or self._address)

        default = context_for(self._address)
        default.sni_callback = choose
        return default
