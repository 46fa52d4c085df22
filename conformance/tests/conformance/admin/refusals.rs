//! Bad calls. Each is told what is wrong, and changes nothing.

use serde_json::{Value, json};
use tollkeep_conformance::{PROXY, TRANSPARENT, grant, isolated};

use super::{A, B, Calls, direct, host, id, order, reach};

const CREATE: &str = "POST /v1/sandboxes";
const UPDATE: &str = "PATCH /v1/sandboxes/job";
const BAD_GRANT: &str = "422 invalid_grant grant";

/// Keys that spoil a create, a fork or an update alike.
fn bad_terms() -> Vec<(Value, &'static str)> {
    let labels: serde_json::Map<_, _> = (0..33).map(|number| (format!("k{number}"), json!(""))).collect();
    let rule = |rule: Value| json!({"grant": {"allow": [{"host": "b.example.com"}, rule]}});
    vec![
        (json!({"grnt": B}), "400 invalid grnt"),
        (json!({"grant": 7}), "400 invalid grant"),
        (json!({"grant": [B]}), "400 invalid grant"),
        (json!({"task": "two\nlines"}), "400 invalid task"),
        (json!({"task": "\u{202e}"}), "400 invalid task"),
        (json!({"task": "x".repeat(257)}), "400 invalid task"),
        (json!({"labels": ["a"]}), "400 invalid labels"),
        (json!({"labels": labels}), "400 invalid labels"),
        (json!({"labels": {"a b": "c"}}), "400 invalid labels.a b"),
        (json!({"labels": {"a": 1}}), "400 invalid labels.a"),
        (json!({"labels": {"a": "\u{1b}[2J"}}), "400 invalid labels.a"),
        (json!({"grant": "allow: [{host: b.example.com}"}), BAD_GRANT),
        (json!({"grant": {"version": 2, "allow": []}}), BAD_GRANT),
        (
            json!({"grant": {"allow": [], "secrets": {"own": {"from": "env:HOME", "hosts": ["b.example.com"]}}}}),
            BAD_GRANT,
        ),
        (json!({"grant": {"allow": [], "network": {"private": {"b.example.com": "10.0.0.0/8"}}}}), BAD_GRANT),
        (rule(json!({"host": "b.example.com", "methds": ["GET"]})), BAD_GRANT),
        (rule(json!({"host": "*.com"})), BAD_GRANT),
        (rule(json!({"host": "api.example.com", "secret": "undefined"})), BAD_GRANT),
        (rule(json!({"host": "b.example.com", "secret": "github"})), BAD_GRANT),
        (rule(json!({"preset": "../etc/preset.yaml"})), BAD_GRANT),
    ]
}

/// Attachments that no call may have.
fn bad_places() -> Vec<(Value, &'static str)> {
    vec![
        (json!({}), "400 invalid attach"),
        (json!("127.0.0.1:3130"), "400 invalid attach"),
        (json!({"proxy": "127.0.0.1:3130", "transparent": "127.0.0.1:3131"}), "400 invalid attach"),
        (json!({"prxy": "127.0.0.1:3130"}), "400 invalid attach.prxy"),
        (json!({"proxy": "3130"}), "400 invalid attach.proxy"),
        (json!({"proxy": "127.0.0.1:3130", "password": "short"}), "400 invalid attach.password"),
        (json!({"transparent": "127.0.0.1:3130", "password": "0123456789abcdef"}), "400 invalid attach.password"),
        (json!({"netns": "relative"}), "400 invalid attach.netns"),
        (json!({"vsock_cid": -1}), "400 invalid attach.vsock_cid"),
        (json!({"netns": "/no/such/namespace"}), "422 attach_failed attach"),
        (json!({"proxy": "127.0.0.1:8443"}), "422 attach_failed attach"),
        (json!({"proxy": PROXY}), "409 attach_taken attach"),
        (json!({"transparent": TRANSPARENT}), "409 attach_taken attach"),
    ]
}

fn bad_calls(taken_id: &str) -> Vec<(&'static str, String, &'static str)> {
    let mut calls = Vec::new();
    for line in [CREATE, "POST /v1/sandboxes/job/fork"] {
        let names = ["", "-a", "a/b", "ä", &"x".repeat(64), taken_id];
        let names = names.map(|name| (json!({"name": name}), "400 invalid name"));
        let places = bad_places().into_iter().map(|(attach, how)| (json!({"attach": attach}), how));
        let others =
            [(json!({"name": "job"}), "409 name_taken name"), (json!({"tenant": "a b"}), "400 invalid tenant")];
        let spoilers = bad_terms().into_iter().chain(names).chain(places).chain(others);
        calls.extend(spoilers.map(|(keys, how)| (line, order("new", B, keys).to_string(), how)));
    }
    for (mut keys, how) in bad_terms() {
        keys.as_object_mut().unwrap().entry("grant").or_insert(B.into());
        calls.push((UPDATE, keys.to_string(), how));
    }
    let resume = |(attach, how)| ("POST /v1/sandboxes/job/resume", json!({"attach": attach}).to_string(), how);
    calls.extend(bad_places().into_iter().map(resume));

    let (valid, change) = (order("new", B, Value::Null).to_string(), json!({"grant": B}).to_string());
    // Small as it is sent, but not once it is laid out.
    let deep = format!(r#"{{"grant": {{"allow": {}{}0{}}}}}"#, "[".repeat(100), "0,".repeat(200_000), "]".repeat(100));
    let others = [
        (CREATE, "", "400 invalid name"),
        (CREATE, r#"{"name": "new"}"#, "400 invalid attach"),
        (CREATE, r#"{"name": "new", "name": "other"}"#, "400 invalid name"),
        (CREATE, r#"{"name": "new", "attach": ["127.0.0.1:3130"]}"#, "400 invalid attach"),
        (CREATE, "name: new", "400 invalid body"),
        (CREATE, "[]", "400 invalid body"),
        (CREATE, &format!("{valid}{valid}"), "400 invalid body"),
        ("POST /v1/sandboxes?tenant=team", &valid, "400 invalid tenant"),
        ("POST /v1/sandboxes/nobody/fork", &valid, "404 not_found sandbox"),
        (UPDATE, r#"{"grant": {"allow": [], "allow": [{"host": "b.example.com"}]}}"#, BAD_GRANT),
        (UPDATE, r#"{"task": "new", "revision": 2}"#, "409 stale_revision revision"),
        (UPDATE, r#"{"task": "new", "revision": "1"}"#, "400 invalid revision"),
        (UPDATE, r#"{"name": "new"}"#, "400 invalid name"),
        (UPDATE, r#"{"tenant": "team"}"#, "409 wrong_state tenant"),
        (UPDATE, &deep, "400 invalid grant"),
        (UPDATE, &format!("{change}{}", " ".repeat(4 << 20)), "413 too_large body"),
        ("PATCH /v1/sandboxes/job?tenant=team", &change, "404 not_found sandbox"),
        ("PATCH /v1/sandboxes/job?revision=7", &change, "400 invalid revision"),
        ("PATCH /v1/sandboxes/proxied", &change, "409 wrong_state"),
        ("DELETE /v1/sandboxes/proxied", "", "409 wrong_state"),
        ("DELETE /v1/sandboxes/job", r#"{"revision": 7}"#, "400 invalid revision"),
        ("POST /v1/sandboxes/job/pause", r#"{"revision": 7}"#, "400 invalid revision"),
        ("DELETE /v1/sandboxes/%ff", "", "400 invalid sandbox"),
        ("DELETE /v1/sandboxes", "", "405 wrong_method"),
        ("GET /v1/sandboxes/job/pause", "", "405 wrong_method"),
        ("GET /v2/sandboxes", "", "404 not_found"),
        ("GET /v1/sandboxes/nobody/events", "", "404 not_found sandbox"),
        ("GET /v1/sandboxes?tennant=team", "", "400 invalid tennant"),
        ("GET /v1/sandboxes?task=a&task=b", "", "400 invalid task"),
        ("GET /v1/sandboxes?label=a", "", "400 invalid label"),
        ("GET /v1/sandboxes?state=gone", "", "400 invalid state"),
        ("GET /v1/sandboxes?limit=0", "", "400 invalid limit"),
        ("GET /v1/sandboxes?limit=1001", "", "400 invalid limit"),
    ];
    calls.extend(others.map(|(line, body, how)| (line, body.to_owned(), how)));
    calls
}

#[test]
fn i6_a_bad_call_names_its_field_and_changes_nothing() {
    isolated(|world| {
        world.write("etc/preset.yaml", "version: 1\npreset: own\nallow: [{host: b.example.com}]");
        let (mut gateway, admin) = (world.serve(grant(A)), world.admin());
        let sandbox = admin.create_with("job", A, direct());
        let open = sandbox.open("a.example.com");
        let everything = || [admin.get("/v1/sandboxes"), admin.show("job"), admin.show("job/env")];
        let before = everything();
        for (line, body, how) in bad_calls(id(&before[1])) {
            eprintln!("{line} {body:.200}");
            let detail = admin.call(line, &body).refused(how);
            assert!(detail.len() > 20 && !detail.contains(['\u{1b}', '\u{202e}']), "{detail}");
            assert_eq!(everything(), before);
        }
        open.send("GET a.example.com/").ok();
        assert_eq!(reach(world, &sandbox), "a");

        // No refusal has kept the name or the port.
        assert_eq!(reach(world, &admin.create_with("new", B, json!({"attach": {"proxy": "127.0.0.1:3130"}}))), "b");
        gateway.stop();
        assert_eq!(gateway.audit.matching(&[("entity.type", "sandbox")]).len(), 3 + 2, "fixed, and made");
    });
}

#[test]
fn a_refusal_of_a_grant_shows_each_line_at_fault() {
    isolated(|world| {
        let (_gateway, admin) = (world.serve(host("")), world.admin());
        let spoilt = "allow:\n  - {host: '*.com'}\n  - {host: a.example.com}\n  - {host: b.example.com, methds: GET}";
        let detail = admin.call(CREATE, order("job", spoilt, Value::Null)).refused(BAD_GRANT);
        assert!(["grant:2:", "grant:4:", "methods"].iter().all(|text| detail.contains(text)), "{detail}");
    });
}
