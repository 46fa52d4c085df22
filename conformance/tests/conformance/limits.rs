//! L2 and L4: no peer can hold the gateway for ever, or make it hoard.
//!
//! Each test shortens only the deadline that it is about. The defaults are longer than the harness waits.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use tollkeep_conformance::{
    Gate, PROXY, Part, Request, Stream, TRANSPARENT, Version, Wire, client_hello, eventually, grant, isolated, request,
    settled,
};

use crate::common::{BROKERED, HOSTS, OPEN};

const MIB: usize = 1024 * 1024;

#[test]
fn l2_a_stalled_handshake_is_closed() {
    isolated(|world| {
        let gateway = world.serve(grant(OPEN).limits("handshake: 1s"));
        let (sandbox, hello) = (gateway.sandbox(), client_hello("api.example.com"));
        let stalls: [(Wire, &[u8]); 7] = [
            (Wire::connect(PROXY), b""),
            (Wire::connect(PROXY), b"\x05\x01"),
            (Wire::connect(PROXY), b"\x05\x01\x00\x05\x01"),
            (Wire::connect(TRANSPARENT), b""),
            (Wire::connect(TRANSPARENT), &hello[..20]),
            (sandbox.dial("api.example.com", 443), b""),
            (sandbox.dial("api.example.com", 443), &hello),
        ];
        stalls.iter().for_each(|(wire, opening)| assert!(wire.send(opening)));
        stalls.iter().for_each(|(wire, _)| drop(wire.read_to_end()));
        gateway.audit.find(&[("status_code", "client_stalled"), ("dst_endpoint.hostname", "api.example.com")]);
        world.assert_nothing_left();
        sandbox.send("GET api.example.com/").ok();
    });
}

#[test]
fn l2_headers_that_stall_or_trickle_are_closed() {
    isolated(|world| {
        let gateway = world.serve(grant(OPEN).limits("headers: 1s, handshake: 2s"));
        let sandbox = gateway.sandbox();
        let (proxy, fresh, used) =
            (Wire::connect(PROXY), sandbox.wire("api.example.com"), sandbox.open("api.example.com"));
        let no_preface = sandbox.speaking(Version::Http2).wire("api.example.com");
        used.send("GET api.example.com/whole").ok();
        proxy.send("CONNECT api.example.com:443 HTTP/1.1\r\n");
        used.wire().send("GET / HTTP/1.1\r\nhost: api");
        fresh.send("GET / HTTP/1.1\r\nhost: api.example.com\r\nx-slow: ");
        eventually("a trickle to be cut off", || (!fresh.send("a")).then_some(()));
        for wire in [&proxy, used.wire(), &no_preface] {
            wire.read_to_end();
        }
        assert_eq!(world.upstream.targets(), ["/whole"]);
    });
}

#[test]
fn l2_http2_headers_that_never_end_are_closed_after_a_served_request_too() {
    isolated(|world| {
        let gateway = world.serve(grant(OPEN).limits("headers: 1s"));
        let wire = gateway.sandbox().speaking(Version::Http2).wire("api.example.com");
        // A GET of `/` that ends its stream. Flag 4 ends its headers.
        let get = |stream: u8, flags: u8| {
            [&[0, 0, 20, 1, 1 | flags, 0, 0, 0, stream][..], &b"\x82\x87\x84\x01\x0fapi.example.com"[..]].concat()
        };
        let served = |count| eventually("a request", || (world.upstream.requests().len() == count).then_some(()));
        wire.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
        wire.send(get(1, 4));
        served(1);
        // The deadline runs from the start of the headers, and not from the last request.
        thread::sleep(Duration::from_millis(1500));
        wire.send(get(3, 0));
        thread::sleep(Duration::from_millis(300));
        wire.send([0, 0, 0, 9, 4, 0, 0, 0, 3]);
        served(2);

        wire.send(get(5, 0));
        wire.read_to_end();
        gateway.audit.find(&[("status_code", "client_stalled"), ("dst_endpoint.hostname", "api.example.com")]);
        assert_eq!(world.upstream.requests().len(), 2);
    });
}

#[test]
fn l2_an_idle_connection_is_closed_but_outlives_the_deadline_for_headers() {
    isolated(|world| {
        let gateway = world.serve(grant(OPEN).limits("headers: 500ms, idle: 2s"));
        let [http1, http2] = Version::ALL.map(|version| gateway.sandbox().speaking(version).open("api.example.com"));
        let silent = gateway.sandbox().speaking(Version::Http2).wire("api.example.com");
        silent.send(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0");
        for pause in [0, 800] {
            thread::sleep(Duration::from_millis(pause));
            http1.send("GET api.example.com/").ok();
            http2.send("GET api.example.com/").ok();
        }
        assert_eq!(http1.wire().read_to_end(), b"");
        silent.read_to_end();
    });
}

#[test]
fn l2_a_stalled_body_reader_upstream_or_tunnel_is_closed() {
    let keys = "allow: [{host: '*.example.com'}, {host: db.example.org, port: 5432, tunnel: tcp}]";
    isolated(|world| {
        let released = Gate::default();
        let (upload, download) = (released.clone(), released.clone());
        world.upstream.on("/upload", move |exchange| {
            assert!(!exchange.read_body());
            upload.open();
        });
        world.upstream.on("/download", move |exchange| {
            exchange.head(200, &[]);
            while exchange.write([b'.'; 65536]) {}
            download.open();
        });
        world.upstream.on("/mute", |_| Gate::default().pass_whenever());
        world.upstream.on_port(5432, |wire| drop(wire.read_to_end()));
        let gateway = world.serve(grant(keys).limits("stall: 1s"));
        let tunnel = gateway.sandbox().dial("db.example.org", 5432);
        let stalled = Version::ALL.map(|version| {
            let sandbox = gateway.sandbox().speaking(version);
            let mut upload = sandbox.start(request("POST api.example.com/upload").streamed());
            upload.write("the start");
            (upload, sandbox.start("GET api.example.com/download"), sandbox.start("GET api.example.com/mute"))
        });
        (0..4).for_each(|_| released.pass());
        for (upload, download, mute) in stalled {
            assert_ne!(upload.reply().status, 200);
            assert!(!download.reply().complete);
            mute.reply().denied("upstream_timeout");
        }
        assert_eq!(tunnel.read_to_end(), b"");
    });
}

#[test]
fn l2_a_slow_but_steady_exchange_has_no_total_deadline() {
    isolated(|world| {
        world.upstream.on("/", |exchange| {
            exchange.head(200, &[]);
            for _ in 0..15 {
                thread::sleep(Duration::from_millis(100));
                exchange.write("\n");
            }
            exchange.finish(&[]);
        });
        let gateway = world.serve(grant(OPEN).limits("handshake: 1s, headers: 1s, idle: 1s, stall: 1s, connect: 1s"));
        let calls = Version::ALL
            .map(|version| HOSTS.map(|host| gateway.sandbox().speaking(version).start(format!("GET {host}/"))));
        for call in calls.into_iter().flatten() {
            assert_eq!(call.reply().ok().body.len(), 15);
        }
    });
}

#[test]
fn l2_an_upstream_that_never_shakes_hands_times_out() {
    isolated(|world| {
        world.upstream.on_port(9443, |wire| drop(wire.read_to_end()));
        let gateway = world.serve(grant("allow: [{host: api.example.com, port: 9443}]").limits("connect: 500ms"));
        gateway.sandbox().send("GET api.example.com:9443/").denied("upstream_timeout");
    });
}

#[test]
fn l2_oversized_headers_are_refused() {
    isolated(|world| {
        let mut gateway = world.serve(OPEN);
        let sandbox = gateway.sandbox();
        let get = |version, kibibytes: usize| {
            let header = |request: Request, index| request.header(&format!("x-{index}: {}", "a".repeat(4096)));
            sandbox.speaking(version).send((0..kibibytes / 4).fold(request("GET api.example.com/"), header))
        };
        assert_eq!(get(Version::Http1, 72).status, 431);
        assert!(matches!(get(Version::Http2, 72).status, 0 | 431));
        world.assert_nothing_left();
        for version in Version::ALL {
            get(version, 56).ok();
        }
        assert!(gateway.reload(grant(OPEN).limits("header_bytes: 131072")));
        for version in Version::ALL {
            get(version, 72).ok();
        }
    });
}

/// More than the kernel's buffers on both connections can hide, and twice what the gateway may grow by.
const TRANSFER: usize = 48 * MIB;
const GROWTH: usize = 16 * MIB;

fn pour(stream: &mut Stream, sent: &AtomicUsize) {
    let block = b"0123456789abcde\n".repeat(4096);
    while sent.fetch_add(block.len(), SeqCst) < TRANSFER {
        assert!(stream.write(&block));
    }
    stream.finish(&[]);
}

fn drain(stream: &mut Stream) -> usize {
    let mut count = 0;
    loop {
        match stream.part() {
            Part::Data(data) => count += data.len(),
            Part::End(_) => return count,
            Part::Abort => panic!("aborted after {count} bytes"),
        }
    }
}

#[test]
fn l4_a_slow_reader_holds_back_a_download() {
    isolated(|world| {
        let gateway = world.serve(BROKERED);
        gateway.sandbox().send("GET api.example.com/").ok();
        let before = gateway.process.peak_memory();
        for (version, host) in Version::ALL.into_iter().zip(HOSTS) {
            let sent = Arc::new(AtomicUsize::new(0));
            let counter = sent.clone();
            world.upstream.on("/huge", move |exchange| {
                exchange.head(200, &[]);
                pour(exchange, &counter);
            });
            let mut call = gateway.sandbox().speaking(version).start(request(&format!("GET {host}/huge")).with_token());
            call.head();
            assert!(settled(|| sent.load(SeqCst)) < TRANSFER, "{version:?}: the upstream was never held back");
            assert_eq!(drain(&mut call), TRANSFER);
        }
        assert!(gateway.process.peak_memory() - before < GROWTH);
    });
}

#[test]
fn l4_a_slow_upstream_holds_back_an_upload() {
    isolated(|world| {
        let gate = Gate::default();
        let held = gate.clone();
        world.upstream.on("/huge", move |exchange| {
            held.pass();
            let count = drain(exchange);
            exchange.reply(200, &[], count.to_string());
        });
        let gateway = world.serve(BROKERED);
        gateway.sandbox().send("GET api.example.com/").ok();
        let before = gateway.process.peak_memory();
        for (version, host) in Version::ALL.into_iter().zip(HOSTS) {
            let sent = AtomicUsize::new(0);
            let mut call =
                gateway.sandbox().speaking(version).start(request(&format!("PUT {host}/huge")).with_token().streamed());
            let taken = thread::scope(|scope| {
                scope.spawn(|| pour(&mut call, &sent));
                let taken = settled(|| sent.load(SeqCst));
                gate.open();
                taken
            });
            assert!(taken < TRANSFER, "{version:?}: the client was never held back");
            assert_eq!(call.reply().ok().text(), TRANSFER.to_string());
        }
        assert!(gateway.process.peak_memory() - before < GROWTH);
    });
}

#[test]
fn l4_a_reply_that_inflates_hugely_is_decoded_a_little_at_a_time() {
    isolated(|world| {
        let mebibyte = zstd::encode_all(&vec![b'\n'; MIB][..], 1).unwrap();
        world
            .upstream
            .on("/bomb", move |exchange| exchange.reply(200, &["content-encoding: zstd"], mebibyte.repeat(1024)));
        let gateway = world.serve(BROKERED);
        gateway.sandbox().send("GET api.example.com/").ok();
        let before = gateway.process.peak_memory();
        let mut call = gateway.sandbox().start("GET api.example.com/bomb");
        call.head();
        call.read(MIB);
        assert!(settled(|| gateway.process.peak_memory()) - before < GROWTH);
    });
}
