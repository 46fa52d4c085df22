//! At least once, whatever the receiver: across outages, restarts, rotations and reloads.

use std::{fs, process::Stdio};

use nix::sys::signal::Signal;
use tollkeep_conformance::{Audit, Gate, eventually, isolated};

use super::*;

/// Every line of `state/audit.jsonl` and of its rotated files, in order.
fn whole_log(world: &World) -> Vec<String> {
    let files = fs::read_dir(world.path("state")).unwrap().map(|file| file.unwrap().path());
    let mut files: Vec<_> = files.filter(|path| path.to_string_lossy().contains("/audit.jsonl.0")).collect();
    files.sort();
    files.into_iter().chain([world.path("state/audit.jsonl")]).flat_map(|path| lines(&Audit::at(path))).collect()
}

#[test]
fn a10_an_outage_shows_in_the_metrics_and_loses_nothing() {
    isolated(|world| {
        let store = Store::splunk(world);
        let mut gateway = world.serve(with_sink(world, SPLUNK));
        visit(&gateway, ["before"]);
        store.await_path("before");
        await_metric(r#"lag_records{sink="siem"} 0"#);
        store.set_down(true);
        visit(&gateway, 0..20);
        gateway.process.await_stderr("the sink siem is failing");
        await_metric(r#"failing{sink="siem"} 1"#);
        await_metric(r#"lag_records{sink="siem"} 20"#);
        store.set_down(false);
        await_metric(r#"lag_records{sink="siem"} 0"#);
        await_metric(r#"failing{sink="siem"} 0"#);
        await_metric(&format!(r#"records_total{{sink="siem",outcome="delivered"}} {}"#, store.all().len()));
        visit(&gateway, ["last"]);
        gateway.stop().says("the sink siem works again");
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}

#[test]
fn a10_a_receiver_that_hangs_holds_up_no_request_no_other_sink_and_no_stop() {
    isolated(|world| {
        let (store, asked) = (Store::splunk(world), Gate::default());
        let told = asked.clone();
        world.upstream.on("/v1/logs", move |_| {
            told.open();
            Gate::default().pass_whenever();
        });
        let stuck = "type: otlp_logs, url: 'https://stuck.example.com', flush_within: 300ms";
        let mut gateway = world.serve(with_audit(world, &format!("sinks: {{stuck: {{{stuck}}}, siem: {{{SPLUNK}}}}}")));
        visit(&gateway, ["first"]);
        asked.pass();
        visit(&gateway, 0..50);
        let output = gateway.stop();
        let all = lines(&gateway.audit);
        output.says(&format!("the sink stuck lacks {} records", all.len()));
        assert_eq!(store.all(), all);
    });
}

#[test]
fn a10_a_restart_resumes_after_a_crash_and_across_rotated_files() {
    isolated(|world| {
        let store = Store::splunk(world);
        let setup = with_audit(world, &format!("rotate_at: 64KiB, sinks: {{siem: {{{SPLUNK}}}}}"));
        let mut gateway = world.serve(setup.clone());
        visit(&gateway, ["before"]);
        store.await_path("before");
        await_metric(r#"lag_records{sink="siem"} 0"#);
        store.set_down(true);
        visit(&gateway, 0..300);
        eventually("the last record", || whole_log(world).iter().any(|line| has_path(line, "299")).then_some(()));
        gateway.process.await_stderr("the sink siem is failing");
        gateway.process.signal(Signal::SIGKILL);
        gateway.process.wait();
        assert!(whole_log(world).len() > lines(&gateway.audit).len(), "the log has not rotated");

        store.set_down(false);
        let mut gateway = world.serve(setup);
        visit(&gateway, ["after"]);
        gateway.stop();
        assert_eq!(store.all(), whole_log(world));
    });
}

#[test]
fn a10_records_that_retention_took_first_are_counted() {
    isolated(|world| {
        let store = Store::splunk(world);
        let keys = "rotate_at: 64KiB, keep_files: 1";
        let setup = with_audit(world, &format!("{keys}, sinks: {{siem: {{{SPLUNK}}}}}"));
        let mut gateway = world.serve(setup.clone());
        visit(&gateway, ["before"]);
        gateway.stop();
        let delivered = store.all().len();
        let mut gateway = world.serve(with_audit(world, keys));
        visit(&gateway, 0..400);
        gateway.stop();

        let mut gateway = world.serve(setup);
        store.await_path("399");
        let oldest: serde_json::Value = serde_json::from_str(&store.all()[delivered]).unwrap();
        let missed = oldest["unmapped"]["attestation"]["sequence"].as_u64().unwrap() - 1 - delivered as u64;
        await_metric(&format!(r#"records_total{{sink="siem",outcome="missed"}} {missed}"#));
        gateway.stop().says("left the log before the sink siem got them");
    });
}

#[test]
fn a10_records_that_retention_took_before_the_first_delivery_are_counted() {
    isolated(|world| {
        let store = Store::splunk(world);
        store.set_down(true);
        let keys = format!("rotate_at: 64KiB, keep_files: 1, sinks: {{siem: {{{SPLUNK}, flush_within: 300ms}}}}");
        let mut gateway = world.serve(with_audit(world, &keys));
        await_failure();
        visit(&gateway, 0..400);
        gateway.stop();

        store.set_down(false);
        let mut gateway = world.serve(with_audit(world, &keys));
        store.await_path("399");
        let oldest: serde_json::Value = serde_json::from_str(&store.all()[0]).unwrap();
        let missed = oldest["unmapped"]["attestation"]["sequence"].as_u64().unwrap() - 1;
        await_metric(&format!(r#"records_total{{sink="siem",outcome="missed"}} {missed}"#));
        gateway.stop().says(&format!("the records 1 to {missed} left the log"));
    });
}

#[test]
fn a10_records_that_another_program_moved_away_are_counted() {
    isolated(|world| {
        let store = Store::splunk(world);
        world.serve(with_sink(world, SPLUNK)).stop();
        let delivered = store.all().len();
        let mut gateway = world.serve(with_audit(world, ""));
        visit(&gateway, 0..5);
        gateway.stop();
        let written = lines(&gateway.audit).len();
        fs::rename(world.path("state/audit.jsonl"), world.path("state/archived")).unwrap();

        let mut gateway = world.serve(with_sink(world, SPLUNK));
        await_metric(&format!(r#"records_total{{sink="siem",outcome="missed"}} {}"#, written - delivered));
        gateway.stop().says(&format!("the records {} to {written} left the log", delivered + 1));
    });
}

#[test]
fn a10_a_damaged_record_is_counted_and_blocks_nothing() {
    isolated(|world| {
        let store = Store::splunk(world);
        let mut gateway = world.serve(with_audit(world, ""));
        visit(&gateway, ["bad", "good"]);
        gateway.stop();
        let damaged = gateway.audit.text().replace(r#""path":"/bad""#, r#""path":'/bad'"#);
        fs::write(world.path("state/audit.jsonl"), damaged).unwrap();

        let mut gateway = world.serve(with_sink(world, SPLUNK));
        store.await_path("good");
        await_metric(r#"records_total{sink="siem",outcome="missed"} 1"#);
        gateway.stop().says("is damaged, so the sink siem lacks it");
    });
}

#[test]
fn a_reload_adds_a_sink_moves_the_log_and_removes_the_sink() {
    isolated(|world| {
        let store = Store::splunk(world);
        let mut gateway = world.serve(with_audit(world, ""));
        visit(&gateway, ["early"]);
        assert!(gateway.reload(with_sink(world, SPLUNK)));
        store.await_path("early");

        store.set_down(true);
        visit(&gateway, ["old"]);
        gateway.process.await_stderr("the sink siem is failing");
        let moved = "file: ../logs/moved.jsonl";
        assert!(gateway.reload(with_audit(world, &format!("{moved}, sinks: {{siem: {{{SPLUNK}}}}}"))));
        store.set_down(false);
        visit(&gateway, ["new"]);
        store.await_path("new");
        eventually("all of the old log", || {
            lines(&gateway.audit).iter().all(|it| store.all().contains(it)).then_some(())
        });

        assert!(gateway.reload(with_audit(world, moved)));
        visit(&gateway, ["unwanted"]);
        gateway.stop();
        assert!(!store.all().iter().any(|record| has_path(record, "unwanted")));
    });
}

#[test]
fn a_later_run_delivers_what_an_earlier_one_left_but_only_to_the_same_receiver() {
    isolated(|world| {
        let store = Store::splunk(world);
        let run = |keys: &str, path: &str| {
            world.write_serve_setup(&with_sink(world, keys));
            let flags = ["--grant", "../etc/grant.yaml", "--config", "../etc/config.yaml"];
            let mut gateway = world.bare_run().flags(&flags).start();
            visit(&gateway, [path]);
            gateway.stop()
        };
        let has = |path| store.all().iter().filter(|record| has_path(record, path)).count();
        store.set_down(true);
        run(&format!("{SPLUNK}, flush_within: 300ms"), "stranded").says("the sink siem lacks");
        store.set_down(false);
        run(&SPLUNK.replace("siem.example", "other.example"), "elsewhere");
        assert_eq!([has("stranded"), has("elsewhere")], [0, 1]);
        run(SPLUNK, "second");
        run(SPLUNK, "third");
        assert_eq!(["stranded", "elsewhere", "second", "third"].map(has), [1; 4]);
        for folder in ["owed", "cursors"] {
            assert_eq!(fs::read_dir(world.path("state/sinks/siem").join(folder)).unwrap().count(), 0, "{folder}");
        }
    });
}

#[test]
fn runs_that_share_a_log_deliver_it_once() {
    isolated(|world| {
        let store = Store::splunk(world);
        world.write("secrets/sink", ROTATED);
        let run = world.run(grant(KEYS).more(&format!("audit: {{sinks: {{siem: {{{SPLUNK}}}}}}}")));
        let mut first = run.start();
        visit(&first, ["first"]);
        store.await_path("first");
        run.shell("true").exits(0);
        let delivered = store.all();
        assert!(delivered.len() > 2 && lines(&world.run_audit()).starts_with(&delivered));
        visit(&first, ["last"]);
        first.stop();
        assert_eq!(store.all(), lines(&world.run_audit()));
    });
}

#[test]
fn a_cursor_of_a_later_version_stops_the_sink_and_is_left_alone() {
    isolated(|world| {
        let store = Store::splunk(world);
        let setup = with_sink(world, SPLUNK);
        world.serve(setup.clone()).stop();
        let cursor = fs::read_dir(world.path("state/sinks/siem/cursors")).unwrap().next().unwrap().unwrap().path();
        let (own, later) = (fs::read_to_string(&cursor).unwrap(), r#"{"version":2}"#);
        fs::write(&cursor, later).unwrap();
        let mut gateway = world.serve(setup);
        await_failure();
        visit(&gateway, ["meanwhile"]);
        assert_eq!(fs::read_to_string(&cursor).unwrap(), later);
        world.write(&cursor.to_string_lossy(), own);
        gateway.stop().says("a newer Tollkeep wrote it");
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}

#[test]
fn standard_output_gets_a_copy() {
    isolated(|world| {
        let mut gateway = world.serve(with_sink(world, "type: stdout"));
        visit(&gateway, 0..3);
        let printed = gateway.stop().stdout;
        assert_eq!(printed.lines().collect::<Vec<_>>(), lines(&gateway.audit));
    });
}

#[test]
fn a10_standard_output_that_nobody_reads_does_not_hold_up_the_end_of_a_run() {
    isolated(|world| {
        let run = world.run(grant(KEYS).more("audit: {sinks: {copy: {type: stdout, flush_within: 300ms}}}"));
        let mut command = run.command(&["sh", "-c", "timeout 1 cat /dev/zero; true"]);
        let errors = std::fs::File::create(world.path("tmp/errors")).unwrap();
        let mut child = command.stdout(Stdio::piped()).stderr(errors).spawn().unwrap();
        eventually("the run to end", || child.try_wait().unwrap());
        assert!(child.wait().unwrap().success());
    });
}
