//! Messages that wait for a person.

use serde_json::json;
use tollkeep_conformance::{grant, isolated};

use super::{Heard, Socket, TEXT, upgrade};
use crate::approvals::Approver;

#[test]
fn i4_a_held_message_does_not_get_a_secret_that_has_since_left_its_slot() {
    let keys = "
        allow:
          - {host: api.example.com, path: /live, websocket: allow, jsonrpc: {}, secret: github, approval: required}";
    isolated(|world| {
        let heard = Heard::echo(world);
        let mut gateway = world.serve(grant(keys).github("slots: ['websocket:$.params.token']"));
        let (sandbox, admin) = (gateway.sandbox(), world.admin());
        let socket = Socket::open(&sandbox, upgrade("api.example.com/live"));
        let login = json!({"jsonrpc": "2.0", "id": 1, "method": "login", "params": {"token": sandbox.token()}});
        socket.send(TEXT, login.to_string());
        let [held] = admin.pending();
        assert!(gateway.reload(keys));
        assert!(socket.text(TEXT).contains("grant has changed"));
        admin.decide(&held, "approve", json!({})).refused("409 wrong_state");
        assert_eq!(heard.take(), [""; 0]);
    });
}

#[test]
fn p1_a_message_that_needs_approval_waits_and_those_behind_it_too() {
    let keys = "
        allow:
          - {host: api.example.com, path: /live, websocket: allow, jsonrpc: {method: look}}
          - {host: api.example.com, path: /live, websocket: allow, jsonrpc: {method: pay}, approval: required}
          - {host: other.example.com, websocket: allow, approval: required}";
    let call = |method: &str| json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": [5]}).to_string();
    isolated(|world| {
        let (heard, gateway, admin) = (Heard::echo(world), world.serve(keys), world.admin());
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
        socket.send(TEXT, call("pay"));
        let shown = admin.settle("deny");
        assert_eq!(
            (&shown["kind"], &shown["request"]["actions"][0]["action"]),
            (&json!("message"), &json!("the JSON-RPC method pay"))
        );
        assert!(socket.text(TEXT).contains("approver refused"));
        socket.send(TEXT, call("pay"));
        socket.send(TEXT, call("look"));
        admin.pending::<1>();
        assert_eq!(heard.take(), [""; 0]);
        admin.settle("approve");
        assert_eq!([socket.text(TEXT), socket.text(TEXT)], [call("pay"), call("look")]);
        socket.send(TEXT, call("pay"));
        admin.pending::<1>();
        socket.wire.cut();
        admin.pending::<0>();
        assert_eq!(heard.take().len(), 2);

        // Under a rule that reads no message, the handshake waits, and so does each message.
        let sandbox = gateway.sandbox();
        let opening = std::thread::spawn(move || Socket::open(&sandbox, upgrade("other.example.com/live")));
        assert_eq!(admin.settle("approve")["summary"], "a WebSocket to other.example.com/live");
        let socket = opening.join().unwrap();
        socket.send(TEXT, "one");
        assert_eq!(admin.settle("approve")["request"]["body"]["text"], "one");
        assert_eq!(socket.text(TEXT), "one");
        socket.send(TEXT, "two");
        admin.settle("deny");
        assert!(socket.closed(1008).contains("approval_denied"));
        assert_eq!(heard.take(), ["one"]);
    });
}
