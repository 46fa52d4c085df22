//! `audit tail` and `audit search`.

use serde_json::{Value, json};
use tollkeep_conformance::{Process, Way, isolated, request};

use super::{LOG, audit, logging, rotated};
use crate::common::get;

#[test]
fn search_finds_records_by_each_filter_and_sums_them_up() {
    isolated(|world| {
        let mut gateway = world.serve(logging("rotate_at: 4kB"));
        let sandbox = gateway.sandbox();
        sandbox.send(request("POST api.example.com/issues?page=2").with_token().body("12345")).ok();
        sandbox.send("GET other.example.com/docs").ok();
        let denial = sandbox.send("GET evil.org/loot").denied("no_rule");
        gateway.via(Way::Transparent).send(get("other.example.com", "/leak")).denied("secret_not_granted");
        gateway.stop();

        let search = |flags: &str| audit(world, &format!("search {LOG} {flags}")).exits(0);
        let paths = |flags: &str| -> Vec<String> {
            let found = search(&format!("--json {flags}")).stdout;
            let events = found.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            let mut paths: Vec<_> =
                events.filter_map(|it| it["http_request"]["url"]["path"].as_str().map(Into::into)).collect();
            paths.sort();
            paths
        };
        assert_eq!(paths("--secret github"), ["/issues"]);
        assert_eq!(paths("--sandbox direct"), ["/leak"]);
        assert_eq!(paths("--host OTHER.example.com"), ["/docs", "/leak"]);
        assert_eq!(paths("--host *.example.com --outcome allowed"), ["/docs", "/issues"]);
        assert_eq!(paths("--outcome denied --since 1h --until 2999-01-01"), ["/leak", "/loot"]);
        assert_eq!(paths(&format!("--id {}", denial.json()["request_id"].as_str().unwrap())), ["/loot"]);
        assert!(search("--until 1h").says("no record matches").stdout.is_empty());
        search("--secret github").says("allowed proxied POST api.example.com/issues?page 200 rule=api sent=5B");
        search("--outcome finding").says("finding direct misused_placeholder other.example.com");

        let summary: Value = serde_json::from_str(&search("--sandbox proxied --summary --json").stdout).unwrap();
        assert_eq!((&summary["allowed"], &summary["denied"]), (&json!(2), &json!(1)));
        assert_eq!((&summary["secrets"], &summary["denials"]), (&json!({"github": 1}), &json!({"no_rule": 1})));
        assert_eq!(summary["hosts"]["evil.org"]["bytes_in"], 0, "a refusal does not come from the host");
        search("--summary").says("2 allowed, 1 denied").says("misused_placeholder (1)");

        for (flags, remedy) in [("--since soon", "15m"), ("--outcome bad", "allowed"), ("--host a.org:443", "alone")] {
            audit(world, &format!("search {LOG} {flags}")).exits(2).says(remedy);
        }
    });
}

#[test]
fn a3_a_forged_log_is_inert_in_a_terminal_and_tasks_are_kept_apart() {
    isolated(|world| {
        let record = |task: &str, host: &str| {
            let unmapped = json!({"sandbox": "s", "tenant": "team", "task": task});
            format!("{}\n", json!({"class_uid": 4001, "dst_endpoint": {"hostname": host}, "unmapped": unmapped}))
        };
        let lines = [record("fix", "a\u{1b}[2J\n\u{9b}\u{202e}"), "torn\n".into(), record("fix-2", "b.org")];
        world.write("work/forged.jsonl", lines.concat());
        for words in ["search --task fix", "tail --task fix --tenant team -n 1", "search --task fix --summary"] {
            let printed = audit(world, &format!("{words} forged.jsonl")).exits(0).says(r"a\x1b[2J\x0a").stdout;
            assert!(printed.is_ascii() && !printed.contains('\u{1b}') && !printed.contains("b.org"), "{printed}");
            let printed = audit(world, &format!("{words} forged.jsonl --json")).exits(0).says(r"\u009b\u202e").stdout;
            assert!(printed.is_ascii() && serde_json::from_str::<Value>(&printed).is_ok(), "{printed}");
        }
    });
}

#[test]
fn a_copy_is_read_from_its_first_line_to_its_last_and_what_is_not_read_is_told() {
    isolated(|world| {
        let record = |host: &str| json!({"class_uid": 4001, "dst_endpoint": {"hostname": host}});
        let copy = format!("\u{feff}{}\r\njunk\r\n\r\n{}", record("first.org"), record("last.org"));
        world.write("work/copy.jsonl", copy);
        for command in ["search", "tail"] {
            let output = audit(world, &format!("{command} copy.jsonl")).exits(0);
            output.says("first.org").says("last.org").says("lines that are not records: 1.");
        }
    });
}

#[test]
fn tail_follows_a_log_across_rotations() {
    isolated(|world| {
        let gateway = world.serve(logging("rotate_at: 4kB"));
        let send = |number: usize| drop(gateway.sandbox().send(get("api.example.com", &format!("/{number}"))).ok());
        let mut tail = Process::spawn(world.command(false).args(["audit", "tail", "-f", LOG, "--outcome", "allowed"]));
        for number in 0..12 {
            send(number);
            assert!(tail.await_stdout("GET").contains(&format!("/{number} ")));
        }
        assert!(rotated(world).len() > 1);
        let last = audit(world, &format!("tail {LOG} -n 9 --outcome allowed")).exits(0).stdout;
        assert!(last.lines().count() == 9 && last.lines().next().unwrap().contains("/3 "), "{last}");
    });
}

#[test]
fn with_no_file_the_newest_log_of_the_state_directory_is_read() {
    isolated(|world| {
        audit(world, "tail").exits(2).says("there is no audit log");
        for name in ["first", "second"] {
            world.bare_run().flags(&["--allow", "api.example.com"]).shell(&format!("getent hosts {name}.org; true"));
        }
        assert!(!audit(world, "tail").exits(0).says("second.org").stdout.contains("first.org"));
        audit(world, "verify --closed").exits(0);
    });
}
