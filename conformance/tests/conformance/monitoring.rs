//! Metrics, probes and the process's own log.

use std::{fs::File, net::TcpStream};

use nix::{
    sys::{signal::Signal, stat::Mode},
    unistd::mkfifo,
};
use serde_json::Value;
use tollkeep_conformance::{Gate, PROXY, Process, Reply, Setup, Wire, World, eventually, grant, isolated, request};

use crate::common::{BROKERED, OPEN, get};

const ADDRESS: &str = "127.0.0.1:9464";
const MONITORING: &str = "monitoring: {listen: '127.0.0.1:9464'}";

fn monitored(keys: &str) -> Setup {
    grant(keys).more(MONITORING)
}

/// The harness looks for secrets in the reply.
fn ask(line: &str) -> Reply {
    let wire = Wire::connect(ADDRESS);
    wire.send(format!("{line} HTTP/1.1\r\nhost: monitor\r\n\r\n"));
    wire.reply()
}

fn scrape() -> String {
    ask("GET /metrics").ok().text()
}

#[track_caller]
fn await_sample(series: &str, value: usize) {
    let line = format!("tollkeep_{series} {value}");
    eventually(&line, || scrape().lines().any(|other| other == line).then_some(()));
}

#[track_caller]
fn await_readiness(status: u16, text: &str) {
    eventually(text, || Some(ask("GET /readyz")).filter(|reply| reply.status == status && reply.text().contains(text)));
    ask("GET /healthz").ok();
    await_sample("ready", (status == 200).into());
}

fn serve(world: &World, setup: &Setup, flags: &[&str]) -> Process {
    world.write_serve_setup(setup);
    Process::spawn(world.command(false).args(["serve", "--config", "../etc/config.yaml"]).args(flags))
}

/// A plain request of the sandbox `proxied`.
fn send(url: &str) -> Wire {
    let wire = Wire::connect(PROXY);
    wire.send(format!("GET http://api.example.com{url} HTTP/1.1\r\nhost: api.example.com\r\n\r\n"));
    wire
}

#[test]
fn decisions_are_counted_by_outcome_code_and_secret() {
    isolated(|world| {
        world.upstream.on("/ten", |exchange| {
            exchange.read_body();
            exchange.reply(200, &[], "0123456789");
        });
        world.upstream.on("/gone", |exchange| exchange.reply(404, &[], ""));
        let gateway = world.serve(monitored(BROKERED));
        let sandbox = gateway.sandbox();
        sandbox.send(request("POST api.example.com/ten").with_token().body("abc")).ok();
        sandbox.send(get("api.example.com", "/ten")).ok();
        assert_eq!(sandbox.send("GET other.example.com/gone").status, 404);
        sandbox.send("GET evil.org/").denied("no_rule");
        sandbox.send(request("GET api.example.com/").header("authorization: Bearer mine")).denied("foreign_credential");
        for (series, value) in [
            (r#"findings_total{kind="foreign_credential"}"#, 1),
            (r#"findings_total{kind="secret_echoed"}"#, 0),
            (r#"changes_total{change="create",outcome="done"}"#, 3),
            (r#"decisions_total{kind="http",outcome="allowed"}"#, 3),
            (r#"decisions_total{kind="http",outcome="denied"}"#, 2),
            (r#"decisions_total{kind="http",outcome="failed"}"#, 0),
            (r#"denials_total{code="no_rule"}"#, 1),
            (r#"upstream_responses_total{class="2xx"}"#, 2),
            (r#"upstream_responses_total{class="4xx"}"#, 1),
            (r#"secret_uses_total{secret="github"}"#, 2),
            ("request_duration_seconds_count", 3),
            ("sent_bytes_total", 3),
            ("received_bytes_total", 20),
            (r#"sandboxes{state="active"}"#, 3),
        ] {
            await_sample(series, value);
        }
    });
}

#[test]
fn a2_l5_folded_denials_are_all_counted_and_add_no_series() {
    isolated(|world| {
        let mut gateway = world.serve(monitored(OPEN).limits("denials: 1"));
        let connection = gateway.sandbox().open("evil.org");
        connection.send("GET evil.org/").denied("no_rule");
        await_sample(r#"denials_total{code="no_rule"}"#, 1);
        let before = scrape().lines().count();
        for n in 0..40 {
            connection.send(request(&format!("GET evil.org/private-{n}?private=1"))).denied("no_rule");
        }
        eventually("the fold's record", || gateway.audit.text().contains("\"folded\"").then_some(()));
        await_sample(r#"denials_total{code="no_rule"}"#, 41);
        await_sample(r#"decisions_total{kind="http",outcome="denied"}"#, 41);
        await_sample(r#"denials_total{code="quota_reached"}"#, 0);
        let page = scrape();
        assert_eq!(page.lines().count(), before);
        assert!(!["evil", "private-", "proxied"].iter().any(|word| page.contains(word)), "{page}");
        gateway.stop();
    });
}

#[test]
fn the_end_of_the_ca_is_a_metric() {
    isolated(|world| {
        let _gateway = world.serve(monitored(OPEN));
        let page = scrape();
        let sample = page.lines().find_map(|line| line.strip_prefix("tollkeep_ca_expiry_timestamp_seconds "));
        let end: u64 = sample.unwrap().parse().unwrap();
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!((3649..=3650).contains(&((end - now) / 86400)), "{end}");
    });
}

#[test]
fn the_manual_lists_every_metric() {
    isolated(|world| {
        let _gateway = world.serve(monitored(OPEN));
        let (page, manual) = (scrape(), include_str!("../../../docs/monitoring.md"));
        let names: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
        assert!(names.contains(&"tollkeep_decisions_total"), "{page}");
        for name in names {
            assert!(manual.contains(&format!("`{}`", name.trim_start_matches("tollkeep_"))), "{name}");
        }
    });
}

#[test]
fn d6_no_grant_opens_the_monitor() {
    isolated(|world| {
        let rules = "allow: [{host: self.example.com, scheme: http, port: [80, 9464]}]";
        let network = "hosts: {self.example.com: 127.0.0.1}, private: {self.example.com: [127.0.0.1/32]}";
        let gateway = world.serve(monitored(rules).network(network));
        gateway.sandbox().send("GET http://self.example.com:9464/metrics").denied("address_blocked");
        gateway.sandbox().send("GET http://self.example.com/metrics").ok();
    });
}

#[test]
fn a4_readiness_follows_the_start_the_audit_log_and_the_drain() {
    isolated(|world| {
        let (arrived, release) = (Gate::default(), Gate::default());
        let gates = (arrived.clone(), release.clone());
        world.upstream.on("/slow", move |exchange| {
            gates.0.open();
            gates.1.pass_whenever();
            exchange.reply(200, &[], "");
        });
        // Opening a pipe waits for its reader, and writing to it fails once that has gone.
        let pipe = world.path("etc/pipe");
        mkfifo(&pipe, Mode::from_bits_truncate(0o666)).unwrap();
        let mut gateway = serve(world, &grant(OPEN).more(&format!("{MONITORING}\naudit: {{file: pipe}}")), &[]);
        gateway.await_stderr("the metrics are at http://127.0.0.1:9464/metrics");
        await_readiness(503, "starting");
        let reader = File::open(&pipe).unwrap();
        await_readiness(200, "ok");

        drop(reader);
        send("/").reply();
        await_readiness(503, "audit log");
        await_sample("audit_unavailable", 1);
        let _reader = File::open(&pipe).unwrap();
        await_readiness(200, "ok");

        let slow = send("/slow");
        arrived.pass();
        gateway.signal(Signal::SIGTERM);
        await_readiness(503, "draining");
        release.open();
        slow.reply().ok();
        gateway.wait().exits(0);
    });
}

#[test]
fn a_refused_reload_shows_until_one_is_taken() {
    isolated(|world| {
        let mut gateway = world.serve(monitored(OPEN));
        await_sample("reload_refused", 0);
        assert!(!gateway.reload(monitored("allow: [{hots: a}]")));
        await_sample("reload_refused", 1);
        assert!(!gateway.reload(OPEN), "the listener cannot change");
        assert!(gateway.reload(monitored(OPEN)));
        await_sample("reload_refused", 0);
    });
}

#[test]
fn the_monitor_is_off_until_asked_for_and_only_reads() {
    isolated(|world| {
        let mut gateway = world.serve(OPEN);
        assert!(TcpStream::connect(ADDRESS).is_err());
        gateway.stop();

        let _gateway = world.serve(monitored(OPEN));
        assert_eq!([ask("POST /metrics").status, ask("GET /v1/sandboxes").status], [405, 404]);
        assert_ne!(Wire::connect(ADDRESS).reply().status, 200, "a silent peer is dropped");
        serve(world, &monitored(OPEN), &["--state-dir", "../other"])
            .wait()
            .exits(1)
            .says("cannot listen on 127.0.0.1:9464");
    });
}

#[test]
fn a3_the_log_is_json_lines_from_a_level_up() {
    isolated(|world| {
        let entries = |level: &str| {
            let mut gateway = serve(world, &monitored(OPEN), &["--log-format", "json", "--log-level", level]);
            eventually("the monitor", || TcpStream::connect(ADDRESS).ok());
            await_readiness(200, "ok");
            world.write_serve_setup(&monitored(r#"allow: [{"\e[2J\ntollkeep: ready": a}]"#));
            gateway.signal(Signal::SIGHUP);
            gateway.await_stderr("reload_refused");
            gateway.signal(Signal::SIGTERM);
            let printed = gateway.wait().exits(0).stderr;
            assert!(!printed.contains('\x1b') && !printed.contains("\\u001b"), "{printed}");
            let entries = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
            entries.map(|entry| format!("{} {}", entry["level"], entry["event"]).replace('"', "")).collect::<Vec<_>>()
        };
        let all = entries("info");
        for wanted in ["info monitor_listening", "info sandbox_attached", "info ready", "error reload_refused"] {
            assert!(all.iter().any(|entry| entry == wanted), "{all:?}");
        }
        assert_eq!(entries("error"), ["error reload_refused"]);
    });
}
