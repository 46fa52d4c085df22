//! P1 and P2 in each protocol. WebSocket's case is with its others.

use serde_json::json;
use tollkeep_conformance::{Version, Way, eventually, grant, isolated, request};

use super::Approver;

#[test]
fn p2_each_protocol_shows_its_parsed_action_and_hears_a_denial_in_its_own_words() {
    let keys = "
        allow:
          - {host: api.example.com, path: /mcp, mcp: {tool: look}}
          - {host: api.example.com, path: /mcp, mcp: {tool: pay}, approval: required}
          - {host: api.example.com, path: /rpc, jsonrpc: {}, approval: required}
          - {host: api.example.com, path: /graphql, graphql: {operation: mutation}, approval: required}
          - {host: git.example.com, git: {repo: acme/app, push: refs/heads/*}, approval: required}
          - {host: h2.example.com, grpc: {service: bank.Bank}, approval: required}";
    let post = |url: &str, kind: &str, body: &str| {
        request(&format!("POST {url}")).header(&format!("content-type: application/{kind}")).body(body)
    };
    let rpc = |path: &str, method: &str, params| {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        post(&format!("api.example.com{path}"), "json", &message.to_string())
    };
    let mutation = r#"{"query": "mutation($n: Int) { harmless: drop(n: $n) }", "variables": {"n": 7}}"#;
    let (old, new) = ("1".repeat(40), "2".repeat(40));
    let push = format!("0070{old} {new} refs/heads/x\0report-status0000PACK");
    let cases = [
        (
            rpc("/mcp", "tools/call", json!({"name": "pay", "arguments": {"to": "bob"}})),
            "the MCP tool pay",
            "\"to\": \"bob\"",
            "\"jsonrpc\"",
        ),
        (rpc("/rpc", "send", json!([5])), "the JSON-RPC method send", "5", "\"jsonrpc\""),
        (post("api.example.com/graphql", "json", mutation), "the GraphQL mutation drop", "\"n\": 7", "\"errors\""),
        (
            post("git.example.com/acme/app.git/git-receive-pack", "x-git-receive-pack-request", &push),
            "the git push refs/heads/x",
            &new,
            "ng refs/heads/x",
        ),
        (post("h2.example.com/bank.Bank/Pay", "grpc", "\0\0\0\0\x01x"), "the gRPC method bank.Bank/Pay", "", ""),
    ];
    isolated(|world| {
        world.upstream.on("/mcp", |exchange| {
            exchange.read_body();
            exchange.reply(200, &["content-type: application/json"], r#"{"jsonrpc":"2.0","id":1,"result":{}}"#);
        });
        let (gateway, admin) = (world.serve(keys), world.admin());
        let sandbox = gateway.sandbox().speaking(Version::Http2);
        for free in [rpc("/mcp", "initialize", json!({})), rpc("/mcp", "tools/call", json!({"name": "look"}))] {
            sandbox.send(free).ok();
        }
        for (request, action, argument, wording) in &cases {
            let (before, call) = (world.upstream.requests().len(), sandbox.start(request.clone()));
            let shown = admin.settle("deny");
            assert_eq!(shown["request"]["actions"][0]["action"], *action);
            assert!(shown["request"]["actions"][0]["arguments"].as_str().unwrap().contains(argument), "{shown:#}");
            let reply = call.reply();
            assert!(reply.denial() == Some("approval_denied") && reply.text().contains(wording), "{reply:?}");
            assert_eq!(world.upstream.requests().len(), before);

            let call = sandbox.start(request.clone());
            admin.settle("approve");
            call.reply().ok();
            assert_eq!(world.upstream.requests().len(), before + 1);
        }
    });
}

#[test]
fn p3_a_stream_that_waits_for_its_reply_is_put_to_a_person() {
    let keys = "allow: [{host: h2.example.com, grpc: {service: bank.Bank}, approval: required}]";
    isolated(|world| {
        let (gateway, admin) = (world.serve(keys), world.admin());
        let talk = request("POST h2.example.com/bank.Bank/Talk").header("content-type: application/grpc");
        let mut call = gateway.sandbox().speaking(Version::Http2).start(talk.streamed());
        call.write("\0\0\0\0\x01a");
        let [shown] = admin.pending();
        assert_eq!(shown["needs_time"], true);
        admin.decide(&shown, "approve", json!({"for": "1m"})).is(200);
        call.write("\0\0\0\0\x01b");
        call.finish(&[]);
        call.reply().ok();
        assert_eq!(world.upstream.last().body, b"\0\0\0\0\x01a\0\0\0\0\x01b");
    });
}

#[test]
fn p1_a_tunnel_is_not_dialled_until_it_is_approved() {
    let keys = "allow: [{host: db.example.com, port: 7, tunnel: tcp, approval: required}]";
    isolated(|world| {
        world.upstream.on_port(7, |wire| assert!(wire.send(wire.read(5).unwrap())));
        let (gateway, admin) = (world.serve(grant(keys)), world.admin());
        let dial = || {
            let wire = gateway.via(Way::Socks5).dial("db.example.com", 7);
            wire.send("early");
            wire
        };
        let denied = dial();
        let shown = admin.settle("deny");
        assert_eq!((&shown["kind"], &shown["summary"]), (&json!("tunnel"), &json!("a tunnel to db.example.com:7")));
        assert_eq!(denied.read_to_end(), b"");

        let abandoned = dial();
        let [shown] = admin.pending();
        abandoned.cut();
        eventually("the withdrawal", || (admin.state_of(&shown) == "withdrawn").then_some(()));
        world.assert_nothing_left();

        let approved = dial();
        admin.settle("approve");
        assert_eq!(approved.read_to_end(), b"early");
        gateway.audit.find(&[("class_uid", "4001"), ("status_code", "approval_denied")]);
    });
}
