//! X4: compression hides no secret from the scan.

use std::io::Write;

use flate2::{
    Compression,
    write::{DeflateEncoder, GzEncoder, ZlibEncoder},
};
use tollkeep_conformance::{SECRET, isolated, mask};

use crate::common::{BROKERED, each_version_pair, get};

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Two stored blocks of RFC 7932, with the cut in the middle of the text.
fn brotli(text: &str) -> Vec<u8> {
    let (first, second) = text.as_bytes().split_at(text.len() / 2);
    let header = |block: &[u8]| ((block.len() as u32 - 1) << 3) | (1 << 19);
    [&(header(first) << 1).to_le_bytes()[..3], first, &header(second).to_le_bytes()[..3], second, &[3]].concat()
}

#[test]
fn x4_a_compressed_reply_is_decoded_and_scanned() {
    let padding = "padding ".repeat(2000);
    let text = format!("{padding}{SECRET} {padding}");
    let (mut zlib, mut raw) =
        (ZlibEncoder::new(Vec::new(), Compression::fast()), DeflateEncoder::new(Vec::new(), Compression::fast()));
    zlib.write_all(text.as_bytes()).and(raw.write_all(text.as_bytes())).unwrap();
    let (first, second) = text.split_at(text.len() / 2);
    let codings = [
        ("gzip", gzip(&text)),
        ("GZIP", gzip(&text)),
        ("gzip", [gzip(first), gzip(second)].concat()),
        ("deflate", zlib.finish().unwrap()),
        ("deflate", raw.finish().unwrap()),
        ("br", brotli(&text)),
        ("zstd", zstd::encode_all(text.as_bytes(), 1).unwrap()),
        ("identity", text.clone().into_bytes()),
    ];
    isolated(|world| {
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let connection = sandbox.open(host);
            for (coding, coded) in codings.clone() {
                world
                    .upstream
                    .on("/", move |exchange| exchange.reply(200, &[&format!("content-encoding: {coding}")], &coded));
                let reply = connection.send(get(host, "/").header("accept-encoding: gzip, deflate, br, zstd")).ok();
                assert!(
                    matches!(reply.headers.get("content-encoding"), None | Some("identity")),
                    "{coding}: {reply:?}"
                );
                assert!(reply.text() == text.replace(SECRET, &mask(SECRET)), "{coding}: {reply:?}");
            }
        });
    });
}

#[test]
fn x4_a_coding_that_cannot_be_scanned_fails_closed() {
    isolated(|world| {
        let gateway = world.serve(BROKERED);
        for coding in ["compress", "dcb", "gzip, unheard-of"] {
            let header = format!("content-encoding: {coding}");
            world.upstream.on("/", move |exchange| exchange.reply(200, &[&header], gzip("anything")));
            gateway.sandbox().send(get("api.example.com", "/")).denied("reply_withheld");

            // A host with no secret is not scanned, so its reply passes byte for byte.
            let reply = gateway.sandbox().send("GET other.example.com/").ok();
            assert_eq!((reply.headers.get("content-encoding"), &reply.body), (Some(coding), &gzip("anything")));
        }
    });
}

#[test]
fn x4_a_stored_object_keeps_its_bytes_unless_it_holds_a_secret() {
    isolated(|world| {
        let gateway = world.serve(BROKERED);
        for (name, value) in [
            ("x-amz-checksum-crc32", "AAAAAA=="),
            ("content-md5", "AAAAAAAAAAAAAAAAAAAAAA=="),
            ("x-goog-hash", "crc32c=AAAAAA=="),
        ] {
            let fetch = |object: Vec<u8>| {
                let checksum = format!("{name}: {value}");
                world
                    .upstream
                    .on("/", move |exchange| exchange.reply(200, &["content-encoding: gzip", &checksum], &object));
                gateway.sandbox().send(get("api.example.com", "/"))
            };
            let reply = fetch(gzip("a clean object")).ok();
            assert_eq!((reply.headers.get("content-encoding"), reply.headers.get(name)), (Some("gzip"), Some(value)));
            assert_eq!(reply.body, gzip("a clean object"));

            let reply = fetch(gzip(format!("{SECRET} ").repeat(20)));
            assert!(
                reply.denial() == Some("reply_withheld") || (!reply.complete && reply.body.len() <= 10),
                "{reply:?}"
            );
        }
    });
}

#[test]
fn x4_stacked_or_transfer_codings_are_decoded_or_withheld() {
    let text = format!("{SECRET} ").repeat(20);
    let replies = [
        ("content-encoding: gzip, gzip\r\ntransfer-encoding: chunked", gzip(gzip(&text))),
        ("content-encoding: gzip\r\ncontent-encoding: gzip\r\ntransfer-encoding: chunked", gzip(gzip(&text))),
        ("content-encoding: identity\r\ncontent-encoding: gzip\r\ntransfer-encoding: chunked", gzip(&text)),
        ("content-encoding: gzip\r\nconnection: content-encoding\r\ntransfer-encoding: chunked", gzip(&text)),
        ("transfer-encoding: gzip, chunked", gzip(&text)),
        ("transfer-encoding: gzip\r\ntransfer-encoding: chunked", gzip(&text)),
    ];
    isolated(|world| {
        let gateway = world.serve(BROKERED);
        for (headers, coded) in replies {
            world.upstream.on("/", move |exchange| {
                let head = format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{:x}\r\n", coded.len());
                exchange.wire().send([head.as_bytes(), &coded, b"\r\n0\r\n\r\n"].concat());
            });
            let reply = gateway.sandbox().send(get("api.example.com", "/"));
            let withheld = reply.status == 502 && reply.denial().is_some();
            assert!(withheld || reply.text() == text.replace(SECRET, &mask(SECRET)), "{headers:?} got {reply:?}");
        }
    });
}
