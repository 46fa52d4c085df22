use std::time::Duration;

use super::{ALLOWED, AMBIGUOUS, expect, grant};
use crate::{Endpoint, Host, HostPattern};

#[test]
fn each_host_has_one_canonical_form() {
    for (wire, canonical) in [
        ("API.Example.COM", "api.example.com:443"),
        ("example.com.", "example.com:443"),
        ("example.com.:8443", "example.com:8443"),
        ("_dmarc.a-b.example", "_dmarc.a-b.example:443"),
        ("XN--BCHER-KVA.example", "xn--bcher-kva.example:443"),
        ("1password.com", "1password.com:443"),
        ("192.0.2.1:80", "192.0.2.1:80"),
        ("[2001:DB8:0::1]", "[2001:db8::1]:443"),
        ("[::ffff:192.0.2.1]:80", "192.0.2.1:80"),
    ] {
        assert_eq!(Endpoint::parse(wire, Some(443)).unwrap().to_string(), canonical);
    }
}

#[test]
fn doubtful_hosts_are_refused() {
    let (long_label, long_name) = (format!("{}.com", "a".repeat(64)), "abc.".repeat(64) + "com");
    let names =
        ["", ".", "a..com", ".a.com", "a.com..", "a\0.com", "a b.com", "a\t.com", "a%2e.com", "u@a.com", "a.com/x"];
    let foreign =
        ["bücher.example", "a。com", "xn--.com", "xn--a.com", "xn--abc-.com", "*.a.com", &long_label, &long_name];
    let numbers =
        ["3221225985", "0xc0000201", "0300.0.2.1", "192.0.513", "192.1", "192.0.2.01", "1.2.3.4.5", "a.0x", "a.1"];
    let brackets =
        ["[a.com]", "[192.0.2.1]", "[::1", "::1]", "[[::1]]", "::1", "[::1]x", "[fe80::1%eth0]", "[fe80::1%251]"];
    let ports = ["a.com:", "a.com:0", "a.com:65536", "a.com:+1", "a.com:0443", "a.com:https", "a.com:1:2"];
    for wire in [&names[..], &foreign, &numbers, &brackets, &ports].concat() {
        assert_eq!(Endpoint::parse(wire, Some(443)).expect_err(wire).code(), AMBIGUOUS);
    }
    assert!(Endpoint::parse("a.com", None).is_err());
}

#[test]
fn d7_a_nat64_address_is_no_destination() {
    let cases = [
        ("GET https://[64:ff9b::11.0.0.2]/", AMBIGUOUS),
        ("GET https://[64:FF9B:0::b00:2]/", AMBIGUOUS),
        ("GET https://[2a00:1::b00:2]/", ALLOWED),
    ];
    for hosts in ["'::/0'", "['64:ff9b::/96', '2a00:1::/64']"] {
        expect(&format!("{{allow: [{{host: {hosts}}}], deny: [{{host: 11.0.0.2}}]}}"), &cases);
        let tunnels = grant(&format!("allow: [{{host: {hosts}, port: 22, tunnel: tcp}}]"));
        let open = |to: &str| tunnels.decide_tunnel(&Endpoint::parse(to, None).unwrap(), Duration::ZERO);
        assert_eq!(open("[64:ff9b::11.0.0.2]:22").err().map(|denial| denial.code()), Some(AMBIGUOUS));
        assert!(open("[2a00:1::b00:2]:22").is_ok());
    }
}

#[test]
fn patterns_match_whole_labels_and_ranges() {
    let cases: [(&str, &[&str], &[&str]); 9] = [
        ("A.Example.com.", &["a.example.com"], &["b.a.example.com", "example.com", "a.example.com.evil.test"]),
        ("*.example.com", &["a.example.com"], &["example.com", "a.b.example.com", "aexample.com", "a.example.co"]),
        ("**.example.com", &["a.example.com", "a.b.c.example.com"], &["example.com", "a.badexample.com"]),
        ("s3.*.example.com", &["s3.eu.example.com"], &["s3.example.com", "x.s3.eu.example.com"]),
        ("Bücher.example", &["xn--bcher-kva.example"], &["bucher.example"]),
        ("*.bücher.example", &["a.xn--bcher-kva.example"], &["xn--bcher-kva.example"]),
        ("192.0.2.0/24", &["192.0.2.255", "[::ffff:192.0.2.1]"], &["192.0.3.0", "example.com"]),
        ("::ffff:192.0.2.0/120", &["192.0.2.7"], &["192.0.3.7"]),
        ("2001:db8::/32", &["[2001:db8::1]"], &["[2001:db9::1]", "192.0.2.1"]),
    ];
    for (text, inside, outside) in cases {
        let pattern: HostPattern = text.parse().unwrap();
        assert_eq!(pattern.to_string().parse(), Ok(pattern.clone()));
        for host in inside.iter().chain(outside) {
            assert_eq!(pattern.matches(&Host::parse(host).unwrap()), inside.contains(host), "{text} on {host}");
        }
    }
}

#[test]
fn bad_patterns_name_their_cause() {
    for (text, wanted) in [
        ("*", "too broad"),
        ("*.com", "too broad"),
        ("**.co.uk", "too broad"),
        ("example.*", "too broad"),
        ("*.com..", "empty label"),
        ("**.example.com..", "empty label"),
        ("*example.com", "whole labels"),
        ("10.0.*.*", "10.0.0.0/8"),
        ("10.0.0.1/8", "write 10.0.0.0/8"),
        ("10.0.0.0/33", "too long"),
        ("https://api.example.com/", "write \"api.example.com\""),
        ("http://a.test:81/v1?x", "`scheme: http` and `port: 81` and `path: /v1`"),
        ("a.test:8443", "`port: 8443`"),
        ("a.test, b.test", "as a list"),
        ("me@a.test", "user info"),
    ] {
        let message = text.parse::<HostPattern>().expect_err(text).to_string();
        assert!(message.contains(wanted), "{text}: {message}");
    }
}

#[test]
fn patterns_overlap_only_if_they_share_a_host() {
    for (a, b, expected) in [
        ("*.a.test", "x.a.test", true),
        ("*.a.test", "a.test", false),
        ("*.a.test", "*.b.a.test", false),
        ("**.a.test", "*.b.a.test", true),
        ("x.**.a.test", "**.y.a.test", true),
        ("x.**.a.test", "y.**.a.test", false),
        ("10.0.0.0/8", "10.1.0.0/16", true),
        ("10.0.0.0/8", "11.0.0.1", false),
    ] {
        let (a, b): (HostPattern, HostPattern) = (a.parse().unwrap(), b.parse().unwrap());
        assert_eq!((a.overlaps(&b), b.overlaps(&a)), (expected, expected), "{a} and {b}");
    }
}
