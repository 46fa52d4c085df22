//! Reads the gateway's state when it is scraped, so that nothing has to be kept up to date in between.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::timeout;

use super::{Watched, page::Page, process};
use crate::{Gateway, audit::Meter, quota, registry::State};

/// A sandbox is locked while it is stored, and a stalled disk must not take the other metrics with it.
const CENSUS_DEADLINE: Duration = Duration::from_secs(2);

const STATES: [(State, &str); 5] = [
    (State::Warm, "warm"),
    (State::Active, "active"),
    (State::Expired, "expired"),
    (State::Paused, "paused"),
    (State::Detached, "detached"),
];

pub(super) async fn read(watched: &Watched) -> Page {
    let mut page = Page::new();
    page.gauges(("build_info", "version"), "Always 1", [(env!("CARGO_PKG_VERSION"), 1)]);
    page.gauge("ready", "Whether /readyz passes", watched.readiness().is_ok());
    let help = "Whether the latest configuration was refused, so that an older one is in force";
    page.gauge("reload_refused", help, watched.was_reload_refused.load(Relaxed));
    let (used, total) = quota::descriptors_used();
    page.gauge("descriptors_used", "File descriptors that sandboxes hold or have paid for", used);
    page.gauge("descriptors_limit", "File descriptors that sandboxes can share", total);
    Meter::of_process().register(&mut page.own);
    process::read(&mut page.process, watched.started);
    if let Some(registry) = watched.registry() {
        if let Ok(states) = timeout(CENSUS_DEADLINE, registry.states()).await {
            let rows =
                STATES.map(|(state, name)| (name, states.iter().filter(|other| **other == state).count() as u64));
            page.gauges(("sandboxes", "state"), "Sandboxes, by state", rows);
        }
        let help = "Requests and proposed rules that wait for a person";
        page.gauge("approvals_pending", help, registry.gateway.desk.pending() as u64);
        let expiry = registry.gateway.settings().authority.signer.expiry();
        page.gauge("ca_expiry_timestamp_seconds", "When the chain of the CA that signs ends", expiry);
        read_audit(&mut page, &registry.gateway);
        super::sinks::read(&mut page, registry.clone()).await;
    }
    page
}

fn read_audit(page: &mut Page, gateway: &Gateway) {
    let help = "Whether requests are denied because they could not be recorded";
    page.gauge("audit_unavailable", help, gateway.audit.check().is_err());
    page.gauge("audit_failing", "1 while the audit log cannot be written, or is far behind", gateway.audit.is_behind());
}
