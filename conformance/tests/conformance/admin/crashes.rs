//! I12: what was acknowledged or spent outlives the gateway.

use std::{
    collections::BTreeMap,
    fs,
    net::{TcpListener, TcpStream},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use nix::{
    mount::{MsFlags, mount},
    sys::signal::Signal,
};
use serde_json::{Value, json};
use tollkeep_conformance::{Admin, Gateway, PROXY, SHARED, eventually, isolated};

use super::{A, B, BOTH, Calls, direct, has, host, is_let_in, order, reach};
use crate::common::get;

const KEYS: &str = "
ttl: 1h
allow:
  - {id: pay, host: api.example.com, methods: POST, secret: github, limit: {total: 1}}
  - {host: api.example.com, methods: GET, secret: github}
  - {id: private, host: a.example.com}
  - {id: public, host: b.example.com, until: {rule: private}}";

fn kill(gateway: &mut Gateway<'_>) {
    gateway.process.signal(Signal::SIGKILL);
    gateway.process.wait();
}

fn everything(admin: &Admin) -> Vec<Value> {
    let page = admin.get("/v1/sandboxes?limit=1000");
    assert_eq!(page["next"], Value::Null);
    page["sandboxes"].as_array().unwrap().clone()
}

#[test]
fn i12_a_restart_after_kill_9_finds_everything_as_it_was() {
    let pay = || tollkeep_conformance::request("POST api.example.com/").with_token();
    let setup = host("").github("tenants: team");
    isolated(|world| {
        let (mut gateway, admin) = (world.serve(setup.clone()), world.admin());
        let about = json!({"tenant": "team", "task": "fix", "labels": {"a": "b"}, "attach": direct()["attach"]});
        let job = admin.create_with("job", KEYS, about.clone());
        let address = ["a.example.com", "b.example.com"].map(|name| job.resolve(name))[1];
        let child = admin.fork_with("job", "child", "allow: [{host: '*.example.com', secret: github}]", direct());
        let [updated, paused, revoked] = ["updated", "paused", "revoked"].map(|name| admin.create(name, A));
        let warm = admin.create_with("warm", "", json!({"grant": null}));
        let orphan = admin.fork("revoked", "orphan", A);
        admin.update("updated", "allow: [{host: b.example.com}]\ndeny: [{host: b.example.com, methods: PUT}]");
        admin.step("paused", "pause");
        admin.revoke("revoked");
        child.send(pay()).ok();
        job.send("GET a.example.com/").ok();
        let mut before = everything(&admin);

        for generation in [2, 3] {
            if generation == 2 {
                kill(&mut gateway)
            } else {
                drop(gateway.stop())
            }
            assert!(TcpStream::connect(SHARED).is_err(), "nothing listens while the gateway is down");
            gateway = world.serve(setup.clone());
            before.iter_mut().filter(|it| it["name"] != "paused").for_each(|it| it["generation"] = generation.into());
            assert_eq!(everything(&admin), before);
            for sandbox in [&job, &child] {
                assert_eq!(sandbox.resolve("b.example.com"), address);
                assert_ne!(sandbox.resolve("api.example.com"), address);
                sandbox.send(get("api.example.com", "/")).ok();
                sandbox.send(pay()).denied("limit_reached");
                sandbox.send("GET b.example.com/").denied("no_longer_allowed");
            }
            assert_eq!([reach(world, &updated), reach(world, &warm)], ["b", ""]);
            assert_eq!([&paused, &revoked, &orphan].map(is_let_in), [false; 3]);
        }
        admin.call("POST /v1/sandboxes", order("job", KEYS, about)).is(200);
        admin.step("paused", "resume");
        assert_eq!(reach(world, &paused), "a");
        assert_eq!(world.upstream.requests().iter().filter(|seen| seen.method == "POST").count(), 1);
    });
}

#[test]
fn i12_a_deadline_runs_on_while_the_gateway_is_down() {
    let brief = format!("ttl: 1s\n{A}");
    isolated(|world| {
        let (mut gateway, admin) = (world.serve(&*brief), world.admin());
        let sandboxes = [gateway.sandbox(), admin.create("job", &brief)];
        kill(&mut gateway);
        thread::sleep(std::time::Duration::from_secs(1));
        let _gateway = world.serve(&*brief);
        sandboxes.iter().for_each(|sandbox| drop(sandbox.send("GET a.example.com/").denied("expired")));
        admin.update("job", A);
        assert_eq!(reach(world, &sandboxes[1]), "a");
    });
}

#[test]
fn i12_a_sandbox_that_cannot_be_attached_again_says_why_and_waits() {
    isolated(|world| {
        let (mut gone, stays) = (world.container(), world.container());
        let (mut gateway, admin) = (world.serve(host("")), world.admin());
        let blocked = admin.create_with("blocked", A, json!({"attach": {"proxy": PROXY}}));
        for (name, container) in [("gone", &gone), ("stays", &stays)] {
            admin.call("POST /v1/sandboxes", order(name, B, json!({"attach": {"netns": container.netns()}}))).is(201);
        }
        let boxed = gateway.contained("stays", &stays);
        kill(&mut gateway);
        gone.stop();
        let squatter = TcpListener::bind(PROXY).unwrap();

        let mut gateway = world.serve(host(""));
        assert_eq!(admin.names("state=detached"), ["blocked", "gone"]);
        assert!(admin.show("blocked")["problem"].as_str().unwrap().contains(PROXY));
        assert_eq!(reach(world, &boxed), "b");
        admin.call("POST /v1/sandboxes/blocked/resume", "").refused("422 attach_failed attach");
        drop(squatter);
        // Its place was free meanwhile, so a restart must not take it back.
        kill(&mut gateway);
        let mut gateway = world.serve(host(""));
        assert_eq!(admin.names("state=detached"), ["blocked", "gone"]);
        has(&admin.step("blocked", "resume"), json!({"state": "active", "problem": null}));
        assert_eq!(reach(world, &blocked), "a");
        admin.revoke("gone");
        gateway.stop().says("warning: sandbox gone");
    });
}

/// Takes sandboxes through their lives until a call is not answered. Yields, for each, the states that it may be in:
/// the one that was last acknowledged, and the one that was asked for after that.
fn churn(admin: &Admin, prefix: &str, calls: &AtomicUsize) -> BTreeMap<String, Vec<&'static str>> {
    let mut possible = BTreeMap::new();
    for number in 0.. {
        let name = format!("{prefix}-{number}");
        let steps = [
            ("POST /v1/sandboxes".into(), order(&name, A, Value::Null), "active 1"),
            (format!("PATCH /v1/sandboxes/{name}"), json!({"grant": format!("name: {name}\n{B}")}), "active 2"),
            (format!("POST /v1/sandboxes/{name}/pause"), json!({}), "paused 2"),
            (format!("DELETE /v1/sandboxes/{name}"), json!({}), "none"),
        ];
        let states = possible.entry(name).or_insert(vec!["none"]);
        for (line, body, state) in steps.into_iter().take(1 + number % 4) {
            states.push(state);
            match admin.call(&line, body).status {
                0 => return possible,
                status => assert!(status < 300, "{line} got {status}"),
            }
            states.remove(0);
            calls.fetch_add(1, Relaxed);
        }
    }
    possible
}

#[test]
fn i12_a_kill_amid_calls_loses_nothing_that_was_acknowledged() {
    isolated(|world| {
        let (admin, mut possible) = (world.admin(), BTreeMap::new());
        for round in 0..4 {
            let (mut gateway, calls) = (world.serve(host("")), AtomicUsize::new(0));
            thread::scope(|scope| {
                let (admin, calls) = (&admin, &calls);
                let start = |caller| scope.spawn(move || churn(admin, &format!("s{round}-{caller}"), calls));
                let callers: Vec<_> = (0..8).map(start).collect();
                eventually("a burst of calls", || (calls.load(Relaxed) > 30 * (round + 1)).then_some(()));
                kill(&mut gateway);
                callers.into_iter().for_each(|caller| possible.extend(caller.join().unwrap()));
            });
        }
        let _gateway = world.serve(host(""));
        for sandbox in everything(&admin) {
            let (name, state) = (sandbox["name"].as_str().unwrap(), sandbox["state"].as_str().unwrap());
            assert!(
                possible.remove(name).unwrap().contains(&&*format!("{state} {}", sandbox["revision"])),
                "{sandbox}"
            );
            assert_eq!(sandbox["grant_name"].as_str(), (sandbox["revision"] == 2).then_some(name));
        }
        assert!(possible.values().all(|states| states.contains(&"none")), "lost: {possible:?}");
    });
}

#[test]
fn i12_on_a_full_disk_nothing_widens_and_a_revocation_still_cuts() {
    let setup = host("audit: {file: ../logs/audit.jsonl}")
        .sandboxes(&format!("fixed: {{grant: grant.yaml, attach: {{proxy: '{PROXY}'}}}}"));
    isolated(|world| {
        fs::create_dir(world.path("state")).unwrap();
        mount(Some("small"), &world.path("state"), Some("tmpfs"), MsFlags::empty(), Some("size=4m,mode=700")).unwrap();
        let (mut gateway, admin) = (world.serve(setup.clone()), world.admin());
        let [kept, paused, revoked, idle] = ["kept", "paused", "revoked", "idle"].map(|name| admin.create(name, A));
        let payer = admin.create("payer", "allow: [{id: pay, host: a.example.com, limit: {total: 5}}]");
        admin.step("idle", "pause");
        let before = everything(&admin);
        fs::write(world.path("state/filler"), vec![0; 4 << 20]).unwrap_err();

        let calls = [
            ("POST /v1/sandboxes", order("new", B, Value::Null)),
            ("POST /v1/sandboxes/kept/fork", order("child", A, Value::Null)),
            ("PATCH /v1/sandboxes/kept", json!({"grant": BOTH})),
            ("POST /v1/sandboxes/idle/resume", json!({})),
            ("POST /v1/sandboxes/paused/pause", json!({})),
            ("DELETE /v1/sandboxes/revoked", json!({})),
        ];
        for (at, (line, body)) in calls.iter().enumerate() {
            assert!(admin.call(line, body).refused("503 unavailable").contains("full"));
            assert!(at > 3 || everything(&admin) == before, "{line}");
        }
        assert_eq!([&kept, &paused, &revoked, &idle].map(is_let_in), [true, false, false, false]);
        assert_eq!(admin.names("state=detached"), ["paused", "revoked"]);
        assert_eq!(reach(world, &kept), "a");
        payer.send("GET a.example.com/unrecorded").denied("history_unavailable");
        assert!(gateway.hang_up(), "a reload that changes no sandbox needs no room");

        fs::remove_file(world.path("state/filler")).unwrap();
        calls.iter().for_each(|(line, body)| assert!(admin.call(line, body).status < 300, "{line}"));
        payer.send("GET a.example.com/").ok();
        kill(&mut gateway);
        let _gateway = world.serve(setup);
        assert_eq!(admin.names("state=active"), ["fixed", "kept", "idle", "payer", "new", "child"]);
        assert_eq!(admin.names("state=paused"), ["paused"]);
        assert!(!world.upstream.targets().contains(&"/unrecorded".into()));
    });
}
