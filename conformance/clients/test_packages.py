"""Package managers, each against a private registry that wants a token."""

import base64
import hashlib
import io
import json
import random
import re
import tarfile
import zipfile
from urllib.parse import unquote

import pytest
from harness.tollkeep import TOKEN, mask
from harness.upstream import Reply, json_reply

HOST = "registry.example.com"
BROKERED = f"--secret API_TOKEN@{HOST}"


def private(handler):
    def guarded(request):
        if request.credential != TOKEN:
            return Reply(status=401, headers={"www-authenticate": 'Basic realm="registry"'})
        return handler(request)

    return guarded


def wheel():
    files = {
        "greeting.py": "TEXT = 'hello'\n",
        # Large enough that a client would rather ask for a range than for all of it.
        "greeting.bin": random.Random(1).randbytes(1 << 20),
        "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    record = "greeting-1.0.dist-info/RECORD"
    files[record] = "".join(f"{name},,\n" for name in [*files, record])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarball(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.mark.parametrize("installer", ["pip", "uv pip"])
def test_python_installers(tollkeep, upstream, installer):
    content = wheel()
    name = "greeting-1.0-py3-none-any.whl"

    def index(request):
        if request.path == "/simple/greeting/":
            link = f'<a href="/files/{name}#sha256={hashlib.sha256(content).hexdigest()}">{name}</a>'
            return Reply(link.encode(), headers={"content-type": "text/html"})
        if request.path != f"/files/{name}":
            return Reply(status=404)
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", "")):
            first, last = map(int, wanted.groups())
            return Reply(content[first : last + 1], 206, {"content-range": f"bytes {first}-{last}/{len(content)}"})
        return Reply(content, headers={"accept-ranges": "bytes"})

    upstream.serve(HOST, private(index))
    output = tollkeep.run(
        BROKERED,
        f'{installer} install -q --target site --index-url "https://__token__:$API_TOKEN@{HOST}/simple/" greeting\n'
        "PYTHONPATH=site python3 -c 'import greeting; print(greeting.TEXT)'",
    )
    assert output.stdout == "hello\n"
    assert set(upstream.credentials()) == {TOKEN}


@pytest.fixture
def npm_registry(tollkeep, upstream):
    """Has version 1.0.0 of every package, which exports its own name."""
    tarballs = {}

    def registry(request):
        name = unquote(request.path[1:])
        if name.endswith(".tgz"):
            return Reply(tarballs[name.partition("/-/")[0]])
        manifest = {"name": name, "version": "1.0.0", "description": f"Fetched with {request.credential}"}
        files = {"package/index.js": f"module.exports = '{name}'", "package/package.json": json.dumps({"name": name})}
        digest = hashlib.sha512(tarballs.setdefault(name, tarball(files))).digest()
        manifest["dist"] = {
            "tarball": f"https://{HOST}/{name}/-/package-1.0.0.tgz",
            "integrity": f"sha512-{base64.b64encode(digest).decode()}",
        }
        return json_reply({"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}})

    tollkeep.write("package.json", "{}")
    tollkeep.write(
        ".npmrc",
        f"registry=https://{HOST}/\n//{HOST}/:_authToken=${{API_TOKEN}}\n"
        "audit=false\nfund=false\nupdate-notifier=false\nfetch-retries=0\n",
    )
    return private(registry)


def test_npm_installs_a_scoped_package(tollkeep, upstream, npm_registry):
    upstream.serve(HOST, npm_registry)
    output = tollkeep.run(
        BROKERED,
        """npm install @acme/widget >&2; node -p 'require("@acme/widget")'; npm view @acme/widget description""",
    )
    assert output.stdout.splitlines() == ["@acme/widget", f"Fetched with {mask(TOKEN)}"]
    assert upstream.requests[0].path == "/@acme%2fwidget"
    assert set(upstream.credentials()) == {TOKEN}


@pytest.mark.parametrize("http2", [False, True])
def test_npm_installs_a_burst_without_one_retry(tollkeep, upstream, npm_registry, http2):
    upstream.serve(HOST, npm_registry, http2=http2)
    names = {f"part-{number}" for number in range(200)}
    tollkeep.write("package.json", json.dumps({"dependencies": dict.fromkeys(names, "1.0.0")}))
    tollkeep.run(BROKERED, "npm install --maxsockets 200")
    assert {path.parent.name for path in tollkeep.work.glob("node_modules/*/index.js")} == names
    assert upstream.credentials() == [TOKEN] * 2 * len(names)


@pytest.fixture
def cargo_project(tollkeep, upstream):
    """A project with one dependency, whose bytes this is, and its registry."""
    crate = tarball(
        {
            "greeting-1.0.0/Cargo.toml": '[package]\nname = "greeting"\nversion = "1.0.0"\n',
            "greeting-1.0.0/src/lib.rs": "",
        }
    )
    entry = {
        "name": "greeting",
        "vers": "1.0.0",
        "deps": [],
        "features": {},
        "cksum": hashlib.sha256(crate).hexdigest(),
    }
    replies = {
        "/config.json": json_reply({"dl": f"https://{HOST}/files", "api": f"https://{HOST}", "auth-required": True}),
        "/gr/ee/greeting": json_reply(entry),
        "/files/greeting/1.0.0/download": Reply(crate),
    }
    upstream.serve(HOST, private(lambda request: replies.get(request.path, Reply(status=404))))
    tollkeep.write("src/lib.rs", "")
    tollkeep.write(
        "Cargo.toml",
        '[package]\nname = "app"\nversion = "1.0.0"\n[dependencies]\ngreeting = { version = "1", registry = "acme" }\n',
    )
    tollkeep.write(
        ".cargo/config.toml",
        f'[registries.acme]\nindex = "sparse+https://{HOST}/"\ncredential-provider = "cargo:token"\n',
    )
    return crate


def test_cargo_fetches_from_a_sparse_registry(tollkeep, upstream, cargo_project):
    tollkeep.run(BROKERED, "CARGO_REGISTRIES_ACME_TOKEN=$API_TOKEN cargo fetch")
    [fetched] = tollkeep.home.glob(".cargo/registry/cache/*/greeting-1.0.0.crate")
    assert fetched.read_bytes() == cargo_project
    assert upstream.credentials()[-1] == TOKEN


def test_go_lists_a_module_from_a_proxy(tollkeep, upstream):
    def proxy(request):
        if request.path.endswith("/@v/list"):
            return Reply(b"v1.0.0\nv1.1.0\n")
        if request.path.endswith(".mod"):
            return Reply(b"module example.com/greeting\n")
        return json_reply({"Version": "v1.1.0"})

    upstream.serve(HOST, private(proxy))
    output = tollkeep.run(
        BROKERED, f'GOPROXY="https://go:$API_TOKEN@{HOST}" GOSUMDB=off go list -m -versions example.com/greeting'
    )
    assert output.stdout == "example.com/greeting v1.0.0 v1.1.0\n"
    assert set(upstream.credentials()) == {TOKEN}
