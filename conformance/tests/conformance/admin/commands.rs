//! `tollkeep sandbox`.

use std::fs;

use serde_json::{Value, json};
use tollkeep_conformance::{Output, Process, SHARED, Way, World, isolated};

use super::{A, B, Calls, has, host, id, names, order, reach};
use crate::common::get;

fn sandbox(world: &World, line: &str) -> Output {
    world.tollkeep(&["sandbox"].into_iter().chain(line.split(' ')).collect::<Vec<_>>())
}

#[track_caller]
fn json(world: &World, line: &str) -> Value {
    sandbox(world, &format!("{line} --json")).exits(0).stdout.parse().unwrap()
}

/// The cells of each line.
#[track_caller]
fn table(world: &World, line: &str) -> Vec<String> {
    let printed = sandbox(world, line).exits(0).stdout;
    printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn the_commands_print_tables() {
    const WORK: &str = "name: work\nallow: [{id: api, host: api.example.com, secret: github, limit: {total: 9}}]";
    const HEADING: &str = "NAME TENANT TASK STATE GRANT REVISION ATTACH ID";
    isolated(|world| {
        let (gateway, admin) = (world.serve(host("")), world.admin());
        world.write("work/work.yaml", WORK);
        assert_eq!(table(world, "list"), [HEADING]);
        let one = |line: &str, name: &str, cells: &str| {
            let printed = table(world, line);
            assert_eq!(printed, [HEADING, &format!("{name} {cells} proxy={SHARED} {}", id(&admin.show(name)))]);
        };
        one(&format!("create job --task fix --label a=b --proxy {SHARED}"), "job", "- fix warm - 0");
        one("update job --grant work.yaml", "job", "- fix active work 1");
        gateway.named("job", Way::Connect, SHARED).send(get("api.example.com", "/")).ok();
        let shown = table(world, "show job");
        for line in ["name: job", "labels: a=b", "state: active", "generation: 1", "expires: -", "name: work"] {
            assert!(shown.contains(&line.into()), "no {line} in {shown:#?}");
        }
        assert!(shown.iter().any(|line| line.starts_with("api 1 9 ")), "{shown:#?}");
        one("pause job", "job", "- fix paused work 1");
        one(&format!("fork job child --task try --proxy {SHARED}"), "child", "- try warm - 0");
        one("list --state paused --label a=b", "job", "- fix paused work 1");
        one("resume job", "job", "- fix active work 1");
        assert_eq!(table(world, "revoke job"), ["job is revoked"]);
        assert_eq!(table(world, "list"), [HEADING]);
    });
}

#[test]
fn the_commands_print_json() {
    isolated(|world| {
        let (_gateway, admin) = (world.serve(host("")), world.admin());
        world.write("work/a.yaml", A);
        world.write("work/b.yaml", B);
        has(&json(world, "create job --transparent 127.0.0.1:0"), json!({"state": "warm", "tenant": null}));
        has(&json(world, "update job --tenant team --grant a.yaml"), json!({"state": "active", "tenant": "team"}));
        has(&json(world, "update job --tenant team --grant b.yaml --revision 1"), json!({"revision": 2}));
        assert_eq!(reach(world, &admin.enter("job")), "b");
        assert_eq!(json(world, "show job"), admin.show("job"));
        assert_eq!(json(world, "env job"), admin.show("job/env"));
        let moved = json(world, "resume job --transparent 127.0.0.1:3140");
        has(&moved, json!({"generation": 2, "attach": {"transparent": "127.0.0.1:3140"}}));
        has(&json(world, "fork job child --grant b.yaml --proxy localhost:0"), json!({"parent": moved["id"]}));
        has(&json(world, &format!("pause {}", id(&moved))), json!({"state": "paused"}));
        assert_eq!(names(&json(world, "list --tenant team")), ["job", "child"]);
        assert_eq!(json(world, "revoke child"), json!({"revoked": "child"}));
    });
}

#[test]
fn list_follows_every_page() {
    isolated(|world| {
        let (_gateway, admin) = (world.serve(host("")), world.admin());
        std::thread::scope(|scope| {
            for thread in 0..13 {
                let create = move |number| order(&format!("s{thread}-{number}"), A, Value::Null);
                let admin = &admin;
                scope.spawn(move || (0..77).for_each(|n| drop(admin.call("POST /v1/sandboxes", create(n)).is(201))));
            }
        });
        assert_eq!(admin.names("").len(), 100);
        assert_eq!(names(&json(world, "list")).into_iter().collect::<std::collections::HashSet<_>>().len(), 1001);
    });
}

#[test]
fn events_follows_until_the_revocation() {
    isolated(|world| {
        let (mut gateway, admin) = (world.serve(host("")), world.admin());
        let inside = admin.create("job", A);
        let [mut own, mut all] = [&["job"][..], &[]].map(|name| {
            let mut reader = Process::spawn(world.command(false).args(["sandbox", "events"]).args(name));
            reader.await_stderr("following");
            reader
        });
        inside.send("GET a.example.com/seen").ok();
        own.await_stdout("/seen");
        admin.revoke("job");
        own.wait().exits(0).says(r#""change":"revoke""#);
        gateway.stop();
        all.wait().exits(1).says("/seen").says("the stream was cut");
    });
}

#[test]
fn a_failed_command_says_why() {
    isolated(|world| {
        sandbox(world, "list").exits(1).says("cannot reach a gateway").says("tollkeep serve");
        let (_gateway, admin) = (world.serve(host("")), world.admin());
        admin.create("job", A);
        world.write("work/bad.yaml", "allow:\n  - {host: a.example.com, methds: GET}");
        world.write("work/odd.yaml", "allow: [{host: a.example.com}]\ndeny: [{host: a.example.com}]");
        for (line, status, text) in [
            ("create new", 1, "--proxy"),
            ("create new --proxy 127.0.0.1:0 --netns x", 2, "--netns"),
            ("create new --proxy 127.0.0.1:0 --label a", 2, "KEY=VALUE"),
            ("create job --proxy 127.0.0.1:0", 1, "already named job"),
            ("show a/b?c", 1, "no sandbox a/b?c"),
            ("update job", 1, "nothing to change"),
            ("update job --grant missing.yaml", 1, "missing.yaml"),
            ("update job --grant bad.yaml", 1, "bad.yaml:2:"),
            ("update job --task new --revision 9", 1, "revision 1"),
            ("list --admin http://127.0.0.1:7443", 1, "https://"),
        ] {
            assert_eq!(sandbox(world, line).exits(status).says(text).stdout, "", "{line}");
        }
        sandbox(world, "update job --grant odd.yaml").exits(0).says("warning").says("odd.yaml:1:");
    });
}

#[test]
fn a_state_directory_may_have_a_path_too_long_for_a_socket() {
    isolated(|world| {
        let folder = world.path(&"long".repeat(40));
        let _gateway = world.serve(host("").env("TOLLKEEP_STATE_DIR", folder.to_str().unwrap()));
        sandbox(world, &format!("create job --proxy {SHARED} --state-dir {}", folder.display())).exits(0);
        assert_eq!(names(&json(world, &format!("list --admin {}/admin.sock", folder.display()))), ["job"]);
    });
}

#[test]
fn i4_a_run_is_shown_updated_and_revoked_through_its_own_socket() {
    isolated(|world| {
        super::serve_streams(world);
        let mut run = world.run(super::STREAMS).start();
        let folder = fs::read_dir(world.path("state/runs")).unwrap().next().unwrap().unwrap();
        let (name, socket) = (format!("run-{}", folder.file_name().display()), folder.path().join("admin.sock"));
        let (admin, inside) = (tollkeep_conformance::Admin::at(socket.clone()), run.sandbox());
        assert_eq!(names(&json(world, &format!("list --admin {}", socket.display()))), [&*name]);
        admin.call("POST /v1/sandboxes", order("new", A, Value::Null)).refused("409 wrong_state");
        admin.call(&format!("POST /v1/sandboxes/{name}/fork"), order("new", A, Value::Null)).refused("409 wrong_state");
        admin.call(&format!("POST /v1/sandboxes/{name}/pause"), "").refused("409 wrong_state");

        let events = admin.events(&format!("/v1/sandboxes/{name}/events"));
        let [on_a, mut on_b] = ["a.example.com", "b.example.com"].map(|host| super::Flows::open(&inside, host));
        admin.update(&name, "allow: [{host: b.example.com}, {host: b.example.com, port: 7, tunnel: tcp}]");
        on_a.assert_cut();
        on_b.assert_alive();
        assert_eq!(reach(world, &inside), "b");
        admin.revoke(&name);
        on_b.assert_cut();
        let (seen, is_clean) = events.rest();
        assert!(is_clean);
        run.stop();
        let logged = run.audit.matching(&[("unmapped.sandbox", &name)]);
        assert_eq!(seen.len(), logged.len() - 1, "all since its creation");
        assert!(!folder.path().exists(), "the run's log is elsewhere, so it leaves nothing");
    });
}

#[test]
fn i8_a_command_under_run_reaches_no_admin_socket() {
    isolated(|world| {
        let elsewhere = world.path("elsewhere");
        let _ours = world.serve(host(""));
        let _theirs = world.serve(host("").env("TOLLKEEP_STATE_DIR", elsewhere.to_str().unwrap()));
        let _neighbour = world.run(A).start();
        let run = fs::read_dir(world.path("state/runs")).unwrap().next().unwrap().unwrap().path();
        let binary = world.command(true).get_program().display().to_string();
        for folder in [world.path("state"), elsewhere, run] {
            let line = format!("list --admin {}/admin.sock", folder.display());
            sandbox(world, &line).exits(0);
            world.run(A).shell(&format!("{binary} sandbox {line}")).exits(1).says("cannot reach a gateway");
        }
        let shown = world.path("elsewhere/admin.sock").display().to_string();
        let call = format!("{binary} sandbox list --admin {shown}");
        world.run(A).flags(&["--share", &shown]).shell(&call).exits(1).says("Bearer TOKEN");
        let own = format!("find {} -name '*.sock'", world.path("state").display());
        assert_eq!(world.run(A).shell(&own).exits(0).stdout, "");
    });
}
