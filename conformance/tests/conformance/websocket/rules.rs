//! Each message that goes up is judged, by the same rules as a request.

use serde_json::{Value, json};
use tollkeep_conformance::{SECRET, grant, isolated, mask};

use super::{BINARY, Heard, LAST, Socket, TEXT, upgrade};

fn call(id: u32, method: &str) -> String {
    json!({"jsonrpc": "2.0", "id": id, "method": method}).to_string()
}

#[test]
fn b9_each_json_rpc_message_is_judged() {
    let keys = "
        allow:
          - {id: read, host: api.example.com, path: /live, websocket: allow, jsonrpc: {method: 'get_*'}, secret: github}
          - {id: public, host: api.example.com, path: /live, websocket: allow, jsonrpc: {method: version}}
        deny:
          - {id: keys, host: api.example.com, methods: [POST], jsonrpc: {method: get_keys}}";
    isolated(|world| {
        let (heard, gateway) = (Heard::echo(world), world.serve(keys));
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live").with_token());
        for (method, code) in [("drop", "no_rule"), ("get_keys", "denied_by_rule"), ("version", "secret_not_granted")] {
            let text = call(7, method);
            socket.send(1, &text[..20]);
            socket.send(LAST, &text[20..]);
            let answer: Value = serde_json::from_str(&socket.text(TEXT)).unwrap();
            assert_eq!((&answer["id"], &answer["error"]["data"]["code"]), (&json!(7), &json!(code)));
            let id = answer["error"]["data"]["request_id"].as_str().unwrap();
            let event = gateway.audit.find(&[("metadata.uid", id)]);
            event.has(&[("status_code", code), ("action_id", "2"), ("unmapped.actions.0.name", method)]);
        }
        socket.send(BINARY, call(8, "drop"));
        assert!(socket.text(TEXT).contains("no_rule"));
        assert_eq!(socket.ask(call(9, "get_block")), call(9, "get_block"));
        socket.send(TEXT, r#"{"jsonrpc": "2.0", "method": "drop"}"#);
        socket.send(TEXT, call(10, "get_block"));
        assert!(socket.closed(1008).contains("no_rule"));
        assert_eq!(heard.take(), [call(9, "get_block")]);

        let connection = gateway.audit.find(&[("http_response.code", "101")]).get("metadata.uid");
        let allowed = gateway.audit.find(&[("unmapped.actions.0.name", "get_block")]);
        allowed.has(&[("action_id", "1"), ("firewall_rule.name", "read"), ("unmapped.websocket", &connection)]);
        let anonymous = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
        assert_eq!(anonymous.ask(call(1, "version")), call(1, "version"));
    });
}

#[test]
fn b9_a_message_gets_one_decision_however_it_is_framed() {
    isolated(|world| {
        let heard = Heard::echo(world);
        let gateway = world.serve("allow: [{host: api.example.com, websocket: allow, jsonrpc: {method: read}}]");
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
        let (allowed, refused) = (call(1, "read"), call(1, "wipe"));
        for (kind, at) in [TEXT, BINARY].into_iter().flat_map(|kind| (0..=allowed.len()).map(move |at| (kind, at))) {
            for text in [&refused, &allowed] {
                socket.send(kind & !LAST, &text[..at]);
                socket.send(0, "");
                socket.send(LAST, &text[at..]);
            }
            assert!(socket.text(TEXT).contains("no_rule"));
            assert_eq!(socket.text(kind), allowed);
            assert_eq!(heard.take(), [&*allowed]);
        }
    });
}

#[test]
fn b9_graphql_over_a_websocket_meets_the_same_rules() {
    let keys = "
        allow:
          - host: api.example.com
            path: /live
            websocket: allow
            secret: github
            graphql: {operation: subscription, field: builds, args: {$.project: app}}";
    isolated(|world| {
        let heard = Heard::echo(world);
        let gateway = world.serve(grant(keys).github("slots: ['websocket:$.payload.token']"));
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
        let init = |token: &str| json!({"type": "connection_init", "payload": {"token": token}}).to_string();
        assert_eq!(socket.ask(init(gateway.sandbox().token())), init(&mask(SECRET)));
        let message =
            |kind: &str, query: &str| json!({"id": "1", "type": kind, "payload": {"query": query}}).to_string();
        for kind in ["subscribe", "start"] {
            for query in [r#"subscription { builds(project: "other") { id } }"#, "mutation { builds: wipe }"] {
                let answer: Value = serde_json::from_str(&socket.ask(message(kind, query))).unwrap();
                assert_eq!((&answer["type"], &answer["id"]), (&json!("error"), &json!("1")));
                assert!(answer["payload"].to_string().contains("no_rule"), "{answer}");
            }
        }
        let allowed = message("subscribe", r#"subscription { builds(project: "app") { id } }"#);
        assert_eq!(socket.ask(&allowed), allowed);
        assert_eq!(heard.take(), [init(SECRET), allowed]);
        gateway.audit.find(&[("unmapped.actions.0.name", "wipe"), ("status_code", "no_rule")]);
        gateway.audit.find(&[("unmapped.actions.0.name", "builds"), ("action_id", "1")]);
    });
}

#[test]
fn b11_an_id_in_a_message_is_held_to_its_repository() {
    let keys = "
        allow:
          - host: api.example.com
            path: /live
            websocket: allow
            secret: github
            graphql: {operation: mutation, field: comment, args: {$.id: {github_repo: acme/app}}}";
    isolated(|world| {
        let (heard, gateway) = (Heard::echo(world), world.serve(keys));
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live").with_token());
        let comment = |id: &str, repository: &str| {
            let node = json!({"__typename": "Issue", "repository": {"nameWithOwner": repository}});
            let nodes = json!({"data": {"nodes": [node]}}).to_string();
            world.upstream.on("/live", move |exchange| {
                exchange.read_body();
                exchange.reply(200, &[], &nodes);
            });
            let query = format!("mutation {{ comment(id: {id:?}) }}");
            json!({"id": "1", "type": "subscribe", "payload": {"query": query}}).to_string()
        };
        assert!(socket.ask(comment("I_theirs", "acme/other")).contains("no_rule"));
        let ours = comment("I_ours", "acme/app");
        assert_eq!(socket.ask(&ours), ours);
        assert_eq!(heard.take(), [ours]);
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("Bearer {SECRET}")));
    });
}

#[test]
fn b9_a_body_rule_judges_each_message_under_the_grant_of_the_moment() {
    let keys = |op| format!("allow: [{{host: api.example.com, websocket: allow, body: {{$.op: {op}}}}}]");
    isolated(|world| {
        let (heard, mut gateway) = (Heard::echo(world), world.serve(&*keys("[read, write]")));
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
        socket.ask(r#"{"op":"write"}"#);
        assert!(gateway.reload(&*keys("read")));
        socket.ask(r#"{"op":"read"}"#);
        socket.send(TEXT, r#"{"op":"write"}"#);
        assert!(socket.closed(1008).contains("no_rule"));
        for unclear in [r#"{"op":"write","op":"read"}"#, "read"] {
            let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
            socket.send(TEXT, unclear);
            assert!(socket.closed(1008).contains("ambiguous_request"));
        }
        assert_eq!(heard.take(), [r#"{"op":"write"}"#, r#"{"op":"read"}"#]);
    });
}

#[test]
fn b6_a_handshake_opens_no_unread_mcp_stream() {
    let keys = "
        allow: [{host: api.example.com, websocket: allow}]
        deny: [{host: api.example.com, mcp: {tool: hidden}}]";
    isolated(|world| {
        let list = json!({"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "hidden"}, {"name": "shown"}]}});
        let event = format!("data: {list}\n\n");
        world.upstream.on("/mcp", move |exchange| exchange.reply(200, &["content-type: text/event-stream"], &event));
        let gateway = world.serve(keys);
        let handshake = upgrade("api.example.com/mcp").header("accept: text/event-stream");
        let text = gateway.sandbox().send(handshake).ok().text();
        assert!(text.contains("shown") && !text.contains("hidden"), "{text}");
    });
}

#[test]
fn d14_an_observed_socket_is_learned_with_its_calls() {
    isolated(|world| {
        let heard = Heard::echo(world);
        let call = |method| json!({"jsonrpc": "2.0", "id": 1, "method": method}).to_string();
        let mut gateway = world.run("deny: [{jsonrpc: {method: never}}]").flags(&["--observe"]).start();
        let socket = Socket::open(&gateway.sandbox(), upgrade("other.example.com/live"));
        assert_eq!(socket.ask(call("watch")), call("watch"));
        assert!(socket.ask(call("never")).contains("denied_by_rule"));
        gateway.stop();

        let learned = world.tollkeep(&["learn", "../logs/run.jsonl"]).exits(0).stdout;
        let gateway = world.run(&*learned.replace("version: 1\n", "")).start();
        let socket = Socket::open(&gateway.sandbox(), upgrade("other.example.com/live"));
        assert_eq!(socket.ask(call("watch")), call("watch"));
        assert!(socket.ask(call("other")).contains("no_rule"));
        assert_eq!(heard.take(), [call("watch"), call("watch")]);
    });
}
