//! The harness itself: the other tests prove nothing unless its mocks answer, record and are cut off from the world.

use std::{fs, io::ErrorKind, net::TcpStream};

use tollkeep_conformance::{
    Version, Wire, isolated,
    network::{NODE, PUBLIC, PUBLIC_V6, ROUTED, UNREACHABLE},
};

#[test]
fn the_namespace_has_no_way_out() {
    isolated(|_| {
        let routes = fs::read_to_string("/proc/net/route").unwrap();
        assert_eq!(routes.lines().skip(1).count(), 0, "{routes}");
        assert_eq!(TcpStream::connect((UNREACHABLE, 443)).unwrap_err().kind(), ErrorKind::NetworkUnreachable);
    });
}

#[test]
fn the_upstream_records_a_dial_to_any_routed_address() {
    isolated(|world| {
        let in_ranges = ROUTED.iter().map(|(network, _)| match network.strip_suffix('0') {
            Some(start) => format!("{start}1"),
            None => format!("{network}1"),
        });
        for address in in_ranges.chain([PUBLIC, PUBLIC_V6, NODE, "127.0.0.1"].map(String::from)) {
            let wire = Wire::client(TcpStream::connect((address.as_str(), 443)).expect(&address));
            wire.start_tls("api.example.com", world.upstream.roots().config(Version::Http1)).unwrap();
            wire.send("POST /seen HTTP/1.1\r\nhost: api.example.com\r\ncontent-length: 4\r\n\r\nbody");
            assert_eq!(wire.reply().ok().text(), "ok");
            let seen = world.upstream.last();
            assert_eq!((seen.target.as_str(), &seen.body[..]), ("/seen", &b"body"[..]));
            assert_eq!(world.upstream.dials()[seen.connection].ip(), address.parse::<std::net::IpAddr>().unwrap());
        }
    });
}
