//! Sandboxes that share a proxy port, and are told apart by password.

use std::net::{SocketAddr, TcpStream};

use tollkeep_conformance::{Gateway, SHARED, Sandbox, Setup, Way, Wire, World, eventually, grant, isolated, login};

use crate::common::OPEN;

const NARROW: &str = "narrow-0123456789abcdef";
const WIDE: &str = "wide-0123456789abcdef";
const GET: &str = "GET http://closed.example.com/ HTTP/1.1\r\nhost: closed.example.com\r\n";
const CONNECT: &str = "CONNECT closed.example.com:443 HTTP/1.1\r\nhost: closed.example.com:443\r\n";

fn member(name: &str, file: &str, password: &str) -> String {
    format!("{name}: {{grant: {file}, attach: {{proxy: '{SHARED}', password: {password}}}}},")
}

/// `narrow` may reach api.example.com, and `wide` anything.
fn two(world: &World) -> Setup {
    world.write("etc/wide.yaml", format!("version: 1\n{OPEN}\n"));
    let members = member("narrow", "grant.yaml", NARROW) + &member("wide", "wide.yaml", WIDE);
    grant("allow: [{host: api.example.com, scheme: [http, https]}]").sandboxes(&members)
}

fn wide(gateway: &Gateway) -> Sandbox {
    gateway.named("wide", Way::Connect, SHARED)
}

#[test]
fn i1_the_password_alone_says_whose_connection_it_is() {
    isolated(|world| {
        let mut gateway = world.serve(two(world));
        for (way, scheme) in [(Way::Connect, "https"), (Way::Socks5, "https"), (Way::Proxy, "http")] {
            let [narrow, wide] = ["narrow", "wide"].map(|name| gateway.named(name, way, SHARED));
            narrow.send(format!("GET {scheme}://closed.example.com/narrow")).denied("no_rule");
            narrow.send(format!("GET {scheme}://api.example.com/narrow")).ok();
            wide.send(format!("GET {scheme}://closed.example.com/wide")).ok();
        }
        let wire = Wire::connect(SHARED);
        wire.send(format!("{GET}{}\r\n\r\n", login("wide", NARROW)));
        wire.reply().denied("no_rule");

        assert_eq!(world.upstream.targets(), ["/narrow", "/wide"].repeat(3));
        assert!(world.upstream.requests().iter().all(|seen| seen.headers.get("proxy-authorization").is_none()));
        let said = gateway.stop().stderr + &gateway.audit.text();
        assert!(!said.contains(NARROW) && !said.contains(WIDE));
        for name in ["narrow", "wide"] {
            let events = gateway.audit.matching(&[("http_request.url.path", &format!("/{name}"))]);
            assert!(events.len() >= 3 && events.iter().all(|event| event.get("unmapped.sandbox") == name));
        }
    });
}

#[test]
fn i3_a_connection_without_a_sandboxs_password_is_challenged() {
    isolated(|world| {
        let mut gateway = world.serve(two(world));
        let right = login("any", WIDE);
        let wrong = [
            "x-none: 1".into(),
            login("any", "wide-0123456789abcdeF"),
            login(WIDE, ""),
            format!("proxy-authorization: Bearer {WIDE}"),
            right.replace("proxy-", ""),
            format!("{right}\r\n{}", login("any", NARROW)),
        ];
        for (head, field) in wrong.iter().flat_map(|field| [(GET, field), (CONNECT, field)]) {
            let wire = Wire::connect(SHARED);
            wire.send(format!("{head}{field}\r\n\r\n"));
            let reply = wire.reply().denied("proxy_password");
            assert_eq!(
                (reply.status, reply.headers.get("proxy-authenticate")),
                (407, Some("Basic realm=\"Tollkeep\""))
            );
        }
        // A head that cannot be read as far as its password is not told that the password is wrong.
        let long = format!("x-long: {}", "a".repeat(200_000));
        for (field, code) in [("bad name: 1", "ambiguous_request"), (&long, "request_too_large")] {
            let wire = Wire::connect(SHARED);
            wire.send(format!("{GET}{field}\r\n{right}\r\n\r\n"));
            wire.reply().denied(code);
        }
        let anonymous = Wire::connect(SHARED);
        anonymous.send([5, 1, 0]);
        assert_eq!(anonymous.read_to_end(), [5, 0xFF]);
        assert!(!Wire::connect(SHARED).socks5_login("wide-0123456789abcdeF"));
        world.assert_nothing_left();

        // A head may come in any number of pieces.
        let wire = Wire::connect(SHARED);
        format!("{GET}{right}\r\n\r\n").bytes().for_each(|byte| assert!(wire.send([byte])));
        wire.reply().ok();
        gateway.stop();
        let refused = gateway.audit.matching(&[("status_code", "proxy_password"), ("unmapped.sandbox", "-")]);
        assert_eq!(refused.len(), 2 * wrong.len() + 2);
    });
}

#[test]
fn i1_a_later_request_cannot_switch_sandbox() {
    isolated(|world| {
        let _gateway = world.serve(two(world));
        let first =
            format!("GET http://api.example.com/ HTTP/1.1\r\nhost: api.example.com\r\n{}\r\n\r\n", login("", NARROW));
        for later in [GET, CONNECT].iter().flat_map(|head| [format!("{head}{}\r\n", login("", WIDE)), head.to_string()])
        {
            let wire = Wire::connect(SHARED);
            wire.send(format!("{first}{first}{later}\r\n"));
            wire.reply().ok();
            wire.reply().ok();
            wire.reply().denied("proxy_password");
            assert_eq!(wire.read_to_end(), b"");
        }
        assert!(world.upstream.requests().iter().all(|seen| seen.host == "api.example.com"));
    });
}

#[test]
fn i2_a_password_that_changes_hands_brings_no_connection_along() {
    isolated(|world| {
        let setup = two(world);
        let mut gateway = world.serve(setup.clone());
        let (staying, narrow) = (wide(&gateway).open("api.example.com"), gateway.named("narrow", Way::Connect, SHARED));
        let undecided = Wire::connect(SHARED);
        undecided.send(GET);
        let going = narrow.open("api.example.com");

        let members = member("heir", "wide.yaml", NARROW) + &member("wide", "wide.yaml", WIDE);
        assert!(gateway.reload(setup.clone().sandboxes(&members)));
        undecided.send(format!("{}\r\n\r\n", login("", NARROW)));
        undecided.reply().denied("proxy_password");
        assert_ne!(going.send("GET api.example.com/gone").status, 200);
        staying.send("GET api.example.com/stays").ok();
        gateway.named("heir", Way::Connect, SHARED).send("GET closed.example.com/heir").ok();
        assert_eq!(world.upstream.targets(), ["/stays", "/heir"]);

        assert!(gateway.reload(setup.sandboxes("")));
        eventually("the port to close", || TcpStream::connect(SHARED).err());
    });
}

#[test]
fn l5_silent_strangers_neither_pile_up_nor_lock_a_sandbox_out() {
    isolated(|world| {
        let gateway = world.serve(two(world).limits("handshake: 100s"));
        let sandbox = wide(&gateway);
        let elsewhere: SocketAddr = "127.0.0.9:0".parse().unwrap();
        let slow = sandbox.connect_with(SHARED.parse().unwrap(), |socket| socket.bind(&elsewhere.into()).unwrap());
        let silent: Vec<_> = (0..1000).map(|_| TcpStream::connect(SHARED).unwrap()).collect();
        sandbox.send("GET api.example.com/").ok();

        let is_open = |stream: &&TcpStream| stream.set_nonblocking(true).and_then(|()| stream.peek(&mut [0])).is_err();
        eventually("the oldest to be closed", || (silent.iter().filter(is_open).count() <= 256).then_some(()));
        slow.send(format!("{GET}{}\r\n\r\n", login("", WIDE)));
        slow.reply().ok();
        gateway.audit.find(&[("status_code", "client_stalled"), ("unmapped.sandbox", "-")]);
    });
}

#[test]
fn l2_a_login_has_a_deadline() {
    isolated(|world| {
        let _gateway = world.serve(two(world).limits("handshake: 500ms"));
        let wires = [&b""[..], b"\x05\x01\x02\x01", GET.as_bytes()].map(|opening| (Wire::connect(SHARED), opening));
        wires.iter().for_each(|(wire, opening)| assert!(wire.send(opening)));
        assert_eq!(wires.map(|(wire, _)| wire.read_to_end()), [&[][..], &[5, 2], &[]]);
    });
}

#[test]
fn sandboxes_on_one_address_each_need_a_password_of_their_own() {
    isolated(|world| {
        let first = member("first", "grant.yaml", WIDE);
        for (second, cause) in [
            (member("second", "grant.yaml", WIDE), "first already listens"),
            (format!("second: {{grant: grant.yaml, attach: {{proxy: '{SHARED}'}}}}"), "first already listens"),
            (member("second", "grant.yaml", "short"), "16 to 255"),
        ] {
            world.write_serve_setup(&grant(OPEN).sandboxes(&format!("{first}{second}")));
            let output = world.tollkeep(&["check", "../etc/config.yaml"]).exits(1);
            let said = output.stdout + &output.stderr;
            assert!(said.contains(cause) && !said.contains(WIDE), "{said}");
        }
    });
}
