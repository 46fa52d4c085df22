//! `approvals`: how long and how many things may wait for a person, and the webhook that is told of them.

use std::{ops::RangeInclusive, time::Duration};

use serde_json::Value;
use tollkeep_matchers::document::{
    Node, Problem,
    schema::{duration, fields, integer, text},
};
use tollkeep_vault_adapters::{Location, Origin, mint::Endpoint};

use super::{loader::File, secrets::location};

/// More than a person can keep up with.
const MAX_WAITING: usize = 256;
/// Nothing waits across a restart, so a longer wait would promise too much.
const MAX_TIMEOUT: Duration = Duration::from_hours(24);

#[derive(Debug, Clone)]
pub(crate) struct ApprovalTerms {
    pub(crate) timeout: Duration,
    pub(crate) proposal_timeout: Duration,
    /// One sandbox's held requests, tunnels and messages.
    pub(crate) pending: usize,
    /// One sandbox's undecided proposals. With 0, none is taken.
    pub(crate) proposals: usize,
    pub(crate) webhook: Option<WebhookTerms>,
}

#[derive(Debug, Clone)]
pub(crate) struct WebhookTerms {
    pub(crate) url: Endpoint,
    /// Where the key is.
    pub(crate) secret: Location,
}

impl Default for ApprovalTerms {
    fn default() -> Self {
        let (timeout, proposal_timeout) = (Duration::from_mins(5), Duration::from_hours(1));
        Self { timeout, proposal_timeout, pending: 16, proposals: 4, webhook: None }
    }
}

pub(super) fn read(node: &Node, file: &File) -> Result<ApprovalTerms, Problem> {
    let keys = node.fields("`approvals`", &["timeout", "proposal_timeout", "pending", "proposals", "webhook"])?;
    let default = ApprovalTerms::default();
    let count = |key, range: RangeInclusive<usize>| keys.read(key, |node| node.integer(range));
    Ok(ApprovalTerms {
        timeout: keys.read("timeout", timeout)?.unwrap_or(default.timeout),
        proposal_timeout: keys.read("proposal_timeout", timeout)?.unwrap_or(default.proposal_timeout),
        pending: count("pending", 1..=MAX_WAITING)?.unwrap_or(default.pending),
        proposals: count("proposals", 0..=MAX_WAITING)?.unwrap_or(default.proposals),
        webhook: keys.read("webhook", |node| webhook(node, file))?,
    })
}

fn timeout(node: &Node) -> Result<Duration, Problem> {
    let span = Some(node.duration()?).filter(|span| *span <= MAX_TIMEOUT);
    span.ok_or_else(|| node.problem("this is too long to wait").help("give at most 24h"))
}

fn webhook(node: &Node, file: &File) -> Result<WebhookTerms, Problem> {
    let keys = node.fields("`webhook`", &["url", "secret"])?;
    let (url, secret) = (keys.require("url", "https://HOST/PATH")?, keys.require("secret", "file:webhook.key")?);
    let bad_url = |_| url.problem("this is not a webhook's URL").help("give https://HOST/PATH, or http on loopback");
    let kept_at = location(secret, &file.folder).ok().filter(|place| Origin::Stored(place.clone()).is_local());
    let bad_place = || secret.problem("this is not where a key is kept").help("write env:NAME or file:PATH");
    Ok(WebhookTerms { url: url.text()?.parse().map_err(bad_url)?, secret: kept_at.ok_or_else(bad_place)? })
}

/// Hides a key that was written in place, and a URL, which may hold one, before any report can show their lines.
pub(super) fn conceal(root: &Node) {
    let Some(webhook) = root.get("approvals").and_then(|section| section.get("webhook")) else { return };
    let Ok(entries) = webhook.entries() else { return webhook.conceal() };
    entries
        .iter()
        .map(|(_, value)| value)
        .filter(|value| location(value, "/".as_ref()).is_err())
        .for_each(Node::conceal);
}

pub(super) fn schema() -> Value {
    let webhook = [
        ("url", "Where each notice is posted: https, or http on loopback.", text()),
        ("secret", "env:NAME or file:PATH that holds the key: 24 to 64 bytes in base64, after any whsec_.", text()),
    ];
    let keys = [
        ("timeout", "How long a request waits before it is denied. By default 5m.", duration()),
        ("proposal_timeout", "How long a proposed rule waits. By default 1h.", duration()),
        ("pending", "The requests that one sandbox may have waiting. By default 16.", integer(1, MAX_WAITING)),
        ("proposals", "The proposals that it may have waiting. By default 4. 0 takes none.", integer(0, MAX_WAITING)),
        ("webhook", "A service that is told of each, and may decide.", fields(&["url", "secret"], webhook)),
    ];
    fields(&[], keys)
}
