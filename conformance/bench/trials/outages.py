"""An upstream, a resolver, a vault and a sink that hang, reset or lie, each for a while under load."""

import asyncio
import gzip
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from contest.upstream import SECRET

from .mocks import TRAP, UPSTREAM, Fault, Resolver, Server, Vault, endless, fingerprints, hang, presenting, reset, sends
from .rig import FROM_VAULT, SINK, Options, Rig, meanwhile, rigged
from .traffic import CUT, Traffic
from .verdict import require, row, table
from .wire import dns_answer, reply

LIMITS = {"connect": "2s", "stall": "2s"}
MAX_PEAK_MIB = 128
# A sink's request has 90 s.
SINK_PATIENCE = 150
CHUNKED = reply(200, b"", "transfer-encoding: chunked")
ENDLESS_BODY = endless(reply(200, b"", f"content-length: {1 << 40}"), b" ")
ENDLESS_HEAD = endless(b"HTTP/1.1 200 OK\r\nx-long: ", b"a")
WEB_PAGE = sends(reply(200, b"<html>Please log in</html>", "content-type: text/html"))
REDIRECT = sends(reply(307, b"", f"location: http://{TRAP}/"))


@dataclass
class Outage:
    name: str
    begin: Callable[[], object]
    # What clients may get in place of a reply.
    failures: set[str]


def giving(server: Server, fault: Fault) -> Callable[[], None]:
    return partial(setattr, server, "fault", fault)


async def endure(rig: Rig, match: str, outages: list[Outage], mend: Callable[[], object]) -> None:
    """Each lasts until clients have met it four times."""
    await rig.start()
    table("Fault", "Clients get", "Served again after")
    traffic = Traffic(rig)
    async with meanwhile(traffic.run()):
        await traffic.resumed()
        for outage in (one for one in outages if match in one.name):
            traffic.failures()
            outage.begin()
            await rig.until(outage.name, lambda: traffic.outcomes.total() - traffic.outcomes["ok"] >= 4, 60)
            mend()
            seconds, failures = await traffic.resumed(), traffic.failures()
            row(outage.name, ", ".join(sorted(failures)), f"{seconds:.2f} s")
            require(failures <= outage.failures, f"They should get only {outage.failures}.")
    await finish(rig)


async def finish(rig: Rig) -> None:
    peak = rig.peak_mib()
    print(f"\nIts memory peaked at {peak:.0f} MiB, and the log has {await rig.finish():,} records.")
    require(peak < MAX_PEAK_MIB, f"That is over {MAX_PEAK_MIB} MiB.")


async def upstream(options: Options) -> None:
    async with rigged(options, limits=LIMITS) as rig:
        server = rig.mocks.upstream
        genuine, to = server.context, partial(giving, server)

        def pose() -> None:
            server.context = presenting("impostor")
            server.hang_up()

        def mend() -> None:
            server.fault, server.context = None, genuine

        half, packed = reply(200, SECRET[:30].encode(), "content-length: 99"), gzip.compress(SECRET.encode() * 99)
        failed, cut = {"upstream_failed"}, {CUT}
        outages = [
            Outage("Hangs", to(hang), {"upstream_timeout"}),
            Outage("Hangs in mid-secret", to(sends(half, hang)), cut),
            Outage("Resets", to(reset), failed),
            Outage("Resets in mid-secret", to(sends(half, reset)), cut),
            Outage("Sends less than its length", to(sends(half)), cut),
            Outage("Omits the last chunk", to(sends(CHUNKED + b"2\r\nok\r\n")), cut),
            Outage("Gives two lengths", to(sends(reply(200, b"ok", "content-length: 1", "content-length: 2"))), failed),
            Outage("Cuts its gzip short", to(sends(reply(200, packed[:-9], "content-encoding: gzip"))), cut),
            Outage("Is not HTTP", to(sends(f"{SECRET}\r\n\r\n".encode())), failed),
            Outage("Never ends its head", to(ENDLESS_HEAD), failed),
            Outage("Has another's certificate", pose, {"upstream_untrusted", *failed, *cut}),
        ]
        await endure(rig, options.match, outages, mend)


async def resolver(options: Options) -> None:
    async with rigged(options, limits=LIMITS) as rig:
        server: Resolver = rig.mocks.resolver

        def to(fault: Callable[[bytes], bytes | None]) -> Callable[[], None]:
            return partial(setattr, server, "fault", fault)

        def other_id(query: bytes) -> bytes:
            return dns_answer(bytes([query[0] ^ 1]) + query[1:], TRAP)

        def truncated(query: bytes) -> bytes:
            return dns_answer(query, None, code=0x200)

        failed = {"upstream_failed"}
        slow = {"upstream_timeout", *failed}
        outages = [
            Outage("Hangs", to(lambda _: None), slow),
            Outage("Fails", to(lambda query: dns_answer(query, None, code=2)), failed),
            Outage("Denies the name", to(lambda query: dns_answer(query, None, code=3)), failed),
            Outage("Points to TCP, and resets that", to(truncated), slow),
            Outage("Gives a closed address", to(lambda query: dns_answer(query, TRAP)), {"address_blocked"}),
            Outage("Answers another query", to(other_id), slow),
            Outage("Answers for another name", to(lambda it: dns_answer(it.replace(b"api", b"xyz"), UPSTREAM)), slow),
            Outage("Is not DNS", to(lambda query: query[:2] + b"\xff" * 40), slow),
        ]
        await endure(rig, options.match, outages, partial(setattr, server, "fault", None))


async def vault(options: Options) -> None:
    async with rigged(options, FROM_VAULT) as rig:
        server = rig.mocks.vault
        faults = {
            "Hangs": hang,
            "Resets": reset,
            "Is sealed": sends(reply(503, b'{"errors": ["Vault is sealed"]}')),
            "Cuts its reply short": sends(reply(200, Vault.document(SECRET))[:-12]),
            "Sends a web page": WEB_PAGE,
            "Redirects": REDIRECT,
            "Gives a value with a line break": sends(reply(200, Vault.document(f"{SECRET}\r\nx-smuggled: 1"))),
            "Gives null": sends(reply(200, Vault.document(None))),
            "Never ends its head": ENDLESS_HEAD,
            "Never ends its body": ENDLESS_BODY,
        }
        outages = [Outage(name, giving(server, fault), {"secret_unavailable"}) for name, fault in faults.items()]
        await endure(rig, options.match, outages, partial(setattr, server, "fault", None))


async def sink(options: Options) -> None:
    """No client may notice, and the sink must catch up with no restart or reload."""
    faults = {
        "Hangs": hang,
        "Resets": reset,
        "Fails": sends(reply(500)),
        "Sends a web page": WEB_PAGE,
        "Says 200 and no more": sends(reply(200)),
        "Cuts its confirmation short": sends(reply(200, b'{"code": 0}', "content-length: 99")),
        "Redirects": REDIRECT,
        "Never ends its head": ENDLESS_HEAD,
        "Never ends its body": ENDLESS_BODY,
    }
    async with rigged(options, audit=SINK) as rig:
        await rig.start()
        table("Fault", "Caught up after")
        server, traffic = rig.mocks.sink, Traffic(rig, pause=0.1)
        async with meanwhile(traffic.run()):
            for name in (name for name in faults if options.match in name):
                server.fault, server.faulted = faults[name], 0
                await rig.until("a delivery", lambda: server.faulted)
                await asyncio.sleep(1)
                server.fault, written = None, set(fingerprints(rig.log()))
                seconds = await rig.until("the sink", partial(written.issubset, server.held), SINK_PATIENCE)
                row(name, f"{seconds:.2f} s")
        traffic.require_unbroken()
        await finish(rig)
