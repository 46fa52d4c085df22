//! How far an exchange or tunnel has come. It feeds the audit record and the stall deadline.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    task::coop::unconstrained,
    time::{Instant, sleep},
};

use super::Broken;

/// A deadline is checked this often in its span, so that moving bytes never have to touch a timer.
const CHECKS: u32 = 4;

#[derive(Default)]
pub(crate) struct Progress {
    sent: AtomicU64,
    received: AtomicU64,
    /// Chunks that were read and not sent on, or not yet.
    taken: AtomicU64,
    sending: Mutex<Sending>,
}

/// The state of a request's body.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Sending {
    #[default]
    WaitsForUpstream,
    WaitsForClient,
    Done,
    Failed(Broken),
}

impl Progress {
    pub(crate) fn add_sent(&self, bytes: usize) {
        self.sent.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn add_received(&self, bytes: usize) {
        self.received.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn add_taken(&self) {
        self.taken.fetch_add(1, Relaxed);
    }

    /// The bytes that the sandbox has sent and received.
    pub(crate) fn bytes(&self) -> (u64, u64) {
        (self.sent.load(Relaxed), self.received.load(Relaxed))
    }

    pub(crate) fn sending(&self) -> Sending {
        *self.sending.lock()
    }

    pub(crate) fn set_sending(&self, state: Sending) {
        *self.sending.lock() = state;
    }

    /// Returns once no byte has moved in either direction for `limit`.
    pub(crate) async fn stalled(&self, limit: Duration) {
        unchanged_for(limit, || ((self.bytes(), self.taken.load(Relaxed)), limit)).await;
    }
}

/// Returns a state once `observe` has shown it for as long as that state may last. No state has less than `shortest`.
pub(crate) async fn unchanged_for<T: PartialEq>(shortest: Duration, observe: impl Fn() -> (T, Duration)) -> T {
    let (mut seen, mut since) = (observe().0, Instant::now());
    loop {
        // A peer that never stops sending uses up the task's budget on every turn, and a timer needs some to fire.
        unconstrained(sleep(shortest / CHECKS)).await;
        let (state, limit) = observe();
        if state != seen {
            (seen, since) = (state, Instant::now());
        } else if since.elapsed() >= limit {
            return state;
        }
    }
}
