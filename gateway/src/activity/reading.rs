//! What the console makes of an audit record.

use serde::{Deserialize, Serialize};
use tollkeep_audit_log::{self as log, Entry};
use utoipa::ToSchema;

const NETWORK: u32 = 4001;
const DNS: u32 = 4003;

/// What a record tells of.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Outcome {
    Allowed,
    Denied,
    /// It was allowed, and did not succeed.
    Failed,
    /// It has not ended. Its last record takes the place of this one.
    Open,
    Finding,
    /// Anything that is not traffic, such as a new grant.
    Change,
}

pub(super) fn outcome(entry: &Entry<'_>) -> Outcome {
    match entry.outcome() {
        log::Outcome::Finding => Outcome::Finding,
        _ if !(NETWORK..=DNS).contains(&entry.class()) => Outcome::Change,
        log::Outcome::Denied => Outcome::Denied,
        log::Outcome::Failed => Outcome::Failed,
        log::Outcome::Open => Outcome::Open,
        _ => Outcome::Allowed,
    }
}

pub(super) fn is_lookup(entry: &Entry<'_>) -> bool {
    entry.class() == DNS
}

/// The host, with its port unless that is one of HTTP's own.
pub(super) fn destination(entry: &Entry<'_>) -> Option<String> {
    let host = entry.host().or(entry.ip())?;
    Some(match entry.port().filter(|port| ![80, 443].contains(port)) {
        Some(port) if host.contains(':') => format!("[{host}]:{port}"),
        Some(port) => format!("{host}:{port}"),
        None => host.into(),
    })
}

/// All that a search looks through, in lower case.
pub(super) fn words(entry: &Entry<'_>) -> String {
    let mut words = destination(entry).unwrap_or_default() + entry.path().unwrap_or_default();
    let what = [entry.method(), entry.code(), entry.rule(), entry.title(), entry.finding(), entry.change()];
    let whose = [entry.uid(), entry.correlation_uid(), entry.sandbox(), entry.tenant(), entry.task(), entry.entity()];
    let calls = entry.actions().iter().map(|action| &*action.name);
    for word in what.into_iter().chain(whose).flatten().chain(entry.secrets()).chain(calls) {
        words.extend([" ", word]);
    }
    words.to_lowercase()
}
