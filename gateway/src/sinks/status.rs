//! How one sink is doing, for the metrics and the gateway's own log. It outlives reloads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tollkeep_logging::{info, warn};

/// How many different causes of one outage are logged. A receiver may word each reply anew.
const MAX_CAUSES: usize = 8;

pub(super) struct Status {
    name: String,
    /// The last record of this gateway's log that needs no more work.
    position: AtomicU64,
    is_failing: AtomicBool,
    /// Those that have been logged since it last worked, or was reloaded.
    causes: Mutex<Vec<String>>,
    delivered: AtomicU64,
    refused: AtomicU64,
    missed: AtomicU64,
    /// Of those missed.
    damaged: AtomicU64,
}

/// A [`Status`] at one moment.
pub(crate) struct Progress {
    pub(crate) sink: String,
    /// Records of the log that it has yet to pass.
    pub(crate) lag: u64,
    pub(crate) is_failing: bool,
    pub(crate) records: [(&'static str, u64); 3],
}

impl Status {
    pub(super) fn new(name: &str) -> Self {
        let (position, is_failing, causes, delivered, refused, missed, damaged) = Default::default();
        Self { name: name.into(), position, is_failing, causes, delivered, refused, missed, damaged }
    }

    pub(super) fn progress(&self, last_sequence: u64) -> Progress {
        let counts = [("delivered", &self.delivered), ("refused", &self.refused), ("missed", &self.missed)];
        Progress {
            sink: self.name.clone(),
            lag: last_sequence.saturating_sub(self.position.load(Relaxed)),
            is_failing: self.is_failing.load(Relaxed),
            records: counts.map(|(outcome, count)| (outcome, count.load(Relaxed))),
        }
    }

    pub(super) fn move_to(&self, sequence: u64) {
        self.position.store(sequence, Relaxed);
    }

    pub(super) fn note_delivered(&self, count: usize) {
        self.delivered.fetch_add(count as u64, Relaxed);
    }

    /// Ever fewer refusals are logged, since a sandbox may be able to cause them at will.
    pub(super) fn note_refused(&self, count: usize, cause: &str) {
        let (name, before) = (&self.name, self.refused.fetch_add(count as u64, Relaxed));
        let total = before + count as u64;
        if before.leading_zeros() != total.leading_zeros() {
            let message = format!("the sink {name} refused records for good ({total} so far): {cause}");
            warn("sink_refused_records", message).with("sink", name);
        }
    }

    pub(super) fn note_missed(&self, first: u64, last: u64) {
        self.missed.fetch_add(last.saturating_sub(first) + 1, Relaxed);
        let name = &self.name;
        let message = format!("the records {first} to {last} left the log before the sink {name} got them");
        warn("sink_missed_records", format!("{message}. Keep the log for longer.")).with("sink", name);
    }

    /// Ever fewer are logged, since a whole file may be damaged.
    pub(super) fn note_damaged(&self, sequence: u64) {
        let name = &self.name;
        if (self.damaged.fetch_add(1, Relaxed) + 1).is_power_of_two() {
            let message = format!("the record {sequence} is damaged, so the sink {name} lacks it");
            warn("sink_missed_records", format!("{message}. Run `tollkeep audit verify`.")).with("sink", name);
        }
        self.missed.fetch_add(1, Relaxed);
    }

    pub(super) fn note_failure(&self, cause: &str) {
        self.is_failing.store(true, Relaxed);
        if self.remember(cause) {
            let message = format!("the sink {} is failing, so its records wait in the log: {cause}.", self.name);
            warn("sink_failing", message).with("sink", &self.name);
        }
    }

    /// Says whether it is news.
    fn remember(&self, cause: &str) -> bool {
        let mut causes = self.causes.lock();
        let is_news = causes.len() < MAX_CAUSES && causes.iter().all(|known| known != cause);
        causes.extend(is_news.then(|| cause.to_owned()));
        is_news
    }

    pub(super) fn forget_causes(&self) {
        self.causes.lock().clear();
    }

    pub(super) fn note_success(&self) {
        if self.is_failing.swap(false, Relaxed) {
            self.forget_causes();
            info("sink_recovered", format!("the sink {} works again", self.name)).with("sink", &self.name);
        }
    }
}
