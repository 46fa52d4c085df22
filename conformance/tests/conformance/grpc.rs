//! gRPC: calls of every kind, their denial, and redaction that follows their messages.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use flate2::{Compression, write};
use tollkeep_conformance::{
    Call, Fields, Part, Request, SECRET, Sandbox, Stream, Version, Way, grant, isolated, mask, request,
};

const KEYS: &str = "
    allow:
      - {id: shop, host: h2.example.com, scheme: [http, https], grpc: {service: acme.Shop}, secret: github}
    deny:
      - {id: keep, host: h2.example.com, grpc: {method: Delete}}";
const GRPC: &str = "content-type: application/grpc";

fn rpc(url: &str) -> Request {
    request(&format!("POST {url}")).header(GRPC).header("te: trailers").streamed()
}

fn start(sandbox: &Sandbox, request: Request) -> Call {
    sandbox.speaking(Version::Http2).start(request)
}

fn framed(flags: u8, message: impl AsRef<[u8]>) -> Vec<u8> {
    let message = message.as_ref();
    [&[flags][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), message].concat()
}

/// Reads until as many bytes have come as are expected, and waits for no more.
#[track_caller]
fn receive(stream: &mut Stream, expected: &[u8]) {
    let mut bytes = Vec::new();
    while bytes.len() < expected.len() {
        let Part::Data(data) = stream.part() else { panic!("the call ended after {}", bytes.escape_ascii()) };
        bytes.extend(data);
    }
    assert!(bytes == expected, "{}", bytes[..bytes.len().min(200)].escape_ascii());
}

fn compressed(encoding: &str, text: &[u8]) -> Vec<u8> {
    let mut coded = Vec::new();
    match encoding {
        "gzip" => write::GzEncoder::new(&mut coded, Compression::fast()).write_all(text).unwrap(),
        "deflate" => write::ZlibEncoder::new(&mut coded, Compression::fast()).write_all(text).unwrap(),
        _ => coded = zstd::encode_all(text, 1).unwrap(),
    }
    framed(1, coded)
}

#[test]
fn x8_grpc_calls_of_every_kind_get_each_message_at_once_with_or_without_tls() {
    isolated(|world| {
        world.upstream.on("/acme.Shop/Talk", |exchange| {
            exchange.head(200, &[GRPC]);
            while let Part::Data(data) = exchange.part() {
                exchange.write(data);
            }
            exchange.finish(&["grpc-status: 0"]);
        });
        world.upstream.on("/acme.Shop/Twice", |exchange| {
            exchange.read_body();
            exchange.head(200, &[GRPC]);
            let body = exchange.request.body.clone();
            exchange.write(body.repeat(2));
            exchange.finish(&["grpc-status: 0"]);
        });
        world.upstream.on("/acme.Shop/Enough", |exchange| {
            exchange.head(200, &[GRPC]);
            exchange.write(framed(0, "enough"));
            exchange.finish(&["grpc-status: 8"]);
        });
        world.upstream.on("/acme.Shop/Missing", |exchange| exchange.head_alone(200, &[GRPC, "grpc-status: 5"]));
        let setup = || grant(KEYS).github("plain_http: allow");
        let (serve, run) = (world.serve(setup()), world.run(setup()).start());
        let done = Fields::parse(["grpc-status: 0"]);
        for sandbox in [serve.via(Way::Connect), serve.via(Way::Transparent), run.sandbox()] {
            for origin in ["https://h2.example.com", "http://h2.example.com"] {
                let call = |method: &str| start(&sandbox, rpc(&format!("{origin}/acme.Shop/{method}")).with_token());
                let mut talk = call("Talk");
                assert_eq!(talk.head().0, 200);
                for message in ["token_characters", "", "ghp_"].map(|text| framed(0, text)) {
                    talk.write(&message);
                    receive(&mut talk, &message);
                }
                talk.finish(&[]);
                assert_eq!(talk.rest(), (Vec::new(), Some(done.clone())));

                for count in [1, 3] {
                    let mut twice = call("Twice");
                    (0..count).for_each(|_| assert!(twice.write(framed(0, "one"))));
                    twice.finish(&[]);
                    let reply = twice.reply().ok();
                    assert_eq!((reply.body, &reply.trailers), (framed(0, "one").repeat(count * 2), &done));
                }
                let early = call("Enough").reply().ok();
                assert_eq!((early.trailers.get("grpc-status"), &early.body), (Some("8"), &framed(0, "enough")));
                let missing = call("Missing").reply().ok();
                assert_eq!((missing.headers.get("grpc-status"), missing.body.len()), (Some("5"), 0));

                let seen = world.upstream.last();
                assert_eq!((seen.version, seen.headers.get("te")), (Version::Http2, Some("trailers")));
                assert_eq!(seen.headers.get("authorization"), Some(&*format!("Bearer {SECRET}")));
            }
        }
        let event =
            run.audit.find(&[("unmapped.actions.0.name", "acme.Shop/Talk"), ("http_request.url.scheme", "http")]);
        event.has(&[("unmapped.actions.0.rule", "shop"), ("status_id", "1")]);
    });
}

#[test]
fn d1_a_refused_grpc_call_is_permission_denied() {
    isolated(|world| {
        let gateway = world.serve(KEYS);
        for (url, code, name) in [
            ("h2.example.com/acme.Bank/Pay", "no_rule", "acme.Bank/Pay"),
            ("http://h2.example.com/acme.Bank/Pay", "no_rule", "acme.Bank/Pay"),
            ("h2.example.com/acme.Shop/Delete", "denied_by_rule", "acme.Shop/Delete"),
            ("http://h2.example.com/acme.Shop/Get", "secret_not_granted", "acme.Shop/Get"),
        ] {
            let reply = start(&gateway.sandbox(), rpc(url).with_token()).reply();
            assert_eq!((reply.status, reply.denial(), reply.headers.get("grpc-status")), (200, Some(code), Some("7")));
            assert!(reply.headers.get("grpc-message").unwrap().starts_with("Denied by Tollkeep") && reply.complete);
            let event = gateway.audit.find(&[("metadata.uid", reply.headers.get("tollkeep-request-id").unwrap())]);
            event.has(&[("status_code", code), ("unmapped.actions.0.name", name)]);
        }
        world.assert_nothing_left();
        let mut allowed = start(&gateway.sandbox(), rpc("h2.example.com/acme.Shop/Get").with_token());
        allowed.finish(&[]);
        allowed.reply().ok();
    });
}

#[test]
fn x4_grpc_messages_and_metadata_are_masked_in_every_encoding() {
    let binary = |text: &str| BASE64_STANDARD_NO_PAD.encode(format!("\x01{text}"));
    isolated(|world| {
        let (gateway, mask) = (world.serve(KEYS), mask(SECRET));
        for encoding in ["gzip", "deflate", "zstd"] {
            world.upstream.on("/acme.Shop/Echo", move |exchange| {
                exchange.head(200, &[GRPC, &format!("grpc-encoding: {encoding}")]);
                let padded = format!("{}{SECRET}", " ".repeat(65_520));
                for message in [compressed(encoding, SECRET.as_bytes()), framed(0, SECRET)] {
                    message.chunks(3).for_each(|piece| assert!(exchange.write(piece)));
                    exchange.part();
                }
                exchange.write(compressed(encoding, padded.as_bytes()));
                let message = format!("grpc-message: bad {}", SECRET.replace('/', "%2F"));
                exchange.finish(&["grpc-status: 16", &message, &format!("detail-bin: AA,{}", binary(SECRET))]);
            });
            let offer = "grpc-accept-encoding: snappy,gzip,lz4,zstd";
            let mut call = start(&gateway.sandbox(), rpc("h2.example.com/acme.Shop/Echo").header(offer));
            call.head();
            for _ in 0..2 {
                receive(&mut call, &framed(0, &mask));
                call.write(framed(0, "more"));
            }
            receive(&mut call, &framed(0, format!("{}{mask}", " ".repeat(65_520))));
            let trailers = call.rest().1.unwrap();
            assert_eq!(trailers.get("grpc-message"), Some(&*format!("bad {mask}xx")));
            assert_eq!(trailers.get("detail-bin"), Some(&*format!("AA,{}", binary(&mask))));
            assert_eq!(world.upstream.last().headers.get("grpc-accept-encoding"), Some("gzip,zstd"));
        }
    });
}

#[test]
fn x4_a_grpc_reply_that_cannot_be_scanned_is_withheld_and_a_large_one_streams() {
    isolated(|world| {
        let gateway = world.serve(grant(KEYS).limits("body_bytes: 4096"));
        let answer = |encoding: &'static str, body: Vec<u8>| {
            world.upstream.on("/acme.Shop/Get", move |exchange| {
                exchange.head(200, &[GRPC, &format!("grpc-encoding: {encoding}")]);
                exchange.write(&body);
                exchange.part();
                exchange.finish(&["grpc-status: 0"]);
            });
            start(&gateway.sandbox(), rpc("h2.example.com/acme.Shop/Get"))
        };
        let unknown = answer("snappy", framed(1, "?")).reply();
        assert_eq!((unknown.denial(), unknown.headers.get("grpc-status")), (Some("reply_withheld"), Some("14")));

        let (most, last) = SECRET.split_at(SECRET.len() - 5);
        for (encoding, body) in [
            ("identity", compressed("gzip", b"undeclared")),
            ("gzip", framed(1, "corrupt")),
            ("gzip", compressed("gzip", &[0; 4097])),
            ("identity", [&framed(0, most), last.as_bytes()].concat()),
            ("identity", framed(0, SECRET)[..40].to_vec()),
        ] {
            let mut call = answer(encoding, body);
            call.finish(&[]);
            let reply = call.reply();
            assert!(!reply.complete && reply.body.len() <= 5, "{reply:?}");
        }
        let mut fits = answer("gzip", compressed("gzip", &[0; 4096]));
        fits.head();
        receive(&mut fits, &framed(0, [0; 4096]));

        let start_of_a_large_one = framed(0, vec![b' '; 1 << 20])[..100_000].to_vec();
        let mut large = answer("identity", start_of_a_large_one.clone());
        large.head();
        receive(&mut large, &start_of_a_large_one);
    });
}

#[test]
fn x4_compressed_messages_in_a_framing_that_is_not_followed_are_withheld() {
    isolated(|world| {
        let gateway = world.serve("allow: [{host: api.example.com, secret: github}]");
        for (media_type, offer, field) in [
            ("application/connect+proto", "connect-accept-encoding", "connect-content-encoding"),
            ("application/grpc-web-text", "grpc-accept-encoding", "grpc-encoding"),
        ] {
            for (encoding, denial) in [("gzip", Some("reply_withheld")), ("identity", None)] {
                let media_type = format!("content-type: {media_type}");
                let call = request("POST api.example.com/a.B/C").header(&media_type).header(&format!("{offer}: gzip"));
                world.upstream.on("/a.B/C", move |exchange| {
                    exchange.read_body();
                    let head = [&*media_type, &format!("{field}: {encoding}"), &format!("connection: {field}")];
                    exchange.reply(200, &head, framed(0, "text"));
                });
                assert_eq!(gateway.sandbox().send(call.body("x")).denial(), denial);
                assert_ne!(world.upstream.last().headers.get(offer), Some("gzip"));
            }
        }
    });
}
