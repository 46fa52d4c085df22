//! The metrics of one scrape.

use std::fmt;

use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};

/// Names are given without `tollkeep_`, and those of counters without `_total`.
pub(super) struct Page {
    pub(super) own: Registry,
    /// Those that every Prometheus client has, under their usual names.
    pub(super) process: Registry,
}

type Label = [(&'static str, String); 1];

impl Page {
    pub(super) fn new() -> Self {
        Self { own: Registry::with_prefix("tollkeep"), process: Registry::with_prefix("process") }
    }

    pub(super) fn gauge(&mut self, name: &str, help: &str, value: impl TryInto<i64>) {
        self.own.register(name, help, ConstGauge::new(value.try_into().unwrap_or(i64::MAX)));
    }

    pub(super) fn gauges<'a>(
        &mut self,
        (name, label): (&str, &'static str),
        help: &str,
        rows: impl IntoIterator<Item = (&'a str, u64)>,
    ) {
        let gauges = Family::<Label, Gauge>::default();
        for (value, amount) in rows {
            gauges.get_or_create(&[(label, value.into())]).set(amount.try_into().unwrap_or(i64::MAX));
        }
        self.own.register(name, help, gauges);
    }

    pub(super) fn text(&self) -> Result<String, fmt::Error> {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &self.own)?;
        prometheus_text::encode(&mut text, &self.process)?;
        Ok(text)
    }
}
