//! In every content coding and framing, a reply gives the same bytes at any split, and never the secret. gzip and zstd
//! give what their own libraries decode, and a browser finds in server-sent events just the data that was judged.
//!
//! The input is lines of `name: value`, a blank line and the body.
#![no_main]

use std::{io::Read, sync::LazyLock};

use http::{Response, Version, response::Parts};
use tollkeep_fuzz::{holds, split_at_mark, stream::pieces};
use tollkeep_gateway::fuzzing::{Redactor, server_sent_events};

const SECRET: &[u8] = b"s3cr3t-t0ken";
static REDACTOR: LazyLock<Redactor> = LazyLock::new(|| Redactor::new(&[SECRET]).unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((fields, body)) = split_at_mark(input, b"\n\n") else { return };
    if fields == b"content-type: text/event-stream" {
        let (relayed, judged) = server_sent_events(&[body]);
        assert_eq!(events(&relayed), judged);
        return assert_eq!(server_sent_events(&pieces(body)), (relayed, judged));
    }
    let relay = |pieces: &[&[u8]]| REDACTOR.relay(head(fields)?, pieces);
    let Some(((whole, is_good), (cut, is_cut_good))) = relay(&[body]).zip(relay(&pieces(body))) else { return };
    assert!(!holds(&whole, SECRET) && !holds(&cut, SECRET));
    assert_eq!(is_good, is_cut_good);
    if !is_good || body.is_empty() {
        return;
    }
    assert!(whole == cut, "\n{}\n{}", whole.escape_ascii(), cut.escape_ascii());
    let mut decoded = Vec::new();
    match fields {
        b"content-encoding: gzip" => flate2::read::MultiGzDecoder::new(body).read_to_end(&mut decoded).unwrap(),
        b"content-encoding: zstd" => zstd::Decoder::new(body).unwrap().read_to_end(&mut decoded).unwrap(),
        b"content-encoding: gzip\ndigest: x" => {
            flate2::read::MultiGzDecoder::new(body).read_to_end(&mut decoded).unwrap();
            return assert!(whole == body && !holds(&decoded, SECRET));
        }
        _ => return,
    };
    assert!(whole == REDACTOR.mask(&decoded));
});

fn head(fields: &[u8]) -> Option<Parts> {
    let mut head = Response::builder().version(Version::HTTP_2);
    for line in fields.split(|&byte| byte == b'\n') {
        let (name, value) = split_at_mark(line, b": ")?;
        head = head.header(name, value);
    }
    Some(head.body(()).ok()?.into_parts().0)
}

/// The data of each event, as the HTML standard reads a stream.
fn events(stream: &[u8]) -> Vec<Vec<u8>> {
    let (mut rest, mut events, mut data) =
        (stream.strip_prefix("\u{feff}".as_bytes()).unwrap_or(stream), Vec::new(), Vec::new());
    while let Some(end) = rest.iter().position(|byte| b"\r\n".contains(byte)) {
        let line = &rest[..end];
        rest = rest[end..].strip_prefix(b"\r\n").unwrap_or(&rest[end + 1..]);
        match split_at_mark(line, b":").unwrap_or((line, b"")) {
            (b"data", value) => data.push(value.strip_prefix(b" ").unwrap_or(value)),
            _ if line.is_empty() && !data.is_empty() => events.push(std::mem::take(&mut data).join(&b'\n')),
            _ => {}
        }
    }
    events
}
