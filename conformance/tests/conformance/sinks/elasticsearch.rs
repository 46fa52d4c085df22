//! The bulk API.

use std::collections::HashSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tollkeep_conformance::isolated;

use super::*;

const ELASTIC: &str = "type: elasticsearch, url: 'https://siem.example.com:8443'";

/// `judge` gives a record's status and error, or `None` to store it. While the store is down, replies are lost.
fn elasticsearch(world: &World, judge: impl Fn(&str) -> Option<(u16, &'static str)> + Send + Sync + 'static) -> Store {
    let ((store, inner), ids) = (Store::pair(), Mutex::new(HashSet::new()));
    world.upstream.on("/_bulk", move |exchange| {
        assert_eq!(exchange.request.headers.get("content-type"), Some("application/x-ndjson"));
        let text = String::from_utf8(body(exchange)).unwrap();
        let lines: Vec<_> = text.strip_suffix('\n').unwrap().split('\n').collect();
        let item = |pair: &[&str]| {
            let [action, document] = [pair[0], pair[1]].map(|line| serde_json::from_str::<Value>(line).unwrap());
            assert_eq!(action["create"]["_index"], "tollkeep-audit");
            let (time, stamp) = (document["time"].as_u64().unwrap(), document["@timestamp"].as_str().unwrap());
            let clock = (time / 3_600_000 % 24, time / 60_000 % 60, time / 1000 % 60, time % 1000);
            assert_eq!(stamp[10..], format!("T{:02}:{:02}:{:02}.{:03}Z", clock.0, clock.1, clock.2, clock.3));
            let record = format!("{{{}", pair[1].split_once(',').unwrap().1);
            match judge(&record) {
                Some((status, kind)) => json!({"create": {"status": status, "error": {"type": kind, "reason": "no"}}}),
                None if ids.lock().unwrap().insert(action["create"]["_id"].to_string()) => {
                    inner.keep([record]);
                    json!({"create": {"status": 201}})
                }
                None => json!({"create": {"status": 409, "error": {"type": "version_conflict_engine_exception"}}}),
            }
        };
        let items: Vec<_> = lines.chunks(2).map(item).collect();
        if inner.is_down() { exchange.hang_up() } else { exchange.reply(200, &[], json!({"items": items}).to_string()) }
    });
    store
}

#[test]
fn a_batch_whose_reply_was_lost_is_stored_once() {
    isolated(|world| {
        let store = elasticsearch(world, |_| None);
        store.set_down(true);
        let mut gateway = world.serve(with_sink(world, &format!("{ELASTIC}, token: 'file:../secrets/sink'")));
        visit(&gateway, 0..5);
        await_failure();
        store.set_down(false);
        await_metric(r#"failing{sink="siem"} 0"#);
        await_metric(r#"records_total{sink="siem",outcome="refused"} 0"#);
        gateway.stop().says("the sink siem is failing");
        assert_eq!(store.all(), lines(&gateway.audit));
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*format!("ApiKey {ROTATED}")));
    });
}

#[test]
fn each_item_has_its_own_fate() {
    isolated(|world| {
        let once = Mutex::new(HashSet::new());
        let store = elasticsearch(world, move |record| {
            let passing = [("busy", 429, "es_rejected_execution_exception"), ("closed", 400, "index_closed_exception")];
            let passing =
                passing.into_iter().find(|(path, ..)| has_path(record, path) && once.lock().unwrap().insert(*path));
            let lasting = has_path(record, "bad").then_some((400, "document_parsing_exception"));
            passing.map(|(_, status, kind)| (status, kind)).or(lasting)
        });
        let setup = with_sink(world, &format!("{ELASTIC}, credentials: 'env:LOGIN'"));
        let mut gateway = world.serve(setup.env("LOGIN", &format!("writer:{ROTATED}")));
        visit(&gateway, ["good", "busy", "bad", "closed", "fine"]);
        gateway.stop().says("(1 so far): it answered 400 document_parsing_exception");
        let sorted = |mut lines: Vec<String>| {
            lines.sort();
            lines
        };
        assert_eq!(sorted(store.all()), sorted(lines_but(&gateway.audit, "bad")));
        let basic = format!("Basic {}", STANDARD.encode(format!("writer:{ROTATED}")));
        assert_eq!(world.upstream.last().headers.get("authorization"), Some(&*basic));
    });
}

#[test]
fn a_200_that_is_not_the_bulk_apis_delivers_nothing() {
    isolated(|world| {
        let mut gateway = world.serve(with_sink(world, ELASTIC));
        visit(&gateway, ["one"]);
        await_failure();
        let store = elasticsearch(world, |_| None);
        gateway.stop().says("its answer is not that of the bulk API");
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}

#[test]
fn a10_a_mapping_that_fits_no_record_costs_none() {
    isolated(|world| {
        elasticsearch(world, |_| Some((400, "strict_dynamic_mapping_exception")));
        let mut gateway = world.serve(with_sink(world, ELASTIC));
        visit(&gateway, 0..5);
        await_failure();
        let store = elasticsearch(world, |_| None);
        store.await_path("4");
        gateway.stop().says("it refuses even a checkpoint");
        assert_eq!(store.all(), lines(&gateway.audit));
    });
}
