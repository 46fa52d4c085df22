//! Connections on both sides: proxy handshakes, bursts, multiplexing and the pool.

use std::{
    collections::HashSet,
    sync::{
        Arc, Barrier,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use tollkeep_conformance::{Gate, PROXY, Version, Way, Wire, eventually, grant, isolated, request, settled};

use crate::common::{BROKERED, HOSTS, OPEN};

#[test]
fn a_client_need_not_wait_for_the_proxy_handshake() {
    let get = b"GET / HTTP/1.1\r\nhost: api.example.com\r\n\r\n";
    isolated(|world| {
        let _gateway = world.serve(OPEN);
        let connect = Wire::connect(PROXY);
        connect.send([&b"CONNECT api.example.com:80 HTTP/1.0\r\n\r\n"[..], get].concat());
        connect.read_through("\r\n\r\n").unwrap();
        connect.reply().ok();

        let socks = Wire::connect(PROXY);
        socks.send([&b"\x05\x01\x00\x05\x01\x00\x03\x0fapi.example.com\x00\x50"[..], get].concat());
        socks.read(2 + 10).unwrap();
        socks.reply().ok();
    });
}

#[test]
fn socks5_offers_neither_bind_nor_udp() {
    isolated(|world| {
        let _gateway = world.serve(OPEN);
        for (command, granted) in [(1, true), (2, false), (3, false)] {
            let wire = Wire::connect(PROXY);
            wire.send([&[5, 1, 0, 5, command][..], b"\x00\x03\x0fapi.example.com\x00\x50"].concat());
            assert_eq!(wire.read(4).unwrap()[3] == 0, granted, "command {command}");
        }
    });
}

#[test]
fn bytes_after_a_reply_never_answer_the_next_request() {
    isolated(|world| {
        world.upstream.on("/twice", |exchange| {
            exchange.wire().send("HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nstray".repeat(2));
        });
        let gateway = world.serve(OPEN);
        let connection = gateway.sandbox().open("api.example.com");
        for _ in 0..10 {
            connection.send("GET api.example.com/twice").ok();
            assert_eq!(connection.send("GET api.example.com/").ok().text(), "ok");
        }
    });
}

#[test]
fn downloads_that_nobody_reads_hold_up_no_other_request() {
    isolated(|world| {
        let sent = Arc::new(AtomicUsize::new(0));
        let counter = sent.clone();
        world.upstream.on("/endless", move |exchange| {
            exchange.head(200, &[]);
            while exchange.write([b'.'; 65536]) {
                counter.fetch_add(1, SeqCst);
            }
        });
        let gateway = world.serve(OPEN);
        let _unread = [(); 12].map(|()| {
            let mut call = gateway.sandbox().speaking(Version::Http2).start("GET h2.example.com/endless");
            assert_eq!(call.head().0, 200);
            call
        });
        settled(|| sent.load(SeqCst));
        gateway.sandbox().send("GET h2.example.com/").ok();
    });
}

#[test]
fn upstream_connections_are_reused_but_never_across_hosts() {
    isolated(|world| {
        let gateway = world.serve(OPEN);
        for _ in 0..10 {
            for host in ["api.example.com", "h2.example.com", "h2.other.example.com"] {
                gateway.sandbox().send(format!("GET {host}/")).ok();
            }
        }
        let pairs: HashSet<_> =
            world.upstream.requests().into_iter().map(|seen| (seen.connection, seen.host)).collect();
        assert_eq!((pairs.len(), world.upstream.dials().len()), (3, 3), "{pairs:?}");
    });
}

#[test]
fn a_wide_burst_finds_the_connections_of_the_last_one() {
    const WIDTH: usize = 160;
    isolated(|world| {
        let all_there = std::sync::Barrier::new(WIDTH);
        world.upstream.on("/together", move |exchange| {
            all_there.wait();
            exchange.reply(200, &[], "ok");
        });
        let gateway = world.serve(OPEN);
        let connection = gateway.sandbox().speaking(Version::Http2).open("api.example.com");
        for _ in 0..2 {
            let calls = [(); WIDTH].map(|()| connection.start("GET api.example.com/together"));
            calls.into_iter().for_each(|call| drop(call.reply().ok()));
        }
        assert_eq!(world.upstream.dials().len(), WIDTH);
    });
}

#[test]
fn a_pooled_connection_that_has_closed_is_replaced_and_a_post_is_never_repeated() {
    isolated(|world| {
        let closed = Gate::default();
        let gate = closed.clone();
        world.upstream.on("/then-close", move |exchange| {
            exchange.reply(200, &[], "ok");
            exchange.wire().half_close();
            exchange.wire().read_to_end();
            gate.open();
        });
        world.upstream.on("/crash", |exchange| exchange.hang_up());
        let gateway = world.serve(OPEN);
        let connection = gateway.sandbox().open("api.example.com");
        connection.send("GET api.example.com/then-close").ok();
        closed.pass();
        connection.send(request("POST api.example.com/next").body("once")).ok();
        connection.send("POST api.example.com/crash").denied("upstream_failed");
        assert_eq!(world.upstream.targets(), ["/then-close", "/next", "/crash"]);
    });
}

#[test]
fn a_burst_of_connections_is_queued_and_shares_one_certificate() {
    isolated(|world| {
        let gateway = world.serve(grant(OPEN).limits("connections: 16"));
        let sandbox = gateway.via(Way::Transparent);
        let fetch = || {
            let wire = sandbox.dial("registry.example.com", 443);
            let leaf = wire.start_tls("registry.example.com", sandbox.roots.config(Version::Http1)).unwrap();
            sandbox.over(wire).send("GET registry.example.com/").ok();
            leaf
        };
        let leaves: HashSet<_> = thread::scope(|scope| {
            let clients: Vec<_> = (0..200).map(|_| scope.spawn(fetch)).collect();
            clients.into_iter().map(|client| client.join().unwrap()).collect()
        });
        assert_eq!(leaves.len(), 1);
        eventually("an event for each request", || (gateway.audit.decisions().len() == 200).then_some(()));
    });
}

#[test]
fn many_http2_streams_run_at_once_and_get_their_own_replies() {
    const STREAMS: usize = 64;
    isolated(|world| {
        let all_here = Barrier::new(STREAMS);
        world.upstream.on("/", move |exchange| {
            all_here.wait();
            let target = exchange.request.target.clone();
            exchange.reply(200, &[], target);
        });
        let gateway = world.serve(BROKERED);
        for host in HOSTS {
            let connection = gateway.sandbox().speaking(Version::Http2).open(host);
            let replies = connection.pipeline((0..STREAMS).map(|index| request(&format!("GET {host}/?{index}"))));
            for (index, reply) in replies.into_iter().enumerate() {
                assert_eq!(reply.ok().text(), format!("/?{index}"));
            }
        }
    });
}

#[test]
fn a_get_that_meets_a_closing_connection_is_asked_again() {
    isolated(|world| {
        world.upstream.on("/racing", |exchange| match exchange.request.connection {
            0 => exchange.hang_up(),
            _ => exchange.reply(200, &[], "again"),
        });
        let gateway = world.serve(OPEN);
        gateway.sandbox().send("GET https://api.example.com/").ok();
        assert_eq!(gateway.sandbox().send("GET https://api.example.com/racing").ok().text(), "again");
        assert_eq!(world.upstream.dials().len(), 2);
    });
}

#[test]
fn an_http2_connection_that_left_a_request_unanswered_gets_no_more() {
    isolated(|world| {
        let arrived = Gate::default();
        let gate = arrived.clone();
        world.upstream.on("/mute", move |_| {
            gate.open();
            Gate::default().pass_whenever();
        });
        let gateway = world.serve(OPEN);
        let sandbox = gateway.sandbox().speaking(Version::Http2);
        let mut call = sandbox.start(request("POST https://h2.example.com/mute").streamed());
        arrived.pass();
        call.abort();
        gateway.audit.find(&[("http_request.url.path", "/mute")]);
        sandbox.send("GET https://h2.example.com/").ok();
        assert_eq!(world.upstream.last().connection, 1);
    });
}

#[test]
fn a_resolver_that_never_answers_for_ipv6_is_no_obstacle() {
    isolated(|world| {
        world.resolver.drop_ipv6_questions();
        world.serve(grant(OPEN).limits("connect: 4s")).sandbox().send("GET https://api.example.com/").ok();
    });
}

#[test]
fn r11_any_plain_method_may_open_a_connection() {
    isolated(|world| {
        let gateway = world.serve(crate::common::OPEN);
        let sandbox = gateway.sandbox();
        let wire = sandbox.dial("api.example.com", 80);
        wire.send("0020git-upload-pack /project.git");
        wire.read_to_end();
        gateway.audit.find(&[("status_code", "unknown_protocol")]);
        world.upstream.assert_untouched();
        for method in ["RPC_IN_DATA", "M-SEARCH", "V2"] {
            sandbox.over(sandbox.dial("api.example.com", 80)).send(format!("{method} http://api.example.com/any")).ok();
            assert_eq!(world.upstream.last().method, method);
        }
    });
}
