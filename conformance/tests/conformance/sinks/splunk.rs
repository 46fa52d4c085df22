//! The HTTP Event Collector.

use std::{sync::atomic::AtomicUsize, time::Instant};

use serde_json::{Value, json};
use tollkeep_conformance::isolated;

use super::*;

/// The `event` of each envelope, as it was spelt.
pub(super) fn records(exchange: &mut Exchange) -> Vec<String> {
    let record = |envelope: &str| {
        let parsed: Value = serde_json::from_str(envelope).unwrap();
        assert_eq!((parsed["time"].as_f64().unwrap() * 1000.0).round(), parsed["event"]["time"].as_f64().unwrap());
        envelope.split_once(r#""event":"#).unwrap().1.strip_suffix('}').unwrap().to_owned()
    };
    String::from_utf8(body(exchange)).unwrap().lines().map(record).collect()
}

#[test]
fn events_carry_the_token_the_index_and_the_source_type() {
    isolated(|world| {
        let (store, inner) = Store::pair();
        world.upstream.on(HEC, move |exchange| {
            inner.keep(String::from_utf8(body(exchange)).unwrap().lines().map(Into::into));
            exchange.reply(200, &[], SUCCESS);
        });
        let mut gateway = world.serve(with_sink(world, &format!("{SPLUNK}, index: agents, headers: {{x-team: red}}")));
        visit(&gateway, ["one"]);
        gateway.stop();
        let seen = world.upstream.last();
        assert_eq!((&*seen.method, &*seen.host), ("POST", "siem.example.com"));
        assert_eq!(seen.headers.get("authorization"), Some(&*format!("Splunk {ROTATED}")));
        assert_eq!(seen.headers.get("x-team"), Some("red"));
        let envelope: Value = serde_json::from_str(store.all().iter().find(|it| has_path(it, "one")).unwrap()).unwrap();
        assert_eq!(json!([envelope["index"], envelope["sourcetype"]]), json!(["agents", "tollkeep:ocsf"]));
        assert_eq!(envelope["event"]["firewall_rule"]["name"], "api");
    });
}

#[test]
fn a_batch_that_is_too_large_is_split_and_only_a_huge_event_is_dropped() {
    drops_only_the_bad_event(413, "");
}

#[test]
fn only_the_event_that_is_invalid_is_dropped() {
    drops_only_the_bad_event(400, r#"{"text":"Invalid data format","code":6,"invalid-event-number":0}"#);
}

fn drops_only_the_bad_event(status: u16, answer: &'static str) {
    isolated(|world| {
        let mut gateway = world.serve(with_audit(world, ""));
        visit(&gateway, (0..15).map(|n| if n == 9 { "bad".into() } else { n.to_string() }));
        let (store, inner) = Store::pair();
        world.upstream.on(HEC, move |exchange| match records(exchange) {
            records if records.iter().any(|record| has_path(record, "bad")) => exchange.reply(status, &[], answer),
            records if records.len() > 4 => exchange.reply(413, &[], ""),
            records => {
                inner.keep(records);
                exchange.reply(200, &[], SUCCESS);
            }
        });
        assert!(gateway.reload(with_sink(world, SPLUNK)));
        await_metric(r#"records_total{sink="siem",outcome="refused"} 1"#);
        gateway.stop().says("the sink siem refused records for good (1 so far)");
        assert_eq!(store.all(), lines_but(&gateway.audit, "bad"));
    });
}

#[test]
fn faults_of_the_setup_drop_nothing() {
    isolated(|world| {
        let (store, inner) = Store::pair();
        let answers = Mutex::new(vec![
            (400, "content-type: application/json", r#"{"text":"Incorrect index","code":7,"invalid-event-number":1}"#),
            (200, "content-type: application/json", r#"{"text":"HEC is healthy","code":17}"#),
            (200, "content-type: text/html", "<h1>Log in</h1>"),
            (307, "location: https://evil.org/", ""),
        ]);
        world.upstream.on(HEC, move |exchange| {
            let records = records(exchange);
            let (status, header, text) = answers.lock().unwrap().pop().unwrap_or_else(|| {
                inner.keep(records);
                (200, "content-type: application/json", SUCCESS)
            });
            exchange.reply(status, &[header], text);
        });
        let mut gateway = world.serve(with_sink(world, SPLUNK));
        visit(&gateway, 0..3);
        store.await_path("2");
        gateway.stop().says("307 Temporary Redirect (check its `url`)").says("Incorrect index");
        assert_eq!(store.all(), lines(&gateway.audit));
        assert!(world.upstream.requests().iter().all(|seen| seen.host != "evil.org"));
    });
}

#[test]
fn retry_after_is_honoured_even_at_a_stop() {
    isolated(|world| {
        let (times, store) = (Arc::new(Mutex::new(Vec::new())), Store::default());
        let (noted, inner) = (times.clone(), store.clone());
        world.upstream.on(HEC, move |exchange| {
            let (records, mut times) = (records(exchange), noted.lock().unwrap());
            times.push(Instant::now());
            if times.len() == 1 {
                return exchange.reply(429, &["retry-after: 2"], r#"{"text":"HEC queue is at capacity","code":26}"#);
            }
            inner.keep(records);
            exchange.reply(200, &[], SUCCESS);
        });
        let mut gateway = world.serve(with_sink(world, &format!("{SPLUNK}, flush_within: 12s")));
        visit(&gateway, ["one"]);
        gateway.stop().says("429 Too Many Requests: HEC queue is at capacity");
        let times = times.lock().unwrap();
        assert!((times[1] - times[0]).as_secs() >= 2);
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}

#[test]
fn with_acknowledgment_a_batch_counts_only_once_it_is_indexed() {
    isolated(|world| {
        let (store, polls) = (Store::default(), AtomicUsize::new(0));
        let queued = Arc::new(Mutex::new(Vec::new()));
        let (queue, inner) = (queued.clone(), store.clone());
        world.upstream.on(HEC, move |exchange| {
            let (records, mut queue) = (records(exchange), queue.lock().unwrap());
            queue.push((exchange.request.headers.get("x-splunk-request-channel").unwrap().to_owned(), records));
            let cookies = ["set-cookie: node=7; Path=/", "set-cookie: zone=b"];
            exchange.reply(200, &cookies, json!({"text": "Success", "code": 0, "ackId": queue.len() - 1}).to_string());
        });
        world.upstream.on("/services/collector/ack", move |exchange| {
            exchange.read_body();
            let asked: Value = serde_json::from_slice(&exchange.request.body).unwrap();
            let id = asked["acks"][0].as_u64().unwrap();
            let (channel, records) = queued.lock().unwrap()[id as usize].clone();
            assert_eq!(exchange.request.headers.get("x-splunk-request-channel"), Some(&*channel));
            assert_eq!(exchange.request.headers.get("cookie"), Some("node=7; zone=b"));
            assert_eq!(channel.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
            // The first batch waits, and is then lost in a restart.
            match polls.fetch_add(1, SeqCst) {
                0 => exchange.reply(200, &[], json!({"acks": {id.to_string(): false}}).to_string()),
                1 => exchange.reply(400, &[], r#"{"text":"Invalid data channel","code":11}"#),
                _ => {
                    inner.keep(records);
                    exchange.reply(200, &[], json!({"acks": {id.to_string(): true}}).to_string());
                }
            }
        });
        let mut gateway = world.serve(with_sink(world, SPLUNK));
        visit(&gateway, ["one"]);
        store.await_path("one");
        gateway.stop();
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}

#[test]
fn a10_a_receiver_that_calls_every_event_invalid_costs_no_record() {
    blames_every_event(400, r#"{"text":"Invalid data format","code":6,"invalid-event-number":0}"#);
}

#[test]
fn a10_a_receiver_that_calls_every_event_too_large_costs_no_record() {
    blames_every_event(413, "");
}

fn blames_every_event(status: u16, answer: &'static str) {
    isolated(|world| {
        world.upstream.on(HEC, move |exchange| {
            exchange.read_body();
            exchange.reply(status, &[], answer);
        });
        let mut gateway = world.serve(with_sink(world, SPLUNK));
        visit(&gateway, 0..5);
        await_failure();
        let store = Store::splunk(world);
        store.await_path("4");
        gateway.stop().says("it refuses even a checkpoint");
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}
