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

/// The kind of those that the sandbox itself gave up.
pub(super) const ABANDONED: &str = "abandoned";

pub(super) struct Allowance {
    /// Requests and denials, in a second.
    rates: (usize, usize),
    requests: Pace,
    denials: Pace,
    /// The denials behind findings, apart from the others, so that a flood of those cannot hide one.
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
        let pace = if event.is_alert { &self.findings } else { &self.denials };
        if !self.is_crowding(whole_backlog) && pace.take(self.rates.1).is_ok() {
            return Fate::Written;
        }
        super::meter::count_folded(event);
        let mut folded = self.folded.lock();
        let fate = if folded.is_empty() { Fate::FirstFolded } else { Fate::Folded };
        *folded.entry(event.denial.as_ref().map_or(ABANDONED, Denial::code)).or_default() += 1;
        fate
    }

    pub(super) fn take_folded(&self) -> Folded {
        std::mem::take(&mut self.folded.lock())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn l5_a_stalled_log_stops_a_flood_long_before_its_neighbours() {
        let limits = Limits { denials: usize::MAX, requests: usize::MAX, ..Limits::default() };
        let mut whole = 0;
        let mut flood = || {
            let allowance = Allowance::new(&limits);
            while allowance.has_room_for_request(whole) {
                allowance.backlog.fetch_add(1, Relaxed);
                whole += 1;
            }
            let mut event = Event { denial: Some(Denial::Expired), ..Event::default() };
            assert!(matches!(allowance.judge(&event, whole), Fate::FirstFolded));
            event.pinned = Some([192, 0, 2, 1].into());
            assert!(matches!(allowance.judge(&event, whole), Fate::Written), "what has left is never folded");
            allowance.backlog.into_inner()
        };
        assert_eq!(flood(), DENY_AT_BACKLOG / 5 + 1);
        assert!((0..20).all(|_| flood() > 50));
        assert!(whole < DENY_AT_BACKLOG);
    }
}
