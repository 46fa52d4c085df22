//! The console's port: who gets in, what they can call, and what a sandbox can learn of it.

use std::net::TcpStream;

use serde_json::{Value, json};
use tollkeep_conformance::{Admin, Gateway, Reply, Setup, Wire, World, eventually, isolated};

use super::{
    A, Calls, has, host, id, names, order, reach,
    tenants::{BLUE, RED, port, shared, with_tenants},
};
use crate::common::{BROKERED, get};

const CONSOLE: &str = "127.0.0.1:7070";
const UNKNOWN: &str = "401 unauthenticated authorization";

fn serve(world: &World, setup: Setup) -> Gateway<'_> {
    world.serve_with(setup, &["--console", "7070"])
}

/// The code in a new link.
fn code(world: &World) -> String {
    let link = world.tollkeep(&["console"]).exits(0).stdout;
    link.trim().strip_prefix("http://127.0.0.1:7070/#code=").expect("a link").into()
}

fn holding(token: &str) -> Admin {
    Admin::at_console(CONSOLE).with_token(token)
}

#[track_caller]
fn sign_in(pass: &str) -> String {
    holding(pass).call("POST /session", "").is(201)["token"].as_str().unwrap().into()
}

/// `fields` are whole lines, with their ends.
fn raw(line: &str, fields: &str) -> Reply {
    let wire = Wire::connect(CONSOLE);
    wire.send(format!("{line} HTTP/1.1\r\n{fields}\r\n"));
    wire.reply()
}

/// The overview, once it has counted that many requests.
fn counted(page: &Admin, query: &str, allowed: u64, denied: u64) -> Value {
    eventually("the requests to be counted", || {
        let overview = page.get(&format!("/v1/activity?{query}"));
        (overview["counts"]["allowed"] == allowed && overview["counts"]["denied"] == denied).then_some(overview)
    })
}

fn paths(page: &Admin, query: &str) -> Vec<String> {
    let records = page.get(&format!("/v1/activity/records?{query}"))["records"].take();
    let path = |it: &Value| it["record"]["http_request"]["url"]["path"].as_str().map(Into::into);
    records.as_array().unwrap().iter().filter_map(path).collect()
}

#[test]
fn it_is_off_until_asked_for_and_only_on_the_loopback() {
    isolated(|world| {
        let mut gateway = world.serve(host(""));
        assert!(TcpStream::connect(CONSOLE).is_err());
        world.admin().call("GET /v1/activity", "").refused("409 wrong_state");
        world.tollkeep(&["console"]).exits(1).says("Give --console");
        gateway.stop();
        let refused = world.tollkeep(&["serve", "--config", "../etc/config.yaml", "--console", "0.0.0.0:7070"]);
        assert!(!refused.says("not on the loopback").status.success());
        let said = serve(world, host("")).stop().stderr;
        assert!(said.contains("the console is at http://127.0.0.1:7070.") && !said.contains("code="), "{said}");
    });
}

#[test]
fn c1_data_needs_a_token_and_a_link_yields_one_once() {
    isolated(|world| {
        let _gateway = serve(world, host(""));
        let (sandbox, code) = (world.admin().create("job", A), code(world));
        let strangers = [Admin::at_console(CONSOLE), holding(&"x".repeat(40)), holding("")];
        for stranger in &strangers {
            stranger.call("POST /session", "").refused(UNKNOWN);
        }
        for stranger in strangers.iter().chain([&holding(&code)]) {
            for line in ["GET /v1/sandboxes", "GET /v1/activity/records", "DELETE /v1/sandboxes/job", "GET /../state"] {
                stranger.call(line, "").refused(UNKNOWN);
            }
        }
        assert_eq!(reach(world, &sandbox), "a");

        let token = sign_in(&code);
        holding(&code).call("POST /session", "").refused(UNKNOWN);
        assert_eq!(holding(&token).names(""), ["job"]);
        world.admin().with_token(&token).call("GET /v1/sandboxes", "").refused(UNKNOWN);

        // What a page stores for its reload opens nothing, and is traded once.
        holding(&token).call("POST /session/leave", "").is(204);
        holding(&token).call("GET /v1/sandboxes", "").refused(UNKNOWN);
        let page = holding(&sign_in(&token));
        holding(&token).call("POST /session", "").refused(UNKNOWN);
        page.revoke("job");
        assert!(world.admin().names("").is_empty());
        page.call("DELETE /session", "").is(204);
        page.call("GET /v1/sandboxes", "").refused(UNKNOWN);
        page.call("POST /session", "").refused(UNKNOWN);
    });
}

#[test]
fn c2_another_host_or_origin_is_refused_even_with_a_token() {
    isolated(|world| {
        let gateway = serve(world, host(""));
        world.admin().create("job", A);
        let token = format!("authorization: Bearer {}\r\n", sign_in(&code(world)));
        let foreign = ["rebound.example.com:7070", "localhost.example.com", "127.0.0.1.example.com", "a@localhost", ""];
        let hosts = foreign.map(|name| format!("host: {name}\r\n"));
        let more = ["", "host: localhost\r\nhost: example.com\r\n"];
        for line in ["GET /", "GET /v1/sandboxes", "DELETE /v1/sandboxes/job"] {
            for fields in hosts.iter().map(String::as_str).chain(more) {
                raw(line, &format!("{fields}{token}")).refused("403 forbidden host");
            }
            // The second is a page that the sandbox serves through --publish.
            for origin in ["https://example.com", "http://127.0.0.1:3000", "https://127.0.0.1:7070", "null"] {
                raw(line, &format!("host: {CONSOLE}\r\norigin: {origin}\r\n{token}")).refused("403 forbidden origin");
            }
        }
        gateway.audit.find(&[("unmapped.change", "admin_refused"), ("unmapped.by", "unknown")]);
        let preflight = format!("host: {CONSOLE}\r\norigin: https://example.com\r\n");
        assert_eq!(raw("OPTIONS /v1/sandboxes", &preflight).headers.get("access-control-allow-origin"), None);
        for own in [CONSOLE, "localhost:9000", "[::1]:7070"] {
            let listed = raw("GET /v1/sandboxes", &format!("host: {own}\r\norigin: http://{own}\r\n{token}")).is(200);
            assert_eq!(names(&listed["sandboxes"]), ["job"]);
        }
    });
}

#[test]
fn c3_every_reply_has_the_content_security_policy() {
    isolated(|world| {
        let _gateway = serve(world, host(""));
        let (nobody, page) = (Admin::at_console(CONSOLE), holding(&sign_in(&code(world))));
        let replies = [
            (nobody.call("GET /", ""), 200, "text/html"),
            (nobody.call("GET /main.js", ""), 200, "text/javascript"),
            (nobody.call("GET /v1/sandboxes", ""), 401, "application/problem+json"),
            (raw("GET /", "host: example.com\r\n"), 403, "application/problem+json"),
            (page.call("GET /v1/activity/records", ""), 200, "application/json"),
        ];
        for (reply, status, media_type) in replies {
            let field = |name| reply.headers.get(name).unwrap_or_default();
            assert!(reply.status == status && field("content-type").starts_with(media_type), "{reply:?}");
            let policy: Vec<_> = field("content-security-policy").split("; ").collect();
            for wanted in ["default-src 'none'", "script-src 'self'", "frame-ancestors 'none'", "trusted-types 'none'"]
            {
                assert!(policy.contains(&wanted), "{policy:?}");
            }
            let mut sources = policy.iter().flat_map(|directive| directive.split(' ').skip(1));
            assert!(sources.all(|source| ["'self'", "'none'", "'script'"].contains(&source)), "{policy:?}");
            assert_eq!([field("x-content-type-options"), field("cache-control")], ["nosniff", "no-store"]);
        }
    });
}

#[test]
fn c4_the_command_can_neither_reach_the_console_nor_get_a_link() {
    isolated(|world| {
        for flag in ["--host-port", "--publish"] {
            let run = world.run(A).flags(&["--console", "7070", flag, "7070"]);
            run.shell("echo started").exits(125).says("port 7070 is the console's");
        }
        let setup = Setup::from("allow: [{host: near.example.com, scheme: http, port: 7070}]")
            .network("hosts: {near.example.com: 127.0.0.1}, private: {near.example.com: [127.0.0.1/32]}");
        let run = world.run(setup).flags(&["--console", "7070"]);
        let program = world.command(true).get_program().to_owned();
        let asked = run.shell(&format!("env; '{}' console", program.display())).says("has a console");
        assert!(!asked.status.success() && !format!("{asked:?}").contains("code="), "{asked:?}");

        let mut gateway = run.start();
        gateway.sandbox().send("GET http://near.example.com:7070/").denied("address_blocked");
        let code = code(world);
        let token = sign_in(&code);
        counted(&holding(&token), "", 0, 1);
        let output = format!("{:?}{}", gateway.stop(), world.run_audit().text());
        assert!(!output.contains(&code) && !output.contains(&token));
        let mut search = std::process::Command::new("grep");
        search.args(["-r", "-D", "skip", "-e", &code, "-e", &token]).arg(world.path(""));
        assert_eq!(search.status().unwrap().code(), Some(1), "no file holds either");
    });
}

#[test]
fn its_port_cannot_make_or_edit_a_sandbox_or_read_its_password() {
    isolated(|world| {
        let _gateway = serve(world, host(""));
        let (sandbox, page) = (world.admin().create("job", A), holding(&sign_in(&code(world))));
        let job = "/v1/sandboxes/job";
        let calls = ["POST /v1/sandboxes".into(), format!("PATCH {job}"), format!("POST {job}/fork")];
        for line in calls.into_iter().chain([format!("GET {job}/env"), "POST /v1/console/links".into()]) {
            page.call(&line, order("new", A, Value::Null)).refused("403 forbidden");
        }
        Admin::at_console(CONSOLE).call("POST /v1/webhook", "").refused(UNKNOWN);
        has(&page.step("job", "pause"), json!({"state": "paused"}));
        let moved = page.call(&format!("POST {job}/resume"), json!({"attach": {"proxy": "127.0.0.1:4000"}})).is(200);
        assert_ne!(moved["attach"]["proxy"], "127.0.0.1:4000");
        assert_eq!((reach(world, &sandbox), world.admin().names("")), ("a".into(), vec!["job".into()]));
    });
}

#[test]
fn it_counts_and_finds_what_sandboxes_did_even_after_they_are_gone() {
    isolated(|world| {
        let _gateway = serve(world, host(""));
        let (admin, page) = (world.admin(), holding(&sign_in(&code(world))));
        let (job, other) = (admin.create("job", &BROKERED.replace("\n    ", "\n")), admin.create("other", A));
        job.send(get("api.example.com", "/one")).ok();
        job.send(get("api.example.com", "/Two")).ok();
        job.send("POST b.example.com/refused").denied("no_rule");
        other.send("GET a.example.com/three").ok();
        let own = format!("sandbox_id={}", id(&admin.show("job")));
        assert_eq!(page.get("/v1/sandboxes/job/rules")["grant"]["allow"][0]["secret"], json!(["github"]));
        admin.revoke("job");

        counted(&page, "", 3, 1);
        let overview = counted(&page, &own, 2, 1);
        assert_eq!(names(&overview["destinations"]), ["api.example.com", "b.example.com"]);
        assert_eq!(names(&overview["secrets"]), ["github"]);
        let bars = overview["chart"].as_array().unwrap().iter();
        assert_eq!(bars.map(|bar| bar["allowed"].as_u64().unwrap()).sum::<u64>(), 2);
        assert_eq!(paths(&page, "outcome=denied"), ["/refused"]);
        assert_eq!(paths(&page, "text=GITHUB+two"), ["/Two"]);
        assert_eq!(paths(&page, &format!("{own}&outcome=allowed")).len(), 2);
        for (query, field) in [("limit=0", "limit"), ("outcome=fine", "outcome"), ("hots=a", "hots")] {
            page.call(&format!("GET /v1/activity/records?{query}"), "").refused(&format!("400 invalid {field}"));
        }
    });
}

#[test]
fn i11_a_tenants_console_shows_its_own_and_ends_with_its_token() {
    isolated(|world| {
        let (port, mut gateway) = (port(world), serve(world, shared("", "")));
        let [red, blue] = [RED, BLUE].map(|[token, _]| port.with_token(token));
        red.create("job", A).send("GET a.example.com/red").ok();
        blue.create("work", A).send("GET a.example.com/blue").ok();
        counted(&holding(&sign_in(&code(world))), "", 2, 0);

        let link = blue.call("POST /v1/console/links", "").is(201);
        let by_link = sign_in(link["url"].as_str().unwrap().split_once("code=").unwrap().1);
        let pages = [by_link, sign_in(BLUE[0])].map(|token| holding(&token));
        let theirs = id(&red.show("job")).to_owned();
        for page in &pages {
            counted(page, "", 1, 0);
            assert_eq!([paths(page, ""), page.names("")], [["/blue"], ["work"]]);
            assert_eq!(page.get("/v1/activity/sandboxes")["sandboxes"].as_array().unwrap().len(), 1);
            assert_eq!(counted(page, &format!("sandbox_id={theirs}"), 0, 0)["sandbox"], Value::Null);
            page.call(&format!("GET /v1/sandboxes/{theirs}/rules"), "").refused("404 not_found sandbox");
            page.call(&format!("DELETE /v1/sandboxes/{theirs}"), "").refused("404 not_found sandbox");
        }
        assert!(gateway.reload(with_tenants("")));
        for page in &pages {
            page.call("GET /v1/activity", "").refused(UNKNOWN);
        }
    });
}
