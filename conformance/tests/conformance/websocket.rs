//! WebSocket: R10 for the handshake, B9 for the messages that go up, X1 and X2 for those that come down, and the slot.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use serde_json::{Value, json};
use tollkeep_conformance::{
    Exchange, Gate, Request, SECRET, Sandbox, Way, Wire, World, eventually, grant, isolated, mask, request, settled,
};
use tungstenite::handshake::derive_accept_key;

use crate::approvals::Approver;

const KEY: &str = "AAECAwQFBgcICQoLDA0ODw==";
/// The first byte of a frame is its opcode and, if it ends its message, `LAST`.
const LAST: u8 = 0x80;
const TEXT: u8 = LAST | 1;
const BINARY: u8 = LAST | 2;
const CLOSE: u8 = LAST | 8;
const PING: u8 = LAST | 9;

const LIVE: &str = "allow: [{id: live, host: [api.example.com, h2.example.com], websocket: allow, secret: github}]";

type Frame = (u8, Vec<u8>);

/// One end of a WebSocket, framed by hand so that the gateway is not judged by its own library.
struct Socket {
    wire: Wire,
    is_client: bool,
}

impl Socket {
    fn open(sandbox: &Sandbox, request: Request) -> Self {
        let connection = sandbox.open(&request.origin());
        let reply = connection.send(request);
        assert_eq!(reply.status, 101, "{reply:?}");
        assert_eq!(reply.headers.get("sec-websocket-accept"), Some(&*derive_accept_key(KEY.as_bytes())));
        Self { wire: connection.wire().clone(), is_client: true }
    }

    fn accept(exchange: &mut Exchange, more: &[&str]) -> Self {
        let key = derive_accept_key(exchange.request.headers.get("sec-websocket-key").unwrap().as_bytes());
        let accept = format!("sec-websocket-accept: {key}");
        exchange.head(101, &[&["connection: upgrade", "upgrade: websocket", &accept], more].concat());
        Self { wire: exchange.wire().clone(), is_client: false }
    }

    fn send(&self, first: u8, payload: impl AsRef<[u8]>) -> bool {
        let (mut payload, masked) = (payload.as_ref().to_vec(), if self.is_client { 0x80 } else { 0 });
        let mut frame = match payload.len() {
            short @ ..126 => vec![first, masked | short as u8],
            medium @ ..65536 => [&[first, masked | 126][..], &(medium as u16).to_be_bytes()].concat(),
            long => [&[first, masked | 127][..], &(long as u64).to_be_bytes()].concat(),
        };
        if self.is_client {
            frame.extend([1, 2, 3, 4]);
            payload.iter_mut().zip([1, 2, 3, 4].iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        }
        self.wire.send([frame, payload].concat())
    }

    fn next(&self) -> Option<Frame> {
        let head = self.wire.read(2)?;
        assert_eq!(head[1] >= 0x80, !self.is_client, "only frames to a server are masked");
        let number = |size| Some(self.wire.read(size)?.iter().fold(0, |sum, &byte| sum << 8 | usize::from(byte)));
        let length = match head[1] & 0x7f {
            126 => number(2)?,
            127 => number(8)?,
            short => short.into(),
        };
        let mask = self.wire.read(if self.is_client { 0 } else { 4 })?;
        let mut payload = self.wire.read(length)?.to_vec();
        payload.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        Some((head[0], payload))
    }

    #[track_caller]
    fn text(&self, first: u8) -> String {
        let (found, payload) = self.next().expect("a frame");
        assert_eq!(found, first, "{}", payload.escape_ascii());
        String::from_utf8(payload).unwrap()
    }

    #[track_caller]
    fn ask(&self, text: impl AsRef<[u8]>) -> String {
        self.send(TEXT, text);
        self.text(TEXT)
    }

    /// The reason of a close frame with `code`, after which the connection must end.
    #[track_caller]
    fn closed(self, code: u16) -> String {
        let (first, payload) = self.next().expect("a close frame");
        assert_eq!((first, &payload[..2]), (CLOSE, &code.to_be_bytes()[..]), "{}", payload.escape_ascii());
        assert_eq!(self.next(), None);
        String::from_utf8(payload[2..].to_vec()).unwrap()
    }
}

fn upgrade(url: &str) -> Request {
    let handshake = request(&format!("GET {url}")).header("connection: Upgrade").header("upgrade: websocket");
    handshake.header("sec-websocket-version: 13").header(&format!("sec-websocket-key: {KEY}"))
}

/// The data messages that have reached the upstream.
#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<String>>>);

impl Heard {
    /// Sends every frame back, on `/live`.
    fn echo(world: &World) -> Self {
        let heard = Self::default();
        let log = heard.clone();
        world.upstream.on("/live", move |exchange| {
            let socket = Socket::accept(exchange, &[]);
            while let Some((first, payload)) = socket.next() {
                if matches!(first, TEXT | BINARY) {
                    log.0.lock().unwrap().push(String::from_utf8_lossy(&payload).into());
                }
                socket.send(first, payload);
                if first == CLOSE {
                    break;
                }
            }
            exchange.hang_up();
        });
        heard
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

#[test]
fn r10_a_granted_websocket_opens_by_every_way_in() {
    let keys = "allow: [{id: live, host: api.example.com, scheme: [http, https], path: /live, websocket: allow},
                        {id: plain, host: api.example.com}]";
    isolated(|world| {
        Heard::echo(world);
        let (serve, run) = (world.serve(keys), world.run(keys).start());
        serve.sandbox().send(upgrade("api.example.com/other")).denied("upgrade_not_granted");
        world.assert_nothing_left();
        let secure = [serve.via(Way::Connect), serve.via(Way::Socks5), serve.via(Way::Transparent), run.sandbox()];
        let secure = secure.map(|sandbox| (sandbox, "api.example.com/live"));
        for (sandbox, url) in secure.into_iter().chain([(serve.via(Way::Proxy), "http://api.example.com/live")]) {
            let socket = Socket::open(&sandbox, upgrade(url));
            for size in [0, 125, 126, 65535, 65536, 200_001] {
                assert!(socket.ask("x".repeat(size)) == "x".repeat(size));
            }
            socket.send(1, "frag");
            socket.send(PING, "between");
            assert_eq!(socket.text(PING), "between");
            socket.send(0, b"m\xc3");
            socket.send(LAST, b"\xa9nts");
            assert_eq!(socket.text(TEXT), "fragménts");
            socket.send(BINARY, [0xff, 0]);
            assert_eq!(socket.next(), Some((BINARY, vec![0xff, 0])));
            socket.send(CLOSE, b"\x0f\xa0bye");
            assert_eq!(socket.closed(4000), "bye");
        }
        let event = run.audit.find(&[("http_response.code", "101")]);
        event.has(&[("firewall_rule.name", "live"), ("status_id", "1"), ("traffic.bytes_out", "331347")]);
        assert_eq!(run.audit.matching(&[("class_uid", "4002")]).len(), 1);
    });
}

#[test]
fn r10_a_handshake_gets_its_secret_and_a_connection_of_its_own() {
    isolated(|world| {
        world.upstream.on("/live", |exchange| {
            let more = ["sec-websocket-protocol: two", "set-cookie: session=1", &format!("x-echo: {SECRET}")];
            Socket::accept(exchange, &more).send(TEXT, "first");
        });
        world.upstream.on("/shut", |exchange| exchange.reply(401, &[], format!("bad {SECRET}")));
        let gateway = world.serve(LIVE);
        for host in ["api.example.com", "h2.example.com"] {
            let connection = gateway.sandbox().open(host);
            connection.send(format!("GET {host}/")).ok();
            let refused = connection.send(upgrade(&format!("{host}/shut")).with_token());
            assert_eq!((refused.status, refused.text()), (401, format!("bad {}", mask(SECRET))));

            let handshake = upgrade(&format!("{host}/live")).with_token().header("sec-websocket-protocol: one, two");
            let reply = connection.send(handshake.header("sec-websocket-extensions: permessage-deflate"));
            assert_eq!((reply.status, reply.headers.get("sec-websocket-protocol")), (101, Some("two")));
            assert_eq!((reply.headers.get("x-echo"), reply.headers.get("set-cookie")), (Some(&*mask(SECRET)), None));
            assert_eq!(Socket { wire: connection.wire().clone(), is_client: true }.text(TEXT), "first");
            let seen = world.upstream.last();
            assert_eq!(seen.headers.get("authorization"), Some(&*format!("Bearer {SECRET}")));
            assert_eq!(seen.headers.get("sec-websocket-extensions"), None);
        }
        let connections: Vec<_> = world.upstream.requests().iter().map(|seen| seen.connection).collect();
        assert_eq!(connections, [0, 1, 2, 3, 4, 5]);
    });
}

#[test]
fn r10_a_101_that_is_not_a_websockets_opens_nothing() {
    isolated(|world| {
        let gateway = world.serve(LIVE);
        let accept = format!("sec-websocket-accept: {}", derive_accept_key(KEY.as_bytes()));
        let valid = format!("connection: upgrade\nupgrade: websocket\n{accept}");
        for (head, status) in [
            (valid.replace("websocket\n", "h2c\n"), 502),
            (valid.replace("connection: upgrade\n", ""), 502),
            (valid.replace(&accept, "x: y"), 502),
            (valid.replace("accept: ", "accept: A"), 502),
            (format!("{valid}\nsec-websocket-extensions: permessage-deflate"), 502),
            (format!("{valid}\nsec-websocket-protocol: other"), 502),
            (format!("{valid}\nsec-websocket-protocol: chat, chat"), 502),
            (format!("{valid}\nsec-websocket-protocol: chat"), 101),
        ] {
            let fields = head.clone();
            world.upstream.on("/live", move |exchange| exchange.head(101, &fields.lines().collect::<Vec<_>>()));
            let reply = gateway.sandbox().send(upgrade("api.example.com/live").header("sec-websocket-protocol: chat"));
            assert_eq!((reply.status, reply.denial().is_some()), (status, status == 502), "{head}");
        }
    });
}

#[test]
fn r10_what_is_not_a_valid_message_goes_no_further() {
    isolated(|world| {
        let heard = Heard::echo(world);
        let gateway = world.serve(grant(LIVE).limits("body_bytes: 1024"));
        let open = || Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
        type Frames<'a> = &'a [(u8, &'a [u8])];
        let frames: [(Frames<'_>, u16); 9] = [
            (&[(TEXT | 0x40, b"compressed")], 1002),
            (&[(LAST | 3, b"reserved")], 1002),
            (&[(LAST, b"continues nothing")], 1002),
            (&[(1, b"begun"), (TEXT, b"and another")], 1002),
            (&[(9, b"half a ping")], 1002),
            (&[(PING, &[b'x'; 126])], 1002),
            (&[(TEXT, b"\xff")], 1007),
            (&[(TEXT, &[b'x'; 1025])], 1009),
            (&[(1, &[b'x'; 1000]), (LAST, &[b'x'; 25])], 1009),
        ];
        for (frames, code) in frames {
            let socket = open();
            frames.iter().for_each(|(first, payload)| assert!(socket.send(*first, payload)));
            assert!(socket.closed(code).starts_with("Denied by Tollkeep"));
        }
        let endless = b"\x82\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0";
        for (bytes, code) in [(&b"GET /smuggled HTTP/1.1\r\n\r\n"[..], 1002), (b"\x81\x02hi", 1002), (endless, 1009)] {
            let socket = open();
            socket.wire.send(bytes);
            socket.closed(code);
        }
        assert_eq!(open().ask("x".repeat(1024)).len(), 1024);
        assert_eq!(heard.take(), ["x".repeat(1024)]);
        gateway.audit.find(&[("status_code", "request_too_large"), ("action_id", "2")]);

        world.upstream.on("/large", |exchange| assert!(Socket::accept(exchange, &[]).send(TEXT, [b'x'; 1025])));
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/large"));
        assert!(socket.closed(1009).contains("limits.body_bytes"));
    });
}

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
fn r10_a_peer_that_vanishes_is_not_made_to_look_as_if_it_had_closed() {
    isolated(|world| {
        let noticed = Gate::default();
        let gate = noticed.clone();
        world.upstream.on("/stays", move |exchange| {
            let socket = Socket::accept(exchange, &[]);
            assert_eq!((&*socket.text(TEXT), socket.next()), ("last words", None));
            gate.open();
        });
        world.upstream.on("/goes", |exchange| {
            Socket::accept(exchange, &[]).send(TEXT, "last words");
            exchange.hang_up();
        });
        let gateway = world.serve(LIVE);
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/goes"));
        assert_eq!((&*socket.text(TEXT), socket.next()), ("last words", None));
        drop(socket);
        Socket::open(&gateway.sandbox(), upgrade("api.example.com/stays")).send(TEXT, "last words");
        noticed.pass();
        for path in ["/goes", "/stays"] {
            assert!(gateway.audit.find(&[("http_request.url.path", path)]).get("status_detail").contains("left"));
        }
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
fn l2_a_websocket_ends_with_its_grant_its_secret_its_gateway_or_its_silence() {
    isolated(|world| {
        Heard::echo(world);
        let open = |sandbox| Socket::open(&sandbox, upgrade("api.example.com/live").with_token());
        let mut gateway = world.serve(LIVE);
        for (keys, code) in [
            (LIVE.replace("websocket: allow,", ""), "upgrade_not_granted"),
            (LIVE.replace(", secret: github", ""), "secret_not_granted"),
        ] {
            let socket = open(gateway.sandbox());
            assert!(gateway.reload(&*keys));
            assert!(socket.closed(1008).contains(code));
            assert!(gateway.reload(LIVE));
        }
        let socket = open(gateway.sandbox());
        assert!(gateway.reload(&*format!("ttl: 2s\n{LIVE}")));
        assert!(socket.closed(1008).contains("expired"));

        assert!(gateway.reload(grant(LIVE).limits("stall: 1s")));
        assert!(open(gateway.sandbox()).closed(1001).contains("limits.stall"));

        assert!(gateway.reload(LIVE));
        let socket = open(gateway.sandbox());
        gateway.stop();
        assert!(socket.closed(1001).contains("stopping"));
        assert_eq!(gateway.audit.matching(&[("http_response.code", "101"), ("status_id", "2")]).len(), 5);
    });
}

#[test]
fn l3_unfinished_messages_share_the_sandboxs_budget() {
    isolated(|world| {
        let heard = Heard::echo(world);
        let gateway = world.serve(grant(LIVE).limits("body_bytes: 1024, buffer_bytes: 1024"));
        let [first, second] = [600, 300].map(|size| {
            let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
            socket.send(1, "x".repeat(size));
            socket.send(PING, "");
            socket.text(PING);
            socket
        });
        second.send(LAST, "x".repeat(300));
        second.closed(1009);
        let refusal = gateway.audit.find(&[("status_code", "request_too_large")]);
        assert!(refusal.get("status_detail").contains("limits.buffer_bytes"));
        first.send(LAST, "x".repeat(300));
        assert_eq!(first.text(TEXT).len(), 900);
        assert_eq!(heard.take().len(), 1);
    });
}

#[test]
fn l4_a_websocket_that_is_not_read_slows_its_sender() {
    /// Of 64 KiB each: 64 MiB, which is far more than the sockets on the way hold.
    const MESSAGES: usize = 1024;
    fn flood(socket: &Socket, count: &AtomicUsize) {
        while count.load(SeqCst) < MESSAGES && socket.send(BINARY, [0; 65536]) {
            count.fetch_add(1, SeqCst);
        }
    }
    isolated(|world| {
        let (down, up) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let (count, gate) = (down.clone(), Gate::default());
        world.upstream.on("/talks", move |exchange| flood(&Socket::accept(exchange, &[]), &count));
        world.upstream.on("/deaf", move |exchange| {
            Socket::accept(exchange, &[]);
            gate.pass_whenever();
        });
        let gateway = world.serve(LIVE);
        let listener = Socket::open(&gateway.sandbox(), upgrade("api.example.com/talks"));
        let (talker, count) = (Socket::open(&gateway.sandbox(), upgrade("api.example.com/deaf")), up.clone());
        std::thread::spawn(move || flood(&talker, &count));
        let stopped_at = settled(|| down.load(SeqCst));
        assert!(stopped_at < MESSAGES / 2 && settled(|| up.load(SeqCst)) < MESSAGES / 2);
        eventually("the sender to go on", || listener.next().filter(|_| down.load(SeqCst) > stopped_at));
    });
}

#[test]
fn r10_a_rule_for_messages_fetches_nothing_from_a_server_that_ignores_the_upgrade() {
    isolated(|world| {
        let gateway = world.serve("allow: [{host: api.example.com, websocket: allow, jsonrpc: {}, secret: github}]");
        for status in [200, 302, 401, 500] {
            world.upstream.on("/admin/keys", move |exchange| exchange.reply(status, &["x-note: kept"], "private"));
            let reply = gateway.sandbox().send(upgrade("api.example.com/admin/keys").with_token());
            let expected = if status < 400 { (502, None) } else { (status, Some("kept")) };
            assert_eq!((reply.status, reply.headers.get("x-note")), expected);
            assert!(reply.complete && !reply.text().contains("private"), "{reply:?}");
        }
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
fn h1_each_message_is_an_action_and_until_closes_the_socket() {
    let keys = "
        allow:
          - {id: live, host: api.example.com, websocket: allow, limit: {total: 3}}
          - {id: rpc, host: h2.example.com, path: /live, websocket: allow, jsonrpc: {}, limit: {total: 1},
             until: {rule: private}}
          - {id: private, host: other.example.com}";
    isolated(|world| {
        let heard = Heard::echo(world);
        let gateway = world.serve(keys);
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
        assert_eq!([socket.ask("a"), socket.ask("b")], ["a", "b"]);
        socket.send(TEXT, "c");
        assert!(socket.closed(1008).contains("limit_reached"));

        let call = r#"{"jsonrpc":"2.0","id":1,"method":"pay"}"#;
        let socket = Socket::open(&gateway.sandbox(), upgrade("h2.example.com/live"));
        assert_eq!(socket.ask(call), call);
        assert!(socket.ask(call).contains("limit_reached"));
        gateway.sandbox().send("GET other.example.com/").ok();
        assert!(socket.closed(1008).contains("no_longer_allowed"));
        assert_eq!(heard.take(), ["a", "b", call]);
        gateway.audit.find(&[("http_response.code", "101"), ("status_code", "no_longer_allowed")]);
    });
}

#[test]
fn h2_what_a_ping_carries_counts_as_bytes() {
    isolated(|world| {
        Heard::echo(world);
        let gateway = world.serve("allow: [{id: live, host: api.example.com, websocket: allow, limit: {bytes: 100}}]");
        let socket = Socket::open(&gateway.sandbox(), upgrade("api.example.com/live"));
        assert_eq!(socket.ask("a"), "a");
        socket.send(PING, [b'x'; 100]);
        assert!(socket.closed(1008).contains("limit_reached"));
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
