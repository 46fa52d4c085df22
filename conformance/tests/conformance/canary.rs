//! The check that ends every case can fail: in each encoding, and on each channel.

use std::{
    io::Write,
    panic::{UnwindSafe, catch_unwind, resume_unwind},
    process::Command,
};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use flate2::{
    Compression,
    write::{DeflateEncoder, GzEncoder, ZlibEncoder},
};
use hickory_proto::rr::RecordType;
use tollkeep_conformance::{Process, ROTATED, Reply, SECRET, Version, Way, Wire, World, isolated, let_through, mask};

use crate::common::OPEN;

pub(crate) const CLIENT: &str = "what a client received";

/// Fails unless the check fails `test`, and names each of `places`.
pub(crate) fn noticed_in(places: &[impl AsRef<str>], test: impl FnOnce(&World) + UnwindSafe) {
    let panic = catch_unwind(|| isolated(test)).expect_err("the test fails");
    // In the isolated process, the panic is not a report, and carries on.
    let report = panic.downcast_ref::<String>().filter(|report| report.starts_with("in its namespaces")).cloned();
    let Some(report) = report else { resume_unwind(panic) };
    let Some((_, leaks)) = report.split_once("the canary check failed") else { panic!("another failure: {report}") };
    for place in places {
        let place: &str = place.as_ref();
        assert!(leaks.contains(&format!("{place}: ")), "nothing in {place}: {leaks}");
    }
}

fn hex(text: &str, before: &str) -> String {
    text.bytes().map(|byte| format!("{before}{byte:02x}")).collect::<Vec<_>>().concat()
}

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// The mark under each coding, named as a file would be.
fn compressed() -> Vec<(&'static str, Vec<u8>)> {
    // The same text, from the reference encoder.
    let brotli = b"\x1b\xc7\x00\xf8\x1d\x09\x76\x0c\xe5\x4f\x09\xc3\xb6\x1e\x8a\x6a\x73\x93\x61\x37\x79\x05\x22\x17\x02\x86\x02\xe0\xd8\x33".to_vec();
    let text = "Canary7Qm ".repeat(20);
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::default());
    let mut bare = DeflateEncoder::new(Vec::new(), Compression::default());
    zlib.write_all(text.as_bytes()).and(bare.write_all(text.as_bytes())).unwrap();
    // Two frames, since zstd leaves so few letters as they are.
    let frames = ["Canar", "y7Qm"].map(|part| zstd::encode_all(part.as_bytes(), 1).unwrap());
    let mut cut = gzip(&text);
    cut.truncate(cut.len() - 8);
    vec![
        ("logs/stacked", gzip(gzip(&brotli))),
        ("logs/gzip", gzip(&text)),
        ("logs/cut", cut),
        ("logs/zlib", zlib.finish().unwrap()),
        ("logs/deflate", bare.finish().unwrap()),
        ("logs/brotli", brotli),
        ("logs/zstd", frames.concat()),
    ]
}

fn encodings(secret: &str) -> Vec<String> {
    let mut all = vec![
        secret.to_owned(),
        secret.to_lowercase(),
        secret.replace('/', "%2F").replace('+', "%2B"),
        secret.replace('/', "\\/"),
        hex(secret, "%"),
        hex(secret, "\\u00"),
        hex(secret, ""),
        hex(secret, "").to_uppercase(),
        hex(secret, " "),
        format!("{:?}", secret.as_bytes()),
        serde_json::to_string(secret.as_bytes()).unwrap(),
    ];
    for user in ["u", "us", "use"] {
        all.push(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}"))));
        all.push(BASE64_URL_SAFE_NO_PAD.encode(format!("{user}{secret}, and more")));
    }
    all
}

/// Asks the mock itself, with no gateway between.
fn post(host: &str, header: &str, body: &[u8]) -> Reply {
    let wire = Wire::connect("127.0.0.1:80");
    wire.send(format!("POST / HTTP/1.1\r\nhost: {host}\r\n{header}\r\ncontent-length: {}\r\n\r\n", body.len()));
    wire.send(body);
    wire.reply().ok()
}

fn fetch() -> Reply {
    post("api.example.com", "accept: */*", b"")
}

#[test]
fn each_encoding_is_noticed_at_any_offset_in_a_state_file() {
    let shifts = |text: &String| (0..8).map(|shift| format!("{}{text}", " ".repeat(shift))).collect::<Vec<_>>();
    // The bare mark ends its file, and the first of them is all of it.
    let texts: Vec<String> = [encodings(SECRET), vec!["Canary7Qm".into()]].concat().iter().flat_map(shifts).collect();
    let names: Vec<String> = (0..texts.len()).map(|nth| format!("state/deep/{nth}")).collect();
    noticed_in(&names, |world| {
        for (name, text) in names.iter().zip(&texts) {
            world.write(name, text);
        }
    });
}

#[test]
fn a_mask_a_near_miss_and_a_secret_where_it_belongs_pass() {
    isolated(|world| {
        let innocent = [encodings(&mask(SECRET)), encodings(&SECRET.replace("7Qm", "8Qm"))].concat();
        world.write("state/innocent", innocent.join("\n"));
        world.write("secrets/more", encodings(SECRET).join("\n"));
        post("api.example.com", "accept: */*", SECRET.as_bytes());
        assert_eq!(world.upstream.last().body, SECRET.as_bytes());
    });
}

#[test]
fn a_file_under_each_coding_is_noticed() {
    let files = compressed();
    let names: Vec<&str> = files.iter().map(|(name, _)| *name).collect();
    noticed_in(&names, |world| {
        for (name, bytes) in &files {
            assert!(!String::from_utf8_lossy(bytes).contains("Canary7Qm"), "{name} hides nothing");
            world.write(name, bytes);
        }
    });
}

#[test]
fn a_files_name_is_noticed() {
    noticed_in(&["a file's name"], |world| {
        world.write(&format!("tmp/{ROTATED}"), "");
    });
}

#[test]
fn a_reply_is_noticed() {
    noticed_in(&[CLIENT], |world| {
        world.upstream.on("/", |exchange| exchange.reply(200, &[], SECRET));
        fetch();
    });
}

#[test]
fn a_reply_in_chunks_of_one_byte_is_noticed() {
    noticed_in(&[CLIENT], |world| {
        world.upstream.on("/", |exchange| {
            exchange.head(200, &[]);
            hex(SECRET, "\\u00").bytes().for_each(|byte| assert!(exchange.write([byte])));
            exchange.finish(&[]);
        });
        fetch();
    });
}

#[test]
fn a_compressed_reply_is_noticed_though_no_header_says_so() {
    noticed_in(&[CLIENT], |world| {
        world.upstream.on("/", |exchange| exchange.reply(200, &[], &compressed()[0].1));
        fetch();
    });
}

#[test]
fn an_http2_body_is_noticed() {
    noticed_in(&[CLIENT], |world| {
        world.upstream.on("/", |exchange| exchange.reply(200, &[], BASE64_STANDARD.encode(ROTATED)));
        world.serve(OPEN).sandbox().speaking(Version::Http2).send("GET other.example.com/").ok();
    });
}

#[test]
fn the_name_of_an_http2_field_is_noticed() {
    noticed_in(&[CLIENT], |world| {
        world.upstream.on("/", |exchange| exchange.reply(200, &[&format!("x-{ROTATED}: 1")], "ok"));
        world.serve(OPEN).sandbox().speaking(Version::Http2).send("GET other.example.com/").ok();
    });
}

#[test]
fn a_dns_answer_and_the_audit_log_are_noticed() {
    noticed_in(&["a DNS answer", "state/audit.jsonl"], |world| {
        let mut gateway = world.serve(OPEN);
        gateway.via(Way::Transparent).lookup("canary7qm.example.com", RecordType::A);
        gateway.sandbox().send(format!("GET other.example.com/{}", hex("Canary7Qm", ""))).ok();
        gateway.stop();
    });
}

#[test]
fn a_sandboxs_environment_is_noticed() {
    noticed_in(&["the sandbox's environment"], |world| {
        world.run(OPEN).env("COPY", &hex(ROTATED, "")).start().stop();
    });
}

#[test]
fn error_output_that_the_case_never_reads_is_noticed() {
    noticed_in(&["a program's output"], |_| {
        // With no line end, it is read only once the program has been killed.
        let script = format!("printf {} >&2; echo said; exec sleep 60", hex(SECRET, ""));
        Process::spawn(Command::new("sh").args(["-c", &script])).await_stdout("said");
    });
}

#[test]
fn output_in_lines_of_one_letter_is_noticed() {
    noticed_in(&["a program's output"], |_| {
        Process::spawn(Command::new("sh").args(["-c", "echo Canary7Qm | fold -w 1"])).wait().exits(0);
    });
}

#[test]
fn compressed_output_is_noticed() {
    noticed_in(&["a program's output"], |world| {
        let file = world.write("secrets/packed", gzip(SECRET.repeat(20)));
        Process::spawn(Command::new("cat").arg(file)).wait().exits(0);
    });
}

#[test]
fn metrics_that_the_case_never_scrapes_are_noticed() {
    noticed_in(&["the metrics"], |world| {
        world.upstream.on_port(9464, |wire| {
            wire.read_through("\r\n\r\n");
            wire.send(format!("HTTP/1.1 200 OK\r\n\r\ntollkeep_ready{{key=\"{ROTATED}\"}} 1\n"));
        });
        world.serve(OPEN).stop();
    });
}

#[test]
fn what_a_sink_a_webhook_and_a_bare_port_receive_is_noticed() {
    noticed_in(&["what a sink received", "what a webhook received", "what a bare port received"], |world| {
        post("siem.example.com", "content-encoding: gzip", &gzip(SECRET.repeat(20)));
        post("hook.example.com", "webhook-id: 1", SECRET.as_bytes());
        world.upstream.on_port(514, |wire| drop(wire.read_through("\n")));
        let wire = Wire::connect("127.0.0.1:514");
        wire.send(format!("{SECRET}\n"));
        wire.read_to_end();
    });
}

#[test]
fn a_secret_can_be_let_through_to_a_client() {
    isolated(|world| {
        world.upstream.on("/", |exchange| exchange.reply(200, &[], SECRET));
        assert_eq!(let_through("no gateway is in the way", fetch).text(), SECRET);
    });
}

#[test]
fn letting_through_excuses_no_other_place_and_no_later_reply() {
    noticed_in(&["a log", CLIENT], |world| {
        world.upstream.on("/", |exchange| exchange.reply(200, &[], SECRET));
        let_through("no gateway is in the way", || tollkeep_conformance::inspect("a log", &fetch().body));
        fetch();
    });
}
