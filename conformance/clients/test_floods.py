"""HTTP/2 frames that cost a client nothing, and that no HTTP library will send."""

import contextlib
import itertools
import ssl
import time

import hpack
import pytest
from harness.proxy import CONFIG, HOST, PROXY, connect
from hyperframe import frame

ENHANCE_YOUR_CALM = 11
OPENING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame.SettingsFrame().serialize()
# Far below every deadline of the gateway's, so that only the flood can have closed a connection.
PATIENCE = 15


def head(stream, path, *flags, method="GET"):
    fields = [(":method", method), (":scheme", "https"), (":authority", HOST), (":path", path)]
    return frame.HeadersFrame(stream, hpack.Encoder().encode(fields), flags=flags)


def resets(count):
    for stream in range(1, 2 * count, 2):
        yield head(stream, "/refused", "END_HEADERS", "END_STREAM")
        yield frame.RstStreamFrame(stream, error_code=8)
    yield head(2 * count + 1, "/", "END_HEADERS", "END_STREAM")


def continuations(count):
    yield head(1, "/", "END_STREAM")
    yield from [frame.ContinuationFrame(1)] * count
    yield frame.ContinuationFrame(1, flags=["END_HEADERS"])


def empty_data(count):
    yield head(1, "/", "END_HEADERS", method="POST")
    yield from [frame.DataFrame(1)] * count
    yield frame.DataFrame(1, b"the end", flags=["END_STREAM"])


def replies(connection):
    """The gateway's frames, until it closes."""
    with connection.makefile("rb") as stream, contextlib.suppress(ConnectionResetError):
        while header := stream.read(9):
            reply, length = frame.Frame.parse_frame_header(memoryview(header))
            reply.parse_body(memoryview(stream.read(length)))
            yield reply


def send(tollkeep, frames, port=PROXY["a"]):
    connection = connect(tollkeep, port, "h2")
    connection.settimeout(PATIENCE)
    connection.sendall(OPENING + b"".join(each.serialize() for each in frames))
    return connection


def assert_answered(connection):
    with connection:
        heads = (reply for reply in replies(connection) if isinstance(reply, frame.HeadersFrame))
        decoder = hpack.Decoder()
        assert "200" in (dict(decoder.decode(reply.data))[":status"] for reply in heads)


@pytest.fixture(autouse=True)
def host(tollkeep, upstream):
    upstream.serve(HOST)
    tollkeep.write("grant.yaml", f"allow: [{{host: {HOST}, path: /}}]")


@pytest.mark.parametrize("flood", [resets, continuations, empty_data])
def test_l1_a_flood_closes_its_connection_and_a_few_such_frames_do_not(tollkeep, upstream, flood):
    with tollkeep.serve(CONFIG):
        with send(tollkeep, flood(200)) as connection:
            farewells = [reply.error_code for reply in replies(connection) if isinstance(reply, frame.GoAwayFrame)]
        assert farewells == [ENHANCE_YOUR_CALM]
        assert upstream.requests == []
        for port in PROXY.values():
            assert_answered(send(tollkeep, flood(3), port))
    assert [request.path for request in upstream.requests] == ["/", "/"]


def paced_resets(connection, rounds, answered):
    """In each round, resets ten requests at once and waits for `answered` others. Gives the code of any GOAWAY.

    Only a reply shows that the gateway has taken up the round's streams, so `answered` is what paces the rounds.
    """
    streams, incoming = itertools.count(1, 2), replies(connection)
    for _ in range(rounds):
        batch = []
        for stream in itertools.islice(streams, 10):
            batch += [head(stream, "/refused", "END_HEADERS", "END_STREAM"), frame.RstStreamFrame(stream, error_code=8)]
        batch += [
            head(stream, "/refused", "END_HEADERS", "END_STREAM") for stream in itertools.islice(streams, answered)
        ]
        batch += [frame.PingFrame(), frame.WindowUpdateFrame(0, window_increment=1 << 16)]
        connection.sendall(b"".join(each.serialize() for each in batch))
        awaited = answered + 1
        while awaited:
            reply = next(incoming)
            if isinstance(reply, frame.GoAwayFrame):
                assert reply.additional_data != b"too_many_resets", "the library took it for a burst"
                return reply.error_code
            awaited -= isinstance(reply, frame.PingFrame | frame.HeadersFrame)
    return None


def test_l1_resets_that_are_paced_close_a_connection_unless_it_has_as_many_replies(tollkeep, upstream):
    with tollkeep.serve(CONFIG):
        for rounds, answered, farewell in [(50, 1, None), (100, 10, None), (200, 1, ENHANCE_YOUR_CALM)]:
            with send(tollkeep, []) as connection:
                assert paced_resets(connection, rounds, answered) == farewell
        assert_answered(send(tollkeep, resets(0)))
    assert [request.path for request in upstream.requests] == ["/"]


@pytest.mark.parametrize(
    "filler",
    [frame.PingFrame().serialize(), frame.SettingsFrame().serialize(), bytes([0, 0, 0, 0xFA, 0, 0, 0, 0, 0])],
    ids=["ping", "settings", "unknown"],
)
def test_l1_frames_that_ask_for_nothing_put_off_no_deadline(tollkeep, filler):
    def pour(connection):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            connection.sendall(filler * 1000)

    with tollkeep.serve(CONFIG + "limits: {headers: 1s}"), send(tollkeep, []) as connection:
        with pytest.raises((ConnectionError, ssl.SSLEOFError)):
            pour(connection)
        assert_answered(send(tollkeep, resets(0), PROXY["b"]))
