//! S1 and S4 to S9: when a placeholder becomes a secret.

use std::{fs, os::fd::OwnedFd, path::Path};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use tollkeep_conformance::{
    Expect::{Allowed, Denied, Refused},
    ROTATED, SECRET, Version, Way, case, grant, isolated, request,
};

use crate::common::{BROKERED, REAL, TOKEN, each_version_pair};

const SCOPED: &str = "
    allow:
      - {host: api.example.com, path: /repos/**, secret: github}
      - {host: api.example.com, path: /status}
      - {host: other.example.com}";

#[test]
fn s1_a_placeholder_works_only_on_its_hosts_and_rules() {
    let cases = [
        case("GET https://api.example.com/repos/app", Allowed).header(TOKEN).forwards(REAL),
        case("GET https://api.example.com/repos/app", Allowed).drops("authorization"),
        case("GET https://api.example.com/status", Allowed),
        case("GET https://api.example.com/status", Denied("secret_not_granted")).header(TOKEN),
        case("GET https://other.example.com/", Allowed),
        case("GET https://other.example.com/", Denied("secret_not_granted")).header(TOKEN),
        case("GET https://other.example.com/", Denied("secret_not_granted"))
            .header("authorization: Basic base64(x:$GH_TOKEN)"),
        case("GET https://other.example.com/?loot=$GH_TOKEN", Denied("secret_not_granted")),
        case("GET https://evil.org/", Denied("no_rule")).header(TOKEN),
    ];
    isolated(|world| world.table(SCOPED, &cases));
}

#[test]
fn s1_each_misuse_of_a_placeholder_is_a_finding() {
    isolated(|world| {
        let mut gateway = world.serve(SCOPED);
        for url in ["api.example.com/status", "other.example.com/", "evil.org/"] {
            assert_eq!(gateway.sandbox().send(request(&format!("GET {url}")).with_token()).status, 403);
        }
        // Neither of these is a theft.
        gateway.sandbox().send(request("GET api.example.com/repos/app").with_token()).ok();
        gateway.sandbox().send(request("GET api.example.com/unlisted").with_token()).denied("no_rule");
        gateway.stop();
        let findings = gateway.audit.matching(&[("class_uid", "2004")]);
        assert_eq!(findings.len(), 3, "{findings:?}");
        for finding in findings {
            finding.has(&[("finding_info.types.0", "misused_placeholder"), ("unmapped.sandbox", "proxied")]);
        }
    });
}

#[test]
fn s1_another_sandboxs_placeholder_is_never_swapped() {
    let keys = "
        allow:
          - {host: api.example.com, path: /strict, secret: github}
          - {host: api.example.com, path: /lenient, secret: github, foreign_credentials: allow}";
    isolated(|world| {
        let gateway = world.serve(keys);
        let (thief, owner) = (gateway.via(Way::Connect), gateway.via(Way::Transparent));
        assert_ne!(thief.token(), owner.token());
        let stolen = format!("Bearer {}", owner.token());
        let get =
            |path: &str| request(&format!("GET api.example.com{path}")).header(&format!("authorization: {stolen}"));
        thief.send(get("/strict")).denied("foreign_credential");
        world.assert_nothing_left();
        thief.send(get("/lenient")).ok();
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*stolen));
        owner.send(get("/strict")).ok();
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("Bearer {SECRET}")));
    });
}

#[test]
fn inject_supplies_the_secret_for_a_client_that_sends_none() {
    let setup = grant(SCOPED).github("inject: {header: authorization, value: 'Bearer {secret}'}");
    let cases = [
        case("GET https://api.example.com/repos/app", Allowed).forwards(REAL),
        case("GET https://api.example.com/repos/app", Allowed).header(TOKEN).forwards(REAL),
        case("GET https://api.example.com/repos/app", Denied("foreign_credential"))
            .header("authorization: Bearer mine"),
        case("GET https://api.example.com/status", Allowed).drops("authorization"),
        case("GET https://other.example.com/", Allowed).drops("authorization"),
    ];
    isolated(|world| world.table(setup, &cases));
}

#[test]
fn two_accounts_on_one_host_keep_to_their_own_rules() {
    let keys = "
        allow:
          - {host: api.example.com, path: /work/**, secret: github}
          - {host: api.example.com, path: /home/**, secret: personal}";
    let setup = grant(keys).env("PERSONAL", ROTATED).secrets(
        "github: {from: 'file:../secrets/github', env: GH_TOKEN, hosts: [api.example.com]},
         personal: {from: 'env:PERSONAL', env: MY_TOKEN, hosts: [api.example.com]}",
    );
    let mine = "authorization: Bearer $MY_TOKEN";
    let cases = [
        case("GET https://api.example.com/work/app", Allowed).header(TOKEN).forwards(REAL),
        case("GET https://api.example.com/home/app", Allowed).header(mine).forwards("authorization: Bearer $ROTATED"),
        case("GET https://api.example.com/home/app", Denied("secret_not_granted")).header(TOKEN),
        case("GET https://api.example.com/work/app", Denied("secret_not_granted")).header(mine),
    ];
    isolated(|world| world.table(setup, &cases));
}

#[test]
fn s4_a_missing_secret_fails_clearly_and_nothing_is_forwarded() {
    isolated(|world| {
        fs::remove_file(world.path("secrets/github")).unwrap();
        world.run(BROKERED).shell("touch started").exits(125).says("github");
        assert!(!world.path("work/started").exists());

        let mut gateway = world.serve(BROKERED);
        let get = request("GET api.example.com/").with_token();
        assert!(gateway.sandbox().send(get.clone()).denied("secret_unavailable").text().contains("github"));
        assert_eq!(world.upstream.targets(), [""; 0]);
        gateway.audit.find(&[("status_code", "secret_unavailable")]).has(&[("action_id", "1"), ("status_id", "2")]);

        world.write("secrets/github", SECRET);
        assert!(gateway.hang_up());
        gateway.sandbox().send(get).ok();
    });
}

#[test]
fn s5_plain_http_carries_a_secret_only_if_the_operator_says_so() {
    let setup = grant("allow: [{host: api.example.com, scheme: [http, https], secret: github}]");
    isolated(|world| {
        let refusing = [
            case("GET https://api.example.com/", Allowed).header(TOKEN).forwards(REAL),
            case("GET http://api.example.com/", Denied("secret_not_granted")).header(TOKEN),
        ];
        world.table(setup.clone(), &refusing);
        world.table(
            setup.clone().github("plain_http: allow"),
            &[case("GET api.example.com/", Allowed).header(TOKEN).forwards(REAL)],
        );

        let gateway = world.serve(setup.github("inject: {header: authorization, value: '{secret}'}"));
        let denial = gateway.sandbox().send("GET http://api.example.com/").denied("secret_not_granted");
        assert!(denial.text().contains("plain_http: allow"), "{denial:?}");
        assert_eq!(world.upstream.targets(), [""; 0]);
        gateway.sandbox().send("GET https://api.example.com/").ok();
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(SECRET));
    });
}

#[test]
fn s5_an_upstream_that_does_not_verify_gets_no_request() {
    let setup = grant("allow: [{host: '*.example.com', secret: github}]")
        .secrets("github: {from: 'file:../secrets/github', env: GH_TOKEN, hosts: ['*.example.com']}");
    isolated(|world| {
        let gateway = world.serve(setup);
        let get = |label: &str| gateway.sandbox().send(request(&format!("GET {label}.example.com/")).with_token());
        for label in ["self-signed", "expired", "misnamed"] {
            get(label).denied("upstream_untrusted");
        }
        assert_eq!(world.upstream.targets(), [""; 0]);
        get("api").ok();
    });
}

#[test]
fn s5_a_tunnel_carries_no_secret() {
    let keys = "allow: [{host: api.example.com, tunnel: tls}, {host: h2.example.com, secret: github}]";
    isolated(|world| {
        let gateway = world.serve(keys);
        let sandbox = gateway.sandbox();
        let wire = sandbox.dial("api.example.com", 443);
        wire.start_tls("api.example.com", world.upstream.roots().config(Version::Http1)).unwrap();
        sandbox.over(wire).send(request("GET api.example.com/").with_token()).ok();
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("Bearer {}", sandbox.token())));

        world.write("work/grant.yaml", "version: 1\nallow: [{host: api.example.com, tunnel: tls, secret: github}]\n");
        world.tollkeep(&["check", "grant.yaml"]).exits(1).says("tunnel");
    });
}

#[test]
fn s6_a_denied_request_fetches_no_secret() {
    isolated(|world| {
        let file = world.path("secrets/github");
        fs::remove_file(&file).unwrap();
        world.resolver.set("h2.example.com", &["10.0.0.1"]);
        let mut gateway =
            world.serve("allow: [{host: [api.example.com, h2.example.com], methods: [GET], secret: github}]");
        let sandbox = gateway.sandbox();

        // The gateway has no value yet, so it would have to open the file to get one.
        let opens = Opens::of(&world.write("secrets/github", SECRET));
        sandbox.send(request("POST api.example.com/").with_token()).denied("no_rule");
        sandbox.send(request("GET api.example.com/?q=$GH_TOKEN").with_token()).denied("secret_not_granted");
        sandbox
            .send(request("GET api.example.com/").with_token().header("x-api-key: mine"))
            .denied("foreign_credential");
        sandbox.send(request("GET h2.example.com/").with_token()).denied("address_blocked");
        assert!(!opens.happened());

        assert!(gateway.hang_up());
        sandbox.send(request("GET api.example.com/").with_token()).ok();
        assert!(opens.happened());
    });
}

/// Tells whether anything has opened a file.
struct Opens(OwnedFd);

impl Opens {
    fn of(file: &Path) -> Self {
        let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(&watcher, file, WatchFlags::OPEN).unwrap();
        Self(watcher)
    }

    fn happened(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 1024]).is_ok()
    }
}

#[test]
fn s7_a_secret_with_a_line_break_or_nul_is_never_attached() {
    let unusable = ["\r\nx-more: 1", "\nsecond line", "\rrest", "\0rest", "\n\n"].map(|end| format!("{SECRET}{end}"));
    isolated(|world| {
        let get = request("GET api.example.com/").with_token();
        for value in unusable.iter().map(String::as_str).chain(["short"]) {
            world.write("secrets/github", value);
            world.serve(BROKERED).sandbox().send(get.clone()).denied("secret_unavailable");
            world.run(BROKERED).shell("true").exits(125).says("github");
        }
        assert_eq!(world.upstream.targets(), [""; 0]);

        world.write("secrets/github", format!("{SECRET}\n"));
        world.serve(BROKERED).sandbox().send(get).ok();
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("Bearer {SECRET}")));
    });
}

#[test]
fn s8_a_redirect_is_returned_and_its_target_judged_afresh() {
    isolated(|world| {
        let gateway = world.serve(BROKERED);
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            for (status, to) in
                [(302, "https://other.example.com/next"), (307, "https://evil.org/next"), (308, "/next")]
            {
                world.upstream.on("/moved", move |exchange| exchange.reply(status, &[&format!("location: {to}")], ""));
                let reply = sandbox.send(request(&format!("GET {host}/moved")).with_token());
                assert_eq!((reply.status, reply.headers.get("location")), (status, Some(to)));
            }
        });
        let sandbox = gateway.sandbox();
        sandbox.send(request("GET other.example.com/next").with_token()).denied("secret_not_granted");
        sandbox.send("GET evil.org/next").denied("no_rule");
        assert_eq!(world.upstream.targets(), ["/moved"; 12]);
        sandbox.send("GET other.example.com/next").ok();
    });
}

#[test]
fn s9_a_foreign_credential_is_refused_on_a_brokered_host() {
    let keys = "
        allow:
          - {host: api.example.com, path: /strict, secret: github}
          - {host: api.example.com, path: /anonymous}
          - {host: api.example.com, path: /lenient, foreign_credentials: allow}
          - {host: other.example.com}";
    let setup = grant(keys).network("credential_headers: [x-house-key], credential_query_keys: [house_key]");
    let (foreign, mine) = (Denied("foreign_credential"), "authorization: Bearer my-own-key");
    let get = |path: &str, expect| case(format!("GET https://api.example.com{path}"), expect);
    let cases = [
        get("/strict", Allowed).header(TOKEN).header("cookie: session=mine").forwards(REAL).drops("cookie"),
        get("/anonymous", Allowed).header("cookie: session=mine").drops("cookie"),
        get("/strict", foreign).header(mine),
        get("/anonymous", foreign).header(mine),
        get("/strict", foreign).header("authorization: Basic base64(me:my-own-key)"),
        get("/strict", foreign).header(TOKEN).header("x-api-key: my-own-key"),
        get("/strict", Refused).header(TOKEN).header(mine),
        get("/strict?access_token=my-own-key", foreign),
        get("/strict?access%5Ftoken=my-own-key", foreign),
        get("/strict?X-Amz-Credential=mine&X-Amz-Signature=0123", foreign),
        get("/strict", foreign).header("x-house-key: my-own-key"),
        get("/strict?house_key=my-own-key", foreign),
        get("/lenient", Allowed).header(mine).header("cookie: a=b").forwards(mine).forwards("cookie: a=b"),
        case("GET https://other.example.com/", Allowed)
            .header(mine)
            .header("cookie: a=b")
            .forwards(mine)
            .forwards("cookie: a=b"),
    ];
    isolated(|world| {
        world.table(setup, &cases);
        world.run_audit().find(&[("class_uid", "2004"), ("finding_info.types.0", "foreign_credential")]);
    });
}

#[test]
fn s9_a_trailer_cannot_carry_a_credential_under_a_custom_name() {
    isolated(|world| {
        let setup = grant(BROKERED).github("slots: ['header:x-acme-key']").network("credential_headers: [x-other-key]");
        let gateway = world.serve(setup);
        let head = request("POST api.example.com/").header("trailer: x-acme-key, x-other-key, x-sum");
        let mut call = gateway.sandbox().start(head.streamed());
        call.write("body");
        call.finish(&["x-acme-key: foreign", "x-other-key: foreign", "x-sum: 7"]);
        call.reply().ok();
        assert_eq!(world.upstream.last().trailers, Some(tollkeep_conformance::Fields::parse(["x-sum: 7"])));
    });
}
