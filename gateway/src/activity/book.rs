//! All that one caller may read of the recent past.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use serde::Serialize;
use tollkeep_audit_log::Entry;
use utoipa::ToSchema;

use super::{
    chart::{Bar, Span},
    shelves::{Kept, Selection, Shelves, Sieve},
    tally::{Counts, Share, Tally},
};

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) shelf_bytes: usize,
    pub(super) sandboxes: usize,
}

impl Size {
    /// Some 1,500 records of each kind.
    pub(super) const OPERATOR: Self = Self { shelf_bytes: 2 << 20, sandboxes: 1024 };
    pub(super) const TENANT: Self = Self { shelf_bytes: 512 << 10, sandboxes: 256 };
}

pub(crate) struct Book {
    since: u64,
    gap: Option<u64>,
    shelves: Shelves,
    all: Tally,
    /// By id. They outlive a revocation.
    sandboxes: HashMap<String, (Identity, Tally)>,
    max_sandboxes: usize,
}

/// A sandbox, as its records name it.
#[derive(Clone, Serialize, ToSchema)]
struct Identity {
    id: String,
    name: String,
    tenant: Option<String>,
    task: Option<String>,
}

/// Counts since the console started. Times are in milliseconds since 1970.
#[derive(Serialize, ToSchema)]
#[schema(as = Activity)]
pub(crate) struct Overview {
    since: u64,
    now: u64,
    /// When records last came too fast to be counted. The audit log has them.
    gap: Option<u64>,
    /// The one that was asked for, if it has been active.
    sandbox: Option<Identity>,
    counts: Counts,
    /// Oldest first.
    chart: Vec<Bar>,
    /// Up to 64, the busiest first.
    destinations: Vec<Share>,
    /// Up to 64, the busiest first.
    secrets: Vec<Share>,
    /// Whether there were more destinations or secrets.
    cut: bool,
}

/// The sandboxes that have been active, the latest first. Some may have been revoked.
#[derive(Serialize, ToSchema)]
#[schema(as = ActiveSandboxes)]
pub(crate) struct Roster {
    sandboxes: Vec<Active>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ActiveSandbox)]
struct Active {
    sandbox: Identity,
    counts: Counts,
}

impl Book {
    pub(super) fn new(size: Size, since: u64) -> Self {
        let (gap, all, sandboxes) = Default::default();
        Self { since, gap, shelves: Shelves::new(size.shelf_bytes), all, sandboxes, max_sandboxes: size.sandboxes }
    }

    pub(super) fn add(&mut self, entry: &Entry<'_>, kept: &Arc<Kept>) {
        self.shelves.add(kept.clone());
        let Some(counts) = Counts::of(entry) else { return };
        self.all.add(entry, &counts);
        let (Some(id), Some(name)) = (entry.sandbox_id(), entry.sandbox()) else { return };
        if !self.sandboxes.contains_key(id) {
            self.make_room();
            let identity = Identity { id: id.into(), name: name.into(), tenant: None, task: None };
            self.sandboxes.insert(id.into(), (identity, Tally::default()));
        }
        if let Some((identity, tally)) = self.sandboxes.get_mut(id) {
            (identity.tenant, identity.task) = (entry.tenant().map(Into::into), entry.task().map(Into::into));
            tally.add(entry, &counts);
        }
    }

    pub(super) fn note_gap(&mut self, now: u64) {
        self.gap = Some(now);
    }

    /// Forgets the quarter that has been quiet for longest, so that the search is seldom made.
    fn make_room(&mut self) {
        if self.sandboxes.len() >= self.max_sandboxes {
            let mut all: Vec<_> = self.sandboxes.drain().collect();
            all.sort_unstable_by_key(|(_, (_, tally))| Reverse(tally.counts.last));
            self.sandboxes.extend(all.into_iter().take(self.max_sandboxes / 4 * 3));
        }
    }

    /// A sandbox that it knows nothing of has done nothing.
    pub(crate) fn overview(&self, sandbox_id: Option<&str>, span: Span, now: u64) -> Overview {
        let (known, idle) = (sandbox_id.and_then(|id| self.sandboxes.get(id)), Tally::default());
        let tally = if sandbox_id.is_some() { known.map_or(&idle, |(_, tally)| tally) } else { &self.all };
        Overview {
            since: self.since,
            now,
            gap: self.gap,
            sandbox: known.map(|(identity, _)| identity.clone()),
            counts: tally.counts,
            chart: tally.chart.draw(span, now),
            destinations: tally.destinations.list(),
            secrets: tally.secrets.list(),
            cut: tally.destinations.is_cut || tally.secrets.is_cut,
        }
    }

    pub(crate) fn roster(&self) -> Roster {
        let active = |(sandbox, tally): &(Identity, Tally)| Active { sandbox: sandbox.clone(), counts: tally.counts };
        let mut sandboxes: Vec<_> = self.sandboxes.values().map(active).collect();
        sandboxes.sort_unstable_by_key(|active| Reverse(active.counts.last));
        Roster { sandboxes }
    }

    pub(crate) fn select(&self, sieve: &Sieve, most: usize) -> Selection {
        self.shelves.select(sieve, most)
    }
}
