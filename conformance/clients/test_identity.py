"""What two sandboxes might share below HTTP or above it, and how soon one is cut off."""

import asyncio
import contextlib
import json
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.proxy import CONFIG, HOST, PROXY, connect, read_through, trust, tunnel
from harness.tollkeep import PATIENCE
from harness.upstream import Reply

GET = f"GET /events HTTP/1.1\r\nhost: {HOST}\r\naccept: text/event-stream\r\n\r\n".encode()
EVENTS = {"content-type": "text/event-stream"}


def endless(_request):
    async def events():
        yield b"event: endpoint\ndata: /messages?session=1\n\n"
        await asyncio.sleep(PATIENCE)

    return Reply(events(), headers=EVENTS)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_i2_no_tls_session_is_resumed_on_either_side(tollkeep, upstream, network, version):
    network.names[HOST] = "11.0.0.12"
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.maximum_version = version
    upstream.certificate(HOST).configure_cert(server)

    def answer(listener):
        with server.wrap_socket(listener.accept()[0], server_side=True) as connection:
            read_through(connection, b"\r\n\r\n")
            connection.sendall(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")
            return connection.session_reused

    def resumptions(client, dials):
        """For each connection, whether the client resumed a session, and whether the upstream did."""
        client.maximum_version, session, seen = version, None, []
        with socket.create_server((network.names[HOST], 443)) as listener, ThreadPoolExecutor(1) as pool:
            listener.settimeout(PATIENCE)
            for dial in dials:
                answered = pool.submit(answer, listener)
                with client.wrap_socket(dial(), server_hostname=HOST, session=session) as connection:
                    connection.sendall(GET)
                    assert read_through(connection, b"\r\n\r\n").startswith(b"HTTP/1.1 204")
                    session = connection.session
                    seen.append((connection.session_reused, answered.result()))
        return seen

    direct = [lambda: socket.create_connection((network.names[HOST], 443))] * 2
    assert resumptions(ssl.create_default_context(cafile=network.ca_file), direct) == [(False, False), (True, True)]
    tollkeep.write("grant.yaml", f"allow: [{{host: {HOST}}}]")
    with tollkeep.serve(CONFIG):
        proxied = [lambda name=name: tunnel(PROXY[name], f"{HOST}:443") for name in "aab"]
        assert resumptions(trust(tollkeep), proxied) == [(False, False)] * 3


@pytest.mark.parametrize("change", ["revoke job", "update job --grant empty.yaml", "update job --grant brief.yaml"])
def test_i4_a_stream_is_cut_within_a_second(tollkeep, upstream, change):
    upstream.serve(HOST, endless)
    allow = f"allow: [{{host: {HOST}}}]"
    for name, text in {"grant": allow, "empty": "version: 1", "brief": f"ttl: 1ms\n{allow}"}.items():
        tollkeep.write(f"{name}.yaml", text)
    with tollkeep.serve("version: 1"):
        tollkeep.shell("tollkeep sandbox create job --grant grant.yaml --transparent 127.0.0.1:15001")
        with trust(tollkeep).wrap_socket(
            socket.create_connection(("127.0.0.1", 15001), PATIENCE), server_hostname=HOST
        ) as connection:
            connection.sendall(GET)
            read_through(connection, b"session=1\n\n")
            tollkeep.shell(f"tollkeep sandbox {change}")
            acknowledged = time.monotonic()
            with contextlib.suppress(ConnectionResetError):
                while connection.recv(4096):
                    pass
            assert time.monotonic() - acknowledged < 1


def test_i7_an_mcp_stream_hears_only_its_own_sandboxs_denials(tollkeep, upstream):
    def call(sandbox):
        body = json.dumps({"jsonrpc": "2.0", "id": sandbox, "method": "tools/call", "params": {"name": "hidden"}})
        fields = f"host: {HOST}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
        with connect(tollkeep, PROXY[sandbox]) as connection:
            connection.sendall(f"POST /messages?session=1 HTTP/1.1\r\n{fields}\r\n\r\n{body}".encode())
            return int(read_through(connection, b"\r\n").split()[1])

    upstream.serve(HOST, endless)
    tollkeep.write("grant.yaml", f"allow: [{{host: {HOST}, path: [/events, /messages], mcp: {{tool: shown}}}}]")
    with tollkeep.serve(CONFIG + "limits: {drain: 1ms}"), connect(tollkeep, PROXY["a"]) as stream:
        stream.sendall(GET)
        read_through(stream, b"session=1\n\n")
        # A 202 says that the denial went to a stream.
        assert [call("b"), call("a")] == [200, 202]
        read_through(stream, b"data: ")
        assert json.loads(read_through(stream, b"\n"))["id"] == "a"
    assert [request.path for request in upstream.requests] == ["/events"]
