"""seeds.py FOLDER: writes each target's first inputs into FOLDER/TARGET/, and its dictionary to FOLDER/TARGET.dict."""
# ruff: noqa: SIM905

import base64
import contextlib
import gzip
import json
import ssl
import struct
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
STORED = ROOT / "conformance/compatibility/0.1.0"
SECRET = b"s3cr3t-t0ken"
JSON = "content-type: application/json"
FORM = "content-type: application/x-www-form-urlencoded"

Texts = Sequence[str | bytes]

URL_WORDS = r"""
    %2F %2f %5C %2e %2E%2E .. /./ // ; ? & = %00 %25 %3F %23 %20 %09 %C0%AE + [] @ :443 xn-- 0x7f 127.0.0.1 [::1]
    ::ffff: *. **. /24 \u0000
""".split()
HEADERS = [
    f"\n{name}: "
    for name in """
        host connection content-length transfer-encoding te upgrade cookie content-type content-encoding expect
        x-http-method-override x-forwarded-host x-env x_env
    """.split()
]
JSON_WORDS = r'{} [] "": , null true 1e2 -0 0.1 100.0000000000001 \u0000 \u017f \u212a \ud83d\ude00 \" \/'.split()


def counted(data: bytes, size: int = 1) -> bytes:
    return len(data).to_bytes(size) + data


def post(path: str, body: object, fields: str = JSON) -> str:
    return f"POST https://api.test{path}\n{fields}\n\n{body if isinstance(body, str) else json.dumps(body)}"


def call(method: str, params: object) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def hello(name: str | None, version: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3) -> bytes:
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname, context.maximum_version = False, version
    context.set_alpn_protocols(["h2", "http/1.1"])
    context.set_ecdh_curve("prime256v1")
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def question(name: str, kind: int = 1) -> bytes:
    labels = b"".join(counted(label.encode()) for label in [*name.split("."), ""])
    return struct.pack(">6H", 7, 0x0100, 1, 0, 0, 0) + labels + struct.pack(">2H", kind, 1)


def audit() -> tuple[Texts, Texts]:
    lines = [line for file in sorted(STORED.glob("state/audit.jsonl*")) for line in file.read_text().splitlines(True)]
    edits = [b"!" + bytes([kind, kind, 0, 40, 1]) for kind in range(7)]
    return [*lines, "".join(lines[:2]), *edits], [*JSON_WORDS, *URL_WORDS, "\r\n", "\ufeff", r"\n", r"\u001b"]


def aws() -> tuple[Texts, Texts]:
    signed = "authorization: AWS4-HMAC-SHA256 Credential=K/20260101/eu-west-1/s3/aws4_request, Signature=0"
    return [
        f"GET https://s3.eu-west-1.amazonaws.com/reports/out/a?versionId=1\n{signed}",
        f"PUT https://reports.s3.eu-west-1.amazonaws.com/out/a\nx-amz-copy-source: /reports/out/b\n{signed}\n\ntext",
        f"PUT https://reports.s3.amazonaws.com/out/a?uploadId=1&partNumber=1\n{signed}",
        f"POST https://sts.amazonaws.com/\n{FORM}\n\nAction=GetCallerIdentity&Version=2011-06-15",
        "GET https://sts.eu-west-1.amazonaws.com/?Action=GetCallerIdentity",
        "POST https://dynamodb.eu-west-1.amazonaws.com/\ncontent-type: application/x-amz-json-1.0\n"
        "x-amz-target: DynamoDB_20120810.GetItem\n\n{}",
    ], [*URL_WORDS, *HEADERS, *"secret acl policy tagging delete uploads Action=AssumeRole .dualstack -fips".split()]


def client_hello() -> tuple[Texts, Texts]:
    message = hello("api.test")[5:]
    in_records = b"".join(b"\x16\x03\x01" + counted(part, 2) for part in [message[:3], message[3:50], message[50:]])
    return [hello("api.test"), hello("a.test", ssl.TLSVersion.TLSv1_2), hello(None), in_records], ["10.0.0.1", "\0\0"]


def cni() -> tuple[Texts, Texts]:
    def config(**annotations: str) -> str:
        pod = {f"tollkeep.io/{key.replace('_', '-')}": value for key, value in annotations.items()}
        runtime = {"io.kubernetes.cri.pod-annotations": pod}
        return json.dumps({"cniVersion": "1.0.0", "name": "n", "type": "x", "prevResult": {}, "runtimeConfig": runtime})

    chain = '{"cniVersion": "0.4.0", "name": "n", "plugins": [{"type": "bridge"}, {"type": "tollkeep-cni"}]}'
    seeds = [config(), config(mode="node"), config(mode="sidecar", sidecar_uid="1337"), chain]
    keys = ['"runDir":', '"leaving":', '"cni.dev/valid-attachments":', '"containerID":', "../"]
    return [*seeds, "0af3.b-c", "IgnoreUnknown=1;K8S_POD_NAME=web"], [*JSON_WORDS, *keys]


def connection() -> tuple[Texts, Texts]:
    def frame(kind: int, flags: int, payload: bytes, stream: int = 1) -> bytes:
        return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload

    head = f"POST http://api.test/ HTTP/1.1\r\nhost: api.test\r\n{JSON}\r\n".encode()
    coded = gzip.compress(b'{"a": "b"}', mtime=0)
    fields = b"\x83\x86\x84\x41" + counted(b"api.test") + b"\x5f" + counted(b"application/json")
    http2 = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(4, 0, b"", 0) + frame(1, 4, fields) + frame(0, 1, b'{"a":"b"}')
    return [
        (head + b'content-length: 9\r\n\r\n{"a":"b"}') * 2,
        head + b"transfer-encoding: chunked\r\nexpect: 100-continue\r\n\r\n2;x=y\r\n{}\r\n0\r\nx: y\r\n\r\n",
        head + b"content-encoding: gzip\r\ncontent-length: %d\r\n\r\n" % len(coded) + coded,
        "GET http://tollkeep.internal/ HTTP/1.1\r\nhost: tollkeep.internal\r\n\r\n",
        b"CONNECT api.test:80 HTTP/1.1\r\n\r\n" + http2,
        b"CONNECT api.test:443 HTTP/1.1\r\n\r\n" + hello("api.test"),
        b"\x05\x01\x00\x05\x01\x00\x03" + counted(b"api.test") + b"\x00\x50GET /a?b HTTP/1.0\r\n\r\n",
        b"\x05\x01\x00\x05\x01\x00\x01\xc6\x12\x00\x01\x00\x35" + counted(question("api.test"), 2),
    ], [*URL_WORDS, *HEADERS, "\r\n", "#", "websocket", "close", "/proposals", frame(3, 0, bytes(4)), frame(9, 4, b"")]


def dns() -> tuple[Texts, Texts]:
    names = ["api.test", "A.cdn.test", "other.test", "a.localhost", "api.test.svc.cluster.local", "tollkeep.internal"]
    longest = question(".".join(["a" * 63] * 3 + ["b" * 61]))
    with_options = question("api.test", 28)[:11] + b"\x01" + question("api.test", 28)[12:] + b"\0\0\x29\x10" + bytes(7)
    return [*map(question, names), longest, with_options], [b"\xc0\x0c", b"\x04xn--", b"\x01.", b"\x01*", b"\x01\\"]


def git() -> tuple[Texts, Texts]:
    command, repository = f"{'1' * 40} {'2' * 40} refs/heads/agent/x", "/acme/app.git"
    certificate = f"certificate version 0.1\npusher x\n\n|{command}\n|-----BEGIN PGP SIGNATURE-----\nx\n"
    lfs = {"operation": "upload", "ref": {"name": "refs/heads/agent/x"}, "objects": [{"oid": "a" * 64, "size": 1}]}
    return [
        f"|shallow {'3' * 40}|{command}\0 report-status side-band-64k|{command}y\n||PACK",
        f"|push-cert\0report-status|{certificate}|push-cert-end\n||PACK",
        f"|{command}\0 push-options||ci.skip||PACK",
        f"GET https://api.test{repository}/info/refs?service=git-upload-pack",
        post(f"{repository}/git-upload-pack", "0000", "content-type: application/x-git-upload-pack-request"),
        post(f"{repository}/git-receive-pack", "0000", "content-type: application/x-git-receive-pack-request"),
        post(f"{repository}/info/lfs/objects/batch", lfs, "content-type: application/vnd.git-lfs+json"),
    ], [*URL_WORDS, "|", "0" * 40, "0001", "refs/heads/main", "locked", ".lock", "push-option ", "unpack ok", "\n\n"]


def grant() -> tuple[Texts, Texts]:
    examples = [file.read_text() for file in sorted(ROOT.glob("examples/*.yaml"))]
    rules = [line for line in (STORED / "grant.yaml").read_text().splitlines() if line.startswith("  - {")]
    words = """
        allow: deny: ttl: id: host: port: scheme: methods: path: query: headers: body: websocket: tunnel: capture:
        limit: after: until: preset: with: regex: equals: min: max: optional: absent: if_found: $. $.. [*] &a *a <<:
        !!str --- |- >- ~ 0x10 1_0 .inf True '' ""
    """
    return [*examples, *(f"allow:\n{rule}\n" for rule in rules)], [*words.split(), *URL_WORDS, "\n  - ", "\u2028"]


def graphql() -> tuple[Texts, Texts]:
    query = (
        'query Q($n: String = "app") {x: repo(name: $n) @skip(if: false) {id} ...F} fragment F on Query {__typename}'
    )
    envelope = {"query": query, "variables": {"n": "app"}, "operationName": "Q"}
    words = 'mutation subscription fragment on ... """ \\""" # \\u0061 \\u{61} $good $bad repo user(name:"x") name: {a}'
    return [
        query,
        '{... on Query {repo(name: """app""") {id}}} # x\n',
        "query($good: String!) {repo(name: $good, other: [{a: 1.5}]) {id}}",
        post("/graphql", envelope),
        post("/graphql", [envelope, envelope]),
        "GET https://api.test/graphql?query=%7Brepo(name:app)%7Bid%7D%7D&variables=%7B%7D",
        json.dumps({"type": "subscribe", "id": "1", "payload": envelope}),
    ], [*words.split(), *JSON_WORDS, "\r", "\ufeff", '"extensions":', '"persistedQuery":', '"sha256Hash":']


def guest() -> tuple[Texts, Texts]:
    connect = b"TKGP\x01\x01\x01\xbb" + bytes(10) + b"\xff\xff\xc6\x12\x00\x07"
    login = {"secret": "s", "file": "f.json", "variable": None, "contents": "e30="}
    setup = {"ca": "Y2E=", "roots": ["cg=="], "variables": {"A": "b"}, "logins": [login]}
    return [connect + counted(b"text", 2) + bytes(2), b"TKGP\x01\x02" + bytes(18), json.dumps(setup)], JSON_WORDS


def json_and_forms() -> tuple[Texts, Texts]:
    body = {"model": "small-1", "tokens": 99.5, "tools": [{"kind": "own", "a": [{"url": "https:"}]}]}
    words = ['"Model":', '"URL":', "file:", "model[]=", "_method=PUT", "; charset=", "multipart"]
    return [post("/json", body), post("/form", "model=small-1&tokens=5&a=b", FORM)], [*words, *JSON_WORDS, *URL_WORDS]


def jsonrpc() -> tuple[Texts, Texts]:
    good = call("eth_getBalance", ["0xab1", 2])
    words = ["eth_getLogs", "eth_sign", '"Method":', '"result":', '"error":', '"params":']
    return [post("/rpc", good), post("/rpc", [good, good]), json.dumps(good)], [*words, *JSON_WORDS]


def mcp() -> tuple[Texts, Texts]:
    tool = call("tools/call", {"name": "get_a", "arguments": {"repo": "app"}})
    tools = [{"name": "get_a"}, {"name": "get_key"}, {"name": "put"}]
    listed = {"jsonrpc": "2.0", "id": 1, "result": {"tools": tools, "resources": [{"uri": "x://b"}], "nextCursor": "c"}}
    asked = {"resultType": "input_required", "inputRequests": {"a": {"method": "elicitation/create"}}}
    return [
        post("/mcp", tool, f"{JSON}\nmcp-method: tools/call\nmcp-name: get_a"),
        post("/mcp", [call("prompts/get", {"name": "p"}), call("resources/read", {"uri": "x://a/b"})]),
        post("/mcp", call("initialize", {"capabilities": {}})),
        json.dumps(listed),
        json.dumps([call("sampling/createMessage", {}), call("ping", {}), listed]),
        json.dumps({"jsonrpc": "2.0", "id": 1, "result": asked}),
        "endpoint /messages?session=1",
    ], ["get_key", "tasks/list", "=?base64?", '"Name":', '"_meta":', '"task":', "https://", *JSON_WORDS, *URL_WORDS]


def redactor() -> tuple[Texts, Texts]:
    spelt = b"".join(b"\x01%c " % choice for choice in range(12))
    secrets = [b"tok/en+0123456789~~~???=", b"abababab", b"pass word<&>", "pässwörd".encode(), b'a%25b\\"cdefg']
    seeds = [secret + b"\n" + spelt for secret in secrets]
    words = ["\x01", "\t", "%", "%2", "\\", "\\u00", "\\/", "+", "é", "\U0001f511", "REDACTED"]
    return [*seeds, b"\t".join(secrets[:3]) + b"\nab\x01\x01\x01\x20ab"], words


def reply() -> tuple[Texts, Texts]:
    def sealed(data: bytes) -> bytes:
        return data + zlib.crc32(data).to_bytes(4)

    text = b"before " + SECRET + b" after"
    zipped, clean = (gzip.compress(it, level, mtime=0) for it, level in [(text, 6), (b"nothing " * 9, 0)])
    # In both, one block that is stored as it is.
    zstd = b"\x28\xb5\x2f\xfd\x20" + bytes([len(text)]) + (len(text) << 3 | 1).to_bytes(3, "little") + text
    brotli = ((len(text) - 1) << 4 | 1 << 20).to_bytes(3, "little") + text + b"\x03"
    messages = b"\0" + counted(text, 4) + b"\x01" + counted(zipped, 4)
    event = sealed(sealed(struct.pack(">II", len(text) + 16, 0)) + text)
    return [
        b"content-encoding: gzip\n\n" + zipped + clean,
        b"content-encoding: gzip\ndigest: x\n\n" + clean,
        b"content-encoding: deflate\n\n" + zlib.compress(text),
        b"content-encoding: deflate\n\n" + zlib.compress(text, 0, -15),
        b"content-encoding: zstd\n\n" + zstd * 2,
        b"content-encoding: br\n\n" + brotli,
        b"content-type: application/grpc\ngrpc-encoding: gzip\n\n" + messages,
        b"content-type: application/grpc-web\ncontent-length: 1\n\n\x80" + counted(text, 4),
        b"content-type: application/vnd.amazon.eventstream\n\n" + event * 2,
        "content-type: text/event-stream\n\n: hi\nid: 1\ndata: a\r\ndata\r\rx: y\n\n",
    ], [SECRET, "\ufeff", "data:", "event:", "\r\n"]


def request() -> tuple[Texts, Texts]:
    return [
        "GET /open/a/b?mode=safe&x=1\nhost: eu.api.test\nx-env: dev\nconnection: x-a, close\nx-a: b",
        "HEAD https://EU.api.test.:443/open/secrets 2\ncookie: a=1\ncookie: b=2\nte: trailers",
        "POST /acme.Shop/GetItem 1.0\nhost: eu.api.test\ncontent-type: application/grpc\ncontent-length: 007",
        *["xn--bcher-kva.example:8443", "*.bücher.example", "10.0.0.0/8", "[::ffff:10.0.0.1]:80"],
    ], [*URL_WORDS, *HEADERS, "secret", "admin", "GetKey", "mode=", "_method=", "chunked", "websocket"]


def signed_chunks() -> tuple[Texts, Texts]:
    mark = f";chunk-signature={'0' * 64}\r\n"
    chunks, trailer = f"5{mark}hello\r\n0{mark}", f"x-amz-trailer-signature:{'0' * 64}\r\n\r\n"
    return [chunks + "\r\n", f"{chunks}x-amz-checksum-crc32:AAAAAA==\r\n{trailer}"], [mark, trailer, "\r\n", "400001"]


def socks() -> tuple[Texts, Texts]:
    login = b"\x05\x02\x00\x02\x01" + counted(b"me") + counted(b"sesame")
    addresses = [b"\x01" + bytes(4), b"\x03" + counted(b"api.test"), b"\x04" + bytes(16)]
    handshakes = [
        start + b"\x05\x01\x00" + to + b"\x01\xbbmore" for start in [b"\x05\x01\x00", login] for to in addresses
    ]
    field = b"proxy-authorization: Basic " + base64.b64encode(b"me:sesame") + b"\r\n"
    return [*handshakes, b"CONNECT api.test:443 HTTP/1.1\r\n" + field + b"\r\nmore"], [field, *URL_WORDS]


def websocket() -> tuple[Texts, Texts]:
    fragments = b"\x01\x02h\xc3\x89\x01p\x80\x01\xa9\x88\x02\x03\xe8"
    return [fragments, b"\x81\x82maskab\x82\xfe\x00\x01maskx", b"\x82\x7f" + counted(b"long", 8)], ["\x7e", "\x7f"]


TARGETS = {
    make.__name__: make
    for make in [
        *(audit, aws, client_hello, cni, connection, dns, git, grant, graphql, guest, jsonrpc, mcp, redactor, reply),
        *(request, signed_chunks, socks, websocket),
    ]
} | {"json": json_and_forms}


def main(corpus: Path) -> None:
    for target, make in TARGETS.items():
        seeds, words = ([text.encode() if isinstance(text, str) else text for text in texts] for texts in make())
        (corpus / target).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (corpus / target / f"seed-{number}").write_bytes(seed)
        # libFuzzer takes words of up to 64 bytes.
        escaped = ("".join(f"\\x{byte:02x}" for byte in word[:64]) for word in words)
        (corpus / f"{target}.dict").write_text("".join(f'"{word}"\n' for word in escaped))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
