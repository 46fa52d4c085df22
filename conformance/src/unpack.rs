//! What bytes hold under compression, whatever their headers or their file's name say.

use std::io::Read;

use flate2::read::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};

/// How much of one stream is unpacked.
const MOST_UNPACKED: u64 = 8 << 20;
/// How many codings may lie on top of each other.
const MOST_LAYERS: usize = 3;

/// All that comes out of `bytes` as gzip, zlib, bare deflate, brotli or zstd, and out of that in turn.
pub(crate) fn unpacked(bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    peel(bytes, MOST_LAYERS, &mut all);
    all
}

fn peel(bytes: &[u8], layers: usize, all: &mut Vec<Vec<u8>>) {
    // Most of what passes is text, and trying it as brotli would be slow.
    if layers == 0 || std::str::from_utf8(bytes).is_ok() {
        return;
    }
    let readings = match bytes {
        [0x1f, 0x8b, ..] => vec![read(MultiGzDecoder::new(bytes))],
        [0x28, 0xb5, 0x2f, 0xfd, ..] => vec![read(zstd::stream::read::Decoder::new(bytes).unwrap())],
        // These have no sure signature.
        _ => vec![
            read(ZlibDecoder::new(bytes)),
            read(DeflateDecoder::new(bytes)),
            read(brotli_decompressor::Decompressor::new(bytes, 4096)),
        ],
    };
    for reading in readings {
        peel(&reading, layers - 1, all);
        all.push(reading);
    }
}

fn read(decoder: impl Read) -> Vec<u8> {
    let mut unpacked = Vec::new();
    // What came out before a fault is kept, and would be just as readable to others.
    let _ = decoder.take(MOST_UNPACKED).read_to_end(&mut unpacked);
    unpacked
}
