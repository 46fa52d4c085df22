//! How far each sink has come.

use std::{sync::Arc, time::Duration};

use prometheus_client::metrics::{counter::Counter, family::Family};
use tokio::{task::spawn_blocking, time::timeout};

use super::page::Page;
use crate::registry::Registry;

/// The lag is read from the log's end, and a stalled disk must not take the other metrics with it.
const DEADLINE: Duration = Duration::from_secs(2);

pub(super) async fn read(page: &mut Page, registry: Arc<Registry>) {
    if registry.gateway.settings().sinks.is_empty() {
        return;
    }
    let Ok(Ok(sinks)) = timeout(DEADLINE, spawn_blocking(move || registry.gateway.sinks.progress())).await else {
        return;
    };
    let lags = sinks.iter().map(|it| (it.sink.as_str(), it.lag));
    page.gauges(("audit_sink_lag_records", "sink"), "Records of the log that a sink has yet to pass", lags);
    let failing = sinks.iter().map(|it| (it.sink.as_str(), it.is_failing.into()));
    page.gauges(("audit_sink_failing", "sink"), "Whether a sink's latest try failed", failing);
    let records = Family::<[(&str, String); 2], Counter>::default();
    for progress in &sinks {
        for (outcome, count) in progress.records {
            records.get_or_create(&[("sink", progress.sink.clone()), ("outcome", outcome.into())]).inc_by(count);
        }
    }
    page.own.register("audit_sink_records", "Records that a sink delivered, or never will", records);
}
