//! A5 and A6: what is still open, and what changes. Also what a span needs of a record.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;
use tollkeep_conformance::{
    Call, Event, Gate, Gateway, ROTATED, SECRET, SHARED, Version, Wire, World, eventually, grant, isolated,
    network::PUBLIC, request,
};

use crate::common::{BROKERED, OPEN, get};

const STREAMS: &str = "
    allow:
      - {id: api, host: api.example.com, secret: github}
      - {id: database, host: db.example.com, port: 5432, tunnel: tcp}";

/// A reply that has brought 5 bytes and ends when `end` opens, and a tunnel that has carried 4 each way.
fn open_streams(world: &World, gateway: &Gateway<'_>, end: &Gate) -> (Call, Wire) {
    let end = end.clone();
    world.upstream.on("/stream", move |exchange| {
        exchange.head(200, &["content-type: text/event-stream"]);
        exchange.write("tick\n");
        end.pass_whenever();
        exchange.finish(&[]);
    });
    world.upstream.on_port(5432, |wire| {
        while let Some(word) = wire.read(4) {
            wire.send(word);
        }
    });
    let sandbox = gateway.sandbox();
    let (mut call, tunnel) = (sandbox.start(get("api.example.com", "/stream")), sandbox.dial("db.example.com", 5432));
    assert_eq!((call.head().0, &*call.read(5)), (200, "tick\n"));
    tunnel.send("ping");
    assert_eq!(tunnel.read(4).as_deref(), Some(&b"ping"[..]));
    (call, tunnel)
}

/// Waits for the record of what is open under `rule`.
fn open_record(gateway: &Gateway<'_>, rule: &str) -> Event {
    let is_it = |event: &Event| event.get("firewall_rule.name") == rule;
    eventually("a record of what is open", || gateway.audit.open().into_iter().find(is_it))
}

#[test]
fn a5_what_a_crash_cuts_short_is_on_record() {
    isolated(|world| {
        let mut gateway = world.serve(STREAMS);
        let _streams = open_streams(world, &gateway, &Gate::default());
        let [stream, tunnel] = ["api", "database"].map(|rule| open_record(&gateway, rule));
        gateway.process.signal(Signal::SIGKILL);
        gateway.process.wait();

        assert!(gateway.audit.decisions().is_empty(), "neither has ended");
        for record in [&stream, &tunnel] {
            record.has(&[("unmapped.sandbox", "proxied"), ("dst_endpoint.ip", PUBLIC), ("status_id", "0")]);
            assert!(record.0["duration"].as_u64().unwrap() >= 2000, "{record:?}");
        }
        stream.has(&[
            ("http_request.url.path", "/stream"),
            ("http_response.code", "200"),
            ("unmapped.secrets", r#"["github"]"#),
            ("traffic.bytes_in", "5"),
        ]);
        tunnel.has(&[
            ("type_uid", "400101"),
            ("unmapped.tunnel", "tcp"),
            ("traffic", r#"{"bytes_in":4,"bytes_out":4}"#),
        ]);
    });
}

#[test]
fn a5_what_was_open_gets_one_last_record_under_its_own_id() {
    isolated(|world| {
        let (mut gateway, end) = (world.serve(STREAMS), Gate::default());
        let (mut call, tunnel) = open_streams(world, &gateway, &end);
        let open = ["api", "database"].map(|rule| open_record(&gateway, rule));
        end.open();
        assert!(call.rest().1.is_some());
        tunnel.half_close();
        tunnel.read_to_end();
        gateway.stop();

        assert_eq!((gateway.audit.open().len(), gateway.audit.decisions().len()), (2, 2), "{}", gateway.audit.text());
        for record in open {
            let last = gateway.audit.find(&[("metadata.uid", &record.get("metadata.correlation_uid"))]);
            last.has(&[("status_id", "1"), ("firewall_rule.name", &record.get("firewall_rule.name"))]);
        }
    });
}

#[test]
fn a5_a_request_with_no_reply_yet_is_on_record() {
    isolated(|world| {
        world.upstream.on("/mute", |exchange| drop(exchange.wire().read_to_end()));
        let gateway = world.serve(STREAMS);
        let _call = gateway.sandbox().speaking(Version::Http2).start(get("api.example.com", "/mute"));
        open_record(&gateway, "api").has(&[("unmapped.secrets.0", "github"), ("http_response", "")]);
    });
}

#[test]
fn a6_a_secrets_fetch_failure_and_rotation_are_recorded_by_name() {
    isolated(|world| {
        let mut gateway = world.serve(BROKERED);
        let sandbox = gateway.sandbox();
        let until = |what: &str, status, value: &str| {
            eventually(what, || {
                let is_so = sandbox.send(get("api.example.com", "/")).status == status;
                (is_so && world.upstream.last().headers.get("authorization").unwrap().ends_with(value)).then_some(())
            });
        };
        until("the first value", 200, SECRET);
        fs::rename(world.write("secrets/next", ROTATED), world.path("secrets/github")).unwrap();
        until("the new value", 200, ROTATED);
        fs::remove_file(world.path("secrets/github")).unwrap();
        eventually("the failure", || sandbox.send(get("api.example.com", "/")).denial().map(drop));
        gateway.stop();

        let records = gateway.audit.matching(&[("entity.type", "secret")]);
        let steps: Vec<_> =
            records.iter().map(|it| format!("{} {}", it.get("unmapped.change"), it.get("status_id"))).collect();
        assert_eq!(steps[..3], ["secret_fetch 1", "secret_rotate 1", "secret_fetch 2"], "{records:#?}");
        assert!(records[2].get("status_detail").contains("cannot be read"), "{records:#?}");
        for record in records {
            record.has(&[("entity.name", "github"), ("unmapped.secrets", r#"["github"]"#), ("unmapped.sandbox", "-")]);
        }
    });
}

#[test]
fn a6_a_reload_records_itself_and_each_grant_that_it_changed() {
    isolated(|world| {
        let mut gateway = world.serve(OPEN);
        assert!(gateway.reload(OPEN) && gateway.reload(BROKERED));
        assert!(!gateway.reload("allow: [{host: PRIVATE, unheard_of: 1}]"));
        gateway.stop();

        let reloads = gateway.audit.matching(&[("unmapped.change", "reload")]);
        assert_eq!(reloads.iter().map(|event| event.get("status_id")).collect::<Vec<_>>(), ["1", "1", "2"]);
        let life = gateway.audit.matching(&[("entity.name", "proxied")]);
        let [created, updated] = &life[..] else { panic!("{life:#?}") };
        created.has(&[("unmapped.change", "create"), ("policy.version", "1"), ("entity.data.allow.0.id", "open")]);
        updated.has(&[
            ("unmapped.change", "update"),
            ("policy.version", "2"),
            ("entity.data.allow.0.secret.0", "github"),
        ]);
        assert_ne!(created.get("policy.uid"), updated.get("policy.uid"));
        assert!(!gateway.audit.text().contains("PRIVATE"));
    });
}

#[test]
fn a2_a_grants_outline_quotes_no_value_that_a_rule_tests() {
    isolated(|world| {
        let mut gateway = world.serve(grant("").sandboxes(""));
        let keys =
            "allow: [{id: r, host: api.example.com, path: /x, query: {sig: PRIVATE}, headers: {x-key: PRIVATE}}]";
        let order = json!({"name": "job", "task": "<b>", "grant": keys, "attach": {"proxy": SHARED}});
        world.admin().call("POST /v1/sandboxes", order).is(201);
        gateway.stop();
        let created = gateway.audit.find(&[("unmapped.change", "create")]);
        created.has(&[("entity.data.allow.0.id", "r"), ("entity.data.allow.0.more", r#"["headers","query"]"#)]);
        assert!(!gateway.audit.text().contains("PRIVATE") && !gateway.audit.text().contains('<'));
    });
}

#[test]
fn a6_a_grant_too_large_to_outline_is_still_named() {
    isolated(|world| {
        let gateway = world.serve(grant("").sandboxes(""));
        for (name, count) in [("usual", 50), ("large", 500)] {
            let rules: Vec<_> = (0..count).map(|at| json!({"host": format!("host-{at}.example.com")})).collect();
            let order = json!({"name": name, "grant": {"allow": rules}, "attach": {"proxy": SHARED}});
            world.admin().call("POST /v1/sandboxes", order).is(201);
            let created = gateway.audit.find(&[("entity.name", name)]);
            assert_eq!(created.0["entity"]["data"]["allow"].as_array().map(Vec::len), (count == 50).then_some(50));
            assert_eq!(created.get("policy.uid").len(), 64);
        }
    });
}

#[test]
fn a_valid_traceparent_is_kept_and_passed_on_as_it_came() {
    const ID: &str = "0af7651916cd43dd8448eb211c80319c";
    isolated(|world| {
        let mut gateway = world.serve(OPEN);
        let good = format!("00-{ID}-00000000000000b7-01");
        for (path, value) in [("/good", &*good), ("/bad", "00-PRIVATE")] {
            let traced = request(&format!("GET a.example.com{path}")).header(&format!("traceparent: {value}"));
            gateway.sandbox().send(traced).ok();
            assert_eq!(world.upstream.last().headers.get("traceparent"), Some(value));
        }
        gateway
            .sandbox()
            .send(request("GET evil.org/refused").header(&format!("traceparent: {good}")))
            .denied("no_rule");
        gateway.stop();

        let event = |path| gateway.audit.find(&[("http_request.url.path", path)]);
        for event in ["/good", "/refused"].map(event) {
            assert_eq!(event.0["unmapped"]["trace"], json!({"id": ID, "parent": "00000000000000b7", "flags": 1}));
            let [start, duration] = ["start_us", "duration_us"].map(|key| event.0["unmapped"][key].as_u64().unwrap());
            assert_eq!(event.0["time"], (start + duration) / 1000);
        }
        event("/bad").has(&[("unmapped.trace", "")]);
    });
}
