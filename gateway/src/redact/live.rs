//! A reply may echo a secret that its sandbox got only after the request left. So its screen follows the sandbox.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use tollkeep_matchers::Host;

use super::Screen;

/// A sandbox can capture tokens without end, and a reply forgets none. One that has taken on this many is cut.
const MAX_NEW_SECRETS: usize = 1024;

/// Counts the changes to one sandbox's secrets. A new secret can be used before its change has ended, so a screen is
/// current only if every change that has begun had ended when it was made.
#[derive(Default)]
pub(crate) struct Changes {
    begun: AtomicU64,
    ended: AtomicU64,
}

impl Changes {
    pub(crate) fn make(&self, change: impl FnOnce()) {
        self.begun.fetch_add(1, SeqCst);
        change();
        self.ended.fetch_add(1, SeqCst);
    }
}

/// A sandbox, as far as its open replies need to know it.
pub(crate) trait Followed: Send + Sync {
    fn changes(&self) -> &Changes;

    /// By the policy and the tokens of the moment.
    fn screen_for(&self, host: &Host) -> Screen;
}

/// The screen of one reply or WebSocket. It only grows, since the upstream remembers what a reload forgets.
/// It holds no policy, which would keep that policy's leases alive.
#[derive(Clone)]
pub(crate) struct LiveScreen {
    screen: Screen,
    sandbox: Arc<dyn Followed>,
    host: Host,
    /// How many of the sandbox's changes `screen` is known to cover.
    seen: u64,
    full_at: usize,
}

impl LiveScreen {
    /// `first` must cover at least the sandbox's secrets of the moment at which it is called.
    pub(crate) fn new(sandbox: Arc<dyn Followed>, host: &Host, first: impl FnOnce() -> Screen) -> Self {
        let seen = sandbox.changes().ended.load(SeqCst);
        let screen = first();
        let full_at = screen.count() + MAX_NEW_SECRETS;
        Self { screen, sandbox, host: host.clone(), seen, full_at }
    }

    /// Call it after the bytes to be scanned have arrived. On a stream, check [`Self::is_full`] next.
    pub(crate) fn current(&mut self) -> &mut Screen {
        let changes = self.sandbox.changes();
        if changes.begun.load(SeqCst) != self.seen && !self.is_full() {
            self.seen = changes.ended.load(SeqCst);
            self.screen.extend(self.sandbox.screen_for(&self.host));
        }
        &mut self.screen
    }

    /// As [`Self::current`] left it.
    pub(crate) fn last(&self) -> &Screen {
        &self.screen
    }

    /// Whether it has stopped following, so that nothing more may be relayed.
    pub(crate) fn is_full(&self) -> bool {
        self.screen.count() >= self.full_at
    }
}

#[cfg(test)]
mod tests;
