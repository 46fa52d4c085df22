//! Tenants, their tokens, and the operator's ceilings.

use serde_json::{Value, json};
use tollkeep_conformance::{Admin, Event, Process, Roots, SHARED, Setup, Wire, World, isolated, request};

use super::{A, B, BOTH, Calls, Flows, STREAMS, has, host, id, order, reach, serve_streams};
use crate::common::get;

const PORT: &str = "127.0.0.1:7443";
/// Each token, and its SHA-256. The harness fails a test in which one reaches a log or the state directory.
pub(super) const RED: [&str; 2] =
    ["red-Canary7Qm-0123456789", "0d674641096227510323f8d4e3ef1d1c4e9bd43e33ec33ca1486ced01f79bc7f"];
pub(super) const BLUE: [&str; 2] =
    ["blue-Canary7Qm-012345678", "cad0f088342b3a0d45a20040d98a1425433b10b210ab2efef07da83a03224ea1"];
const BOSS: [&str; 2] =
    ["boss-Canary7Qm-012345678", "9ae09fd54f4024ae7fcb522a0bdbd9afd7bce034457d00b88d78a162c79d908c"];
const API: &str = "allow: [{host: api.example.com, secret: github}]";

/// The tenants `red` and `blue`, each with more keys, and the API on [`PORT`].
pub(super) fn shared(red: &str, blue: &str) -> Setup {
    let tenant =
        |[_, hash]: [&str; 2], keys| format!("{{token_sha256: {hash}, attach: {{proxy: '{SHARED}'}}, {keys}}}");
    with_tenants(&format!("red: {}, blue: {}", tenant(RED, red), tenant(BLUE, blue)))
}

pub(super) fn with_tenants(tenants: &str) -> Setup {
    let admin = format!("listen: '{PORT}', certificate: admin.pem, key: admin.key, token_sha256: {}", BOSS[1]);
    host(&format!("tenants: {{{tenants}}}\nadmin: {{{admin}}}"))
}

/// Writes a new certificate for [`PORT`], and yields a caller who trusts it.
pub(super) fn port(world: &World) -> Admin {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    world.write("etc/admin.pem", issued.cert.pem());
    world.write("etc/admin.key", issued.signing_key.serialize_pem());
    Admin::over_tls(PORT, Roots::from_pem(&issued.cert.pem()))
}

#[test]
fn a6_a_call_that_is_turned_away_is_recorded_without_its_token() {
    isolated(|world| {
        let (port, mut gateway) = (port(world), world.serve(shared("", "")));
        let (guesser, red) = (port.with_token("none-Canary7Qm-012345678"), port.with_token(RED[0]));
        for _ in 0..30 {
            guesser.call("DELETE /v1/sandboxes/job", "").refused("401 unauthenticated authorization");
        }
        red.call("GET /v1/sandboxes?tenant=blue", "").refused("403 forbidden tenant");
        red.get("/v1/sandboxes");
        gateway.stop();

        let of = |by| gateway.audit.matching(&[("unmapped.change", "admin_refused"), ("unmapped.by", by)]);
        let guesses = of("unknown");
        guesses[0].has(&[
            ("message", "DELETE /v1/sandboxes/job"),
            ("src_endpoint.ip", "127.0.0.1"),
            ("action_id", "2"),
        ]);
        assert!(guesses.len() < 5 && guesses.iter().map(Event::count).sum::<u64>() == 30, "{guesses:?}");
        let [overreach] = &of("tenant:red")[..] else { panic!("only one of its calls was refused") };
        overreach.has(&[("message", "GET /v1/sandboxes"), ("status_id", "2")]);
    });
}

#[test]
fn i11_a_tenant_sees_and_touches_only_its_own() {
    isolated(|world| {
        let (port, gateway, operator) = (port(world), world.serve(shared("", "")), world.admin());
        for place in [&operator, &port] {
            let [red, blue] = [RED, BLUE].map(|[token, _]| place.with_token(token));
            let mut watched = blue.events("/v1/events");
            let (own, theirs) = (operator.create("own", A), red.create("job", A));
            let keys = [operator.show("own"), red.show("job")].map(|sandbox| id(&sandbox).to_owned());
            let unknown = blue.call("GET /v1/sandboxes/nobody", "").refused("404 not_found sandbox");
            for key in keys.iter().map(String::as_str).chain(["own", "job"]) {
                let fork = order("stolen", A, Value::Null);
                let reads = ["", "/env", "/events"].map(|rest| ("GET", rest, json!({})));
                let steps = [("DELETE", "", json!({})), ("POST", "/pause", json!({})), ("POST", "/resume", json!({}))];
                let changes = [("PATCH", "", json!({"grant": B})), ("PATCH", "", json!({"tenant": "blue"}))];
                for (method, rest, body) in
                    reads.into_iter().chain(steps).chain(changes).chain([("POST", "/fork", fork)])
                {
                    let reply = blue.call(&format!("{method} /v1/sandboxes/{key}{rest}"), body);
                    assert_eq!(reply.refused("404 not_found sandbox"), unknown.replace("nobody", key));
                }
            }
            for target in ["/v1/sandboxes", "/v1/sandboxes/job", "/v1/events"] {
                blue.call(&format!("GET {target}?tenant=red"), "").refused("403 forbidden tenant");
            }
            blue.call("POST /v1/sandboxes", order("new", A, json!({"tenant": "red"}))).refused("403 forbidden tenant");
            assert_eq!([reach(world, &own), reach(world, &theirs)], ["a", "a"]);

            // A tenant's names are its own, and never stand in the operator's way.
            assert_eq!(reach(world, &blue.create("job", B)), "b");
            blue.patch("job", json!({"tenant": "red"})).refused("403 forbidden tenant");
            assert_eq!([blue.names(""), red.names("")], [["job"], ["job"]]);
            operator.call("GET /v1/sandboxes/job", "").refused("404 not_found sandbox");
            has(&operator.show("job?tenant=blue"), json!({"id": blue.show("job")["id"], "tenant": "blue"}));
            ["own", "job?tenant=red"].iter().for_each(|name| operator.revoke(name));
            blue.revoke("job");
            watched.through("unmapped.change", "revoke").iter().for_each(|it| it.has(&[("unmapped.tenant", "blue")]));
        }
        gateway.audit.find(&[("unmapped.change", "create"), ("unmapped.by", "tenant:red")]);
        gateway.audit.find(&[("unmapped.change", "revoke"), ("unmapped.tenant", "red"), ("unmapped.by", "operator")]);
    });
}

#[test]
fn i11_the_port_takes_only_tls_and_a_known_token() {
    isolated(|world| {
        let (stranger, mut gateway) = (port(world), world.serve(shared("", "")));
        let strangers = ["short", RED[1], "unknown-0123456789-0123456789"].map(|token| stranger.with_token(token));
        for caller in strangers.iter().chain([&stranger, &world.admin().with_token(RED[1])]) {
            for line in ["POST /v1/sandboxes", "GET /v1/events", "GET /v1/openapi.json"] {
                caller.call(line, order("job", A, Value::Null)).refused("401 unauthenticated authorization");
            }
        }
        let plain = Wire::connect(PORT);
        plain.send(format!("GET /v1/sandboxes HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {}\r\n\r\n", BOSS[0]));
        assert_eq!(plain.reply().status, 0);
        stranger.with_token(BOSS[0]).create("own", A);

        let command = |token: &str, line: &str| {
            let mut command = world.command(false);
            command.env("TOLLKEEP_ADMIN", format!("https://{PORT}")).env("TOLLKEEP_ADMIN_TOKEN", token);
            Process::spawn(command.arg("sandbox").args(line.split(' '))).wait()
        };
        command(RED[0], "list").exits(1).says("--admin-ca");
        command("", "list --admin-ca ../etc/admin.pem").exits(1).says("TOLLKEEP_ADMIN_TOKEN");
        command(RED[0], &format!("create job --proxy {SHARED} --admin-ca ../etc/admin.pem")).exits(0).says("red");

        let renewed = port(world).with_token(BOSS[0]);
        assert!(gateway.hang_up());
        assert_eq!(renewed.names(""), ["own", "job"]);
        world.write("etc/admin.key", "not a key");
        assert!(!gateway.hang_up() && !gateway.reload(host("")));
        assert_eq!(renewed.names("tenant=red"), ["job"]);
    });
}

#[test]
fn i11_a_withdrawn_token_or_tenant_stops_at_once() {
    isolated(|world| {
        serve_streams(world);
        let (port, mut gateway) = (port(world), world.serve(shared("", "")));
        let [red, blue] = [RED, BLUE].map(|[token, _]| port.with_token(token));
        let (of_red, of_blue) = (red.create("job", STREAMS), blue.create("job", STREAMS));
        let [mut kept, dropped] = [&of_red, &of_blue].map(|sandbox| Flows::open(sandbox, "a.example.com"));
        let streams = [red.events("/v1/events"), red.events("/v1/sandboxes/job/events"), blue.events("/v1/events")];

        assert!(gateway.reload(with_tenants("red: {}")));
        for events in streams {
            let (seen, is_clean) = events.rest();
            assert!(seen.is_empty() && !is_clean, "{seen:?}");
        }
        for caller in [red, blue] {
            caller.call("GET /v1/sandboxes", "").refused("401 unauthenticated authorization");
        }
        kept.assert_alive();
        dropped.assert_cut();
        assert_eq!([reach(world, &of_red), reach(world, &of_blue)], ["ab", ""]);
        let for_blue = order("new", A, json!({"tenant": "blue"}));
        world.admin().call("POST /v1/sandboxes", &for_blue).refused("403 forbidden tenant");

        assert!(gateway.reload(with_tenants("'*': {}")));
        world.admin().call("POST /v1/sandboxes", &for_blue).is(201);
        assert_eq!(reach(world, &of_blue), "ab");
    });
}

#[test]
fn i11_a_token_that_is_withdrawn_before_the_body_comes_changes_nothing() {
    isolated(|world| {
        let (_port, mut gateway) = (port(world), world.serve(shared("", "")));
        let red = world.admin().with_token(RED[0]);
        red.create("job", A);
        let before = world.admin().get("/v1/sandboxes/job?tenant=red");
        for (line, body) in [
            ("POST /v1/sandboxes", order("new", A, Value::Null)),
            ("POST /v1/sandboxes/job/fork", order("new", A, Value::Null)),
            ("PATCH /v1/sandboxes/job", json!({"grant": BOTH})),
            ("POST /v1/sandboxes/job/pause", json!({})),
            ("POST /v1/sandboxes/job/resume", json!({})),
            ("DELETE /v1/sandboxes/job", json!({})),
            ("POST /v1/approvals/any/approve", json!({})),
        ] {
            let withdraw = || assert!(gateway.reload(with_tenants("red: {}")));
            red.call_around(line, &[], &body.to_string(), withdraw).refused("401 unauthenticated authorization");
            assert!(gateway.reload(shared("", "")));
        }
        assert_eq!(red.names(""), ["job"]);
        let after = red.get("/v1/sandboxes/job");
        assert_eq!([&after["revision"], &after["state"]], [&before["revision"], &before["state"]]);
    });
}

#[test]
fn i11_secrets_and_private_ranges_are_closed_unless_they_list_the_tenant() {
    let opened = |tenant: &str| {
        let private = format!("a.example.com: {{ranges: 10.0.0.0/16, tenants: {tenant}}}, b.example.com: 10.0.0.0/16");
        let network = format!("hosts: {{a.example.com: 10.0.0.1, b.example.com: 10.0.0.2}}, private: {{{private}}}");
        shared("", "").github(&format!("tenants: {tenant}")).network(&network)
    };
    isolated(|world| {
        let (port, mut gateway, operator) = (port(world), world.serve(opened("red")), world.admin());
        let [red, blue] = [RED, BLUE].map(|[token, _]| port.with_token(token));
        let user = red.create("user", API);
        let refusal = |grant: &str| {
            blue.call("POST /v1/sandboxes", order("user", grant, Value::Null)).refused("422 invalid_grant grant")
        };
        assert_eq!(refusal(API), refusal(&API.replace("github", "gitlab")).replace("gitlab", "github"));
        let for_blue = order("user", API, json!({"tenant": "blue"}));
        operator.call("POST /v1/sandboxes", for_blue).refused("422 invalid_grant grant");
        let sandboxes = [&operator, &red, &blue].map(|caller| caller.create("job", BOTH));
        assert!(!sandboxes[2].env.contains_key("GH_TOKEN"));
        assert_eq!(sandboxes.each_ref().map(|sandbox| reach(world, sandbox)), ["ab", "a", ""]);
        user.send(get("api.example.com", "/")).ok();

        assert!(gateway.reload(opened("blue")));
        assert_eq!(sandboxes.each_ref().map(|sandbox| reach(world, sandbox)), ["ab", "", "a"]);
        let own_key = request("GET api.example.com/closed").header("authorization: Bearer own");
        for request in [get("api.example.com", "/closed"), own_key] {
            user.send(request).denied("secret_not_granted");
        }
        assert!(!world.upstream.targets().contains(&"/closed".into()));
        red.call("POST /v1/sandboxes", order("new", API, Value::Null)).refused("422 invalid_grant grant");
        blue.update("job", API);
        blue.enter("job").send(get("api.example.com", "/")).ok();
        gateway.stop();
        // Only the closed ranges raise any. The sandbox that lost its secret did nothing wrong.
        for finding in gateway.audit.matching(&[("class_uid", "2004")]) {
            finding.has(&[("finding_info.types.0", "private_address"), ("unmapped.sandbox", "job")]);
        }
    });
}

#[test]
fn i11_what_could_extract_a_secret_needs_its_consent() {
    const KEYS: &str = "
allow:
  - {host: api.example.com, path: /ranges, secret: github, ranges: allow}
  - {host: api.example.com, path: /foreign_credentials, foreign_credentials: allow}
  - {host: api.example.com, path: /oauth/token, secret: github}";
    let tries = [
        ("ranges", get("api.example.com", "/ranges").header("range: bytes=0-3")),
        ("foreign_credentials", request("GET api.example.com/foreign_credentials").header("authorization: Bearer own")),
        ("new_credentials", request("POST api.example.com/oauth/token").with_token()),
    ];
    isolated(|world| {
        let (mut gateway, admin) = (world.serve(host("").github("tenants: team")), world.admin());
        let (tenants, own) = (admin.create_with("job", KEYS, json!({"tenant": "team"})), admin.create("own", KEYS));
        for (word, request) in &tries {
            assert!(tenants.send(request.clone()).denied("secret_not_granted").text().contains(word));
        }
        world.assert_nothing_left();
        for (given, _) in &tries {
            assert!(gateway.reload(host("").github(&format!("tenants: team, tenants_may: {given}"))));
            for (word, request) in &tries {
                assert_eq!(tenants.send(request.clone()).status, if word == given { 200 } else { 403 }, "{word}");
                own.send(request.clone()).ok();
            }
        }
    });
}

#[test]
fn i11_a_tenant_attaches_only_in_its_places_and_up_to_its_count() {
    isolated(|world| {
        let container = world.container();
        let places = format!("proxy: '{SHARED}', transparent: '127.0.0.1:3140', netns: ../work/red-*");
        let tenants = format!("red: {{token_sha256: {}, max_sandboxes: 2, attach: {{{places}}}}}", RED[1]);
        let setup =
            host(&format!("tenants: {{{tenants}, blue: {{token_sha256: {}}}}}\nadmin: {{max_sandboxes: 3}}", BLUE[1]));
        let (_gateway, operator) = (world.serve(setup), world.admin());
        let [red, blue] = [RED, BLUE].map(|[token, _]| operator.with_token(token));
        blue.call("POST /v1/sandboxes", order("job", A, Value::Null)).refused("403 forbidden attach");
        red.create("job", A);
        std::os::unix::fs::symlink(container.netns(), world.path("work/red-link")).unwrap();
        for attach in [
            json!({"proxy": "127.0.0.1:3140"}),
            json!({"proxy": "127.0.0.1:0"}),
            json!({"transparent": SHARED}),
            json!({"netns": container.netns()}),
            json!({"netns": world.path("work/red-link")}),
            json!({"netns": world.path("work/blue-1")}),
        ] {
            let place = json!({"attach": attach});
            red.call("POST /v1/sandboxes", order("new", A, place.clone())).refused("403 forbidden attach");
            red.call("POST /v1/sandboxes/job/fork", order("new", A, place.clone())).refused("403 forbidden attach");
            red.call("POST /v1/sandboxes/job/resume", place).refused("403 forbidden attach");
        }
        red.call("POST /v1/sandboxes/job/resume", json!({"attach": {"transparent": "127.0.0.1:3140"}})).is(200);
        let (inside, none) = (world.write("work/red-1", ""), None::<&str>);
        nix::mount::mount(Some(&*container.netns()), &inside, none, nix::mount::MsFlags::MS_BIND, none).unwrap();
        let boxed = order("boxed", A, json!({"attach": {"netns": inside}}));
        red.call("POST /v1/sandboxes", &boxed).is(201);

        red.call("POST /v1/sandboxes", &boxed).is(200);
        red.call("POST /v1/sandboxes/job/fork", order("new", A, Value::Null)).refused("429 too_many");
        operator.create_with("warm", "", json!({"grant": null}));
        operator.patch("warm", json!({"tenant": "red"})).refused("429 too_many");
        operator.call("POST /v1/sandboxes", order("new", A, Value::Null)).refused("429 too_many");
        red.revoke("job");
        operator.patch("warm", json!({"tenant": "red"})).is(200);
        operator.create("new", A);
        nix::mount::umount2(&inside, nix::mount::MntFlags::MNT_DETACH).unwrap();
    });
}

#[test]
fn a_grant_beyond_its_ceiling_is_accepted_with_an_example() {
    isolated(|world| {
        world.write("etc/red.yaml", "allow: [{host: api.example.com, methods: GET}]");
        let (_gateway, admin) = (world.serve(host("tenants: {red: {ceiling: red.yaml}, blue: {}}")), world.admin());
        let (narrow, wide) =
            ("allow: [{host: api.example.com, methods: GET, path: /a}]", "allow: [{host: api.example.com}]");
        for tenant in ["red", "blue"] {
            admin.create_with(tenant, wide, json!({"tenant": tenant}));
        }
        let warning = "warning: the rule allow[0] goes beyond the operator's ceiling, which refuses POST https://api.example.com/";
        assert_eq!([&admin.show("red")["warnings"], &admin.show("blue")["warnings"]], [&json!([warning]), &json!([])]);
        assert_eq!(admin.update("red", narrow)["warnings"], json!([]));
        assert_eq!(admin.update("red", wide)["warnings"], json!([warning]));
    });
}

#[test]
fn i10_a_request_passes_the_ceiling_for_all_and_its_tenants() {
    const WIDE: &str =
        "allow: [{host: '*.example.com', secret: github}, {host: '*.example.com', port: 7, tunnel: tcp}]";
    isolated(|world| {
        serve_streams(world);
        world.write("etc/all.yaml", STREAMS);
        world.write("etc/red.yaml", "allow: [{host: [a.example.com, api.example.com], secret: github}]");
        let setup = host("ceiling: all.yaml\ntenants: {red: {ceiling: red.yaml}, blue: {}}").github("tenants: '*'");
        let (mut gateway, admin) = (world.serve(setup), world.admin());
        let [own, red, blue] = [None, Some("red"), Some("blue")]
            .map(|tenant| admin.create_with(tenant.unwrap_or("own"), WIDE, json!({"tenant": tenant})));
        let fork = admin.fork("red", "fork", WIDE);
        let reaches = || [&own, &red, &fork, &blue].map(|sandbox| reach(world, sandbox));
        assert!(own.send("GET api.example.com/").denied("no_rule").text().contains("ceiling"));
        assert_eq!(reaches(), ["ab", "a", "a", "ab"]);

        let flows = Flows::open(&blue, "a.example.com");
        world.write("etc/all.yaml", "allow: everything");
        assert!(!gateway.hang_up());
        assert_eq!(reaches(), ["ab", "a", "a", "ab"]);
        world.write("etc/all.yaml", "ttl: 1h\nallow: [{host: [b.example.com, api.example.com]}]");
        assert!(gateway.hang_up());
        flows.assert_cut();
        assert_eq!(reaches(), ["b", "", "", "b"]);
        assert!(admin.show("red")["expires"].is_string());
        assert_eq!(admin.show("fork")["expires"], admin.show("red")["expires"]);
        fork.send(get("api.example.com", "/")).denied("secret_not_granted");

        world.write("etc/all.yaml", WIDE);
        assert!(gateway.hang_up());
        fork.send(get("api.example.com", "/")).ok();
    });
}

#[test]
fn i8_no_sandbox_reaches_the_admin_port() {
    const KEYS: &str = "allow: [{host: [admin.example.com, 127.0.0.1], port: [7443, 8443], tunnel: tcp}]";
    let setup = shared("", "").network(
        "hosts: {admin.example.com: 127.0.0.1}, private: {admin.example.com: 127.0.0.1/32, 127.0.0.1: 127.0.0.1/32}",
    );
    isolated(|world| {
        port(world);
        let mut gateway = world.serve(setup.clone());
        let sandbox = world.admin().create("job", KEYS);
        for _before_and_after_a_reload in 0..2 {
            for host in ["admin.example.com", "127.0.0.1"] {
                let wire = sandbox.dial(host, 7443);
                wire.send(tollkeep_conformance::client_hello("admin.example.com"));
                assert_eq!(wire.read_to_end(), b"");
                sandbox.over(sandbox.dial(host, 8443)).send("GET mock/").ok();
            }
            assert!(gateway.reload(setup.clone()));
        }
        gateway.stop();
        assert_eq!(gateway.audit.matching(&[("class_uid", "4001"), ("status_code", "address_blocked")]).len(), 4);
    });
}

#[test]
fn a_repeated_revocation_cannot_reach_a_namesake() {
    isolated(|world| {
        let (_gateway, admin) = (world.serve(super::host("")), world.admin());
        admin.create("job", super::A);
        admin.create_with("job", super::A, json!({"tenant": "b"}));
        admin.call("DELETE /v1/sandboxes/job", "").refused("400 invalid tenant");
        admin.revoke("job?tenant=b");
        admin.revoke("job");
    });
}
