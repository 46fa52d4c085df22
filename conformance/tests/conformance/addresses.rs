//! D6 to D8: which addresses are dialled.

use std::net::{SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};
use tollkeep_conformance::{
    Case,
    Expect::{Allowed, Denied},
    World, case, eventually, grant, isolated,
    network::{NODE, PUBLIC, PUBLIC_2, PUBLIC_V6, UNREACHABLE},
};

use crate::common::OPEN;

/// A name for each address, and the case that it is blocked.
fn blocked(world: &World, addresses: &[&str]) -> Vec<Case> {
    let blocked = |address: &&str| {
        let name = format!("at-{}-x.example.com", address.replace(['.', ':'], "-"));
        world.resolver.set(&name, &[address]);
        case(format!("GET {name}/"), Denied("address_blocked"))
    };
    addresses.iter().map(blocked).collect()
}

fn dialled(world: &World) -> Vec<String> {
    let mut addresses: Vec<_> = world.upstream.dials().iter().map(|dial| dial.ip().to_string()).collect();
    addresses.dedup();
    addresses
}

#[test]
fn d6_a_name_with_a_special_address_is_not_dialled() {
    isolated(|world| {
        let mut cases = blocked(world, &["127.0.0.1", "127.8.8.8", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.0.1"]);
        cases.extend(blocked(world, &["100.64.0.1", "192.0.2.1", "198.18.0.1", "240.0.0.1", "224.0.0.1", NODE]));
        cases.extend(blocked(world, &["::1", "::", "fd12::1", "fe80::1", "2001:db8::1"]));
        cases.push(case("GET public.example.com/", Allowed));
        world.table(OPEN, &cases);
    });
}

#[test]
fn d6_network_private_opens_one_range_to_one_name() {
    let setup = grant("allow: [{host: ['**.example.com', 10.0.0.0/16], scheme: [http, https]}]").network(
        "private: {'*.corp.example.com': [10.0.0.0/24], local.example.com: [127.0.0.1/32]},
         hosts: {local.example.com: 127.0.0.1, fixed.example.com: 127.0.0.1}",
    );
    let cases = [
        case("GET in.corp.example.com/", Allowed),
        case("GET out.corp.example.com/", Denied("address_blocked")),
        case("GET stranger.example.com/", Denied("address_blocked")),
        case("GET local.example.com/", Allowed),
        case("GET fixed.example.com/", Denied("address_blocked")),
        case("GET 10.0.0.1/", Denied("address_blocked")),
    ];
    isolated(|world| {
        world.resolver.set("in.corp.example.com", &["10.0.0.1"]);
        world.resolver.set("out.corp.example.com", &["10.0.1.1"]);
        world.resolver.set("stranger.example.com", &["10.0.0.1"]);
        world.table(setup, &cases);
    });
}

#[test]
fn d6_a_wildcard_never_opens_loopback() {
    isolated(|world| {
        world.resolver.set("loop.example.com", &["127.0.0.1"]);
        world.resolver.set("lan.example.com", &["10.0.0.1"]);
        let gateway = world.serve(grant(OPEN).network("private: {'*.example.com': [0.0.0.0/0]}"));
        gateway.sandbox().send("GET loop.example.com/").denied("address_blocked");
        world.upstream.assert_untouched();
        gateway.sandbox().send("GET lan.example.com/").ok();
    });
}

#[test]
fn d6_the_gateways_own_listeners_stay_shut() {
    let setup = grant("allow: [{host: self.example.com, scheme: http, port: [3128, 3129, 8443]}]")
        .network("private: {self.example.com: [127.0.0.1/32]}, hosts: {self.example.com: 127.0.0.1}");
    isolated(|world| {
        let gateway = world.serve(setup);
        gateway.sandbox().send("GET http://self.example.com:3128/").denied("address_blocked");
        gateway.sandbox().send("GET http://self.example.com:3129/").denied("address_blocked");
        gateway.sandbox().send("GET http://self.example.com:8443/").ok();
    });
}

#[test]
fn d7_an_ipv6_address_cannot_wrap_a_closed_ipv4_one() {
    isolated(|world| {
        let mut cases = blocked(world, &["::ffff:10.0.0.1", "::ffff:127.0.0.1", "::10.0.0.1", "64:ff9b::10.0.0.1"]);
        cases.extend(blocked(world, &["2002:a00:1::1", "2002:7f00:1::1", "2001:0:b00:1::f5ff:fffe"]));
        world.resolver.set("six.example.com", &[PUBLIC_V6]);
        cases.push(case("GET six.example.com/", Allowed));
        world.table(OPEN, &cases);
    });
}

#[test]
fn d7_a_mapped_address_meets_the_rules_for_the_address_inside() {
    let keys = "
        allow: [{host: 11.0.0.0/24, scheme: http}]
        deny: [{host: 11.0.0.2}]";
    let cases = [
        case("GET http://11.0.0.1/", Allowed),
        case("GET http://11.0.0.2/", Denied("denied_by_rule")),
        case("GET http://11.0.0.2/", Denied("denied_by_rule")).host("[::ffff:11.0.0.2]"),
        case("GET http://11.0.0.2/", Denied("denied_by_rule")).host("[::ffff:b00:2]"),
    ];
    isolated(|world| world.table(keys, &cases));
}

#[test]
fn d7_a_nat64_address_is_no_way_round_a_deny_rule() {
    let keys = "
        allow: [{host: ['::/0', 11.0.0.0/24, six.example.com], scheme: http}]
        deny: [{host: 11.0.0.2}]";
    isolated(|world| {
        world.resolver.set("six.example.com", &["64:ff9b::11.0.0.1"]);
        let gateway = world.serve(keys);
        gateway.sandbox().send("GET http://[64:ff9b::11.0.0.2]/").denied("ambiguous_request");
        world.upstream.assert_untouched();
        gateway.sandbox().send("GET http://11.0.0.1/").ok();
        // An IPv6-only machine gets such an answer for every IPv4-only name.
        gateway.sandbox().send("GET http://six.example.com/").ok();
    });
}

#[test]
fn d8_an_answer_that_changes_between_lookups_is_never_dialled_unvetted() {
    let keys = "allow: [{host: api.example.com}, {host: db.example.com, port: 5432, tunnel: tcp}]";
    isolated(|world| {
        // Every request needs a new connection, and so a new dial.
        world.upstream.on("/", |exchange| exchange.reply(200, &["connection: close"], "ok"));
        world.upstream.greet_on(5432);
        world.resolver.set_in_turn("api.example.com", &[&[PUBLIC], &["10.0.0.1"]]);
        world.resolver.set_in_turn("db.example.com", &[&[PUBLIC], &["127.0.0.1"]]);
        let gateway = world.serve(keys);
        let sandbox = gateway.sandbox();

        sandbox.send("GET api.example.com/").ok();
        assert_eq!(sandbox.dial("db.example.com", 5432).read_to_end(), b"hello");
        let changed = || Some(sandbox.send("GET api.example.com/")).filter(|reply| reply.status != 200);
        eventually("the new answer to be seen", changed).denied("address_blocked");
        eventually("the tunnel to be refused", || sandbox.dial("db.example.com", 5432).read(5).is_none().then_some(()));
        gateway.audit.find(&[("dst_endpoint.hostname", "db.example.com"), ("status_code", "address_blocked")]);
        assert_eq!(dialled(world), [PUBLIC]);
    });
}

#[test]
fn d8_a_retry_never_falls_back_to_a_closed_address() {
    isolated(|world| {
        world.resolver.set("dead.example.com", &[UNREACHABLE, "10.0.0.1", "::1"]);
        world.resolver.set("mixed.example.com", &["127.0.0.1", "fd12::1", PUBLIC]);
        let gateway = world.serve(OPEN);
        gateway.sandbox().send("GET dead.example.com/").denied("upstream_failed");
        world.upstream.assert_untouched();
        gateway.sandbox().send("GET mixed.example.com/").ok();
        assert_eq!(dialled(world), [PUBLIC]);
    });
}

#[test]
fn d8_a_host_that_moves_keeps_working() {
    isolated(|world| {
        let gateway = world.run(OPEN).start();
        let connection = gateway.sandbox().open("api.example.com");
        world.upstream.on("/", |exchange| exchange.reply(200, &["connection: close"], "ok"));
        connection.send("GET api.example.com/").ok();
        world.resolver.set("api.example.com", &[PUBLIC_2]);
        eventually("the new address to be dialled", || {
            connection.send("GET api.example.com/").ok();
            (dialled(world) == [PUBLIC, PUBLIC_2]).then_some(())
        });
        gateway.audit.find(&[("class_uid", "4002"), ("dst_endpoint.ip", PUBLIC_2)]);
    });
}

#[test]
fn a_dial_falls_back_across_addresses_and_families() {
    isolated(|world| {
        world.resolver.set("to-four.example.com", &["2a00:2::1", UNREACHABLE, PUBLIC]);
        world.resolver.set("to-six.example.com", &[UNREACHABLE, PUBLIC_V6]);
        let gateway = world.serve(OPEN);
        gateway.sandbox().send("GET to-four.example.com/").ok();
        gateway.sandbox().send("GET to-six.example.com/").ok();
        assert_eq!(dialled(world), [PUBLIC, PUBLIC_V6]);
    });
}

#[test]
fn a_dial_does_not_wait_out_an_address_that_is_silent() {
    let setup = grant("allow: [{host: db.example.com, port: 5432, tunnel: tcp}]")
        .network(&format!("hosts: {{db.example.com: [{PUBLIC}, {PUBLIC_2}]}}"))
        .limits("connect: 10m");
    isolated(|world| {
        let listen = |address: &str, backlog| {
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            socket.bind(&SocketAddr::new(address.parse().unwrap(), 5432).into()).unwrap();
            socket.listen(backlog).unwrap();
            socket
        };
        // A listener whose queue is full ignores every further SYN.
        let (_silent, _filler) = (listen(PUBLIC, 0), TcpStream::connect((PUBLIC, 5432)).unwrap());
        let alive = listen(PUBLIC_2, 8);
        std::thread::spawn(move || alive.accept().unwrap().0.send(b"hello").unwrap());
        let gateway = world.serve(setup);
        assert_eq!(gateway.sandbox().dial("db.example.com", 5432).read_to_end(), b"hello");
    });
}
