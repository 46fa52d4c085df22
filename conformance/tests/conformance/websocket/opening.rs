//! R10: only a valid handshake opens a WebSocket, and only valid frames cross it.

use tollkeep_conformance::{Gate, SECRET, Way, grant, isolated, mask};
use tungstenite::handshake::derive_accept_key;

use super::{BINARY, CLOSE, Heard, KEY, LAST, LIVE, PING, Socket, TEXT, upgrade};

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
