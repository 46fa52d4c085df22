"""The forms that a real secret can take, and the bytes in which to look for them."""

import base64
import contextlib
import functools
import zlib
from collections.abc import Callable, Iterator

import brotli  # type: ignore[import-untyped]
import zstandard

# Unpacking a stream stops once this much has come out.
MOST_UNPACKED = 8 << 20
MOST_LAYERS = 3
# A decoder that meets a fault keeps the last piece's output to itself, so the first pieces go in byte by byte.
_SLOW_START, _PIECE = 512, 1024

Step = Callable[[bytes], bytes]


@functools.cache
def forms_of(value: str) -> frozenset[bytes]:
    """A secret in each encoding. Those here have no character that a URL or JSON escapes."""
    secret = value.encode()
    in_hex = secret.hex().encode()
    # Three starting points cover each way in which a secret can fall inside base64, as in Basic credentials.
    parts = [secret[start : start + 30] for start in range(3)]
    in_base64 = [base64.b64encode(part, alphabet) for part in parts for alphabet in (b"+/", b"-_")]
    return frozenset([secret, secret.lower(), in_hex, in_hex.upper(), *in_base64])


def readings(content: bytes, layers: int = MOST_LAYERS) -> Iterator[bytes]:
    """`content` without its line ends, and likewise what it holds as gzip, zlib, bare deflate, brotli or zstd."""
    yield content.replace(b"\n", b"")
    if layers and not content.isascii():
        for step in _decoders(content):
            yield from readings(_unpack(content, step), layers - 1)


def _decoders(content: bytes) -> list[Step]:
    if content.startswith(b"\x1f\x8b"):
        return [_inflater(16 + zlib.MAX_WBITS)]
    if content.startswith(zstandard.FRAME_HEADER):
        return [zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress]
    # These have no sure signature.
    as_brotli = functools.partial(brotli.Decompressor().process, output_buffer_limit=MOST_UNPACKED)
    return [_inflater(zlib.MAX_WBITS), _inflater(-zlib.MAX_WBITS), as_brotli]


def _inflater(window: int) -> Step:
    """Goes on from one gzip member to the next."""
    stream = zlib.decompressobj(window)

    def step(piece: bytes) -> bytes:
        nonlocal stream
        if stream.eof:
            piece, stream = stream.unused_data + piece, zlib.decompressobj(window)
        return stream.decompress(piece)

    return step


def _unpack(content: bytes, step: Step) -> bytes:
    unpacked, at = bytearray(), 0
    with contextlib.suppress(zlib.error, brotli.error, zstandard.ZstdError):
        while at < len(content) and len(unpacked) < MOST_UNPACKED:
            size = 1 if at < _SLOW_START else _PIECE
            unpacked += step(content[at : at + size])
            at += size
        unpacked += step(b"")
    return bytes(unpacked)
