"""Below each limit, ten times the input must cost about ten times as much of the gateway's processor time."""

import contextlib
import gzip
import json
from collections.abc import Awaitable, Callable

from contest.report import show
from contest.upstream import SECRET, api_text

from .rig import Options, Rig, rigged, rule
from .traffic import SERIALS, SUSPECT, request
from .verdict import require, row, table
from .wire import Wire, reply

# The larger input overflows caches, and needs fresh pages. A cost that grows with the square gives 100.
MAX_RATIO = 25
# Each figure is the least of so many samples, and each sample has at least this much processor time.
SAMPLES, SAMPLE_SECONDS = 3, 0.01
JSON = "content-type: application/json"
# It is changed for each request, or the gateway would not parse a short query again.
NAME = "q000000000"

Act = Callable[[], Awaitable[None]]
# Makes an input of a size, and gives what sends it once.
Input = Callable[[Rig, Wire, int], Act]


async def run(options: Options) -> None:
    table("Input", "Size", "CPU ms at a tenth", "CPU ms", "Ratio")
    steep = []
    async with rigged(options) as rig:
        await rig.start()
        for name, size, make in (one for one in everything() if options.match in one[0]):
            with await SUSPECT.connect(None) as wire:
                small, large = [await cost(rig, make(rig, wire, count)) for count in (size // 10, size)]
            row(name, f"{size:,}", show(small * 1000), show(large * 1000), f"{large / small:.1f}")
            steep += [name] * (large / small > MAX_RATIO)
        await rig.finish()
    require(not steep, f"The ratio is over {MAX_RATIO} for: {'; '.join(steep)}.")


async def cost(rig: Rig, act: Act) -> float:
    samples = []
    for _ in range(SAMPLES):
        began, times = rig.usage.cpu_seconds(), 0
        while (spent := rig.usage.cpu_seconds() - began) < SAMPLE_SECONDS or not times:
            await act()
            times += 1
        samples.append(spent / times)
    return min(samples)


def everything() -> list[tuple[str, int, Input]]:
    def document(rest: str) -> bytes:
        return request("/json/it", f'{{"model": "small", "rest": {rest}}}'.encode(), JSON)

    def graphql(query: str) -> bytes:
        return request("/graphql/it", json.dumps({"query": f"query {NAME} {query}"}).encode(), JSON)

    def form(count: int) -> bytes:
        body = "model=small&" + joined("k{}=1", count, "&")
        return request("/json/it", body.encode(), "content-type: application/x-www-form-urlencoded")

    def compressed(size: int) -> bytes:
        body = gzip.compress(b'{"model": "small", "text": "%s"}' % (b"a" * size), 1)
        return request("/json/it", body, JSON, "content-encoding: gzip")

    def chunks(count: int) -> bytes:
        body = b'12\r\n{"model": "small"}\r\n' + b"1\r\n \r\n" * count + b"0\r\n\r\n"
        return request("/json/it", body, JSON, "transfer-encoding: chunked")

    def fragments(count: int) -> bytes:
        return graphql(f"{{viewer {{{joined('...f{}', count)}}}}} {joined('fragment f{} on User {{id}}', count, ' ')}")

    def push(count: int) -> bytes:
        lines = [f"{'0' * 40} {'1' * 40} refs/heads/agent/{number}" for number in range(count)]
        lines[0] += "\0report-status"
        body = "".join(f"{len(line) + 4:04x}{line}" for line in lines) + "0000PACK"
        kind = "content-type: application/x-git-receive-pack-request"
        return request("/acme/app.git/git-receive-pack", body.encode(), kind)

    def tools(count: int) -> bytes:
        listed = [{"name": f"{'get' if number % 2 else 'put'}{number}"} for number in range(count)]
        return reply(200, json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"tools": listed}}).encode(), JSON)

    def events(data: str) -> Callable[[int], bytes]:
        return lambda count: reply(200, f"data: {data}\n\n".encode() * count, "content-type: text/event-stream")

    call = '{{"jsonrpc": "2.0", "id": {}, "method": "get"}}'
    listing = request("/mcp/canned", b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}', JSON)
    progress = '{"jsonrpc": "2.0", "method": "notifications/progress", "params": {"progressToken": 1, "progress": 1}}'
    return [
        ("Bytes of a header", 60_000, sent(lambda n: request("/open/it", b"", "x: " + "a" * n))),
        ("Headers", 250, sent(lambda n: request("/open/it", b"", *joined("x{}: 1", n).split(",")))),
        ("Segments of a path", 30_000, sent(lambda n: request("/open" + "/a" * n))),
        ("Query parameters", 1000, sent(lambda n: request("/open/it?" + joined("k{}=1", n, "&")))),
        ("Chunks of one byte", 200_000, sent(chunks)),
        ("Bytes of a JSON string", 40_000_000, sent(lambda n: document(f'"{"a" * n}"'))),
        ("Bytes inflated from gzip", 40_000_000, sent(compressed)),
        ("JSON values", 490_000, sent(lambda n: document(f"[{joined('{}', n)}]"))),
        ("Keys of a JSON object", 240_000, sent(lambda n: document("{" + joined('"k{}": 1', n) + "}"))),
        ("Levels of JSON, 1,000 times", 90, sent(lambda n: document(f"[{joined('[' * n + ']' * n, 1000)}]"))),
        ("Fields of a form", 99_000, sent(form)),
        (
            "Members of a JSON-RPC batch",
            10_000,
            sent(lambda n: request("/rpc/it", f"[{joined(call, n)}]".encode(), JSON)),
        ),
        ("GraphQL root fields", 2000, sent(lambda n: graphql(f"{{{joined('a{}: viewer {{id}}', n)}}}"))),
        ("GraphQL selections", 40_000, sent(lambda n: graphql(f"{{viewer {{{joined('f{}', n, ' ')}}}}}"))),
        ("GraphQL arguments", 12_000, sent(lambda n: graphql(f"{{viewer({joined('a{}: 1', n, ' ')}) {{id}}}}"))),
        ("GraphQL fragments", 4000, sent(fragments)),
        ("Refs of a git push", 100_000, sent(push)),
        ("Bytes of a reply", 40_000_000, received(lambda n: reply(200, api_text(100_000) * (n // 100_000)))),
        ("Secrets in a reply", 200_000, received(lambda n: reply(200, SECRET.encode() * n))),
        ("Near misses of a secret", 200_000, received(lambda n: reply(200, SECRET[:-1].encode() * n))),
        ("Events of a stream", 100_000, received(events("tick"))),
        ("Tools in an MCP list", 99_000, received(tools, listing)),
        ("MCP notifications in a stream", 20_000, received(events(progress), listing)),
        ("Rules of a grant", 10_000, grant),
        ("Sandboxes", 2000, sandboxes),
        ("Open connections", 4000, connections),
    ]


def joined(pattern: str, count: int, between: str = ",") -> str:
    return between.join(map(pattern.format, range(count)))


def sent(make: Callable[[int], bytes]) -> Input:
    """A request, which must be allowed."""

    def prepare(rig: Rig, wire: Wire, size: int) -> Act:
        data = make(size)
        rig.mocks.upstream.canned = {"/": reply(200, b"{}", JSON)}
        return lambda: allowed(wire, data.replace(NAME.encode(), b"q%09d" % next(SERIALS)))

    return prepare


def received(make: Callable[[int], bytes], asking: bytes = request("/open/canned")) -> Input:
    def prepare(rig: Rig, wire: Wire, size: int) -> Act:
        rig.mocks.upstream.canned = {"/": make(size)}
        return lambda: allowed(wire, asking)

    return prepare


async def allowed(wire: Wire, data: bytes) -> None:
    answer = await wire.ask(data)
    require(answer.status == 200 and "tollkeep-denial" not in answer.fields, f"It got {str(answer)[:700]}")
    require(SECRET.encode() not in answer.body, "A reply holds the secret.")


async def create_and_revoke(rig: Rig, count: int, rules: list[object]) -> None:
    names = [f"job-{next(SERIALS)}" for _ in range(count)]
    for name in names:
        order = {"name": name, "grant": {"name": name, "allow": rules}, "attach": {"proxy": "127.0.0.1:3128"}}
        status, answer = await rig.call("POST /v1/sandboxes", order)
        require(status == 201, f"It got {answer}.")
    for name in names:
        require((await rig.call(f"DELETE /v1/sandboxes/{name}"))[0] == 204, f"{name} was not revoked.")


def grant(rig: Rig, _: Wire, count: int) -> Act:
    return lambda: create_and_revoke(rig, 1, [rule(f"/p{number}/**") for number in range(count)])


def sandboxes(rig: Rig, _: Wire, count: int) -> Act:
    return lambda: create_and_revoke(rig, count, [rule("/open/**")])


def connections(rig: Rig, _: Wire, count: int) -> Act:
    async def act() -> None:
        with contextlib.ExitStack() as held:
            for _ in range(count):
                await allowed(held.enter_context(await SUSPECT.dial()), request("/open/it"))
        await rig.until("connections to be closed", lambda: rig.descriptors() < 100)

    rig.mocks.upstream.canned = {}
    return act
