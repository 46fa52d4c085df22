use std::time::Duration;

use super::{ALLOWED, DENIED, NO_RULE, allows, decide, denies, expect, grant, outcome, refusal};
use crate::{
    Denial, Draft, Endpoint, Grant, Handling, Host, Tunnel,
    document::{Node, Report},
};

fn to(endpoint: &str) -> Endpoint {
    Endpoint::parse(endpoint, None).unwrap()
}

pub(super) fn from_flag(text: &str) -> Result<Grant, String> {
    let (mut draft, mut report) = (Draft::default(), Report::default());
    report.keep(draft.allow(&Node::flag("--allow", text), &[]));
    draft.finish(&mut report).ok_or_else(|| report.to_string())
}

#[test]
fn nothing_is_allowed_without_an_allow_rule() {
    for text in ["version: 1", "allow:", "allow: []", "{}", "deny: [{host: other.test}]"] {
        expect(text, &[("GET /", NO_RULE)]);
    }
    assert_eq!(outcome(&Grant::default(), "GET /"), NO_RULE);
}

#[test]
fn omitted_keys_are_narrow_to_allow_and_wide_to_deny() {
    let [https, http, https_81, http_81, https_80] =
        ["https://api.test", "http://api.test", "https://api.test:81", "http://api.test:81", "https://api.test:80"]
            .map(|origin| format!("GET {origin}/"));
    allows("id: plain", &[&https, "DELETE https://API.test.:443/x"], &[&http, &https_81, "GET https://x.api.test/"]);
    allows("scheme: http", &[&http], &[&https, &http_81]);
    allows("scheme: [http, https]", &[&http, &https], &[&https_80]);
    allows("port: 81", &[&https_81], &[&https, &http_81]);
    let open = "allow: [{host: api.test, scheme: [http, https], port: [80, 81, 443]}]\ndeny: ";
    expect(&format!("{open}[{{host: api.test}}]"), &[(&https, DENIED), (&http_81, DENIED)]);
    expect(&format!("{open}[{{scheme: http}}]"), &[(&https, ALLOWED), (&http_81, DENIED)]);
    expect(&format!("{open}[{{port: 81}}]"), &[(&http, ALLOWED), (&http_81, DENIED), (&https_81, DENIED)]);
}

#[test]
fn get_covers_head_but_not_the_reverse() {
    allows("methods: get", &["GET /", "HEAD /"], &["POST /", "OPTIONS /"]);
    allows("methods: [HEAD]", &["HEAD /"], &["GET /"]);
    allows("methods: '*', path: /a", &["DELETE /a"], &["DELETE /b"]);
    denies("methods: [GET, delete]", &["GET /", "HEAD /", "DELETE /"], &["POST /"]);
}

#[test]
fn a_permit_joins_every_matching_rule() {
    let grant = grant(
        "allow:
         - {id: narrow, host: api.test, path: /a/b, ranges: allow}
         - {id: keyed, host: api.test, path: /a/**, secret: [two, one]}
         - {host: api.test, methods: POST, secret: one, foreign_credentials: allow}
         - {host: api.test}",
    );
    let facts = |request| {
        let permit = decide(&grant, request).unwrap();
        let secrets = permit.secrets().collect::<Vec<_>>().join(",");
        (permit.rule().to_string(), secrets, permit.allows_ranges(), permit.allows_foreign_credentials())
    };
    assert_eq!(facts("GET /a/b"), ("keyed".into(), "one,two".into(), true, false));
    assert_eq!(facts("POST /x"), ("allow[2]".into(), "one".into(), false, true));
    assert_eq!(facts("GET /x"), ("allow[3]".into(), String::new(), false, false));
    assert_eq!(grant.secrets().collect::<Vec<_>>(), ["one", "two"]);
}

#[test]
fn a_denial_names_the_nearest_rule_and_leaves_out_the_query() {
    let grant = grant(
        "allow:
         - {id: issues, host: api.test, methods: GET, path: /repos/app/issues/**}
         - {id: users, host: api.test, methods: POST, path: /users, query: {n: {max: 5}}}",
    );
    for (request, detail, hint) in [
        ("POST /repos/x?sig=1", "POST api.test/repos/x.", "issues, allows GET /repos/app/issues/**."),
        ("POST /users?n=6", "POST api.test/users.", "users, allows POST /users where query n is at most 5."),
        ("GET http://api.test:81/repos", "GET http://api.test:81/repos.", "over https on port 443."),
        ("GET https://other.test/", "GET other.test/.", "lists what it allows."),
    ] {
        let denial = decide(&grant, request).unwrap_err();
        assert_eq!(denial.to_string(), format!("No rule allows {detail}"));
        assert!(denial.hint().ends_with(hint), "{}", denial.hint());
    }
}

#[test]
fn a_grant_expires_at_its_ttl() {
    let grant = grant("{ttl: 1h30m, allow: [{host: db.test, port: 5432, tunnel: tcp}, {host: api.test}]}");
    let (mut head, scheme) = super::head("GET /");
    let request = crate::Request::canonicalise(&mut head, crate::Arrival { scheme, host: None, port: None }).unwrap();
    for (seconds, expected) in [(5399, None), (5400, Some(Denial::Expired))] {
        let decision =
            grant.decide(&request, crate::Body::Whole(b""), &crate::Facts::default(), Duration::from_secs(seconds));
        assert_eq!(if let crate::Verdict::Denied(denial) = decision.verdict { Some(denial) } else { None }, expected);
        assert_eq!(grant.decide_tunnel(&to("db.test:5432"), Duration::from_secs(seconds)).err(), expected);
    }
}

#[test]
fn tunnels_and_inspected_rules_do_not_stand_in_for_each_other() {
    let grant = grant(
        "allow: [{host: '*.db.test', port: 5432, tunnel: tcp}, {host: pinned.test, tunnel: tls}, {host: api.test},
                 {host: 192.0.2.0/24, port: 22, tunnel: tcp}]\ndeny: [{host: prod.db.test}, {host: 192.0.2.1}]",
    );
    for (endpoint, handling, expected) in [
        ("dev.db.test:5432", Handling::Tunnel(Tunnel::Tcp), ALLOWED),
        ("prod.db.test:5432", Handling::Tunnel(Tunnel::Tcp), DENIED),
        ("dev.db.test:5433", Handling::Ungranted, NO_RULE),
        ("pinned.test:443", Handling::Tunnel(Tunnel::Tls), ALLOWED),
        ("api.test:443", Handling::Inspect, NO_RULE),
        ("192.0.2.9:22", Handling::Tunnel(Tunnel::Tcp), ALLOWED),
        ("[::ffff:192.0.2.1]:22", Handling::Tunnel(Tunnel::Tcp), DENIED),
    ] {
        let outcome =
            grant.decide_tunnel(&to(endpoint), Duration::ZERO).map_or_else(|denial| denial.code(), |_| ALLOWED);
        assert_eq!((grant.handling(&to(endpoint)), outcome), (handling, expected), "{endpoint}");
    }
    assert_eq!(outcome(&grant, "GET https://pinned.test/"), NO_RULE);
    assert_eq!(["a.db.test", "db.test"].map(|host| grant.names(&Host::parse(host).unwrap())), [true, false]);

    let single = Grant::tunnel_to(&to("127.0.0.1:8080"), "host-port");
    assert_eq!(single.decide_tunnel(&to("127.0.0.1:8080"), Duration::MAX).unwrap().rule().as_str(), "host-port");
    assert!(single.decide_tunnel(&to("127.0.0.1:8081"), Duration::ZERO).is_err());
}

#[test]
fn a_tunnel_may_not_blind_another_rule() {
    let with = |allow: &str, deny: &str| format!("allow: [{{host: '*.a.test', tunnel: tls}}, {allow}]\ndeny: [{deny}]");
    for (allow, deny) in [
        ("{host: x.a.test}", ""),
        ("{host: '**.a.test', scheme: http, port: 443}", ""),
        ("", "{host: x.a.test, path: /admin}"),
        ("", "{methods: DELETE}"),
        ("{host: b.test, port: 22, tunnel: tcp}", "{host: b.test, scheme: http}"),
    ] {
        assert!(refusal(with(allow, deny)).contains("overlaps the rule"), "{allow} {deny}");
    }
    for (allow, deny) in [
        ("{host: a.test}", "{host: a.test, path: /admin}"),
        ("{host: x.a.test, port: 8443}", "{port: 8443, methods: DELETE}"),
        ("{host: x.a.test, scheme: http}", "{scheme: http, path: /admin}"),
    ] {
        assert_eq!(grant(&with(allow, deny)).handling(&to("x.a.test:443")), Handling::Tunnel(Tunnel::Tls));
    }
}

#[test]
fn a_flag_means_the_same_as_a_rule() {
    for (flag, keys) in [
        ("api.test", "host: api.test"),
        (" get,Post  HTTPS://API.test:8443/a/** ", "host: api.test, port: 8443, methods: [GET, POST], path: /a/**"),
        ("GET PUT http://*.a.test/", "host: '*.a.test', scheme: http, methods: [GET, PUT], path: /"),
        ("a.test/web/https://b.test", "host: a.test, path: '/web/https://b.test'"),
        ("[2001:db8::1]:81/a", "host: '2001:db8::1', port: 81, path: /a"),
        ("192.0.2.0/24:81/a", "host: 192.0.2.0/24, port: 81, path: /a"),
        ("192.0.2.0:443/24", "host: 192.0.2.0, path: /24"),
        ("tcp://db.test:5432", "host: db.test, port: 5432, tunnel: tcp"),
        ("tcp://2001:db8::/32:22", "host: '2001:db8::/32', port: 22, tunnel: tcp"),
        ("tls://pinned.test", "host: pinned.test, tunnel: tls"),
    ] {
        assert_eq!(
            from_flag(flag).unwrap().fingerprint(),
            grant(&format!("allow: [{{{keys}}}]")).fingerprint(),
            "{flag}"
        );
    }
    for (flag, wanted) in [
        ("", "empty"),
        ("GET", "no host"),
        ("GET /path", "no host"),
        ("a.test b.test", "one host"),
        ("GTE a.test", "did you mean `GET`"),
        ("ftp://a.test", "expected `https`"),
        ("a.test/x?y=1", "has a query"),
        ("a.test:99999", "1 to 65535"),
        ("tcp://db.test", "tcp://HOST:PORT"),
        ("GET tcp://db.test:1", "tcp://HOST:PORT"),
    ] {
        let message = from_flag(flag).unwrap_err();
        assert!(message.contains(wanted) && message.contains("--allow"), "{flag}: {message}");
    }
}

#[test]
fn rules_that_do_nothing_earn_a_warning() {
    for (allow, deny, wanted) in [
        ("{host: a.test, path: /Admin/*}", "{path: /admin/**}", Some("allow[0] is dead")),
        ("{host: a.test, port: 22, tunnel: tcp}", "{host: a.test}", Some("allow[0] is dead")),
        (
            "{host: x.a.test, methods: HEAD, path: /a/*}, {host: '*.a.test', methods: GET}",
            "",
            Some("allow[0] adds nothing"),
        ),
        ("{host: a.test}, {host: A.test}", "", Some("allow[1] adds nothing")),
        ("{host: a.test}", "{host: b.test}", Some("deny[0] is dead")),
        ("{host: a.test, port: 80}", "", Some("https on port 80")),
        ("{host: a.test, path: '/users/:id'}", "", Some("`:id` literally")),
        ("{host: a.test}, {host: a.test, path: /a, secret: s}", "{host: a.test, methods: DELETE}", None),
        ("{host: a.test, path: /*}, {host: a.test, path: /a%2Fb}", "{query: {a: b}}", None),
        ("{host: a.test, query: {a: b}}, {host: a.test, path: /a, query: {a: c}}", "", None),
    ] {
        let root = Node::parse("grant.yaml", format!("allow: [{allow}]\ndeny: [{deny}]").as_bytes()).unwrap();
        let mut report = Report::default();
        Draft::read(root.fields("a grant", &Draft::KEYS).unwrap(), &mut crate::Preset::no_files, &mut report)
            .finish(&mut report)
            .unwrap();
        let warnings = report.warnings();
        assert_eq!(warnings.len(), wanted.iter().len(), "{allow} {warnings:?}");
        assert!(wanted.iter().zip(&warnings).all(|(wanted, warning)| warning.contains(wanted)), "{warnings:?}");
    }
}

#[test]
fn a_description_tells_an_agent_what_it_may_do() {
    let grant = grant(
        "{name: job, ttl: 90m, deny: [{methods: DELETE, port: 443}], allow: [{id: db, host: db.test, port: 5432, tunnel: tcp},
          {id: read, host: api.test, methods: GET, path: /a/**, query: {k: {optional: x*}}, secret: key}]}",
    );
    let text = grant.describe().to_string();
    for line in [
        "The grant job allows:",
        "  read: GET api.test/a/** over https on port 443 where query k is \"x*\" or absent, with the secret key",
        "  db: a tcp tunnel to db.test on port 5432",
        "  deny[0]: DELETE any host on port 443",
        "The grant expires 1h30m after it took effect.",
    ] {
        assert!(text.lines().any(|found| found == line), "{line}\n{text}");
    }
    assert_eq!(serde_json::to_value(grant.describe()).unwrap()["allow"][0]["path"][0], "/a/**");
}

#[test]
fn any_change_of_meaning_changes_the_fingerprint() {
    let variants = [
        "",
        "id: x",
        "port: 1",
        "scheme: http",
        "scheme: [http, https]",
        "scheme: [http, https], port: [80, 443]",
        "methods: GET",
        "path: /a",
        "query: {a: 1}",
        "query: {a: '1'}",
        "query: {a: {equals: '1'}}",
        "query: {a: {optional: 1}}",
        "query: {a: {min: 1}}",
        "headers: {a: 1}",
        "secret: s",
        "tunnel: tls",
        "tunnel: tcp",
        "ranges: allow",
        "foreign_credentials: allow",
    ];
    let others = ["{}", "ttl: 1s", "ttl: 1001ms", "name: a", "deny: [{host: a.test}]"].map(String::from);
    let texts: Vec<_> =
        variants.iter().map(|keys| format!("allow: [{{host: a.test, {keys}}}]")).chain(others).collect();
    let prints: std::collections::HashSet<_> = texts.iter().map(|text| grant(text).fingerprint()).collect();
    assert_eq!(prints.len(), texts.len());
}

#[test]
fn ten_thousand_rules_each_keep_to_their_own() {
    let rules = (0..10_000).map(|n| format!("- {{id: r{n}, host: h{}.test, path: /repos/{n}/**}}\n", n % 3));
    let grant = grant(&format!("allow:\n{}", rules.collect::<String>()));
    for n in (0..10_000).step_by(997) {
        let request = |host| format!("GET https://h{host}.test/repos/{n}/x");
        assert_eq!(decide(&grant, &request(n % 3)).unwrap().rule().as_str(), format!("r{n}"));
        assert_eq!(outcome(&grant, &request((n + 1) % 3)), NO_RULE);
    }
}
