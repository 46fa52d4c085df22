//! One sandbox's share of the audit log. What leaves is always recorded, so beyond its share it has to wait. What is
//! refused cannot be made to wait, so beyond its share it is counted.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tollkeep_matchers::Denial;

use super::{DENY_AT_BACKLOG, event::Event};
use crate::{config::Limits, quota::Pace};

/// How many events of each kind were left out.
pub(super) type Folded = BTreeMap<&'static str, u64>;

pub(super) struct Allowance {
    /// Requests and denials, in a second.
    rates: (usize, usize),
    requests: Pace,
    denials: Pace,
    /// Apart from other denials, so that a flood of those cannot hide one.
    findings: Pace,
    /// Its events that the writer has not come to.
    pub(super) backlog: AtomicUsize,
    folded: Mutex<Folded>,
}

pub(super) enum Fate {
    Written,
    /// The first since the counts were last taken.
    FirstFolded,
    Folded,
}

impl Allowance {
    pub(super) fn new(limits: &Limits) -> Self {
        let (requests, denials, findings, backlog, folded) = Default::default();
        Self { rates: (limits.requests, limits.denials), requests, denials, findings, backlog, folded }
    }

    pub(super) fn has_room_for_request(&self, whole_backlog: usize) -> bool {
        !self.is_crowding(whole_backlog) && self.requests.take(self.rates.0).is_ok()
    }

    pub(super) async fn pace_request(&self) {
        self.requests.wait(self.rates.0).await;
    }

    /// The more of the queue that a sandbox has, the more it must leave free.
    pub(super) fn is_crowding(&self, whole_backlog: usize) -> bool {
        4 * self.backlog.load(Relaxed) > DENY_AT_BACKLOG.saturating_sub(whole_backlog)
    }

    pub(super) fn judge(&self, event: &Event, whole_backlog: usize) -> Fate {
        if event.has_left() || (event.denial.is_none() && event.cut_short.is_none()) {
            return Fate::Written;
        }
        let pace = if event.finding.is_some() { &self.findings } else { &self.denials };
        if !self.is_crowding(whole_backlog) && pace.take(self.rates.1).is_ok() {
            return Fate::Written;
        }
        let mut folded = self.folded.lock();
        let fate = if folded.is_empty() { Fate::FirstFolded } else { Fate::Folded };
        *folded.entry(event.denial.as_ref().map_or("abandoned", Denial::code)).or_default() += 1;
        fate
    }

    pub(super) fn take_folded(&self) -> Folded {
        std::mem::take(&mut self.folded.lock())
    }
}
