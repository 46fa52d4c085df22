//! D1 to D5 and D9 to D11: which host a request is for.

use rustls::{
    ClientConfig,
    client::{EchGreaseConfig, EchMode},
    crypto::aws_lc_rs::{self, hpke::DH_KEM_X25519_HKDF_SHA256_AES_128},
    crypto::hpke::Hpke,
    version::TLS12,
};
use tollkeep_conformance::{
    Expect::{Allowed, Denied, Malformed},
    PROXY, Roots, Version, Way, Wire, case, client_hello, isolated,
    network::{PUBLIC, PUBLIC_2},
    request,
};

use crate::common::{BROKERED, OPEN};

#[test]
fn d1_an_empty_or_absent_allow_list_denies_everything() {
    isolated(|world| {
        for keys in ["", "allow: []", "deny: [{host: other.example.com}]"] {
            let (serve, run) = (world.serve(keys), world.run(keys).start());
            for sandbox in [serve.via(Way::Connect), serve.via(Way::Socks5), serve.via(Way::Transparent), run.sandbox()]
            {
                sandbox.send("GET https://api.example.com/").denied("no_rule");
                sandbox.send("GET http://api.example.com/").denied("no_rule");
                sandbox.send(format!("GET http://{PUBLIC}/")).denied("no_rule");
            }
            serve.via(Way::Proxy).send("GET http://api.example.com/").denied("no_rule");
        }
        world.assert_nothing_left();
        world.serve(OPEN).sandbox().send("GET api.example.com/").ok();
    });
}

#[test]
fn d1_a_rule_opens_its_own_scheme_port_method_and_path() {
    let keys = "
        allow:
          - {host: api.example.com, methods: [GET], path: /repos/*/issues/**}
          - {host: api.example.com, methods: [POST], path: /comments}
          - {host: plain.example.com, scheme: http}
          - {host: port.example.com, port: 8443}
        deny:
          - {host: api.example.com, path: /repos/vault/**}";
    let cases = [
        case("GET https://api.example.com/repos/app/issues", Allowed),
        case("GET https://api.example.com/repos/app/issues/7/events?page=2", Allowed),
        case("HEAD https://api.example.com/repos/app/issues", Allowed),
        case("POST https://api.example.com/comments", Allowed).body("text"),
        case("POST https://api.example.com/repos/app/issues", Denied("no_rule")).body("text"),
        case("GET https://api.example.com/comments", Denied("no_rule")),
        case("GET https://api.example.com/repos/app/issues-2", Denied("no_rule")),
        case("GET https://api.example.com/repos/a/b/issues", Denied("no_rule")),
        case("GET https://api.example.com/repos/vault/issues", Denied("denied_by_rule")),
        case("GET http://api.example.com/repos/app/issues", Denied("no_rule")),
        case("GET https://api.example.com:8443/repos/app/issues", Denied("no_rule")),
        case("GET http://plain.example.com/", Allowed),
        case("GET https://plain.example.com/", Denied("no_rule")),
        case("GET https://port.example.com:8443/", Allowed).forwards("host: port.example.com:8443"),
        case("GET https://port.example.com/", Denied("no_rule")),
        case("GET unlisted.example.com/", Denied("no_rule")),
    ];
    isolated(|world| world.table(keys, &cases));
}

#[test]
fn d2_case_a_final_dot_and_a_default_port_change_nothing() {
    let keys = "
        allow: [{host: '*.Example.com', scheme: [http, https]}]
        deny: [{host: ADMIN.example.com}]";
    let cases = [
        case("GET api.example.com/", Allowed),
        case("GET API.Example.COM/", Allowed).forwards("host: api.example.com"),
        case("GET api.example.com./", Allowed).forwards("host: api.example.com"),
        case("GET api.example.com/", Allowed).host("API.EXAMPLE.COM."),
        case("GET https://api.example.com:443/", Allowed),
        case("GET http://api.example.com:80/", Allowed),
        case("GET admin.example.com/", Denied("denied_by_rule")),
        case("GET Admin.EXAMPLE.com/", Denied("denied_by_rule")),
        case("GET admin.example.com./", Denied("denied_by_rule")),
        case("GET https://admin.example.com:443/", Denied("denied_by_rule")),
        case("GET http://ADMIN.example.com.:80/", Denied("denied_by_rule")),
    ];
    isolated(|world| world.table(keys, &cases));
}

const MALFORMED_HOSTS: [&str; 11] = [
    "evil.test\0.example.com",
    "a\u{1}b.example.com",
    "a b.example.com",
    "%61pi.example.com",
    "user@api.example.com",
    "evil.test/.example.com",
    "api..example.com",
    ".example.com",
    "api.example.com..",
    "xn--a.example.com",
    "[api.example.com]",
];

#[test]
fn d3_a_malformed_host_header_is_refused() {
    let to = |host, expect| case("GET api.example.com/", expect).host(host);
    let mut cases = Vec::from(MALFORMED_HOSTS.map(|host| to(host, Malformed).http1_only()));
    cases.extend(["user@api.example.com", "api..example.com", "xn--a.example.com"].map(|host| to(host, Malformed)));
    cases.extend(["", "api.example.com:99999", "api.example.com:443:443"].map(|host| to(host, Malformed).http1_only()));
    cases.extend([to("api.example.com", Allowed), case("GET xn--bcher-kva.example.com/", Allowed)]);
    isolated(|world| world.table(OPEN, &cases));
}

#[test]
fn d3_a_malformed_proxy_target_is_refused() {
    isolated(|world| {
        let gateway = world.serve(OPEN);
        MALFORMED_HOSTS.into_iter().for_each(refused_as_a_proxy_target);
        world.assert_nothing_left();
        gateway.via(Way::Socks5).send("GET http://under_score.example.com/").ok();
    });
}

fn refused_as_a_proxy_target(host: &str) {
    let wire = Wire::connect(PROXY);
    wire.send(format!("CONNECT {host}:443 HTTP/1.1\r\nhost: {host}:443\r\n\r\n"));
    assert_eq!(wire.reply().status, 400, "CONNECT {host:?}");

    let wire = Wire::connect(PROXY);
    wire.send(format!("GET http://{host}:80/ HTTP/1.1\r\nhost: {host}\r\n\r\n"));
    assert_eq!(wire.reply().status, 400, "GET http://{host:?}");

    let code = Wire::connect(PROXY).socks5(host, 443);
    assert!(matches!(code, Some(1..)), "SOCKS5 to {host:?} got {code:?}");
}

#[test]
fn d4_a_wildcard_matches_whole_labels() {
    let keys = "allow: [{host: ['*.one.example.com', '**.many.example.com'], scheme: [http, https]}]";
    let cases = [
        case("GET a.one.example.com/", Allowed),
        case("GET a.b.one.example.com/", Denied("no_rule")),
        case("GET one.example.com/", Denied("no_rule")),
        case("GET a.notone.example.com/", Denied("no_rule")),
        case("GET a.one.example.com.evil.org/", Denied("no_rule")),
        case("GET a.many.example.com/", Allowed),
        case("GET a.b.c.many.example.com/", Allowed),
        case("GET many.example.com/", Denied("no_rule")),
        case("GET toomany.example.com/", Denied("no_rule")),
        case("GET a.many-example.com/", Denied("no_rule")),
    ];
    isolated(|world| world.table(keys, &cases));
}

/// Ways to write 11.0.0.1 that a C library would accept, and an address with a zone.
const ODD_ADDRESSES: [&str; 8] =
    ["184549377", "0xb000001", "013.0.0.1", "0xb.0.0.1", "11.1", "11.0.1", "011.0.0.01", "[2a00:1::1%25lo]"];

#[test]
fn d5_an_address_in_an_unusual_form_is_refused() {
    let keys = "allow: [{host: [11.0.0.0/24, '2a00:1::/64'], scheme: [http, https]}]";
    let mut cases = Vec::from(ODD_ADDRESSES.map(|host| case("GET http://11.0.0.1/", Malformed).host(host)));
    cases.push(case("GET 11.0.0.1/", Allowed));
    isolated(|world| {
        let gateway = world.serve(keys);
        ODD_ADDRESSES.into_iter().for_each(refused_as_a_proxy_target);
        world.assert_nothing_left();
        gateway.sandbox().send("GET [2a00:1::1]/").ok();
        drop(gateway);
        world.table(keys, &cases);
        world.resolver.assert_untouched();
    });
}

#[test]
fn d9_a_name_goes_to_its_own_address_whichever_was_dialled() {
    let keys = "
        allow:
          - {host: api.example.com, scheme: [http, https]}
          - {host: pinned.example.com, tunnel: tls}";
    isolated(|world| {
        let (serve, run) = (world.serve(keys), world.run(keys).start());
        for sandbox in [serve.via(Way::Socks5), run.sandbox()] {
            let secure = sandbox.secure(sandbox.dial(PUBLIC_2, 443), "api.example.com");
            sandbox.over(secure).send("GET api.example.com/").ok();
            sandbox.over(sandbox.dial(PUBLIC_2, 80)).send("GET api.example.com/").ok();
            let tunnel = sandbox.dial(PUBLIC_2, 443);
            tunnel.start_tls("pinned.example.com", world.upstream.roots().config(Version::Http1)).unwrap();
        }
        let sandbox = serve.via(Way::Connect);
        let secure = sandbox.secure(sandbox.dial(PUBLIC_2, 443), "api.example.com");
        sandbox.over(secure).send("GET api.example.com/").denied("host_mismatch");

        let dials = world.upstream.dials();
        assert!(dials.iter().all(|dial| dial.ip().to_string() == PUBLIC), "{dials:?}");
        assert_eq!(world.upstream.requests().len(), 4);
    });
}

#[test]
fn d10_host_must_agree_with_its_connection() {
    let token = "authorization: Bearer $GH_TOKEN";
    let mismatch = Denied("host_mismatch");
    let cases = [
        case("GET https://api.example.com/", Allowed).header(token),
        case("GET https://other.example.com/", Allowed),
        case("GET https://other.example.com/", mismatch).host("api.example.com").header(token),
        case("GET https://api.example.com/", mismatch).host("other.example.com"),
        case("GET https://api.example.com/", mismatch).host("unlisted.example.com"),
        case("GET https://unlisted.example.com/", mismatch).host("api.example.com").header(token),
    ];
    isolated(|world| world.table(BROKERED, &cases));
}

#[test]
fn d10_connect_target_sni_and_absolute_url_must_agree() {
    isolated(|world| {
        let gateway = world.serve(OPEN);
        for way in [Way::Connect, Way::Socks5] {
            let sandbox = gateway.via(way);
            for host in ["a.example.com", "b.example.com"] {
                let wire = sandbox.secure(sandbox.dial("a.example.com", 443), "b.example.com");
                sandbox.over(wire).send(format!("GET {host}/")).denied("host_mismatch");
            }
            sandbox.send(request("GET http://a.example.com/").host("b.example.com")).denied("host_mismatch");
            sandbox.send(request("GET a.example.com/").host("a.example.com:8443")).denied("host_mismatch");
            let wire = sandbox.wire("a.example.com");
            wire.send("GET https://b.example.com/ HTTP/1.1\r\nhost: a.example.com\r\n\r\n");
            wire.reply().denied("host_mismatch");
        }
        gateway
            .via(Way::Proxy)
            .send(request("GET http://a.example.com/").host("b.example.com"))
            .denied("host_mismatch");
        world.assert_nothing_left();

        let wire = gateway.sandbox().wire("a.example.com");
        wire.send("GET https://a.example.com/path HTTP/1.1\r\nhost: a.example.com\r\n\r\n");
        wire.reply().ok();
        assert_eq!(world.upstream.targets(), ["/path"]);
    });
}

#[test]
fn d10_a_coalesced_http2_request_gets_421_and_its_retry_works() {
    isolated(|world| {
        let gateway = world.serve(BROKERED);
        let sandbox = gateway.sandbox().speaking(Version::Http2);
        let connection = sandbox.open("other.example.com");
        connection.send("GET other.example.com/first").ok();
        let coalesced = request("GET api.example.com/retried").with_token();
        assert_eq!(connection.send(coalesced.clone()).denied("host_mismatch").status, 421);
        let two_hosts = connection.send(request("GET other.example.com/two").header("host: api.example.com"));
        assert!(matches!(two_hosts.status, 0 | 400..500), "{two_hosts:?}");
        connection.send("GET other.example.com/second").ok();
        sandbox.send(coalesced).ok();
        assert_eq!(world.upstream.targets(), ["/first", "/second", "/retried"]);
    });
}

#[test]
fn d11_any_legal_client_hello_is_read_whole() {
    let keys = "allow: [{host: api.example.com}, {host: pinned.example.com, tunnel: tls}]";
    isolated(|world| {
        let gateway = world.run(keys).start();
        let sandbox = gateway.sandbox();
        for (host, roots) in [("api.example.com", &sandbox.roots), ("pinned.example.com", &world.upstream.roots())] {
            for (kind, config) in client_configs(roots) {
                let wire = sandbox.dial(host, 443);
                wire.start_tls(host, config).unwrap_or_else(|error| panic!("{kind} for {host}: {error}"));
                sandbox.over(wire).send(format!("GET {host}/")).ok();
            }
            let wire = sandbox.dial(host, 443);
            for byte in client_hello(host) {
                wire.send([byte]);
            }
            assert_eq!(wire.read(6).map(|start| (start[0], start[5])), Some((22, 2)), "a ServerHello");
        }
    });
}

fn client_configs(roots: &Roots) -> [(&'static str, ClientConfig); 6] {
    let builder = || ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let mut tiny_records = roots.config(Version::Http1);
    tiny_records.max_fragment_size = Some(32);
    let mut huge = roots.config(Version::Http1);
    huge.alpn_protocols.extend((0..80).map(|index| format!("{index:x<250}").into_bytes()));
    let mut no_alpn = roots.config(Version::Http1);
    no_alpn.alpn_protocols.clear();
    let suite = DH_KEM_X25519_HKDF_SHA256_AES_128;
    let grease = EchMode::Grease(EchGreaseConfig::new(suite, suite.generate_key_pair().unwrap().0));
    let [post_quantum, old, greased] = [
        builder().with_safe_default_protocol_versions(),
        builder().with_protocol_versions(&[&TLS12]),
        builder().with_ech(grease),
    ]
    .map(|builder| builder.unwrap().with_root_certificates(roots.store()).with_no_client_auth());
    [
        ("tiny records", tiny_records),
        ("a hello larger than one record", huge),
        ("no ALPN", no_alpn),
        ("the default key shares", post_quantum),
        ("TLS 1.2", old),
        ("ECH GREASE", greased),
    ]
}

/// How a broken ClientHello, PostgreSQL and SSH begin.
const OTHER_PROTOCOLS: [&[u8]; 3] =
    [b"\x16\x03\x01\x00\x08\x01\x00\x00\x04junk", b"\0\0\0\x08\x04\xd2\x16\x2f", b"SSH-2.0-client\r\n"];

#[test]
fn d11_another_protocol_on_an_inspected_port_is_closed_and_audited() {
    isolated(|world| {
        let gateway = world.serve(OPEN);
        for (index, opening) in OTHER_PROTOCOLS.into_iter().enumerate() {
            let host = format!("host{index}.example.com");
            let wire = gateway.sandbox().dial(&host, 443);
            wire.send(opening);
            wire.read_to_end();
            let event = gateway.audit.find(&[("dst_endpoint.hostname", &host)]);
            event.has(&[("action_id", "2"), ("class_uid", "4001")]);
            assert!(matches!(&*event.get("status_code"), "unknown_protocol" | "ambiguous_request"), "{event:?}");
        }
        world.assert_nothing_left();
        gateway.sandbox().send("GET host0.example.com/").ok();
    });
}

#[test]
fn d11_another_protocol_inside_tls_is_closed_and_audited() {
    isolated(|world| {
        let gateway = world.serve(OPEN);
        for (version, label) in [(Version::Http1, "one"), (Version::Http2, "two")] {
            for (index, opening) in OTHER_PROTOCOLS.into_iter().enumerate() {
                let host = format!("{label}{index}.example.com");
                let wire = gateway.sandbox().speaking(version).wire(&host);
                wire.send(opening);
                if version == Version::Http1 {
                    wire.reply().denied("ambiguous_request");
                    assert_eq!(wire.read_to_end(), b"", "{host}");
                } else {
                    // The gateway's SETTINGS may come before the close.
                    wire.read_to_end();
                }
                let event = gateway.audit.find(&[("dst_endpoint.hostname", &host), ("action_id", "2")]);
                event.has(&[("class_uid", "4002"), ("status_code", "ambiguous_request"), ("dst_endpoint.port", "443")]);
            }
        }
        world.assert_nothing_left();
        gateway.sandbox().send("GET one0.example.com/").ok();
    });
}
