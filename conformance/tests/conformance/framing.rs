//! R1 to R3, R6 and R10: where a request ends, sent as bytes that no HTTP library would write.

use tollkeep_conformance::{
    Expect::{Allowed, Denied},
    Sandbox, Version, Way, Wire, World, case, isolated,
};

use crate::common::{HOSTS, JSON, OPEN};

const SMUGGLED: &str = "GET /smuggled HTTP/1.1\r\nhost: api.example.com\r\n\r\n";

/// Calls `test` with a way to open a connection and send a POST's headers and body, for every way in.
fn each_way(world: &World, test: impl Fn(&dyn Fn(&str) -> Wire)) {
    each_way_under(world, OPEN, test);
}

fn each_way_under(world: &World, keys: &str, test: impl Fn(&dyn Fn(&str) -> Wire)) {
    let (serve, run) = (world.serve(keys), world.run(keys).start());
    let post = |sandbox: &Sandbox, origin: &str, target: &str, host: &str| {
        test(&|rest| {
            let wire = sandbox.wire(origin);
            wire.send(format!("POST {target} HTTP/1.1\r\nhost: {host}\r\n{rest}"));
            wire
        });
    };
    for sandbox in [serve.via(Way::Socks5), serve.via(Way::Transparent), run.sandbox()] {
        post(&sandbox, HOSTS[0], "/", HOSTS[0]);
    }
    HOSTS.into_iter().for_each(|host| post(&serve.via(Way::Connect), host, "/", host));
    post(&serve.via(Way::Proxy), "http://api.example.com", "http://api.example.com/", HOSTS[0]);
}

#[track_caller]
fn assert_refused_and_closed(wire: &Wire, sent: &str) {
    let reply = wire.reply();
    assert_eq!(reply.status, 400, "{sent:?} got {reply:?}");
    assert_eq!(wire.read_to_end(), b"", "{sent:?}");
}

const LENGTH_AND_CHUNKS: [&str; 2] =
    ["content-length: 4\r\ntransfer-encoding: chunked", "transfer-encoding: chunked\r\ncontent-length: 4"];

fn chunked(body: &str) -> String {
    format!("{:x}\r\n{body}\r\n0\r\n\r\n", body.len())
}

/// The upstream got requests, and each had `body` whole, under at most one framing.
#[track_caller]
fn assert_framed_once(world: &World, body: &str) {
    let requests = world.upstream.requests();
    assert!(!requests.is_empty());
    for seen in requests {
        assert_eq!((&*seen.target, &*seen.body), ("/", body.as_bytes()));
        if let Some(length) = seen.headers.get("content-length") {
            assert_eq!((length, seen.headers.get("transfer-encoding")), (&*body.len().to_string(), None));
        }
    }
}

#[test]
fn r1_a_length_and_chunks_are_never_both_forwarded() {
    isolated(|world| {
        each_way(world, |post| {
            let send = |framing: &str| post(&format!("{framing}\r\n\r\n{}", chunked(SMUGGLED))).reply();
            send("transfer-encoding: chunked").ok();
            for framing in LENGTH_AND_CHUNKS {
                let reply = send(framing);
                if reply.status != 400 {
                    reply.ok();
                }
            }
        });
        assert_framed_once(world, SMUGGLED);
    });
}

#[test]
fn r1_a_body_that_a_rule_reads_is_judged_and_forwarded_by_one_framing() {
    let keys = "allow: [{host: '*.example.com', scheme: [http, https], body: {$.to: ops}}]";
    let (granted, other) = (r#"{"to": "ops"}"#, r#"{"to": "all"}"#);
    isolated(|world| {
        each_way_under(world, keys, |post| {
            let send =
                |framing: &str, body: &str| post(&format!("{JSON}\r\n{framing}\r\n\r\n{}", chunked(body))).reply();
            send("transfer-encoding: chunked", granted).ok();
            for framing in LENGTH_AND_CHUNKS {
                let (first, second) = (send(framing, granted), send(framing, other));
                if (first.status, second.status) != (400, 400) {
                    first.ok();
                    second.denied("no_rule");
                }
            }
        });
        assert_framed_once(world, granted);
    });
}

#[test]
fn r2_doubtful_framing_is_refused_and_the_connection_closed() {
    let framings = [
        "content-length: 5\r\ncontent-length: 6",
        "content-length: 5, 6",
        "content-length: +5",
        "content-length: -1",
        "content-length: 0x5",
        "content-length: 18446744073709551621",
        "transfer-encoding: gzip, chunked",
        "transfer-encoding: chunked, gzip",
        "transfer-encoding: chunked, chunked",
        "transfer-encoding: chunked\r\ntransfer-encoding: chunked",
        "transfer-encoding: identity",
        "transfer-encoding: xchunked",
        "transfer-encoding : chunked",
    ];
    isolated(|world| {
        each_way(world, |post| {
            for framing in framings {
                assert_refused_and_closed(&post(&format!("{framing}\r\n\r\n0\r\n\r\n{SMUGGLED}")), framing);
            }
        });
        world.assert_nothing_left();
        each_way(world, |post| drop(post("content-length: 5\r\n\r\n0\r\n\r\n").reply().ok()));
    });
}

#[test]
fn r2_a_bad_chunk_never_completes_a_request() {
    let bodies = [
        "zz\r\nok\r\n",
        "2\r\ntoo long\r\n",
        "2\nok\n",
        "-2\r\nok\r\n",
        "10000000000000002\r\nok\r\n",
        "2;a\nb\r\nok\r\n",
    ];
    isolated(|world| {
        each_way(world, |post| {
            for body in bodies {
                assert_refused_and_closed(
                    &post(&format!("transfer-encoding: chunked\r\n\r\n{body}0\r\n\r\n{SMUGGLED}")),
                    body,
                );
            }
        });
        // Bodies stream, so a head may have gone ahead of the fault.
        let requests = world.upstream.requests();
        assert!(requests.iter().all(|seen| seen.target == "/" && seen.trailers.is_none()), "{requests:?}");
        each_way(world, |post| drop(post("transfer-encoding: chunked\r\n\r\n2;a=b\r\nok\r\n0\r\n\r\n").reply().ok()));
    });
}

#[test]
fn r3_a_malformed_http1_header_is_refused() {
    let headers = [
        "x-note: one\r\n two",
        "x-note: one\rx-more: two",
        "x-note: one\0two",
        "x-note : one",
        "x note: one",
        ": one",
        "no colon",
        "host: api.example.com",
        "host: other.example.com",
    ];
    isolated(|world| {
        each_way(world, |post| {
            for header in headers {
                let reply = post(&format!("{header}\r\n\r\n")).reply();
                assert_eq!(reply.status, 400, "{header:?} got {reply:?}");
            }
        });
        world.assert_nothing_left();
        each_way(world, |post| {
            post("x-note: one\ttwo, \"caf\u{e9}\"\r\n\r\n").reply().ok();
            assert_eq!(world.upstream.last().headers.get("x-note"), Some("one\ttwo, \"caf\u{e9}\""));
        });
    });
}

#[test]
fn r3_an_invalid_http2_field_is_refused() {
    let head = |path, extra: (&'static str, &'static str)| {
        [(":method", "GET"), (":scheme", "https"), (":authority", "api.example.com"), (":path", path), extra]
    };
    let fine = ("x-note", "one");
    let invalid = [
        head("/", ("x-note", "one\r\nx-more: two")),
        head("/", ("x-note", "one\ntwo")),
        head("/", ("x-note", "one\0two")),
        head("/", ("X-Upper", "one")),
        head("/", ("x note", "one")),
        head("/", ("x:note", "one")),
        head("/", ("transfer-encoding", "chunked")),
        head("/", ("connection", "close")),
        head("/", ("content-length", "5")),
        head("/", (":path", "/second")),
        head("/", (":authority", "other.example.com")),
        head("/", (":unknown", "one")),
        head("/ HTTP/1.1\r\nx-more: two", fine),
        head("no-slash", fine),
        head("", fine),
    ];
    isolated(|world| {
        let gateway = world.serve(OPEN);
        let sandbox = gateway.sandbox().speaking(Version::Http2);
        for fields in invalid {
            assert!(!http2_gets_200(&sandbox, &fields), "{fields:?}");
        }
        world.assert_nothing_left();
        assert!(http2_gets_200(&sandbox, &head("/", fine)));
    });
}

// Entries of HPACK's static table.
const STATUS_200: u8 = 0x88;
const STATUS_400: u8 = 0x8c;

fn http2_gets_200(sandbox: &Sandbox, fields: &[(&str, &str)]) -> bool {
    http2_status(sandbox, "api.example.com", fields) == Some(STATUS_200)
}

/// Sends `fields` to `host` as one request, in HPACK's literal form. Only a CONNECT leaves its stream open.
///
/// Returns the first byte of the reply's fields, or `None` if the stream or the connection ends instead.
fn http2_status(sandbox: &Sandbox, host: &str, fields: &[(&str, &str)]) -> Option<u8> {
    const HEADERS: u8 = 1;
    const RST_STREAM: u8 = 3;
    const GOAWAY: u8 = 7;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;
    let flags = if fields.contains(&(":method", "CONNECT")) { END_HEADERS } else { END_HEADERS | END_STREAM };
    let literal = |(name, value): &(&str, &str)| {
        [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat()
    };
    let block: Vec<u8> = fields.iter().flat_map(literal).collect();
    let wire = sandbox.wire(host);
    wire.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
    wire.send([&(block.len() as u32).to_be_bytes()[1..], &[HEADERS, flags, 0, 0, 0, 1], &block].concat());
    while let Some(frame) = wire.read(9) {
        let payload = wire.read(u32::from_be_bytes([0, frame[0], frame[1], frame[2]]) as usize).unwrap();
        match frame[3] {
            HEADERS => return Some(payload[0]),
            RST_STREAM | GOAWAY => break,
            _ => {}
        }
    }
    None
}

#[test]
fn r6_an_http2_fragment_is_neither_judged_nor_forwarded() {
    let keys = "
        allow: [{host: '*.example.com', path: [/public/file, /public/*/file]}]
        deny: [{host: '*.example.com', path: /public/denied/file}]";
    isolated(|world| {
        let gateway = world.serve(keys);
        let sandbox = gateway.sandbox().speaking(Version::Http2);
        for host in HOSTS {
            let gets_200 = |path: &str| {
                let fields = [(":method", "GET"), (":scheme", "https"), (":authority", host), (":path", path)];
                http2_status(&sandbox, host, &fields) == Some(STATUS_200)
            };
            for (path, judged, code) in [
                ("/public/private#/file", "/public/private", "no_rule"),
                ("/public/denied/file#x", "/public/denied/file", "denied_by_rule"),
            ] {
                assert!(!gets_200(path), "{path}");
                let event = gateway.audit.find(&[("dst_endpoint.hostname", host), ("status_code", code)]);
                event.has(&[("http_request.url.path", judged)]);
            }
            for path in ["/public/file#x", "/public/file#/../private", "/public/file?a#b"] {
                assert!(gets_200(path), "{path}");
            }
        }
        assert_eq!(world.upstream.targets(), ["/public/file", "/public/file", "/public/file?a"].repeat(HOSTS.len()));
    });
}

#[test]
fn r10_an_ungranted_upgrade_is_refused() {
    let upgrade = |protocol: &str| {
        let case = case("GET api.example.com/", Denied("upgrade_not_granted")).http1_only();
        case.header("connection: upgrade").header(&format!("upgrade: {protocol}"))
    };
    let cases = [
        case("GET api.example.com/", Allowed),
        upgrade("websocket").header("sec-websocket-version: 13").header("sec-websocket-key: AAAAAAAAAAAAAAAAAAAAAA=="),
        upgrade("h2c").header("http2-settings: AAMAAABk"),
        upgrade("TLS/1.3"),
        upgrade("SPDY/3.1, websocket"),
    ];
    isolated(|world| world.table(OPEN, &cases));
}

#[test]
fn r10_a_nested_connect_or_cleartext_http2_opens_no_tunnel() {
    isolated(|world| {
        let gateway = world.serve(OPEN);
        let sandbox = gateway.sandbox();
        for origin in ["https://api.example.com", "http://api.example.com"] {
            let wire = sandbox.wire(origin);
            wire.send("CONNECT api.example.com:443 HTTP/1.1\r\nhost: api.example.com:443\r\n\r\n");
            wire.reply().denied("ambiguous_request");
        }
        let http2 = sandbox.speaking(Version::Http2);
        let cleartext = http2.open("http://api.example.com").send("GET evil.org/");
        assert!(matches!(cleartext.status, 0 | 400..500), "{cleartext:?}");
        world.assert_nothing_left();
        http2.send("GET api.example.com/").ok();
    });
}

#[test]
fn r10_an_http2_connect_opens_no_tunnel() {
    isolated(|world| {
        let gateway = world.serve(OPEN);
        let sandbox = gateway.sandbox().speaking(Version::Http2);
        for authority in ["api.example.com:443", "other.example.com:443"] {
            let fields = [(":method", "CONNECT"), (":authority", authority)];
            assert_eq!(http2_status(&sandbox, "api.example.com", &fields), Some(STATUS_400), "{authority}");
        }
        gateway.audit.find(&[("http_request.http_method", "CONNECT"), ("status_code", "ambiguous_request")]);

        // The gateway does not offer extended CONNECT, so `:protocol` makes a request malformed.
        for protocol in ["websocket", "connect-udp"] {
            let host = format!("{protocol}.example.com");
            let fields = [
                (":method", "CONNECT"),
                (":protocol", protocol),
                (":scheme", "https"),
                (":authority", host.as_str()),
                (":path", "/"),
            ];
            assert_eq!(http2_status(&sandbox, &host, &fields), None, "{protocol}");
            gateway.audit.find(&[("dst_endpoint.hostname", &host), ("status_code", "ambiguous_request")]);
        }
        world.assert_nothing_left();
        sandbox.send("GET api.example.com/").ok();
    });
}

#[test]
fn r10_a_101_that_nobody_asked_for_opens_no_tunnel() {
    isolated(|world| {
        world.upstream.on("/switch", |exchange| exchange.head(101, &["connection: upgrade", "upgrade: raw"]));
        let gateway = world.serve("allow: [{host: api.example.com, path: /switch}]");
        let connection = gateway.sandbox().open("api.example.com");
        assert_eq!(connection.send("GET api.example.com/switch").status, 502);
        assert_ne!(connection.send("GET api.example.com/smuggled").status, 200);
        assert_eq!(world.upstream.targets(), ["/switch"]);
    });
}
