//! An allowed exchange means the same as it would without the gateway.

use tollkeep_conformance::{Fields, Gate, Part, SECRET, Version, isolated, request};

use crate::common::{BROKERED, HOSTS, OPEN, each_version_pair};

#[test]
fn each_side_negotiates_its_own_version_and_the_message_survives() {
    isolated(|world| {
        world.upstream.on("/a%2Fb/%7e:@,", |exchange| {
            exchange.read_body();
            exchange.reply(
                418,
                &["x-twice: 1", "x-twice: 2", "x-odd: \"a\",  b;c", "alt-svc: h3=\":443\""],
                [0, 255, 13, 10],
            );
        });
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let target = "/a%2Fb/%7e:@,?b=1+2&a=%2f&&c";
            let sent =
                request(&format!("PATCH {host}{target}")).header("x-twice: 1").header("x-twice: 2").header("x-empty:");
            let reply = sandbox.send(sent.body("caf\u{e9}"));
            assert_eq!((reply.status, &reply.body[..], reply.complete), (418, &[0, 255, 13, 10][..], true));
            assert_eq!(reply.headers.all("x-twice"), ["1", "2"]);
            assert_eq!((reply.headers.get("x-odd"), reply.headers.get("alt-svc")), (Some("\"a\",  b;c"), None));

            let seen = world.upstream.last();
            assert_eq!(seen.version, if host == HOSTS[0] { Version::Http1 } else { Version::Http2 });
            assert_eq!((&*seen.method, &*seen.host, &*seen.target), ("PATCH", host, target));
            assert_eq!((seen.headers.all("x-twice"), seen.headers.get("x-empty")), (vec!["1", "2"], Some("")));
            assert_eq!((seen.headers.get("content-length"), &seen.body[..]), (Some("5"), "caf\u{e9}".as_bytes()));
        });
    });
}

#[test]
fn interim_replies_arrive_before_the_final_one_is_sent() {
    isolated(|world| {
        let gate = Gate::default();
        let held = gate.clone();
        world.upstream.on("/", move |exchange| {
            exchange.head(103, &["link: </style.css>; rel=preload"]);
            held.pass();
            exchange.reply(200, &[], "ok");
        });
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let mut call = sandbox.start(format!("GET {host}/"));
            let (status, headers) = call.head();
            assert_eq!((status, headers.get("link")), (103, Some("</style.css>; rel=preload")));
            gate.open();
            call.reply().ok();
        });
    });
}

#[test]
fn expect_100_continue_is_the_upstreams_to_answer() {
    isolated(|world| {
        world.upstream.on("/welcome", |exchange| {
            exchange.head(100, &[]);
            exchange.read_body();
            exchange.reply(200, &[], "ok");
        });
        world.upstream.on("/too-big", |exchange| exchange.reply(413, &["x-from: upstream"], ""));
        let gateway = world.serve("allow: [{host: '*.example.com', path: [/welcome, /too-big]}]");
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let put = |path: &str| {
                let put = request(&format!("PUT {host}{path}")).header("expect: 100-continue");
                sandbox.start(put.header("content-length: 4").streamed())
            };
            let mut call = put("/welcome");
            assert_eq!(call.head().0, 100);
            call.write("body");
            call.finish(&[]);
            assert_eq!(call.reply().ok().interim, []);
            assert_eq!(world.upstream.last().body, b"body");

            assert_eq!(put("/closed").head().0, 403);
        });
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let put =
                request(&format!("PUT {host}/too-big")).header("expect: 100-continue").header("content-length: 4");
            assert_eq!(sandbox.start(put.streamed()).head().0, 413);
        });
    });
}

#[test]
fn trailers_pass_in_both_directions() {
    isolated(|world| {
        world.upstream.on("/", |exchange| {
            exchange.read_body();
            exchange.head(200, &["trailer: grpc-status"]);
            exchange.write("reply");
            exchange.finish(&["grpc-status: 0"]);
        });
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let mut call = sandbox
                .start(request(&format!("POST {host}/")).header("te: trailers").header("trailer: x-sum").streamed());
            call.write("request");
            call.finish(&["x-sum: 7"]);
            assert_eq!(call.reply().ok().trailers, Fields::parse(["grpc-status: 0"]));
            let seen = world.upstream.last();
            assert_eq!(
                (seen.headers.get("te"), &seen.trailers),
                (Some("trailers"), &Some(Fields::parse(["x-sum: 7"])))
            );
        });
    });
}

#[test]
fn a_bodiless_reply_keeps_its_headers_and_its_connection() {
    isolated(|world| {
        world.upstream.on("/head", |exchange| exchange.head(200, &["content-length: 1234"]));
        world.upstream.on("/empty", |exchange| exchange.head(204, &[]));
        world.upstream.on("/unchanged", |exchange| exchange.head(304, &["etag: \"v1\"", "content-encoding: gzip"]));
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let connection = sandbox.open(host);
            let send = |method: &str, path: &str, status| {
                let reply = connection.send(request(&format!("{method} {host}{path}")).with_token());
                assert_eq!((reply.status, reply.body.len(), reply.complete), (status, 0, true), "{reply:?}");
                assert_eq!(world.upstream.last().headers.get("transfer-encoding"), None);
                reply.headers
            };
            assert_eq!(send("HEAD", "/head", 200).get("content-length"), Some("1234"));
            assert_eq!(send("DELETE", "/empty", 204).get("transfer-encoding"), None);
            assert_eq!(send("GET", "/unchanged", 304).get("etag"), Some("\"v1\""));
            connection.send(format!("GET {host}/")).ok();
        });
    });
}

#[test]
fn both_directions_stream_at_once() {
    isolated(|world| {
        world.upstream.on("/", |exchange| {
            exchange.head(200, &[]);
            while let Part::Data(data) = exchange.part() {
                exchange.write(data.to_ascii_uppercase());
            }
            exchange.finish(&[]);
        });
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let mut call = sandbox.start(request(&format!("POST {host}/")).with_token().streamed());
            assert_eq!(call.head().0, 200);
            assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("Bearer {SECRET}")));
            for line in ["one\n", "two\n", "three\n"] {
                call.write(line);
                assert_eq!(call.read(line.len()), line.to_uppercase());
            }
            call.finish(&[]);
            assert!(call.rest().1.is_some());
        });
    });
}

#[test]
fn an_upstream_that_dies_in_mid_body_aborts_the_reply() {
    isolated(|world| {
        let gate = Gate::default();
        let held = gate.clone();
        world.upstream.on("/", move |exchange| {
            exchange.head(200, if exchange.request.target.ends_with("sized") { &["content-length: 100"] } else { &[] });
            exchange.write("start\n");
            held.pass();
            exchange.abort();
        });
        for keys in [OPEN, BROKERED] {
            let gateway = world.serve(keys);
            each_version_pair(&gateway.sandbox(), |sandbox, host| {
                for target in ["/", "/?sized"] {
                    let mut call = sandbox.start(format!("GET {host}{target}"));
                    call.head();
                    call.read(6);
                    gate.open();
                    assert_eq!(call.rest().1, None, "{target} ended cleanly");
                }
            });
            gateway.audit.find(&[("class_uid", "4002"), ("status_id", "2")]);
        }
    });
}

#[test]
fn a_client_that_dies_in_mid_body_aborts_the_request() {
    isolated(|world| {
        let (started, aborted) = (Gate::default(), Gate::default());
        let gates = (started.clone(), aborted.clone());
        world.upstream.on("/", move |exchange| {
            exchange.read(5);
            gates.0.open();
            assert!(!exchange.read_body(), "half an upload ended cleanly");
            gates.1.open();
        });
        let gateway = world.serve(OPEN);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let mut call = sandbox.start(request(&format!("PUT {host}/")).streamed());
            call.write("start");
            started.pass();
            call.abort();
            aborted.pass();
        });
    });
}

#[test]
fn http_1_0_works_on_both_sides() {
    isolated(|world| {
        world.upstream.on("/old", |exchange| {
            exchange.wire().send("HTTP/1.0 200 OK\r\n\r\nends with the connection");
            exchange.wire().half_close();
        });
        let gateway = world.serve(OPEN);
        for version in Version::ALL {
            let reply = gateway.sandbox().speaking(version).send("GET api.example.com/old").ok();
            assert_eq!(reply.text(), "ends with the connection");
        }
        let wire = gateway.sandbox().wire("api.example.com");
        wire.send("GET /old HTTP/1.0\r\nhost: api.example.com\r\n\r\n");
        let reply = wire.reply().ok();
        assert_eq!((reply.headers.get("transfer-encoding"), &*reply.text()), (None, "ends with the connection"));
    });
}

#[test]
fn an_early_answer_reaches_a_client_that_is_still_uploading() {
    isolated(|world| {
        world.upstream.on("/", |exchange| {
            exchange.read(5);
            exchange.reply(401, &["www-authenticate: Basic"], "who are you?");
            exchange.read_body();
        });
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let mut call = sandbox.start(request(&format!("POST {host}/")).streamed());
            call.write("start");
            let reply = call.reply();
            assert_eq!((reply.status, &*reply.text(), reply.complete), (401, "who are you?", true));
        });
    });
}

#[test]
fn http2_cookie_crumbs_become_one_header() {
    isolated(|world| {
        let gateway = world.serve(OPEN);
        let crumbs = request("GET api.example.com/").header("cookie: a=1").header("cookie: b=2");
        gateway.sandbox().speaking(Version::Http2).send(crumbs).ok();
        assert_eq!(world.upstream.last().headers.get("cookie"), Some("a=1; b=2"));
    });
}
