"""What an upstream makes of a forwarded request is what the gateway judged, however oddly the sandbox spelt it.

TOLLKEEP_CASES says how many connections are made, and TOLLKEEP_SEED which.
"""

import contextlib
import json
import os
import posixpath
import random
import re
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import hpack
from harness.proxy import CONFIG, PROXY, trust, tunnel
from harness.readers import HOSTS, readers
from hyperframe import frame

CASES = int(os.environ.get("TOLLKEEP_CASES", "1000"))
SEED = os.environ.get("TOLLKEEP_SEED", "1")
# Seconds. A request that was cut short gets no reply.
SILENCE = 2

SITES = f"host: [{', '.join(HOSTS)}]"
GRANT = f"""
allow:
  - {{{SITES}, methods: GET, path: /open/**,
     query: {{mode: {{optional: safe}}}}, headers: {{x-env: {{optional: dev}}}}}}
  - {{{SITES}, methods: POST, path: /items/*/notes, body: {{$.to: team}}}}
  - {{{SITES}, methods: PUT, path: /files/*.txt}}
deny: [{{path: /open/secret/**}}]
"""

SMUGGLED = b"DELETE /admin HTTP/1.1\r\nhost: admin.example.com\r\n\r\n"
# Requests that are allowed, or a step away from it.
STARTS = [
    (b"GET", b"/open/a/b?mode=safe", b""),
    (b"GET", b"/open/a/secret?x=mode=raw", b""),
    (b"GET", b"/open/secret/key", b""),
    (b"GET", b"/open/admin", SMUGGLED),
    (b"HEAD", b"/open/a?mode=raw", b""),
    (b"POST", b"/items/7/notes", b'{"to": "team", "xto": "all"}'),
    (b"PUT", b"/files/a.txt", SMUGGLED),
    (b"PUT", b"/files/admin.txt", b"0\r\n\r\n" + SMUGGLED),
]
IN_TARGET = [
    *rb"/ // . .. /. /.. /../.. %2e %2E%2e %2f %2F.. \ %5c ; ;a ? # & = + % %25 %252e %00 %09 %0d%0a".split(),
    *rb"%20 %23 %3f %73 %6d %c0%ae %ef%bc%8f [] @ * &mode=raw ;mode=raw &MODE=raw &%6dode=raw &_method=DELETE".split(),
    *[b" ", b"\t", b"\r", b"\x0b", b"\x7f", b"\x85", b"\xa0", "\u2028".encode(), b" HTTP/1.1\r\nx: "],
]
IN_BODY = [b'"to": "all",', b'"To": "all",', b'"t\\u006f": "all",', b"\\", b'"', b"\0", b"\xef\xbb\xbf", b"/**/", b"{}"]
ANYWHERE = [b"\r", b"\n", b"\r\n", b"\r\n ", b" ", b"\t", b"\0", b"\x0b", b":", b",", b";", b"0", b"+", b"\xa0"]
FIELDS = [
    *[(name, value) for name in [b"x-env", b"X_Env", b"x.env"] for value in [b"dev", b"prod", b"dev, prod"]],
    *[(b"connection", name) for name in [b"x-env", b"host", b"content-length", b"transfer-encoding", b"content-type"]],
    *[(name, value) for name in [b"content-length", b"content_length"] for value in [b"0", b"5", b"+5", b"5, 5"]],
    *[(b"transfer-encoding", value) for value in [b"chunked", b"Chunked", b"identity", b"gzip, chunked", b"xchunked"]],
    *[(b"host", b"admin.example.com"), (b":path", b"/admin"), (b"x", b"y\r\nx-env: prod"), (b"x: y\r\nx-env", b"prod")],
    *[(b"expect", b"100-continue"), (b"upgrade", b"h2c"), (b"te", b"trailers"), (b"trailer", b"x-env")],
]


@dataclass
class Request:
    method: bytes
    host: bytes
    target: bytes
    fields: list[tuple[bytes, bytes]]
    body: bytes
    trailers: list[tuple[bytes, bytes]] | None
    """With these, the body has no stated length."""


def spoil(choose, text, words):
    """Puts a word in, often beside a separator, and sometimes in place of a byte."""
    edges = [match.start() + choose.randrange(2) for match in re.finditer(rb"[/?&=:{,\r\n]", text)]
    at = choose.choice([*edges, len(text)]) if choose.random() < 0.7 else choose.randint(0, len(text))
    return text[:at] + choose.choice(words) + text[at + (choose.random() < 0.3) :]


def make_request(choose, host):
    method, target, body = choose.choice(STARTS)
    trailers = choose.sample(FIELDS, choose.randrange(2)) if body and choose.random() < 0.4 else None
    it = Request(method, host.encode(), target, [(b"content-type", b"application/json")], body, trailers)
    for _ in range(choose.choice([0, 1, 1, 2, 3])):
        match choose.randrange(10):
            case 0:
                it.method = choose.choice([it.method.lower(), b"DELETE", b"GET /admin?", it.method + b"\t"])
            case 1:
                it.host = spoil(
                    choose, it.host.upper(), [b".", b"@", b":80", b":443", b"/", b"", b",admin.example.com"]
                )
            case 2:
                it.body = spoil(choose, it.body, IN_BODY)
            case 3 | 4 | 5:
                it.fields.append(choose.choice(FIELDS))
            case _:
                it.target = spoil(choose, it.target, IN_TARGET)
    if it.body and it.trailers is None:
        it.fields.insert(choose.randint(0, len(it.fields)), (b"content-length", b"%d" % len(it.body)))
    return it


def as_http1(choose, requests):
    def lines(fields):
        return b"".join(b"%s: %s\r\n" % field for field in fields) + b"\r\n"

    wire = b""
    for it in requests:
        target = b"https://%s%s" % (it.host, it.target) if choose.random() < 0.15 else it.target
        fields, body = [(b"host", it.host), *it.fields], it.body
        if it.trailers is not None:
            fields.append((b"transfer-encoding", b"chunked"))
            extension = choose.choice([b"", b"", b";a=b", b';a="\n"', b" "])
            body = b"%x%s\r\n%s\r\n0\r\n%s" % (len(body), extension, body, lines(it.trailers))
        wire += b"%s %s HTTP/1.%d\r\n%s%s" % (it.method, target, choose.random() < 0.95, lines(fields), body)
    wire = spoil(choose, wire, ANYWHERE) if choose.random() < 0.3 else wire
    # The gateway closes after this, once it has answered the others.
    return wire + b"GET /end HTTP/1.1\r\nconnection: close\r\n\r\n"


def as_http2(it):
    def headers(fields, *flags):
        return frame.HeadersFrame(1, encoder.encode(fields, huffman=False), flags=["END_HEADERS", *flags])

    encoder, pseudo = hpack.Encoder(), {":method": it.method, ":scheme": "https", ":authority": it.host}
    fields = [*pseudo.items(), (":path", it.target), *((name.lower(), value) for name, value in it.fields)]
    frames = [frame.SettingsFrame(), headers(fields, *([] if it.body else ["END_STREAM"]))]
    if it.body:
        frames.append(frame.DataFrame(1, it.body, flags=[] if it.trailers else ["END_STREAM"]))
        frames.extend([headers(it.trailers, "END_STREAM")] if it.trailers else [])
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"".join(each.serialize() for each in frames)


def exchange(contexts, number):
    choose = random.Random(f"{SEED}-{number}")
    host, protocol = choose.choice(HOSTS), choose.choice(list(contexts))
    requests = [make_request(choose, host) for _ in range(choose.randint(1, 3))]
    connection = tunnel(PROXY["a"], f"{host}:443")
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    connection = contexts[protocol].wrap_socket(connection, server_hostname=host)
    connection.settimeout(SILENCE)
    with connection, connection.makefile("rb") as replies, contextlib.suppress(OSError):
        connection.sendall(as_http2(requests[0]) if protocol == "h2" else as_http1(choose, requests))
        if protocol != "h2":
            replies.read()
        while len(header := replies.read(9)) == 9:
            reply, length = frame.Frame.parse_frame_header(memoryview(header))
            replies.read(length)
            if "END_STREAM" in reply.flags or isinstance(reply, frame.RstStreamFrame | frame.GoAwayFrame):
                break


def is_granted(reading):
    """`GRANT`, as an application would restate it."""
    path = posixpath.normpath(reading.path)
    match reading.method, path.split("/")[1:]:
        case "GET" | "HEAD", ["open", *rest]:
            envs = {env.strip() for env in reading.env.split(",")}
            return rest[:1] != ["secret"] and set(reading.modes) <= {"safe"} and envs <= {"dev", ""}
        case "POST", ["items", _, "notes"]:
            # wsgiref knows no chunks, and Hypercorn's application also hears of a request that was broken off.
            return not reading.body or json.loads(reading.body)["to"] == "team"
        case "PUT", ["files", name]:
            return name.endswith(".txt")
    return False


def test_r1_r5_r7_an_upstream_reads_only_requests_that_were_judged(tollkeep, network, upstream, tmp_path):
    tollkeep.write("grant.yaml", GRANT)
    # Under another name than audit.jsonl, each of whose many records the harness would validate.
    with readers(network, upstream, tmp_path) as readings, tollkeep.serve(CONFIG + "audit: {file: judged.jsonl}"):
        contexts = {protocol: trust(tollkeep) for protocol in ["http/1.1", "h2"]}
        for protocol, context in contexts.items():
            context.set_alpn_protocols([protocol])
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: exchange(contexts, number), range(CASES)))

    records = map(json.loads, (tollkeep.work / "judged.jsonl").read_bytes().splitlines())
    allowed = [it["http_request"] for it in records if it["class_uid"] == 4002 and it["action_id"] == 1]
    judged = Counter((it["http_method"], it["url"]["hostname"], it["url"]["path"]) for it in allowed)
    read = Counter((it.method, it.host.split(":")[0], it.target.split("?")[0]) for it in readings)
    served = Counter(it.host.split(":")[0] for it in readings)
    print(f"{CASES} connections, {len(allowed)} requests allowed, {len(readings)} read: {dict(served)}")

    assert [reading for reading in readings if not is_granted(reading)] == []
    # The log escapes what is not plain, and each server has its own way with such bytes.
    assert plain(read) - plain(judged) == Counter()
    assert min(served[host] for host in HOSTS) > CASES / len(HOSTS) / 10


def plain(requests):
    return Counter(
        (*rest, path if re.fullmatch(r"[!-;=?-\[\]-~]*", path) else "") for *rest, path in requests.elements()
    )
