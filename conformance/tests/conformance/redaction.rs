//! X1 to X3 and X5 to X8: a secret that an upstream echoes never reaches the sandbox.
//!
//! The harness fails any test whose client receives a secret as it is. These also check what comes in its place.

use std::io::Write;

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use flate2::{Compression, write::GzEncoder};
use tollkeep_conformance::{
    Expect::{Allowed, Denied},
    Gate, Part, ROTATED, Request, SECRET, Sandbox, case, grant, isolated, mask, request,
};

use crate::common::{BROKERED, each_version_pair, get};

#[test]
fn x1_a_secret_is_masked_in_every_part_of_a_reply() {
    isolated(|world| {
        let gate = Gate::default();
        let held = gate.clone();
        world.upstream.on("/chunked", move |exchange| {
            exchange.head(103, &[&format!("link: </?key={SECRET}>")]);
            held.pass();
            exchange.head(200, &[&format!("x-echo: Bearer {SECRET}"), "trailer: x-last"]);
            exchange.write(format!("<{SECRET}{SECRET}> {SECRET}"));
            exchange.finish(&[&format!("x-last: {SECRET}")]);
        });
        world.upstream.on("/sized", |exchange| exchange.reply(401, &[], format!("{SECRET} is wrong")));
        let (gateway, mask) = (world.serve(BROKERED), mask(SECRET));
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let connection = sandbox.open(host);
            let mut call = connection.start(get(host, "/chunked").header("te: trailers"));
            let (status, early) = call.head();
            assert_eq!((status, early.get("link")), (103, Some(&*format!("</?key={mask}>"))));
            gate.open();
            let reply = call.reply().ok();
            assert_eq!(reply.interim, []);
            assert_eq!(reply.headers.get("x-echo"), Some(&*format!("Bearer {mask}")));
            assert_eq!(reply.text(), format!("<{mask}{mask}> {mask}"));
            assert_eq!(reply.trailers.get("x-last"), Some(&*mask));

            // This request carries no secret, but its host may remember one.
            let reply = connection.send(format!("GET {host}/sized"));
            assert_eq!((reply.status, reply.complete, reply.text()), (401, true, format!("{mask} is wrong")));
        });
    });
}

#[test]
fn x1_a_secret_is_masked_in_a_status_line_a_field_name_and_a_chunk_extension() {
    isolated(|world| {
        world.write("secrets/github", ROTATED);
        world.upstream.on("/", |exchange| {
            let head = format!("HTTP/1.1 200 {ROTATED}\r\nx-{ROTATED}: 1\r\ntransfer-encoding: chunked\r\n\r\n");
            exchange.wire().send(format!("{head}2;{ROTATED}\r\nok\r\n0\r\n\r\n"));
        });
        let gateway = world.serve(BROKERED);
        let reply = gateway.sandbox().send(get("api.example.com", "/")).ok();
        assert_eq!(reply.text(), "ok");
        assert!(!format!("{reply:?}").to_lowercase().contains(&ROTATED.to_lowercase()), "{reply:?}");
    });
}

#[test]
fn x2_a_secret_is_masked_wherever_it_is_split() {
    isolated(|world| {
        let gate = Gate::default();
        let held = gate.clone();
        world.upstream.on("/", move |exchange| {
            let (first, second) = SECRET.split_at(exchange.request.headers.get("x-at").unwrap().parse().unwrap());
            let length = format!("content-length: {}", SECRET.len() + 4);
            exchange.head(200, &[&*length][..usize::from(exchange.request.target.ends_with("sized"))]);
            exchange.write(format!("\n\n{first}"));
            held.pass();
            exchange.write(format!("{second}\n\n"));
            exchange.finish(&[]);
        });
        world.upstream.on("/bytes", |exchange| {
            exchange.head(200, &[]);
            SECRET.bytes().for_each(|byte| assert!(exchange.write([byte])));
            exchange.finish(&[]);
        });
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let connection = sandbox.open(host);
            for (at, target) in (1..SECRET.len()).flat_map(|at| [(at, "/"), (at, "/?sized")]) {
                let mut call = connection.start(get(host, target).header(&format!("x-at: {at}")));
                call.head();
                // The line ends show that the gateway has had the first piece by itself.
                let start = call.read(2);
                gate.open();
                let (rest, end) = call.rest();
                assert_eq!(
                    start + str::from_utf8(&rest).unwrap(),
                    format!("\n\n{}\n\n", mask(SECRET)),
                    "split at {at}"
                );
                assert!(end.is_some());
            }
            assert_eq!(connection.send(get(host, "/bytes")).ok().text(), mask(SECRET));
        });
    });
}

#[test]
fn x2_a_long_or_odd_secret_is_masked_wherever_it_is_split() {
    let (long, odd) =
        (format!("{ROTATED}.{}", "eyJhbGciOi".repeat(300)), format!("{ROTATED} \"with\", <odd>; {{marks}}!"));
    isolated(|world| {
        for secret in [long, odd] {
            world.write("secrets/github", &secret);
            let hex: String = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
            let gateway = world.serve(BROKERED);
            let connection = gateway.sandbox().open("api.example.com");
            for (echo, before) in [(&secret, 0), (&secret, 100_000), (&hex, 0)] {
                for at in (echo.len() - 26..echo.len()).step_by(if before == 0 { 1 } else { 25 }) {
                    let run = "a".repeat(before);
                    let pieces = [format!("{run}{}", &echo[..at]), echo[at..].to_owned()];
                    world.upstream.on("/", move |exchange| {
                        exchange.head(200, &[]);
                        pieces.iter().for_each(|piece| assert!(exchange.write(piece)));
                        exchange.finish(&[]);
                    });
                    assert!(connection.send(get("api.example.com", "/")).ok().text() == run + &mask(echo), "{at}");
                }
            }
        }
    });
}

#[test]
fn x3_a_secret_is_masked_in_its_usual_encodings() {
    let hex: String = SECRET.bytes().map(|byte| format!("{byte:02x}")).collect();
    let mut encodings = vec![
        SECRET.replace('/', "%2F").replace('+', "%2B").replace('?', "%3F"),
        SECRET.replace('/', "%2f").replace('+', "%2b").replace('?', "%3f"),
        SECRET.replace('/', "%2F").replace('+', "%2B").replace('?', "%3F").replace('~', "%7E"),
        SECRET.replace('/', "\\/"),
        SECRET.replace('+', "\\u002B"),
        hex.to_uppercase(),
        hex,
    ];
    for before in ["", "a", "ab"] {
        encodings.push(BASE64_STANDARD.encode(format!("{before}{SECRET}, and more")));
        encodings.push(BASE64_URL_SAFE_NO_PAD.encode(format!("{before}{SECRET}")));
    }
    isolated(|world| {
        let gateway = world.serve(BROKERED);
        let connection = gateway.sandbox().open("api.example.com");
        for encoded in encodings {
            let echoed = encoded.clone();
            eprintln!("{encoded}");
            world
                .upstream
                .on("/", move |exchange| exchange.reply(200, &[&format!("x-echo: {echoed}")], format!("\"{echoed}\"")));
            let reply = connection.send(get("api.example.com", "/")).ok();
            assert_eq!(reply.body.len(), encoded.len() + 2);
            for text in [&*reply.text(), reply.headers.get("x-echo").unwrap()] {
                assert!(
                    text.contains("REDACTED") && !text.contains(&encoded[8..16]) && !text.contains(&encoded[32..40]),
                    "{text}"
                );
            }
        }
    });
}

#[test]
fn x3_the_credential_that_was_sent_is_masked_when_it_is_echoed() {
    isolated(|world| {
        world.upstream.on("/", |exchange| {
            let sent = exchange.request.headers.get("authorization").unwrap().to_owned();
            exchange.reply(200, &[], sent);
        });
        let gateway = world.serve(BROKERED);
        for user in ["u", "us", "use"] {
            let basic =
                request("GET api.example.com/").header(&format!("authorization: Basic base64({user}:$GH_TOKEN)"));
            let echo = gateway.sandbox().send(basic).ok().text();
            let sent = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{SECRET}")));
            assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*sent));
            assert!(echo.len() == sent.len() && echo.contains("REDACTED"), "{echo}");
            assert!((14..sent.len() - 10).all(|at| !echo.contains(&sent[at..at + 8])), "{echo}");
        }
    });
}

#[test]
fn x5_trace_is_refused_and_a_range_is_served_whole() {
    let keys = "
        allow:
          - {host: api.example.com, path: /whole, secret: github}
          - {host: api.example.com, path: /parts, secret: github, ranges: allow}
          - {host: other.example.com}";
    let ranges = ["range: bytes=4-9", "if-range: \"v1\"", "x-ms-range: bytes=4-9", "request-range: bytes=4-9"];
    let ranged = |request: Request| ranges.iter().fold(case(request, Allowed), |row, line| row.header(line));
    let in_parts = |request: Request| ranges.iter().fold(ranged(request), |row, line| row.forwards(line));
    let whole = ranged(get("https://api.example.com", "/whole"));
    let cases = [
        case(request("TRACE https://api.example.com/whole").with_token(), Denied("secret_not_granted")),
        case("TRACE https://other.example.com/", Allowed),
        whole.drops("range").drops("if-range").drops("x-ms-range").drops("request-range"),
        in_parts(get("https://api.example.com", "/parts")),
        in_parts(request("GET https://other.example.com/")),
    ];
    isolated(|world| world.table(keys, &cases));
}

#[test]
fn x6_a_login_cookie_won_with_a_secret_stays_out_of_the_sandbox() {
    isolated(|world| {
        let gate = Gate::default();
        let held = gate.clone();
        world.upstream.on("/login", move |exchange| {
            let (new, old) = ("set-cookie: a=login-cookie", "set-cookie2: c=login-cookie");
            exchange.head(103, &[new, old, "x-kept: 1"]);
            held.pass();
            let announced = "trailer: set-cookie, set-cookie2, x-kept";
            exchange.head(200, &[new, "Set-Cookie: b=login-cookie", old, "x-kept: 1", announced]);
            exchange.finish(&[new, old, "x-kept: 1"]);
        });
        let log_in = |sandbox: &Sandbox, login: Request| {
            let mut call = sandbox.start(login.header("te: trailers"));
            let (status, early) = call.head();
            assert_eq!(status, 103);
            gate.open();
            let reply = call.reply().ok();
            assert_eq!(reply.interim, []);
            [early, reply.headers, reply.trailers]
        };
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            for fields in log_in(sandbox, get(host, "/login")) {
                assert_eq!(fields.get("x-kept"), Some("1"), "{fields:?}");
                assert!(!format!("{fields:?}").contains("login-cookie"), "{fields:?}");
            }
        });
        let [early, headers, _] = log_in(&gateway.sandbox(), request("GET other.example.com/login"));
        assert_eq!(early.get("set-cookie"), Some("a=login-cookie"));
        assert_eq!(headers.all("set-cookie"), ["a=login-cookie", "b=login-cookie"]);
        assert_eq!(headers.get("set-cookie2"), Some("c=login-cookie"));
    });
}

#[test]
fn x7_a_rotation_in_mid_reply_masks_both_values() {
    isolated(|world| {
        let gate = Gate::default();
        let held = gate.clone();
        world.upstream.on("/stream", move |exchange| {
            exchange.head(200, &[]);
            exchange.write("start\n");
            held.pass();
            exchange.write(format!("{SECRET} {ROTATED}\n"));
            exchange.finish(&[]);
        });
        world.upstream.on("/later", |exchange| exchange.reply(200, &[], format!("{SECRET} {ROTATED}\n")));
        let mut gateway = world.serve(BROKERED);
        let (sandbox, masked) = (gateway.sandbox(), format!("{} {}\n", mask(SECRET), mask(ROTATED)));
        let mut call = sandbox.start(get("api.example.com", "/stream"));
        call.head();
        call.read(6);

        world.write("secrets/github", ROTATED);
        assert!(gateway.hang_up());
        assert_eq!(sandbox.send(get("api.example.com", "/later")).ok().text(), masked);
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("Bearer {ROTATED}")));
        gate.open();
        assert_eq!(call.read(masked.len()), masked);
    });
}

#[test]
fn x7_the_value_that_was_sent_is_masked_whatever_happens_to_the_secret() {
    isolated(|world| {
        let mut gateway = world.serve(BROKERED);
        let calls = ["/rotated", "/racing", "/withdrawn"].map(|path| {
            let gate = Gate::default();
            let held = gate.clone();
            world.upstream.on(path, move |exchange| {
                exchange.head(200, &[]);
                held.pass();
                exchange.write(format!("{SECRET}\n"));
                exchange.finish(&[]);
            });
            let mut call = gateway.sandbox().start(get("api.example.com", path));
            assert_eq!(call.head().0, 200);
            (call, gate)
        });
        let [(mut rotated, first_gate), (mut racing, second_gate), (mut withdrawn, third_gate)] = calls;
        let masked = format!("{}\n", mask(SECRET));
        for turn in 0..5 {
            world.write("secrets/github", format!("{ROTATED}{turn}"));
            assert!(gateway.hang_up());
        }
        first_gate.open();
        let (body, end) = rotated.rest();
        assert_eq!((String::from_utf8(body).unwrap(), end.is_some()), (masked.clone(), true));

        // Taking the secret away withdraws both calls that are left. An echo may just beat that, and is masked.
        assert!(gateway.reload(grant("allow: [{host: api.example.com}]").secrets("")));
        second_gate.open();
        let (body, end) = racing.rest();
        assert!(if end.is_some() { body == masked.as_bytes() } else { masked.as_bytes().starts_with(&body) });
        assert_eq!(withdrawn.rest(), (Vec::new(), None));
        third_gate.open();
    });
}

#[test]
fn x7_a_scan_that_fails_does_not_flush_what_it_held() {
    let text = format!("start\n{}", &SECRET[..10]);
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).and(encoder.flush()).unwrap();
    let unfinished = encoder.get_ref().clone();
    isolated(|world| {
        let gate = Gate::default();
        let held = gate.clone();
        world.upstream.on("/", move |exchange| {
            let fault = exchange.request.target.clone();
            exchange.head(200, if fault == "/?dies" { &[] } else { &["content-encoding: gzip"] });
            exchange.write(if fault == "/?dies" { text.as_bytes() } else { &unfinished });
            held.pass();
            match &*fault {
                "/?dies" => return exchange.abort(),
                "/?corrupt" => assert!(exchange.write([0xff; 32])),
                _ => {}
            }
            exchange.finish(&[]);
        });
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            for target in ["/?dies", "/?corrupt", "/?truncated"] {
                let mut call = sandbox.start(get(host, target));
                call.head();
                assert_eq!(call.read(6), "start\n", "{target}");
                gate.open();
                assert_eq!(call.rest(), (Vec::new(), None), "{target}");
            }
        });
    });
}

#[test]
fn x8_each_event_of_a_slow_stream_arrives_before_the_next_is_sent() {
    let events =
        ["event: delta\ndata: {\"text\": \"Hel\"}\n\n", "data: ghp_\n\n", ": ping\r\n\r\n", "{\"done\":true}\n"];
    isolated(|world| {
        let gate = Gate::default();
        let held = gate.clone();
        world.upstream.on("/", move |exchange| {
            let coded = exchange.request.target.ends_with("gzip");
            exchange
                .head(200, &["content-type: text/event-stream", "content-encoding: gzip"][..1 + usize::from(coded)]);
            let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
            for event in events {
                held.pass();
                encoder.write_all(event.as_bytes()).and(encoder.flush()).unwrap();
                exchange.write(if coded { std::mem::take(encoder.get_mut()) } else { event.into() });
            }
            held.pass();
            exchange.write(if coded { encoder.finish().unwrap() } else { Vec::new() });
            exchange.finish(&[]);
        });
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            for target in ["/", "/?gzip"] {
                let mut call = sandbox.start(get(host, target));
                assert_eq!(call.head().0, 200);
                for event in events {
                    gate.open();
                    assert_eq!(call.read(event.len()), event);
                }
                gate.open();
                assert!(call.rest().1.is_some());
            }
        });
    });
}

#[test]
fn x8_a_right_and_a_wrong_guess_are_released_alike() {
    isolated(|world| {
        let gate = Gate::default();
        let held = gate.clone();
        world.upstream.on("/", move |exchange| {
            let guess = exchange.request.headers.get("x-guess").unwrap().to_owned();
            exchange.head(200, &[]);
            exchange.write(format!("\n{guess}"));
            held.pass();
            exchange.write("\n");
            exchange.finish(&[]);
        });
        let gateway = world.serve(BROKERED);
        let connection = gateway.sandbox().open("api.example.com");
        let released_at_once = |guess: &str| {
            let mut call = connection.start(get("api.example.com", "/").header(&format!("x-guess: {guess}")));
            call.head();
            let Part::Data(early) = call.part() else { panic!("the reply ended early") };
            gate.open();
            assert_eq!([&early[..], &call.rest().0].concat(), format!("\n{guess}\n").as_bytes());
            early.len()
        };
        for length in 1..=14 {
            let wrong = format!("{}0", &SECRET[..length - 1]);
            assert_eq!(released_at_once(&SECRET[..length]), released_at_once(&wrong), "after {length} bytes");
        }
    });
}

#[test]
fn x1_a_secret_that_was_saved_with_a_blank_is_masked_without_it() {
    isolated(|world| {
        world.write("secrets/github", format!("{SECRET} \n"));
        world.upstream.on("/", |exchange| exchange.reply(200, &[], format!("[{SECRET}]")));
        let reply = world.serve(BROKERED).sandbox().send(request("GET api.example.com/").with_token());
        assert_eq!(reply.ok().text(), format!("[{}]", mask(SECRET)));
    });
}

#[test]
fn x3_a_url_with_the_secret_is_masked_inside_another_url() {
    isolated(|world| {
        world.upstream.on("/login", |exchange| {
            let location = format!("location: /signin?next={}", exchange.request.target.replace('%', "%25"));
            exchange.reply(302, &[&location], "");
        });
        let gateway = world.serve(tollkeep_conformance::grant(BROKERED).github("slots: ['query:key']"));
        let reply = gateway.sandbox().send("GET api.example.com/login?key=$GH_TOKEN");
        let masked = reply.headers.get("location").unwrap().strip_prefix("/signin?next=/login?key=REDACTED").unwrap();
        assert_eq!(masked.trim_matches('x'), "");
    });
}

#[test]
fn x7_a_reply_that_tls_never_closed_is_aborted_with_its_tail_held() {
    isolated(|world| {
        world.upstream.on("/", |exchange| {
            exchange.wire().send(format!("HTTP/1.0 200 OK\r\n\r\nstart {}", &SECRET[..SECRET.len() - 1]));
            exchange.hang_up();
        });
        let gateway = world.serve(BROKERED);
        let mut call = gateway.sandbox().start("GET api.example.com/");
        call.head();
        assert_eq!(call.rest(), (b"start ".to_vec(), None));
    });
}
