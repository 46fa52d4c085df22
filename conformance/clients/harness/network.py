"""A small internet inside the suite's own namespaces: public-looking addresses, a resolver and a root CA.

The resolver and the CA are installed as the system's, so that the gateway finds them with no configuration, as it
would for a user.
"""

import os
import socket
import subprocess
import threading
from pathlib import Path

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
import trustme

# The gateway refuses reserved ranges and its own interfaces' addresses, so this is an ordinary range on a local route.
RANGE = "11.0.0.0/24"
RESOLVER = "11.0.0.53"
SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")


class Network:
    """`names` is what the resolver answers, and `lookups` every name that it was asked for."""

    def __init__(self, folder: Path) -> None:
        if os.getpid() != 1 or host("ip route show table all"):
            raise RuntimeError("The tests change routes and mounts, so start them with conformance/clients/run.")
        self.names: dict[str, str] = {}
        self.lookups: list[str] = []
        self.ca = trustme.CA()
        self.ca_file = folder / "upstream-ca.pem"
        self.ca.cert_pem.write_to_path(self.ca_file)

        host("ip link set lo up")
        host(f"ip route add local {RANGE} dev lo")
        _cover(SYSTEM_ROOTS, SYSTEM_ROOTS.read_text() + self.ca_file.read_text(), folder)
        _cover(Path("/etc/resolv.conf"), f"nameserver {RESOLVER}\n", folder)

        listener = socket.socket(type=socket.SOCK_DGRAM)
        listener.bind((RESOLVER, 53))
        threading.Thread(target=self._resolve, args=[listener], daemon=True).start()

    def _resolve(self, listener: socket.socket) -> None:
        while True:
            wire, peer = listener.recvfrom(4096)
            query = dns.message.from_wire(wire)
            reply = dns.message.make_response(query, recursion_available=True)
            question = query.question[0]
            name = question.name.to_text(omit_final_dot=True).lower()
            self.lookups.append(name)
            if name not in self.names:
                reply.set_rcode(dns.rcode.NXDOMAIN)
            elif question.rdtype == dns.rdatatype.A:
                reply.answer.append(dns.rrset.from_text(question.name, 60, "IN", "A", self.names[name]))
            listener.sendto(reply.to_wire(), peer)


def host(script: str, cwd: Path | None = None) -> str:
    """Runs a shell script outside any sandbox, and returns its output."""
    return subprocess.run(["sh", "-ec", script], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def _cover(target: Path, text: str, folder: Path) -> None:
    source = folder / target.name
    source.write_text(text)
    source.chmod(0o644)
    subprocess.run(["mount", "--bind", source, target], check=True)
