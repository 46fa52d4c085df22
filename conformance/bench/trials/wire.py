"""Just enough of HTTP/1.1, HTTP/2 and DNS to play either side, well or badly."""

import asyncio
import socket
import ssl
import struct
from dataclasses import dataclass, field

# How a connection can end early. A TimeoutError is an OSError too.
BROKEN = (OSError, asyncio.IncompleteReadError)
DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, CONTINUATION = 0, 1, 3, 4, 6, 7, 9
END_STREAM, END_HEADERS = 1, 4


@dataclass
class Message:
    line: list[str]
    fields: dict[str, str] = field(default_factory=dict)
    body: bytes = b""

    @property
    def status(self) -> int:
        return int(self.line[1])

    @property
    def path(self) -> str:
        return self.line[1]


@dataclass
class Wire:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def __enter__(self) -> "Wire":
        return self

    def __exit__(self, *_: object) -> None:
        self.writer.transport.abort()

    async def secure(self, context: ssl.SSLContext, name: str) -> None:
        await self.writer.start_tls(context, server_hostname=name)

    async def send(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.writer.write(data)
        await self.writer.drain()

    async def head(self) -> Message:
        line, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
        return Message(
            line.split(" "), {name.lower(): value for name, _, value in (it.partition(": ") for it in lines)}
        )

    async def body(self, head: Message) -> Message:
        if "transfer-encoding" in head.fields:
            chunks = []
            while size := int(await self.reader.readuntil(b"\r\n"), 16):
                chunks.append((await self.reader.readexactly(size + 2))[:-2])
            await self.reader.readuntil(b"\r\n")
            head.body = b"".join(chunks)
        else:
            head.body = await self.reader.readexactly(int(head.fields.get("content-length", 0)))
        return head

    async def ask(self, data: bytes) -> Message:
        """A refusal may come before the request has been sent in full, so this does not wait for that."""
        await self.send(b"")
        self.writer.write(data)
        return await self.body(await self.head())

    async def frame(self) -> tuple[int, int, bytes]:
        """Its kind, flags and payload."""
        header = await self.reader.readexactly(9)
        return header[3], header[4], await self.reader.readexactly(int.from_bytes(header[:3]))

    async def closed(self) -> None:
        """Reads until the other side hangs up."""
        try:
            while await self.reader.read(1 << 16):
                pass
        except OSError:
            pass

    def reset(self) -> None:
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.writer.transport.abort()


def message(line: str, body: bytes = b"", *fields: str) -> bytes:
    """With its length, unless `fields` frame it."""
    is_framed = any(one.startswith(("content-length", "transfer-encoding")) for one in fields)
    return (
        "\r\n".join([line, *fields, *([] if is_framed else [f"content-length: {len(body)}"]), "\r\n"]).encode() + body
    )


def reply(status: int, body: bytes = b"", *fields: str) -> bytes:
    return message(f"HTTP/1.1 {status} ", body, *fields)


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, 0)


def headers(stream: int, flags: int, host: str, path: str, method: str = "GET", **more: str) -> bytes:
    """Each field is a literal, of under 127 bytes."""
    fields = {":method": method, ":scheme": "https", ":authority": host, ":path": path, **more}
    block = "".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in fields.items())
    return frame(HEADERS, flags, stream, block.encode())


def dns_query(name: str) -> bytes:
    labels = "".join(chr(len(label)) + label for label in name.split("."))
    return struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels.encode() + b"\0\0\1\0\1"


def dns_answer(query: bytes, address: str | None, code: int = 0) -> bytes:
    """With a TTL of a second. Only a question for an A record gets the address."""
    question = query[12 : query.index(0, 12) + 5]
    is_answered = address is not None and question.endswith(b"\0\1\0\1")
    record = b"\xc0\x0c\0\1\0\1\0\0\0\1\0\4" + socket.inet_aton(address or "0")
    return query[:2] + struct.pack("!5H", 0x8180 | code, 1, is_answered, 0, 0) + question + record * is_answered
