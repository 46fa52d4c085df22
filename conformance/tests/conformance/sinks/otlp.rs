//! OTLP logs and spans. The second tier reads them with OpenTelemetry's own definitions.

use tollkeep_conformance::{isolated, request};

use super::*;

const LOGS: &str = "type: otlp_logs, url: 'https://siem.example.com'";
const PROTOBUF: &str = "content-type: application/x-protobuf";

/// The bytes of each field at `path`, through nested messages.
fn at<'a>(mut message: &'a [u8], path: &[u64]) -> Vec<&'a [u8]> {
    let Some((field, deeper)) = path.split_first() else { return vec![message] };
    let length = |bytes: &[u8]| bytes.iter().position(|byte| *byte < 0x80).unwrap() + 1;
    let varint = |bytes: &mut &[u8]| {
        let digits = bytes.split_off(..length(bytes)).unwrap();
        digits.iter().rev().fold(0, |value, digit| value << 7 | u64::from(digit & 0x7f))
    };
    let mut found = Vec::new();
    while !message.is_empty() {
        let tag = varint(&mut message);
        let size = match tag & 7 {
            0 => length(message),
            1 => 8,
            2 => varint(&mut message) as usize,
            other => panic!("the wire type {other}"),
        };
        let value = message.split_off(..size).unwrap();
        if tag >> 3 == *field {
            found.extend(at(value, deeper));
        }
    }
    found
}

fn bodies(exchange: &mut Exchange) -> Vec<String> {
    at(&body(exchange), &[1, 2, 2, 5, 1]).into_iter().map(|line| String::from_utf8(line.into()).unwrap()).collect()
}

#[test]
fn bad_data_is_narrowed_to_its_record_unless_everything_is_called_bad() {
    isolated(|world| {
        let (store, inner) = Store::pair();
        world.upstream.on("/v1/logs", move |exchange| match bodies(exchange) {
            _ if inner.is_down() => exchange.reply(400, &[], "Client sent an HTTP request to an HTTPS server."),
            lines if lines.iter().any(|line| has_path(line, "bad")) => {
                exchange.reply(400, &[PROTOBUF], "\x12\x07too old")
            }
            lines => {
                inner.keep(lines);
                exchange.reply(200, &[PROTOBUF], "");
            }
        });
        store.set_down(true);
        let keys = format!("{LOGS}, token: 'file:../secrets/sink', inject: {{header: x-key, value: 'k={{secret}}'}}");
        let mut gateway = world.serve(with_sink(world, &keys));
        visit(&gateway, ["a", "b", "bad", "c"]);
        await_failure();
        store.set_down(false);
        gateway
            .stop()
            .says("400 Bad Request: Client sent an HTTP request")
            .says("(1 so far): it answered 400 Bad Request: too old");
        assert_eq!(store.all(), lines_but(&gateway.audit, "bad"));
        let headers = world.upstream.last().headers;
        assert_eq!([headers.get("x-key"), headers.get("authorization")], [Some(&*format!("k={ROTATED}")), None]);
    });
}

#[test]
fn a10_a_200_that_is_not_otlp_delivers_nothing() {
    isolated(|world| {
        let (store, inner) = Store::pair();
        world.upstream.on("/v1/logs", move |exchange| {
            let (lines, json) = (bodies(exchange), ["content-type: application/json"]);
            if inner.is_down() {
                return exchange.reply(200, &json, r#"{"error":"unknown route"}"#);
            }
            inner.keep(lines);
            exchange.reply(200, &json, "{}");
        });
        store.set_down(true);
        let mut gateway = world.serve(with_sink(world, LOGS));
        visit(&gateway, ["a"]);
        await_failure();
        store.set_down(false);
        store.await_path("a");
        gateway.stop().says("siem.example.com:443 answered 200 OK, but not in OTLP. Check its `url`");
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}

#[test]
fn a_partial_success_is_counted_and_not_sent_again() {
    isolated(|world| {
        let (store, inner) = Store::pair();
        world.upstream.on("/own/path", move |exchange| {
            let lines = bodies(exchange);
            // A message with a count of 0 is only a warning.
            let count = if lines.iter().any(|line| has_path(line, "bad")) { '\x01' } else { '\0' };
            inner.keep(lines);
            exchange.reply(200, &[PROTOBUF], format!("\x0a\x08\x08{count}\x12\x04long"));
        });
        let mut gateway = world.serve(with_sink(world, "type: otlp_logs, url: 'http://siem.example.com/own/path'"));
        visit(&gateway, ["good"]);
        store.await_path("good");
        visit(&gateway, ["bad"]);
        await_metric(r#"records_total{sink="siem",outcome="refused"} 1"#);
        gateway.stop().says("(1 so far): long");
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}

#[test]
fn spans_join_the_callers_trace_and_follow_its_sampling() {
    isolated(|world| {
        let exports = Arc::new(Mutex::new(Vec::new()));
        for path in ["/v1/traces", "/traced", "/v1/logs"] {
            let exports = exports.clone();
            world.upstream.on(path, move |exchange| {
                let body = body(exchange);
                exports.lock().unwrap().extend(at(&body, &[1, 2, 2]).into_iter().map(|item| (path, item.to_vec())));
                exchange.reply(200, &[PROTOBUF], "");
            });
        }
        let all = "type: otlp_spans, url: 'https://siem.example.com/'";
        let traced = "type: otlp_spans, url: 'https://siem.example.com/traced', spans: traced";
        let sinks = format!("sinks: {{all: {{{all}}}, traced: {{{traced}}}, logs: {{{LOGS}}}}}");
        let mut gateway = world.serve(with_audit(world, &sinks));
        let send = |line, flags| {
            let header = format!("traceparent: 00-{}-{}-{flags}", "0a".repeat(16), "0b".repeat(8));
            gateway.sandbox().send(request(line).with_token().header(&header))
        };
        send("POST api.example.com/sampled", "01").ok();
        send("GET api.example.com/unsampled", "00").ok();
        gateway.sandbox().send("DELETE evil.org/untraced").denied("no_rule");
        gateway.stop();

        let exports = exports.lock().unwrap();
        let of =
            |wanted| exports.iter().filter(|(path, _)| *path == wanted).map(|(_, item)| &item[..]).collect::<Vec<_>>();
        let [sampled, untraced] = of("/v1/traces")[..] else { panic!("{exports:?}") };
        assert_eq!(of("/traced"), [sampled]);
        let attribute = |span, key: &str| {
            let pair = at(span, &[9]).into_iter().find(|pair| at(pair, &[1]) == [key.as_bytes()]).unwrap();
            String::from_utf8_lossy(at(pair, &[2])[0]).into_owned()
        };
        assert_eq!([1, 4, 5].map(|field| at(sampled, &[field]).concat()), [&[0x0a; 16][..], &[0x0b; 8], b"POST"]);
        assert!(at(sampled, &[15]).is_empty() && attribute(sampled, "tollkeep.secrets").ends_with("github"));
        let [start, end] = [7, 8].map(|field| u64::from_le_bytes(at(sampled, &[field])[0].try_into().unwrap()));
        let record = gateway.audit.find(&[("http_request.url.path", "/sampled")]);
        record.has(&[("unmapped.start_us", &(start / 1000).to_string())]);
        record.has(&[("unmapped.duration_us", &((end - start) / 1000).to_string())]);
        assert!(at(untraced, &[4]).is_empty() && at(untraced, &[1]) != at(sampled, &[1]));
        assert_eq!(at(untraced, &[15, 3]), [[2]]);
        assert!(attribute(untraced, "error.type").ends_with("no_rule"));

        let is_sampled = |log: &&[u8]| has_path(&String::from_utf8_lossy(at(log, &[5, 1])[0]), "sampled");
        let log = of("/v1/logs").into_iter().find(is_sampled).unwrap();
        assert_eq!([at(log, &[9]), at(log, &[10])], [at(sampled, &[1]), at(sampled, &[2])]);
    });
}

#[test]
fn a10_a_bad_record_does_not_block_a_receiver_that_answers_an_empty_request_with_422() {
    isolated(|world| {
        let (store, inner) = Store::pair();
        world.upstream.on("/v1/logs", move |exchange| match bodies(exchange) {
            lines if lines.is_empty() => exchange.reply(422, &[], "at least one valid stream is required"),
            lines if lines.iter().any(|line| has_path(line, "bad")) => exchange.reply(400, &[], "line too long"),
            lines => {
                inner.keep(lines);
                exchange.reply(200, &[PROTOBUF], "");
            }
        });
        let mut gateway = world.serve(with_sink(world, LOGS));
        visit(&gateway, ["a", "bad", "b"]);
        store.await_path("b");
        gateway.stop().says("(1 so far): it answered 400 Bad Request: line too long");
        assert_eq!(store.all(), lines_but(&gateway.audit, "bad"));
    });
}
