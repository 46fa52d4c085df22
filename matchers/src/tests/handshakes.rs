//! A WebSocket handshake, which an upstream may treat as a plain GET.

use super::*;
use crate::protocol::Protocol;

const UPGRADE: &str = "connection: upgrade\nupgrade: websocket\nsec-websocket-version: 13\nsec-websocket-key: a";

#[test]
fn it_meets_the_deny_rules_that_the_same_get_would() {
    for (keys, get, expected) in [
        ("git: {repo: acme/secrets, fetch: true}", "GET /acme/secrets.git/objects/pack/pack-1.pack", DENIED),
        ("git: {repo: acme/secrets, fetch: true}", "GET /live", ALLOWED),
        ("grpc: {method: Export}", "GET /a.Orders/Export", DENIED),
        ("body: {$.action: wipe}", "GET /live?action=wipe", AMBIGUOUS),
        ("body: {$.action: wipe}", "GET /live", ALLOWED),
    ] {
        let text = format!("{{allow: [{{host: api.test, websocket: allow}}], deny: [{{host: api.test, {keys}}}]}}");
        expect(&text, &[(get, expected), (&format!("{get}\n{UPGRADE}"), expected)]);
    }
}

#[test]
fn one_that_could_open_an_mcp_stream_has_its_reply_read() {
    let grant = grant("{allow: [{host: api.test, websocket: allow}], deny: [{host: api.test, mcp: {tool: a}}]}");
    let permit = decide(&grant, &format!("GET /mcp\naccept: text/event-stream\n{UPGRADE}")).unwrap();
    assert_eq!(permit.protocols, [Protocol::Mcp]);
}

#[test]
fn a_rule_for_messages_grants_no_other_reply() {
    let rule = |keys: &str| format!("{{host: api.test, websocket: allow, {keys}}}");
    for (rules, is_only_to_upgrade) in [
        (vec!["jsonrpc: {}"], true),
        (vec!["body: {$.a: 1}"], true),
        (vec!["path: /ws"], false),
        (vec!["path: /ws", "body: {$.a: 1}"], false),
        (vec!["path: /ws", "body: {$.a: 1}, foreign_credentials: allow"], true),
    ] {
        let text = format!("allow: [{}]", rules.into_iter().map(rule).collect::<Vec<_>>().join(", "));
        let permit = decide(&grant(&text), &format!("GET /ws\n{UPGRADE}")).unwrap();
        assert_eq!(permit.is_only_to_upgrade(), is_only_to_upgrade, "{text}");
    }
}
