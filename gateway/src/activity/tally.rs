//! The counts of one sandbox, or of all.

use std::collections::BTreeMap;

use serde::Serialize;
use tollkeep_audit_log::Entry;
use utoipa::ToSchema;

use super::{
    chart::Chart,
    reading::{Outcome, destination, is_lookup, outcome},
};

/// Of destinations, and of secrets. A task has a handful of either.
pub(super) const MAX_NAMES: usize = 64;

/// Requests and tunnels. DNS queries are not among them.
#[derive(Debug, Clone, Copy, Default, Serialize, ToSchema)]
pub(super) struct Counts {
    /// With those that then failed.
    pub(super) allowed: u64,
    pub(super) denied: u64,
    pub(super) findings: u64,
    pub(super) bytes_out: u64,
    pub(super) bytes_in: u64,
    /// The time of the latest. It is 0 if there is none.
    pub(super) last: u64,
}

/// The counts of one destination or secret.
#[derive(Debug, Serialize, ToSchema)]
pub(super) struct Share {
    pub(super) name: String,
    pub(super) counts: Counts,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) counts: Counts,
    pub(super) chart: Chart,
    pub(super) destinations: Shares,
    pub(super) secrets: Shares,
}

#[derive(Default)]
pub(super) struct Shares {
    names: BTreeMap<String, Counts>,
    /// Whether some name has had to make room.
    pub(super) is_cut: bool,
}

impl Counts {
    /// `None` for a record that counts for nothing.
    pub(super) fn of(entry: &Entry<'_>) -> Option<Self> {
        let ((bytes_out, bytes_in), base) = (entry.bytes(), Self { last: entry.time(), ..Self::default() });
        match outcome(entry) {
            _ if is_lookup(entry) => None,
            Outcome::Allowed | Outcome::Failed => Some(Self { allowed: entry.count(), bytes_out, bytes_in, ..base }),
            Outcome::Denied => Some(Self { denied: entry.count(), ..base }),
            Outcome::Finding => Some(Self { findings: entry.count(), ..base }),
            // It is counted when it ends, but its destination and secrets are in use now.
            Outcome::Open => Some(base),
            Outcome::Change => None,
        }
    }

    fn add(&mut self, more: &Self) {
        self.allowed += more.allowed;
        self.denied += more.denied;
        self.findings += more.findings;
        self.bytes_out += more.bytes_out;
        self.bytes_in += more.bytes_in;
        self.last = self.last.max(more.last);
    }
}

impl Tally {
    pub(super) fn add(&mut self, entry: &Entry<'_>, counts: &Counts) {
        self.counts.add(counts);
        if counts.findings > 0 {
            return;
        }
        self.chart.add(entry.time(), counts.allowed, counts.denied);
        destination(entry).iter().for_each(|name| self.destinations.add(name, counts));
        entry.secrets().for_each(|name| self.secrets.add(name, counts));
    }
}

impl Shares {
    fn add(&mut self, name: &str, counts: &Counts) {
        if let Some(known) = self.names.get_mut(name) {
            return known.add(counts);
        }
        self.names.insert(name.into(), *counts);
        if self.names.len() > MAX_NAMES {
            // A sandbox can make up any number of refused names, which must not push out where it did get to.
            let least = self.names.iter().min_by_key(|(_, counts)| (counts.allowed > 0, counts.last));
            least.map(|(name, _)| name.clone()).and_then(|name| self.names.remove(&name));
            self.is_cut = true;
        }
    }

    /// The busiest first.
    pub(super) fn list(&self) -> Vec<Share> {
        let mut all: Vec<_> = self.names.iter().map(|(name, &counts)| Share { name: name.clone(), counts }).collect();
        all.sort_by_key(|share| std::cmp::Reverse(share.counts.allowed + share.counts.denied));
        all
    }
}
