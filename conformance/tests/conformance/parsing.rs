//! R4 to R9 and R11: what is judged is what is forwarded.

use tollkeep_conformance::{
    Expect::{Allowed, Denied, Malformed, Refused},
    Version, Way, case, grant, isolated, request,
};

const PATHS: &str = "
    allow:
      - {host: api.example.com, scheme: [http, https], path: [/public/**, /users/*/profile, /@scope%2fname]}
    deny:
      - {host: api.example.com, path: /public/private/**}";

#[test]
fn r4_dot_segments_are_refused() {
    let ambiguous = Denied("ambiguous_request");
    let cases = [
        case("GET api.example.com/public/file", Allowed),
        case("GET api.example.com/public/.well-known/a..b/...", Allowed),
        case("GET api.example.com/public/file?next=/../admin", Allowed),
        case("GET api.example.com/public/../admin", ambiguous),
        case("GET api.example.com/public/..", ambiguous),
        case("GET api.example.com/public/./private/key", ambiguous),
        case("GET api.example.com/public/%2e%2e/admin", ambiguous),
        case("GET api.example.com/public/.%2E/admin", ambiguous),
        case("GET api.example.com/public/..%2fadmin", ambiguous),
        case("GET api.example.com/public/a%2F..%2F..%2Fadmin", ambiguous),
        case("GET api.example.com/public/..;/admin", ambiguous),
        case("GET api.example.com/public/..;v=1/admin", ambiguous),
        case("GET api.example.com/public/..%5cadmin", ambiguous),
        case("GET api.example.com/public/..\\admin", ambiguous),
    ];
    isolated(|world| world.table(PATHS, &cases));
}

#[test]
fn r5_another_spelling_cannot_slip_past_a_deny_rule() {
    let cases = [
        case("GET api.example.com/public/privateer", Allowed),
        case("GET api.example.com/public/private/key", Denied("denied_by_rule")),
        case("GET api.example.com/public/private/", Denied("denied_by_rule")),
        case("GET api.example.com/public/PRIVATE/key", Denied("denied_by_rule")),
        case("GET api.example.com/public/private%2Fkey", Denied("denied_by_rule")),
        case("GET api.example.com/public/private%3Fx", Denied("denied_by_rule")),
        case("GET api.example.com/public/private%23", Denied("denied_by_rule")),
        case("GET api.example.com/public/what%3F", Allowed),
        case("GET api.example.com/public/%70rivate/key", Refused),
        case("GET api.example.com/public//private/key", Refused),
        case("GET api.example.com/public/%2Fprivate/key", Refused),
        case("GET api.example.com/public/private\\key", Refused),
        case("GET api.example.com/public/private%5Ckey", Refused),
        case("GET api.example.com/public/private;v=1/key", Refused),
        case("GET api.example.com/public/;/private/key", Refused),
    ];
    isolated(|world| world.table(PATHS, &cases));
}

#[test]
fn r5_another_spelling_cannot_widen_an_allow_rule() {
    let cases = [
        case("GET api.example.com/users/ada/profile", Allowed),
        case("GET api.example.com/users/ada%20l/profile", Allowed),
        case("GET api.example.com/@scope%2fname", Allowed),
        case("GET api.example.com/public/group%2Fname", Allowed),
        case("GET api.example.com/users/ada%2Fkeys/profile", Refused),
        case("GET api.example.com/users/ada%5Ckeys/profile", Refused),
        case("GET api.example.com/users/ada\\keys/profile", Refused),
        case("GET api.example.com/users//profile", Refused),
        case("GET api.example.com/users/;/profile", Refused),
        case("GET api.example.com/public%2Ffile", Refused),
        case("GET api.example.com//public/file", Refused),
        case("GET api.example.com/admin;/public/file", Refused),
    ];
    isolated(|world| world.table(PATHS, &cases));
}

#[test]
fn r6_a_fragment_a_nul_or_a_bad_escape_is_refused() {
    let cases = [
        case("GET api.example.com/public/100%25?q=%23%20a+b", Allowed),
        case("GET api.example.com/public/%2570rivate/key", Allowed),
        case("GET api.example.com/public/private#/file", Malformed).http1_only(),
        case("GET api.example.com/public/file?a#b", Malformed).http1_only(),
        case("GET api.example.com/public/file%00.txt", Denied("ambiguous_request")),
        case("GET api.example.com/public/file?name=%00", Denied("ambiguous_request")),
        case("GET api.example.com/public/%zz", Denied("ambiguous_request")),
        case("GET api.example.com/public/%u002e", Denied("ambiguous_request")),
        case("GET api.example.com/public/file%2", Denied("ambiguous_request")),
        case("GET api.example.com/%2570ublic/file", Denied("no_rule")),
    ];
    isolated(|world| world.table(PATHS, &cases));
}

#[test]
fn r7_every_value_of_a_repeated_key_must_pass() {
    let keys = "
        allow:
          - {host: api.example.com, scheme: [http, https], path: /query, query: {state: [open, closed]}}
          - {host: api.example.com, scheme: [http, https], path: /header, headers: {x-team: red}}
        deny:
          - {host: api.example.com, query: {force: 'yes'}}";
    let cases = [
        case("GET api.example.com/query?state=open", Allowed),
        case("GET api.example.com/query?state=open&state=closed&page=1&page=2", Allowed),
        case("GET api.example.com/query?state=open&state=all", Denied("no_rule")),
        case("GET api.example.com/query?state=all&state=open", Denied("no_rule")),
        case("GET api.example.com/query?state=open&st%61te=all", Denied("no_rule")),
        case("GET api.example.com/query?state=open&state", Denied("no_rule")),
        case("GET api.example.com/query", Denied("no_rule")),
        case("GET api.example.com/query?state=open&force=no", Allowed),
        case("GET api.example.com/query?state=open&force=no&force=yes", Denied("denied_by_rule")),
        case("GET api.example.com/header", Allowed).header("x-team: red").header("X-Team: red"),
        case("GET api.example.com/header", Denied("no_rule")).header("x-team: red").header("X-Team: blue"),
        case("GET api.example.com/header", Denied("no_rule")).header("x-team: blue").header("x-team: red"),
        case("GET api.example.com/header", Denied("no_rule")).header("x-team: red, blue"),
    ];
    isolated(|world| world.table(keys, &cases));
}

#[test]
fn r8_nothing_overrides_the_method_or_the_path() {
    let keys = "
        allow: [{host: api.example.com, scheme: [http, https], path: /items/**}]
        deny: [{host: api.example.com, methods: [DELETE]}]";
    let cases = [
        case("POST api.example.com/items/1", Allowed).header("x-method-note: DELETE"),
        case("DELETE api.example.com/items/1", Denied("denied_by_rule")),
        case("delete api.example.com/items/1", Refused),
        case("Delete api.example.com/items/1", Refused),
        case("POST api.example.com/items/1?_method=DELETE", Refused),
        case("POST api.example.com/items/1?%5Fmethod=delete", Refused),
    ];
    let overrides = [
        ("x-http-method-override", "DELETE"),
        ("x-http-method", "DELETE"),
        ("x-method-override", "DELETE"),
        ("x_http_method_override", "DELETE"),
        ("x-original-url", "/admin"),
        ("x-rewrite-url", "/admin"),
    ];
    isolated(|world| {
        world.table(keys, &cases);
        // Refusing the request and removing the header both keep the guarantee.
        let gateway = world.serve(keys);
        for (name, value) in overrides {
            for version in Version::ALL {
                let overriding = request("POST api.example.com/items/1").header(&format!("{name}: {value}"));
                let reply = gateway.sandbox().speaking(version).send(overriding);
                assert!(reply.status == 200 || reply.denial().is_some(), "{reply:?}");
            }
            assert!(
                world.upstream.requests().iter().all(|seen| seen.headers.get(name).is_none()),
                "{name} went upstream"
            );
        }
    });
}

#[test]
fn r9_hop_by_hop_headers_go_before_the_decision() {
    let setup = grant(
        "allow:
           - {host: api.example.com, path: /open}
           - {host: api.example.com, path: /team, headers: {x-team: red}}
           - {host: api.example.com, path: /injected, secret: github}",
    )
    .github("inject: {header: authorization, value: 'Bearer {secret}'}");
    let get = |path: &str, expect| case(format!("GET https://api.example.com{path}"), expect).http1_only();
    let cases = [
        get("/team", Allowed).header("x-team: red").forwards("x-team: red"),
        get("/team", Denied("no_rule")).header("x-team: red").header("connection: keep-alive, X-Team"),
        get("/open", Allowed).header("connection: x-hop").header("x-hop: 1").drops("x-hop").drops("connection"),
        get("/open", Allowed).header("keep-alive: timeout=5").drops("keep-alive"),
        get("/open", Allowed).header("proxy-connection: keep-alive").drops("proxy-connection"),
        get("/open", Allowed).header("proxy-authorization: Basic YTpi").drops("proxy-authorization"),
        get("/open", Allowed).header("te: gzip").drops("te"),
        get("/open", Allowed).header("connection: host").forwards("host: api.example.com"),
        get("/open", Allowed).header("connection: content-length").body("the whole body"),
        get("/injected", Allowed).header("connection: authorization").forwards("authorization: Bearer $SECRET"),
    ];
    isolated(|world| world.table(setup, &cases));
}

/// Every table also runs by every way in, and pipelined.
#[test]
fn r11_each_request_of_a_connection_gets_its_own_decision() {
    let smuggled = "GET /public/smuggled HTTP/1.1\r\nhost: api.example.com\r\n\r\n";
    isolated(|world| {
        let (serve, run) = (world.serve(PATHS), world.run(PATHS).start());
        let mut connections = vec![serve.via(Way::Proxy).open("http://api.example.com")];
        for sandbox in [serve.via(Way::Connect), serve.via(Way::Socks5), serve.via(Way::Transparent), run.sandbox()] {
            connections.extend(Version::ALL.map(|version| sandbox.speaking(version).open("api.example.com")));
        }
        for connection in &connections {
            let paths = ["/admin", "/public/a", "/public/private", "/public/b", "/admin"];
            let replies = connection.pipeline(paths.map(|path| request(&format!("GET api.example.com{path}"))));
            let results: Vec<_> = replies.iter().map(|reply| (reply.status, reply.denial())).collect();
            let (ok, no_rule) = ((200, None), (403, Some("no_rule")));
            assert_eq!(results, [no_rule, ok, (403, Some("denied_by_rule")), ok, no_rule]);

            // The body of a denied request is never read as the next request.
            connection.send(request("POST api.example.com/admin").body(smuggled)).denied("no_rule");
            assert!(matches!(connection.send("GET api.example.com/admin").status, 0 | 403));
        }
        let mut targets = world.upstream.targets();
        targets.sort();
        assert_eq!(targets, [["/public/a"; 9], ["/public/b"; 9]].concat());
    });
}

#[test]
fn r11_a_plain_proxy_connection_is_judged_afresh_for_each_host() {
    isolated(|world| {
        let gateway = world.serve("allow: [{host: [a.example.com, b.example.com], scheme: [http, https]}]");
        let connection = gateway.via(Way::Proxy).open("http://a.example.com");
        connection.send("GET a.example.com/").ok();
        connection.send("GET evil.org/").denied("no_rule");
        connection.send("GET b.example.com/").ok();
        connection.wire().send("GET https://a.example.com/ HTTP/1.1\r\nhost: a.example.com\r\n\r\n");
        assert!(connection.wire().reply().denial().is_some());
        let seen: Vec<_> = world.upstream.requests().into_iter().map(|seen| (seen.host, seen.connection)).collect();
        assert_eq!(seen, [("a.example.com".into(), 0), ("b.example.com".into(), 1)]);
    });
}
