//! The slot in a message that goes up, and masking in those that come down.

use tollkeep_conformance::{SECRET, grant, isolated, mask, request};

use super::{BINARY, CLOSE, Heard, LAST, LIVE, PING, Socket, TEXT, upgrade};

#[test]
fn x2_a_secret_is_masked_in_messages_pings_and_close_reasons_however_it_is_split() {
    isolated(|world| {
        world.upstream.on("/live", |exchange| {
            let socket = Socket::accept(exchange, &[]);
            for at in 0..=SECRET.len() {
                socket.send(1, &SECRET[..at]);
                socket.send(PING, SECRET);
                socket.send(LAST, &SECRET[at..]);
            }
            socket.send(BINARY, SECRET);
            socket.send(TEXT, "ghp_");
            socket.next();
            socket.send(CLOSE, [b"\x03\xe8", SECRET.as_bytes()].concat());
            exchange.hang_up();
        });
        let gateway = world.serve(LIVE);
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
        for _ in 0..=SECRET.len() {
            assert_eq!([socket.text(PING), socket.text(TEXT)], [mask(SECRET), mask(SECRET)]);
        }
        assert_eq!((socket.text(BINARY), &*socket.text(TEXT)), (mask(SECRET), "ghp_"));
        socket.send(CLOSE, "");
        assert_eq!(socket.closed(1000), mask(SECRET));
        gateway.audit.find(&[("http_response.code", "101"), ("unmapped.masked", "true")]);
    });
}

#[test]
fn a9_a_message_with_a_secret_is_on_record_before_it_leaves() {
    let setup = grant(LIVE).github("slots: ['websocket:$.token']").more("audit: {durable: true}");
    isolated(|world| {
        let (_heard, gateway) = (Heard::echo(world), world.serve(setup));
        let sandbox = gateway.sandbox();
        let socket = Socket::open(&sandbox, upgrade("api.example.com/live"));
        let before_leaving =
            || gateway.audit.open().iter().filter(|event| !event.get("unmapped.websocket").is_empty()).count();
        socket.ask("{}");
        assert_eq!(before_leaving(), 0);
        socket.ask(format!(r#"{{"token": "{}"}}"#, sandbox.token()));
        assert_eq!(before_leaving(), 1);
    });
}

#[test]
fn s2_a_placeholder_in_a_message_is_swapped_only_in_its_slot() {
    let keys = "
        allow:
          - {host: api.example.com, scheme: [http, https], websocket: allow, secret: github}
          - {host: [h2.example.com, other.example.com], websocket: allow}";
    isolated(|world| {
        let (heard, gateway) = (Heard::echo(world), world.serve(grant(keys).github("slots: ['websocket:$.d.token']")));
        let (sandbox, login) = (gateway.sandbox(), |token: &str| format!(r#"{{"d": {{"token": "{token}"}}}}"#));
        let token = sandbox.token();
        for (url, message, code) in [
            ("other.example.com", login(token), "secret_not_granted"),
            ("h2.example.com", login(token), "secret_not_granted"),
            ("http://api.example.com", login(token), "secret_not_granted"),
            ("api.example.com", login(&format!("x{token}")), "secret_not_granted"),
            ("api.example.com", login("somebody-elses"), "foreign_credential"),
            ("api.example.com", r#"{"d": {"token": ["somebody-elses"]}}"#.into(), "foreign_credential"),
            ("api.example.com", login(&format!(r#"{token}", "token": "other"#)), "ambiguous_request"),
            ("api.example.com", login(&format!(r#"{token}", "Token": "other"#)), "ambiguous_request"),
        ] {
            let socket = Socket::open(&sandbox, upgrade(&format!("{url}/live")));
            socket.send(TEXT, &message);
            assert!(socket.closed(1008).contains(code), "{url} {message}");
        }
        assert_eq!(heard.take(), [""; 0]);
        gateway.audit.find(&[("class_uid", "2004"), ("status_code", "foreign_credential")]);

        let socket = Socket::open(&sandbox, upgrade("api.example.com/live"));
        let with = |slot: &str| format!(r#"{{ "n":1e2, "say":"{token}", "d":{{"token" : "{slot}"}} }}"#);
        assert_eq!(socket.ask(with(token)), with(&mask(SECRET)));
        assert_eq!([socket.ask(token), socket.ask(login(""))], [token.into(), login("")]);
        assert_eq!(heard.take(), [with(SECRET), token.into(), login("")]);
        gateway.audit.find(&[("unmapped.secrets.0", "github"), ("action_id", "1")]);
        let elsewhere = Socket::open(&sandbox, upgrade("other.example.com/live"));
        assert_eq!(elsewhere.ask(login("its-own")), login("its-own"));
    });
}

#[test]
fn s10_a_captured_token_keeps_a_websocket_open() {
    let issued = "ghs_issuedCanary7Qm0123456789abcdefghijklmn";
    let rules = "
        allow:
          - {host: api.example.com, path: /oauth/token, secret: github, capture: true}
          - {host: api.example.com, path: /live, websocket: allow, secret: github}";
    isolated(|world| {
        Heard::echo(world);
        world.upstream.on("/oauth/token", move |exchange| {
            exchange.read_body();
            exchange.reply(200, &[crate::common::JSON], format!(r#"{{"access_token": "{issued}"}}"#));
        });
        let gateway = world.serve(rules);
        let sandbox = gateway.sandbox();
        let reply = sandbox.send(request("POST api.example.com/oauth/token").with_token()).ok();
        let bearer = format!("authorization: Bearer {}", crate::capture::field(&reply, "access_token"));
        let socket = Socket::open(&sandbox, upgrade("api.example.com/live").header(&bearer));
        assert_eq!(socket.ask("hello"), "hello");
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("Bearer {issued}")));
    });
}

#[test]
fn the_canary_check_notices_a_secret_in_frames_of_one_byte() {
    crate::canary::noticed_in(&[crate::canary::CLIENT], |world| {
        world.upstream.on_port(9000, |wire| {
            wire.read_through("\n");
            for byte in SECRET.bytes() {
                wire.send([0, 1, byte]);
            }
        });
        let socket = Socket { wire: tollkeep_conformance::Wire::connect("127.0.0.1:9000"), is_client: true };
        socket.wire.send("\n");
        for byte in SECRET.bytes() {
            assert_eq!(socket.next(), Some((0, vec![byte])));
        }
    });
}
