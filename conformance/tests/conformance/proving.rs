//! `tollkeep prove`, and what `check` proves.

use std::process::Command;

use serde_json::Value;
use tollkeep_conformance::isolated;

const PAGE: &str = include_str!("../../../docs/prove.md");

fn block(start: &str) -> &'static str {
    PAGE.split_once(start).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_documented_proof_prints_what_the_page_shows() {
    isolated(|world| {
        world.write("work/grant.yaml", block("# grant.yaml\n"));
        world.write("work/boundary.yaml", block("# boundary.yaml\n"));
        let prove =
            |more: &[&str]| world.tollkeep(&[&["prove", "grant.yaml", "--within", "boundary.yaml"], more].concat());
        assert_eq!(prove(&[]).exits(1).stdout, block("--within boundary.yaml\n"));
        world.write("work/grant.yaml", block("# grant.yaml\n").replace("refs/heads/*", "refs/heads/agent/**"));
        prove(&[]).exits(0).says("within: ");
        prove(&["--steps", "1000"]).exits(3).says("undecided: ").says("work limit");
        world.write("work/boundary.yaml", "allow: everything");
        prove(&[]).exits(2).says("boundary.yaml");
        world.write("work/boundary.yaml", "ceiling: grant.yaml");
        prove(&[]).exits(2).says("two grants");
    });
}

#[test]
fn explain_takes_each_example_and_agrees_with_it() {
    const WIDE: &str = r#"allow:
      - {host: a.example.com, tunnel: tcp, port: 23}
      - {host: b.example.com, query: {q: "it's $x *"}, headers: {x-team: [red, blue]}}
      - {host: c.example.com, websocket: true, jsonrpc: {method: [a, b]}}
      - {host: d.example.com, graphql: {args: {$.id: {github_repo: acme/*}}}}
      - {host: s3.eu-west-1.amazonaws.com, aws: {service: s3, action: PutObject}}"#;
    const NARROW: &str = "allow:
      - {host: a.example.com, tunnel: tls, port: 23}
      - {host: b.example.com, headers: {x-team: red}}
      - {host: c.example.com, websocket: true, jsonrpc: {method: a}}
      - {host: d.example.com, graphql: {args: {$.id: {github_repo: acme/app}}}}
      - {host: s3.eu-west-1.amazonaws.com, aws: {service: s3, bucket: b}}";
    isolated(|world| {
        world.write("work/wide.yaml", WIDE);
        world.write("work/narrow.yaml", NARROW);
        world.tollkeep(&["prove", "narrow.yaml", "--within", "narrow.yaml"]).exits(0);
        let report = world.tollkeep(&["prove", "wide.yaml", "--within", "narrow.yaml", "--json"]).exits(1).stdout;
        let report: Value = serde_json::from_str(&report).unwrap();
        assert_eq!((report["outcome"].as_str(), report["excesses"].as_array().unwrap().len()), (Some("exceeds"), 6));
        for excess in report["excesses"].as_array().unwrap() {
            let script = format!("printf '%s\\0' {}", excess["explain"].as_str().unwrap());
            let words = String::from_utf8(Command::new("bash").args(["-c", &script]).output().unwrap().stdout).unwrap();
            for (grant, status) in [("wide.yaml", 0), ("narrow.yaml", 1)] {
                let arguments: Vec<_> =
                    ["explain", "--grant", grant].into_iter().chain(words.split_terminator('\0')).collect();
                world.tollkeep(&arguments).exits(status);
            }
        }
    });
}

#[test]
fn check_warns_of_a_rule_that_others_cover_between_them() {
    const HALVES: &str = "allow:\n- {host: a.example.com, methods: GET}\n- {host: a.example.com, methods: PUT}\n";
    isolated(|world| {
        let with = |methods: &str| format!("{HALVES}- {{id: both, host: a.example.com, path: /a, methods: {methods}}}");
        world.write("work/grant.yaml", with("[GET, PUT]"));
        world.tollkeep(&["check", "grant.yaml"]).exits(0).says("the rule both adds nothing").says("grant.yaml:4");
        world.write("work/grant.yaml", with("[GET, POST]"));
        assert_eq!(world.tollkeep(&["check", "grant.yaml"]).exits(0).stderr, "");
    });
}
