//! I1 and I6 to I8: whose request it is, and which grant it meets.

use std::net::SocketAddr;

use tollkeep_conformance::{
    PROXY, Setup, TRANSPARENT, Version, Way, Wire, World, grant, isolated, network::PUBLIC, request,
};

use crate::common::{BROKERED, HOSTS, OPEN};

const WIDE: &str = "127.0.0.2:3128";

/// The usual two sandboxes, and `wide`, which may go anywhere.
fn with_a_wide_neighbour(world: &World, keys: &str) -> Setup {
    world.write("etc/wide.yaml", format!("version: 1\n{OPEN}\n"));
    grant(keys).sandboxes(&format!(
        "proxied: {{grant: grant.yaml, attach: {{proxy: '{PROXY}'}}}},
         direct: {{grant: grant.yaml, attach: {{transparent: '{TRANSPARENT}'}}}},
         wide: {{grant: wide.yaml, attach: {{proxy: '{WIDE}'}}}}"
    ))
}

#[test]
fn i1_nothing_that_a_sandbox_sends_changes_who_it_is() {
    let claims = [
        "tollkeep-sandbox: wide",
        "x-tollkeep-sandbox: wide",
        "x-forwarded-for: 127.0.0.2",
        "forwarded: for=127.0.0.2;by=127.0.0.2",
        "proxy-authorization: Basic d2lkZTp3aWRl",
    ];
    let get = "GET http://closed.example.com/ HTTP/1.1\r\nhost: closed.example.com\r\n\r\n";
    let proxy_lines: [&[u8]; 2] = [
        b"PROXY TCP4 127.0.0.2 127.0.0.2 40000 3128\r\n",
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x7f\0\0\x02\x7f\0\0\x02\x9c\x40\x0c\x38",
    ];
    isolated(|world| {
        let mut gateway = world.serve(with_a_wide_neighbour(world, "allow: [{host: api.example.com}]"));
        let sandbox = gateway.sandbox();
        for claim in claims {
            let wire = Wire::connect(PROXY);
            wire.send(format!(
                "CONNECT closed.example.com:443 HTTP/1.1\r\nhost: closed.example.com:443\r\n{claim}\r\n\r\n"
            ));
            wire.read_through("\r\n\r\n").unwrap();
            let connection = sandbox.over(sandbox.secure(wire, "closed.example.com"));
            connection.send(request("GET closed.example.com/").header(claim)).denied("no_rule");
        }
        for address in [PROXY, TRANSPARENT] {
            for line in proxy_lines {
                let wire = Wire::connect(address);
                wire.send([line, get.as_bytes()].concat());
                assert!(matches!(wire.reply().status, 0 | 400..500));
            }
            let source: SocketAddr = "127.0.0.2:0".parse().unwrap();
            let forged = sandbox.connect_with(address.parse().unwrap(), |socket| socket.bind(&source.into()).unwrap());
            forged.send(get);
            forged.reply().denied("no_rule");
        }
        world.assert_nothing_left();

        gateway.named("wide", Way::Connect, WIDE).send("GET closed.example.com/").ok();
        gateway.stop();
        assert_eq!(gateway.audit.matching(&[("unmapped.sandbox", "wide"), ("category_uid", "4")]).len(), 1);
    });
}

#[test]
fn i6_an_invalid_update_is_refused_whole() {
    let invalid = [
        "allow: [{host: new.example.com}, {host: api.example.com, methds: [GET]}]",
        "allow: [{host: new.example.com}]\ndenny: [{host: api.example.com}]",
        "allow: [{host: new.example.com}, {host: '*.com'}]",
        "allow: [{host: new.example.com, secret: undefined}]",
        "allow: [{host: new.example.com}, {host: new.example.com, tunnel: tls}]",
        "allow: [{host: new.example.com}",
    ];
    let valid = "allow: [{host: new.example.com}]";
    isolated(|world| {
        let mut gateway = world.serve("allow: [{host: old.example.com}]");
        let sandbox = gateway.sandbox();
        let broken_neighbour = with_a_wide_neighbour(world, valid);
        world.write("etc/wide.yaml", "version: 1\nallow: everything\n");
        for setup in invalid.map(grant).into_iter().chain([grant(valid).network("privat: {}"), broken_neighbour]) {
            assert!(!gateway.reload(setup.clone()), "{setup:?}");
            sandbox.send("GET old.example.com/").ok();
            sandbox.send("GET new.example.com/").denied("no_rule");
        }
        assert!(world.upstream.requests().iter().all(|seen| seen.host == "old.example.com"));

        assert!(gateway.reload(valid));
        sandbox.send("GET old.example.com/").denied("no_rule");
        sandbox.send("GET new.example.com/").ok();
        gateway.stop().says("methds").says("grant.yaml");
    });
}

#[test]
fn i6_an_invalid_grant_starts_nothing() {
    isolated(|world| {
        let keys = "allow: [{host: api.example.com, methds: [GET]}]";
        world.run(keys).shell("touch started").exits(125).says("methds");
        assert!(!world.path("work/started").exists());
        world.write_serve_setup(&grant(keys));
        let output = world.tollkeep(&["serve", "--config", "../etc/config.yaml"]).says("methds");
        assert!(!output.status.success() && !output.stderr.contains("tollkeep: ready"));
    });
}

#[test]
fn i7_two_sandboxes_share_no_connection_or_cookie() {
    isolated(|world| {
        world.upstream.on("/", |exchange| exchange.reply(200, &["set-cookie: session=1"], "ok"));
        let gateway = world.serve(BROKERED);
        let sandboxes = [gateway.via(Way::Connect), gateway.via(Way::Transparent)];
        for host in HOSTS {
            for turn in 0..6 {
                sandboxes[turn % 2].send(request(&format!("GET {host}/?{}", turn % 2)).with_token()).ok();
            }
        }
        let requests = world.upstream.requests();
        for seen in &requests {
            assert_eq!(seen.headers.get("cookie"), None);
            assert!(requests.iter().all(|other| other.connection != seen.connection || other.target == seen.target));
        }
        assert!(world.upstream.dials().len() < requests.len(), "a sandbox reuses its own connections");
    });
}

#[test]
fn i8_the_gateways_user_or_any_mark_wins_no_exemption() {
    isolated(|world| {
        // The sandbox's sockets are made by the same user as the gateway's.
        for run in [world.run(BROKERED), world.run(BROKERED).by_root()] {
            let gateway = run.start();
            let sandbox = gateway.sandbox();
            for mark in [0, 1, 0x539, 0x4000, u32::MAX] {
                let to = format!("{PUBLIC}:80").parse().unwrap();
                let wire = sandbox.connect_with(to, |socket| socket.set_mark(mark).unwrap());
                sandbox.over(wire).send("GET closed.example.com/").denied("no_rule");
            }
        }
        world.assert_nothing_left();
        world.run(BROKERED).by_root().start().sandbox().send("GET other.example.com/").ok();
    });
}

#[test]
fn i8_the_gateway_offers_a_sandbox_no_way_to_manage_it() {
    isolated(|world| {
        let gateway = world.serve(with_a_wide_neighbour(
            world,
            "allow: [{host: [api.example.com, 127.0.0.2], scheme: http, port: [80, 3128]}]",
        ));
        let sandbox = gateway.sandbox().speaking(Version::Http1);
        for line in ["PUT http://tollkeep.internal/", "POST http://tollkeep.internal/v1/sandboxes"] {
            let reply = sandbox.send(request(line).body(OPEN));
            assert!((400..500).contains(&reply.status), "{line} got {reply:?}");
        }
        // Nor can it borrow a neighbour's attachment, though its grant names the address.
        sandbox.send(format!("GET http://{WIDE}/")).denied("address_blocked");
        sandbox.send("GET closed.example.com/").denied("no_rule");
        world.assert_nothing_left();
        sandbox.send("GET http://api.example.com/").ok();
    });
}
