"""The delay that Tollkeep and HAProxy add: to requests under load, and to events among many open streams."""

import contextlib
import os
import random
import select
import socket
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .clients import DIRECT, HTTP1, ask, connect, fetch_small, load, read_through, small
from .contenders import FRONT, Address, Contender, Tollkeep, haproxy, started
from .report import Report
from .upstream import CLIENT_CORE, PORT, require

PROGRAMS = ["haproxy"]
SECONDS = 3
CONNECTIONS = 32
STREAMS = 1000
EVENTS = 5000
EVENT = b'event: content_block_delta\ndata: {"index": 0, "delta": {"type": "text_delta", "text": " word"}}\n\n'
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
STREAM_PORT = PORT + 1


def measure(binary: Path, report: Report) -> None:
    proxies: dict[str, Contender] = {"Tollkeep": Tollkeep(binary), "HAProxy": haproxy}
    rate = min(map(full_rate, proxies.values())) / 2

    def once(contender: Contender | None) -> dict[str, float]:
        with started(contender) if contender else contextlib.nullcontext():
            requests = request_times(rate, FRONT if contender else DIRECT)
        with started(contender, STREAM_PORT) if contender else contextlib.nullcontext():
            events = event_times(FRONT if contender else ("127.0.0.1", STREAM_PORT))
        return percentiles("Request", requests) | percentiles("Event", events)

    table = report.compare(f"Latency, at {rate:,.0f} requests a second", {**proxies, "No proxy": None}, once)
    for column in ["Request, p99 µs", "Event, median µs", "Event, p99 µs"]:
        own, peer = (table[name][column] - table["No proxy"][column] for name in proxies)
        report.at_most(f"what is added ({column})", own, peer)


def full_rate(contender: Contender) -> float:
    with started(contender):
        return max(load(HTTP1, 20_000) for _ in range(2))


def request_times(rate: float, to: Address) -> list[float]:
    """In microseconds, on connections that are open already. Requests are sent at random times, as by many clients.

    h2load cannot do this: it sends what is due every 10 ms, all at once.
    """
    load(HTTP1, 320, to=to)
    times: list[float] = []
    gaps, expected = random.Random(1), small()
    with contextlib.ExitStack() as held, pinned():
        free = [fetch_small(held.enter_context(connect(to)), expected) for _ in range(CONNECTIONS)]
        sent: dict[ssl.SSLSocket, float] = {}
        due = time.perf_counter()
        while len(times) < rate * SECONDS:
            wait = max(due - time.perf_counter(), 0) if free else 30
            for connection in select.select(sent, [], [], wait)[0]:
                require(read_through(connection, expected).startswith(b"HTTP/1.1 200"), "A reply was not a 200.")
                times.append((time.perf_counter() - sent.pop(connection)) * 1e6)
                free.append(connection)
            if free and (now := time.perf_counter()) >= due:
                connection = free.pop()
                sent[connection], due = now, due + gaps.expovariate(rate)
                ask(connection, "/v1/small")
    return times[len(times) // 10 :]


def event_times(to: Address) -> list[float]:
    """This process is both ends of every stream, and sends one event at a time."""
    times = []
    with contextlib.ExitStack() as held, pinned():
        streams = open_streams(to, held)
        for number in range(EVENTS):
            server, client = streams[number * 7 % STREAMS]
            began = time.perf_counter()
            server.sendall(b"%x\r\n%b\r\n" % (len(EVENT), EVENT))
            read_through(client, EVENT + b"\r\n")
            times.append((time.perf_counter() - began) * 1e6)
            time.sleep(0.0002)
    return times


def open_streams(to: Address, held: contextlib.ExitStack) -> list[tuple[ssl.SSLSocket, ssl.SSLSocket]]:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("site.both")
    listener = held.enter_context(socket.create_server(("127.0.0.1", STREAM_PORT)))
    listener.settimeout(30)

    def accept() -> ssl.SSLSocket:
        plain, _ = listener.accept()
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = tls.wrap_socket(plain, server_side=True)
        read_through(server, b"\r\n\r\n")
        server.sendall(STREAM_HEAD)
        return server

    streams = []
    with ThreadPoolExecutor(1) as upstream:
        for _ in range(STREAMS):
            server = upstream.submit(accept)
            client = held.enter_context(connect(to))
            ask(client, "/v1/events", STREAM_PORT)
            read_through(client, b"\r\n\r\n")
            streams.append((held.enter_context(server.result()), client))
    return streams


@contextlib.contextmanager
def pinned() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [CLIENT_CORE])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def percentiles(what: str, times: list[float]) -> dict[str, float]:
    times = sorted(times)
    return {f"{what}, median µs": times[len(times) // 2], f"{what}, p99 µs": times[len(times) * 99 // 100]}
