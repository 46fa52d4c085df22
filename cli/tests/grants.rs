//! `check`, `explain` and `schema` through the binary, and the grants of `examples/` and `docs/`.
#![cfg(test)]

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The exit status, standard output and standard error.
fn tollkeep(folder: &impl AsRef<Path>, arguments: &[&str]) -> (i32, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_tollkeep")).current_dir(folder).args(arguments).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

#[test]
fn every_example_is_valid_without_warnings() {
    let names = fs::read_dir(format!("{ROOT}/examples")).unwrap().map(|entry| entry.unwrap().file_name());
    let names: Vec<String> =
        names.map(|name| name.into_string().unwrap()).filter(|name| name.ends_with(".yaml")).collect();
    assert!(!names.is_empty());
    for name in names {
        let (status, _, errors) = tollkeep(&ROOT, &["check", &format!("examples/{name}")]);
        assert_eq!((status, &*errors), (0, ""), "{name}");
    }
}

#[test]
fn the_examples_do_what_they_say() {
    for (example, method, url, status) in [
        ("github-issues", "GET", "api.github.com/repos/acme/app/issues?per_page=100", 0),
        ("github-issues", "POST", "api.github.com/repos/acme/app/issues/7/comments", 0),
        ("github-issues", "PATCH", "api.github.com/repos/acme/app/issues/7", 1),
        ("github-issues", "GET", "api.github.com/repos/acme/app/issues/7/events", 1),
        ("model-api", "POST", "api.anthropic.com/v1/messages?beta=true", 0),
        ("model-api", "POST", "api.anthropic.com/v1/files", 1),
        ("model-api", "GET", "registry.example.com/@scope%2fname", 0),
        ("model-api", "PUT", "registry.example.com/@scope%2fname", 1),
        ("git-agent-branches", "GET", "github.com/acme/app.git/info/refs?service=git-receive-pack", 0),
        ("git-agent-branches", "GET", "github.com/acme/other.git/info/refs?service=git-upload-pack", 1),
        ("presets", "GET", "gitlab.com/api/v4/projects/acme%2Fapp/issues", 0),
        ("presets", "GET", "gitlab.com/api/v4/projects/acme%2Fapp/variables", 1),
        ("aws-reports", "PUT", "reports.s3.eu-west-1.amazonaws.com/out/a.csv", 0),
        ("aws-reports", "PUT", "reports.s3.eu-west-1.amazonaws.com/in/a.csv", 1),
        ("aws-reports", "POST", "bedrock-runtime.eu-west-1.amazonaws.com/model/eu.anthropic.m/converse-stream", 0),
        ("aws-reports", "POST", "bedrock-runtime.eu-west-1.amazonaws.com/model/other.m/converse", 1),
        ("database", "CONNECT", "db.corp.example:5432", 0),
        ("database", "CONNECT", "db.corp.example:22", 1),
    ] {
        let grant = format!("examples/{example}.yaml");
        assert_eq!(tollkeep(&ROOT, &["explain", "--grant", &grant, method, url]).0, status, "{method} {url}");
    }
}

#[test]
fn the_streams_example_only_reads() {
    let rpc = |method| format!(r#"{{"jsonrpc": "2.0", "id": 1, "method": "{method}"}}"#);
    let grpc = "content-type: application/grpc";
    for (arguments, status) in [
        (["node.example.com/", "--body", &rpc("eth_getBalance")], 0),
        (["node.example.com/", "--body", &rpc("eth_sendTransaction")], 1),
        (["rpc.example.com/acme.v1.Orders/ListOpen", "-H", grpc], 0),
        (["rpc.example.com/acme.v1.Orders/Cancel", "-H", grpc], 1),
    ] {
        let command = [&["explain", "--grant", "examples/streams.yaml", "POST"][..], &arguments].concat();
        assert_eq!(tollkeep(&ROOT, &command).0, status, "{arguments:?}");
    }
}

#[test]
fn the_mcp_example_does_what_it_says() {
    for (tool, repo, status) in [
        ("create_issue", "acme/app", 0),
        ("create_issue", "acme/b", 1),
        ("search_code", "", 0),
        ("search_secrets", "", 1),
    ] {
        let params = json!({"name": tool, "arguments": {"repo": repo}});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
        let command =
            ["explain", "--grant", "examples/mcp-tools.yaml", "POST", "tools.example.com/mcp", "--body", &body];
        assert_eq!(tollkeep(&ROOT, &command).0, status, "{body}");
    }
    let folder = folder(&[("grant", "allow: [{host: a.test, mcp: {}}]")]);
    assert!(tollkeep(&folder, &["check", "grant"]).2.contains("lets a DELETE of any path pass"));
}

#[test]
fn the_manuals_yaml_is_valid() {
    for page in ["grants", "configuration", "grpc", "mcp", "websocket"] {
        let text = fs::read_to_string(format!("{ROOT}/docs/{page}.md")).unwrap();
        let blocks: Vec<&str> = text.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
        assert!(!blocks.is_empty());
        for block in blocks {
            let (status, _, errors) =
                tollkeep(&folder(&[("block.yaml", block), ("ci.yaml", "allow: []")]), &["check", "block.yaml"]);
            assert_eq!((status, &*errors), (0, ""), "{block}");
        }
    }
}

#[test]
fn the_manual_on_captured_tokens_is_valid() {
    let text = fs::read_to_string(format!("{ROOT}/docs/sources.md")).unwrap();
    let section = text.split("\n## ").find(|section| section.starts_with("Captured tokens")).unwrap();
    let blocks: Vec<&str> = section.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let block = block.replace("~/", "");
        let (status, _, errors) = tollkeep(&folder(&[("block.yaml", &block)]), &["check", "block.yaml"]);
        assert_eq!((status, &*errors), (0, ""), "{block}");
    }
}

#[test]
fn the_manual_on_presets_is_valid_and_lists_them_all() {
    let text = fs::read_to_string(format!("{ROOT}/docs/presets.md")).unwrap();
    let blocks: Vec<&str> = text.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    let folder = folder(&[("grant.yaml", blocks[0]), ("wiki.yaml", blocks[blocks.len() - 1])]);
    assert_eq!(tollkeep(&folder, &["check", "grant.yaml"]), (0, "grant.yaml: valid grant\n".into(), String::new()));

    let (status, listing, _) = tollkeep(&folder, &["presets"]);
    let names: Vec<_> = listing.split("\n\n").map(|entry| entry.split_once(':').unwrap().0).collect();
    assert!(status == 0 && names.contains(&"pip"), "{listing}");
    for name in names {
        assert!(text.contains(&format!("`{name}`")), "{name}");
    }
    for (arguments, wanted) in [
        (&["pip"][..], "--with 'index="),
        (&["pip", "--with", "index"], "expected KEY=VALUE"),
        (&["./wiki.yaml", "--with", "space=*"], "not a valid name"),
        (&["./missing.yaml"], "cannot read"),
        (&["grant.yaml"], "not a preset"),
    ] {
        let (status, output, errors) = tollkeep(&folder, &[&["presets", "show"], arguments].concat());
        assert!(status == 2 && output.is_empty() && errors.contains(wanted), "{arguments:?}\n{errors}");
    }
}

#[test]
fn check_reports_on_every_file_and_exits_with_the_worst() {
    let folder = folder(&[
        ("grant", "allow: [{host: a.test, secret: defined-elsewhere}]"),
        ("config", "limits: {idle: 1m}"),
        ("dead", "{allow: [{host: a.test}], deny: [{host: a.test}]}"),
        ("typo", "sandboxs: {}"),
        ("lost", "sandboxes: {a: {grant: missing, attach: {proxy: '127.0.0.1:0'}}}"),
    ]);
    for (files, status, output, error) in [
        (&["grant", "config"][..], 0, "grant: valid grant\nconfig: valid configuration\n", ""),
        (&["dead"], 0, "dead: valid grant, with warnings\n", "warning: the rule allow[0] is dead"),
        (&["typo", "grant"], 1, "grant: valid grant\n", "did you mean `sandboxes`?"),
        (&["lost"], 1, "", "cannot read"),
        (&["missing", "typo"], 2, "", "typo:1:1"),
        (&[], 2, "", "Usage"),
    ] {
        let found = tollkeep(&folder, &[&["check"], files].concat());
        assert_eq!((found.0, &*found.1), (status, output), "{files:?}");
        assert!(found.2.contains(error) && found.2.is_empty() == error.is_empty(), "{}", found.2);
    }
}

const GRANT: &str = "
allow:
  - {id: read, host: bücher.test, methods: GET, headers: {x-team: a}, secret: key}
  - {id: pinned, host: pinned.test, tunnel: tls}
deny:
  - {id: admin, host: bücher.test, path: /admin/**}";

#[test]
fn explain_says_what_was_decided_and_why() {
    let folder = folder(&[("grant", GRANT), ("bad", "alow: []")]);
    for (arguments, status, wanted) in [
        (
            &["GET", "HTTPS://Bücher.test:443?q", "-H", "X-Team: a", "--body", "@bad"][..],
            0,
            "rule read\nIt may use the secret key.",
        ),
        (&["GET", "bücher.test/x"], 1, "--allow 'GET xn--bcher-kva.test/x'"),
        (&["GET", "bücher.test/ADMIN", "-H", "x-team:a"], 1, "The rule admin denies"),
        (&["GET", "bücher.test/", "-H", "X-Team: a", "-H", "Host: other.test"], 1, "host_mismatch"),
        (&["GET", "bücher.test/a/../b"], 1, "ambiguous_request"),
        (&["GET", "bücher.test/#a"], 1, "fragment"),
        (&["get", "bücher.test/"], 1, "upper case"),
        (&["GET", "https://0x7f.1/"], 1, "ambiguous_request"),
        (&["DELETE", "https://pinned.test/a"], 0, "tls tunnel"),
        (&["CONNECT", "tls://pinned.test"], 0, "tls tunnel"),
        (&["CONNECT", "pinned.test:443"], 0, "tls tunnel"),
        (&["CONNECT", "tcp://pinned.test:443"], 1, "anything but TLS"),
        (&["GET", "http://pinned.test:443/"], 1, "no_rule"),
        (&["CONNECT", "tcp://db.test:5432"], 1, "--allow 'tcp://db.test:5432'"),
        (&["GET", "ftp://a.test/"], 2, "must start with"),
        (&["GET", "/path"], 2, "no host"),
        (&["GET", "a.test", "-H", "no colon"], 2, "NAME: VALUE"),
        (&["GET", "a.test", "--body", "@missing"], 2, "cannot read missing"),
    ] {
        let (found, output, errors) = tollkeep(&folder, &[&["explain", "--grant", "grant"], arguments].concat());
        assert_eq!(found, status, "{arguments:?}\n{output}{errors}");
        assert!(if status == 2 { &errors } else { &output }.contains(wanted), "{arguments:?}\n{output}{errors}");
    }
    for grant in ["bad", "missing"] {
        assert_eq!(tollkeep(&folder, &["explain", "--grant", grant, "GET", "a.test"]).0, 2);
    }
}

#[test]
fn explain_and_schema_print_json() {
    let folder = folder(&[("grant", GRANT)]);
    let json = |arguments: &[&str]| serde_json::from_str::<Value>(&tollkeep(&folder, arguments).1).unwrap();
    let explain = |url| json(&["explain", "--grant", "grant", "--json", "GET", url, "-H", "X-Team: a"]);
    assert_eq!(
        explain("bücher.test"),
        json!({"allowed": true, "actions": [], "rule": "read", "destination": "xn--bcher-kva.test:443", "tunnel": null, "secrets": ["key"]})
    );
    let denied = explain("bücher.test/admin");
    assert_eq!(
        json!([denied["allowed"], denied["code"], denied["status"], denied["rule"]]),
        json!([false, "denied_by_rule", 403, "admin"])
    );
    assert_eq!(json(&["schema"])["title"], "Tollkeep grant");
    assert_eq!(json(&["schema", "config"])["title"], "Tollkeep configuration");
}

#[test]
fn explain_shows_each_action_and_the_rule_that_decided_it() {
    let grant = "allow: [{id: read, host: rpc.example.com, jsonrpc: {method: 'get*'}}]";
    let batch = r#"[{"jsonrpc": "2.0", "id": 1, "method": "getTip"}, {"jsonrpc": "2.0", "id": 2, "method": "send"}]"#;
    let folder = folder(&[("grant.yaml", grant), ("batch.json", batch)]);
    let explain = |more: &[&str]| {
        tollkeep(&folder, &[&["explain", "--grant", "grant.yaml", "POST", "rpc.example.com"], more].concat())
    };

    let (status, text, _) = explain(&["--body", "@batch.json"]);
    assert_eq!(status, 1);
    assert!(
        text.ends_with("  the JSON-RPC method getTip: allowed by read\n  the JSON-RPC method send: no rule\n"),
        "{text}"
    );
    assert!(!text.contains("--allow"), "{text}");

    let (status, text, _) = explain(&["--json", "--body", &batch.replace("send", "getBlock")]);
    let action =
        json!({"protocol": "jsonrpc", "kind": "method", "name": "getBlock", "rule": "read", "outcome": "allowed"});
    assert_eq!((status, &serde_json::from_str::<Value>(&text).unwrap()["actions"][1]), (0, &action));
}

#[test]
fn explain_says_what_depends_on_the_past() {
    let grant =
        "allow: [{id: tests, host: ci.test}, {id: push, host: a.test, after: {rule: tests}, limit: {rate: 5/m}}]";
    let folder = folder(&[("grant", grant)]);
    let explain = |more: &[&str]| tollkeep(&folder, &[&["explain", "--grant", "grant", "POST"], more].concat());
    let (status, text, _) = explain(&["a.test"]);
    let conditions = "Under push: at most 5/m, only once a request under tests has succeeded.";
    assert_eq!((status, text), (0, format!("allowed by the rule push, on conditions\n{conditions}\n")));
    let answer: Value = serde_json::from_str(&explain(&["a.test", "--json"]).1).unwrap();
    assert_eq!(answer["conditions"], json!({"push": {"rate": "5/m", "after": ["tests"]}}));
    assert_eq!(explain(&["ci.test"]).1, "allowed by the rule tests\n");
}

/// The grant and the tests of docs/testing.md.
fn documented_tests() -> [String; 2] {
    let text = fs::read_to_string(format!("{ROOT}/docs/testing.md")).unwrap();
    let blocks = text.split("```yaml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned());
    blocks.collect::<Vec<_>>().try_into().unwrap()
}

#[test]
fn grant_tests_pass_and_each_expectation_can_fail() {
    let [grant, tests] = documented_tests();
    let run = |tests: &str, flags: &[&str]| {
        let folder = folder(&[("grant.yaml", &grant), ("none.yaml", "allow: []"), ("tests.yaml", tests)]);
        tollkeep(&folder, &[&["test", "tests.yaml"], flags].concat())
    };
    assert_eq!(run(&tests, &[]), (0, "tests.yaml: 6 passed, 0 failed\n".into(), String::new()));
    assert!(run(&tests, &["--grant", "none.yaml"]).1.ends_with("2 passed, 4 failed\n"));
    for (old, new, wanted) in [
        (
            "app/issues/7",
            "app/pulls/7",
            "FAILED test 1: reads an issue with the token\n  expected allowed, and it is\n",
        ),
        ("rule: issues", "rule: other", "expected allowed by the rule other"),
        ("secret: github", "secret: []", "expected no secret"),
        ("secret: []", "secret: github", "expected the secret github"),
        ("code: no_rule", "code: denied_by_rule", "expected the code denied_by_rule"),
        ("approval: required", "approval: none", "expected no approval"),
        ("push: refs/heads/agent/fix", "push: ':refs/heads/agent/fix'", "git delete refs/heads/agent/fix"),
        ("push: refs/heads/main", "push: refs/heads/a..b", "or else `code: ambiguous_request`"),
    ] {
        let (status, output, _) = run(&tests.replace(old, new), &[]);
        assert!(status == 1 && output.contains(wanted) && output.ends_with("5 passed, 1 failed\n"), "{new}\n{output}");
    }
    for (wrong, wanted) in [
        (tests.replace("rule:", "rules:"), "did you mean `rule`?"),
        (tests.replace("expect: denied, code", "expect: allowed, code"), "`code` goes with `expect: denied`"),
        (tests.replace("GET https://", ""), "expected a method and a URL"),
        (tests.replace("grant: grant.yaml", "grant: gone.yaml"), "cannot read the file"),
        ("{grant: grant.yaml, tests: []}".into(), "the list is empty"),
    ] {
        let (status, output, errors) = run(&wrong, &[]);
        assert!(status == 2 && output.is_empty() && errors.contains(wanted), "{wrong}\n{errors}");
    }
}
