//! `run --observe`, and `learn` and `replay` on the logs of real runs.

use std::fs;

use serde_json::{Value, json};
use tollkeep_conformance::{Request, SECRET, Sandbox, World, grant, isolated, request};

use crate::common::{each_version_pair, get};

const LOG: &str = "../logs/run.jsonl";

fn tool(name: &str, repo: &str) -> Request {
    let params = json!({"name": name, "arguments": {"repo": repo, "title": "Free text"}});
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    request("POST tools.example.com/mcp").header("content-type: application/json").body(&call.to_string())
}

/// The denial's code, or `allowed`.
fn outcome(sandbox: &Sandbox, request: impl Into<Request>) -> String {
    sandbox.send(request).headers.get("tollkeep-denial").unwrap_or("allowed").into()
}

fn answer_tools(world: &World) {
    world.upstream.on("/mcp", |exchange| {
        exchange.read_body();
        exchange.reply(200, &["content-type: application/json"], r#"{"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#);
    });
}

#[test]
fn d14_an_observed_run_needs_no_rule_and_says_so() {
    isolated(|world| {
        let mut gateway = world.run("allow: []").start();
        assert_eq!(outcome(&gateway.sandbox(), "GET api.example.com/a"), "no_rule");
        assert!(!gateway.stop().stderr.contains("observe"));
        world.assert_nothing_left();

        let mut gateway = world.run("allow: []").flags(&["--observe"]).start();
        each_version_pair(&gateway.sandbox(), |sandbox, host| {
            let sent = request(&format!("POST {host}/b")).header("content-type: application/json").body("{not json");
            assert_eq!(outcome(sandbox, sent), "allowed");
            assert_eq!(&*world.upstream.last().body, b"{not json");
        });
        let output = gateway.stop().says("WARNING: --observe is on").says("tollkeep learn ../logs/run.jsonl --grant");
        assert!(!output.stderr.contains("did not go through"), "{output:?}");
        let marks = [("unmapped.observed", "no_rule"), ("firewall_rule.name", "[observed]"), ("action_id", "1")];
        world.run_audit().find(&[("http_request.url.path", "/b")]).has(&marks);
    });
}

#[test]
fn d14_observing_relaxes_no_deny_rule_address_or_secret() {
    isolated(|world| {
        let keys = "
            allow: [{host: api.example.com, path: /granted, secret: github}]
            deny: [{host: banned.example.com}, {path: /mcp, mcp: {tool: delete_repo}}]";
        let setup =
            grant(keys).network("private: {'*.corp.example.com': [10.0.0.0/24], named.example.com: [10.0.0.0/24]}");
        for name in ["inner.example.com", "db.corp.example.com", "named.example.com"] {
            world.resolver.set(name, &["10.0.0.9"]);
        }
        answer_tools(world);
        let mut gateway = world.run(setup).flags(&["--observe"]).start();
        let sandbox = gateway.sandbox();
        for (refused, code) in [
            (request("GET banned.example.com/"), "denied_by_rule"),
            (tool("delete_repo", "acme/app"), "denied_by_rule"),
            (request("GET inner.example.com/"), "address_blocked"),
            (request("GET db.corp.example.com/"), "address_blocked"),
            (get("other.example.com", "/"), "secret_not_granted"),
            (get("api.example.com", "/ungranted"), "secret_not_granted"),
            (request("GET api.example.com/own").header("authorization: Bearer mine"), "foreign_credential"),
        ] {
            assert_eq!(outcome(&sandbox, refused), code);
        }
        let wire = sandbox.dial("db.example.com", 5432);
        wire.send([0, 0, 0, 8]);
        assert!(wire.read(1).is_none());
        world.upstream.assert_untouched();

        for allowed in
            [tool("search", "acme/app"), request("GET named.example.com/"), get("api.example.com", "/granted")]
        {
            assert_eq!(outcome(&sandbox, allowed), "allowed");
        }
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("Bearer {SECRET}")));
        gateway.stop();

        let learned = world.tollkeep(&["learn", LOG]).exits(0).says("it raised a finding").says("denied_by_rule");
        for absent in ["banned.", "inner.", "db.corp.", "other.", "/own", "delete_repo"] {
            assert!(!learned.stdout.contains(absent), "{absent}: {learned:?}");
        }
        for marked in [
            "{id: was-denied-1, host: api.example.com, methods: GET, path: /ungranted, secret: github}",
            "{id: was-denied-2, host: db.example.com, port: 5432, tunnel: tcp}",
        ] {
            assert!(learned.stdout.contains(marked), "{learned:?}");
        }
    });
}

#[test]
fn a_job_passes_under_the_grant_that_was_learned_from_it_and_its_neighbour_does_not() {
    isolated(|world| {
        answer_tools(world);
        let job = |repo: &str, issue: u32| {
            [
                get("api.example.com", &format!("/repos/{repo}/issues/{issue}")),
                request(&format!("GET git.example.com/{repo}.git/info/refs?service=git-upload-pack")),
                tool("create_issue", repo),
            ]
        };
        let mut gateway = world.run("allow: [{host: api.example.com, secret: github}]").flags(&["--observe"]).start();
        let hostile = ["GET other.example.com/*", "GET other.example.com/a/**/%1b%5b2J:%20{x}"].map(request);
        for request in job("acme/app", 1).into_iter().chain(hostile) {
            assert_eq!(outcome(&gateway.sandbox(), request), "allowed");
        }
        gateway.stop();
        assert!(!world.run_audit().text().contains("Free text"));

        let learned = world.tollkeep(&["learn", LOG]).exits(0);
        assert_eq!(learned.stderr, "");
        let mut gateway = world.run(&*learned.stdout.replace("version: 1\n", "")).start();
        let sandbox = gateway.sandbox();
        assert_eq!(job("acme/app", 2).map(|request| outcome(&sandbox, request)), ["allowed"; 3]);
        let sent = world.upstream.requests().len();
        assert_eq!(job("acme/other", 1).map(|request| outcome(&sandbox, request)), ["no_rule"; 3]);
        assert_eq!(outcome(&sandbox, "GET other.example.com/anything"), "no_rule");
        assert_eq!(world.upstream.requests().len(), sent);
        gateway.stop();
    });
}

#[test]
fn a_grant_is_extended_by_a_diff_and_a_replay_lists_what_that_changes() {
    isolated(|world| {
        let mut gateway = world.run("allow: [{host: api.example.com, path: /a}]").start();
        let outcomes = ["/a", "/a", "/b"].map(|path| outcome(&gateway.sandbox(), format!("GET api.example.com{path}")));
        assert_eq!(outcomes, ["allowed", "allowed", "no_rule"]);
        gateway.stop();

        let old = "\u{FEFF}allow:\r\n  # Mine\r\n  - {host: api.example.com, path: /a}\r\n";
        let file = world.write("work/grant.yaml", old);
        let replay = |status| world.tollkeep(&["replay", LOG, "--grant", "grant.yaml"]).exits(status).stdout;
        assert_eq!(replay(0), "0 decisions would change, 3 would not, and 0 cannot be told from the record.\n");

        let rule = "  - {id: was-denied-1, host: api.example.com, methods: GET, path: /b}\r\n";
        let diff = world.tollkeep(&["learn", LOG, "--grant", "grant.yaml"]).exits(0).says("came from denied requests");
        assert!(diff.stdout.starts_with("--- grant.yaml\n+++ grant.yaml\n@@ -1,3 +1,6 @@\n"), "{diff:?}");
        assert!(diff.stdout.ends_with(&format!("+  # REVIEW: denied once.\r\n+{rule}")), "{diff:?}");
        assert_eq!(world.tollkeep(&["learn", LOG, "--grant", "grant.yaml", "--no-denied"]).exits(0).stdout, "");
        assert_eq!(fs::read_to_string(&file).unwrap(), old);

        world.tollkeep(&["learn", LOG, "--grant", "grant.yaml", "--write"]).exits(0);
        let new = fs::read_to_string(&file).unwrap();
        assert!(new.starts_with(old) && new.ends_with(rule), "{new}");
        assert!(replay(1).starts_with("now allowed: GET https://api.example.com/b\n    by the rule was-denied-1\n"));

        world.write("work/grant.yaml", "allow: []");
        let output = world.tollkeep(&["replay", LOG, "--grant", "grant.yaml", "--json"]).exits(1);
        let changed = &serde_json::from_str::<Value>(&output.stdout).unwrap()["changed"][0];
        assert_eq!(
            [&changed["was"], &changed["now"], &changed["count"]],
            [&json!("allowed"), &json!("denied"), &json!(2)]
        );

        world.write("work/grant.yaml", "allow: [{host: api.example.com, path: /a, headers: {accept: '*'}}]");
        assert!(replay(3).starts_with("cannot tell: GET https://api.example.com/a, 2 times"));
    });
}

#[test]
fn a_log_that_cannot_be_used_is_an_error_and_a_torn_one_is_not() {
    isolated(|world| {
        world.write("work/grant.yaml", "allow: []\n");
        world.tollkeep(&["learn", "missing.jsonl"]).exits(2).says("cannot read");
        world.tollkeep(&["learn", "grant.yaml"]).exits(2).says("no line of it is an audit record");

        let mut gateway = world.run("allow: [{host: api.example.com}]").start();
        assert_eq!(outcome(&gateway.sandbox(), "GET api.example.com/a"), "allowed");
        gateway.stop();
        world.tollkeep(&["learn", LOG, "--sandbox", "other"]).exits(2).says("no record in it is of that sandbox");
        world.write("work/torn.jsonl", world.run_audit().text() + "{\"time\":17");
        let learned = world.tollkeep(&["learn", "torn.jsonl"]).exits(0).says("1 line could not be read");
        assert!(learned.stdout.ends_with("  - {host: api.example.com, methods: GET, path: /a}\n"), "{learned:?}");
    });
}
