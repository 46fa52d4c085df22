use http::Version;

use super::{ALLOWED, AMBIGUOUS, expect};
use crate::{Arrival, Denial, Host, Request, Scheme};

/// What would be forwarded: the destination, the target and the sorted headers.
fn forward(version: Version, target: &str, headers: &[&str], committed: Option<(&str, u16)>) -> Result<String, Denial> {
    let fields = headers.iter().map(|line| line.split_once(": ").unwrap());
    let builder =
        fields.fold(http::Request::get(target).version(version), |all, (name, value)| all.header(name, value));
    let (mut head, ()) = builder.body(()).unwrap().into_parts();
    let host = committed.map(|(host, _)| Host::parse(host).unwrap());
    let arrival = Arrival { scheme: Scheme::Https, host: host.as_ref(), port: committed.map(|(_, port)| port) };
    let to = Request::canonicalise(&mut head, arrival)?.endpoint().clone();
    let mut fields: Vec<_> =
        head.headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
    fields.sort();
    Ok(format!("{to} {} | {}", head.uri, fields.join(" | ")))
}

const H10: Version = Version::HTTP_10;
const H1: Version = Version::HTTP_11;
const H2: Version = Version::HTTP_2;
const A: Option<(&str, u16)> = Some(("a.test", 443));

#[test]
fn the_destination_is_settled_and_the_target_kept() {
    for (version, target, headers, committed, expected) in [
        (H1, "/a%2fb?x=%7e+", &["Host: A.Test."][..], A, "a.test:443 /a%2fb?x=%7e+ | host: a.test"),
        (H1, "/", &["Host: a.test:443"], A, "a.test:443 / | host: a.test:443"),
        (H1, "/", &["Host: a.test"], Some(("a.test", 8443)), "a.test:8443 / | host: a.test"),
        (H1, "https://a.test:81/x", &["Host: a.test"], None, "a.test:81 /x | host: a.test:81"),
        (H1, "https://a.test", &[], None, "a.test:443 / | host: a.test"),
        (H1, "https://a.test?x", &[], None, "a.test:443 /?x | host: a.test"),
        (H1, "https://a.test#x", &[], None, "a.test:443 / | host: a.test"),
        (H1, "//b.test/x", &["Host: a.test"], None, "a.test:443 //b.test/x | host: a.test"),
        (H2, "https://[2001:DB8::1]/", &[], None, "[2001:db8::1]:443 / | host: [2001:db8::1]"),
        (H10, "/", &[], A, "a.test:443 / | host: a.test"),
    ] {
        assert_eq!(forward(version, target, headers, committed).unwrap(), expected);
    }
}

#[test]
fn disagreement_about_the_destination_is_refused() {
    for (version, target, headers, committed, code, status) in [
        (H1, "/", &["Host: b.test"][..], A, "host_mismatch", 403),
        (H1, "/", &["Host: a.test:444"], A, "host_mismatch", 403),
        (H1, "https://a.test/", &["Host: b.test"], None, "host_mismatch", 403),
        (H1, "https://a.test/", &["Host: a.test:81"], None, "host_mismatch", 403),
        (H1, "http://a.test/", &["Host: a.test"], A, "host_mismatch", 403),
        (H2, "https://b.test/", &[], A, "host_mismatch", 421),
        (H2, "https://a.test/", &["Host: b.test"], A, "host_mismatch", 403),
        (H1, "/", &["Host: a.test", "Host: a.test"], A, AMBIGUOUS, 400),
        (H1, "https://me@a.test/", &["Host: a.test"], A, AMBIGUOUS, 400),
        (H1, "/", &[], A, AMBIGUOUS, 400),
        (H10, "/", &[], None, AMBIGUOUS, 400),
        (H1, "*", &["Host: a.test"], A, AMBIGUOUS, 400),
        (H1, "a.test:443", &["Host: a.test"], A, AMBIGUOUS, 400),
    ] {
        let denial = forward(version, target, headers, committed).unwrap_err();
        assert_eq!((denial.code(), denial.status().as_u16()), (code, status), "{target} {headers:?}");
    }
}

#[test]
fn only_end_to_end_headers_are_forwarded() {
    for (version, headers, expected) in [
        (H1, &["Connection: close, X-A", "connection: x-b", "X-A: 1", "X-B: 2", "X-C: 3"][..], "host: a.test | x-c: 3"),
        (H1, &["Connection: host, content-length", "Content-Length: 1"], "content-length: 1 | host: a.test"),
        (H1, &["Keep-Alive: 5", "Proxy-Authorization: x", "Proxy: x", "Transfer-Encoding: Chunked"], "host: a.test"),
        (H1, &["Connection: TE", "TE: gzip, trailers", "Trailer: x"], "host: a.test | te: trailers | trailer: x"),
        (H1, &["TE: gzip", "Expect: 100-continue"], "expect: 100-continue | host: a.test"),
        (H1, &["Content-Length: 010", "Content-Length: 010"], "content-length: 10 | host: a.test"),
        (H1, &["X-Forwarded-Host: b", "X_Host: b", "Forwarded: for=x;Host=b"], "host: a.test"),
        (H2, &["Cookie: a=1", "Cookie: b=2"], "cookie: a=1; b=2 | host: a.test"),
    ] {
        assert_eq!(forward(version, "https://a.test/", headers, A).unwrap(), format!("a.test:443 / | {expected}"));
    }
}

#[test]
fn doubtful_framing_and_upgrades_are_refused() {
    for (version, headers, code) in [
        (H1, &["Content-Length: 1", "Transfer-Encoding: chunked"][..], AMBIGUOUS),
        (H1, &["Content-Length: 1", "Content-Length: 2"], AMBIGUOUS),
        (H1, &["Content-Length: 1, 1"], AMBIGUOUS),
        (H1, &["Content-Length: +1"], AMBIGUOUS),
        (H1, &["Content-Length: 9223372036854775808"], AMBIGUOUS),
        (H1, &["Transfer-Encoding: gzip, chunked"], AMBIGUOUS),
        (H1, &["Transfer-Encoding: chunked", "Transfer-Encoding: chunked"], AMBIGUOUS),
        (H1, &["Transfer_Encoding: chunked"], AMBIGUOUS),
        (H10, &["Transfer-Encoding: chunked"], AMBIGUOUS),
        (H2, &["X-A: 1 "], AMBIGUOUS),
        (H1, &["Upgrade: h2c"], "upgrade_not_granted"),
        (H1, &["Connection: upgrade", "Upgrade: websocket"], "upgrade_not_granted"),
    ] {
        assert_eq!(forward(version, "https://a.test/", headers, A).unwrap_err().code(), code, "{headers:?}");
    }
}

#[test]
fn a_request_cannot_pose_as_another() {
    expect(
        "allow: [{host: api.test}]",
        &[
            ("delete /", AMBIGUOUS),
            ("CONNECT /", AMBIGUOUS),
            ("POST /\nX-HTTP-Method-Override: DELETE", AMBIGUOUS),
            ("POST /\nX_HTTP_Method: DELETE", AMBIGUOUS),
            ("GET /\nX-Original-URL: /admin", AMBIGUOUS),
            ("GET /\nx.rewrite.url: /admin", AMBIGUOUS),
            ("POST /?_method=DELETE", AMBIGUOUS),
            ("POST /?a=1;%5FMethod[]=DELETE", AMBIGUOUS),
            ("POST /?.method=DELETE", AMBIGUOUS),
            ("POST /?$httpMethod=DELETE", AMBIGUOUS),
            ("POST /?_method=post\nX-HTTP-Method-Override: POST", ALLOWED),
            ("POST /?method=DELETE&payment_method=card&next=/a?_method=x", ALLOWED),
            ("PROPFIND /", ALLOWED),
        ],
    );
}

#[test]
fn a2_debug_output_shows_no_path_query_or_header() {
    let (mut head, scheme) = super::head("POST /hidden?key=hidden\nauthorization: Bearer hidden\nx-hidden: 1");
    let request = Request::canonicalise(&mut head, Arrival { scheme, host: None, port: None }).unwrap();
    let shown = format!("{request:?}");
    assert_eq!(shown, format!("Request {{ method: POST, to: {:?}, .. }}", request.endpoint()));
    assert!(!shown.contains("hidden"), "{shown}");
}
