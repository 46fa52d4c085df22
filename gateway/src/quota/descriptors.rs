//! Shares out the process's descriptors. The more that a sandbox has, the more it must leave free, and the last quarter
//! is only for sandboxes that have few. So floods, however many, leave room for the others.

use std::sync::{
    Arc, LazyLock,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;

/// What counts as few: eight connections, each with its upstream's.
const FEW: usize = 16;

static PROCESS: LazyLock<Arc<Stock>> = LazyLock::new(|| {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).ok().and_then(|(soft, _)| usize::try_from(soft).ok());
    // The rest is for files, the admin API, secrets' sources, and connections that have no sandbox yet.
    Stock::of(limit.unwrap_or(usize::MAX).min(1 << 30) / 8 * 7)
});

/// How many are taken, and of how many.
pub(crate) fn descriptors_used() -> (usize, usize) {
    (PROCESS.used.load(Relaxed), PROCESS.total)
}

struct Stock {
    total: usize,
    used: AtomicUsize,
}

impl Stock {
    fn of(total: usize) -> Arc<Self> {
        Arc::new(Self { total, used: AtomicUsize::new(0) })
    }

    /// Takes `more` for a sandbox that has `own`.
    fn take(&self, own: usize, more: usize) -> bool {
        let keep_free = if own < FEW { 0 } else { self.total / 4 + own / 2 };
        let take = |used: usize| Some(used + more).filter(|used| used + keep_free <= self.total);
        more == 0 || self.used.fetch_update(Relaxed, Relaxed, take).is_ok()
    }
}

/// One sandbox's connections.
pub(super) struct Account {
    stock: Arc<Stock>,
    open: Mutex<Open>,
}

#[derive(Clone, Copy, Default)]
struct Open {
    clients: usize,
    upstreams: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Client,
    Upstream,
}

/// One connection's descriptor, until this is dropped.
pub(crate) struct Held(Arc<Account>, Side);

/// Descriptors that are no one connection's, until this is dropped.
pub(crate) struct Reserved(usize);

impl Open {
    /// A client's connection pays for an upstream's too, so that one which was accepted can be served. A few pay for
    /// just one between them, as they can still draw on the last quarter.
    fn cost(self) -> usize {
        let promised = if self.clients < FEW / 2 { self.clients.min(1) } else { self.clients };
        self.clients + promised.max(self.upstreams)
    }

    fn on(&mut self, side: Side) -> &mut usize {
        match side {
            Side::Client => &mut self.clients,
            Side::Upstream => &mut self.upstreams,
        }
    }
}

impl Default for Account {
    fn default() -> Self {
        Self { stock: PROCESS.clone(), open: Mutex::default() }
    }
}

impl Account {
    /// `None` if that side has `limit` already, or the sandbox has its share.
    pub(super) fn take(self: &Arc<Self>, side: Side, limit: usize) -> Option<Held> {
        let mut open = self.open.lock();
        let mut after = *open;
        *after.on(side) += 1;
        (*after.on(side) <= limit && self.stock.take(open.cost(), after.cost() - open.cost())).then(|| {
            *open = after;
            Held(self.clone(), side)
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut open = self.0.open.lock();
        let before = open.cost();
        *open.on(self.1) -= 1;
        self.0.stock.used.fetch_sub(before - open.cost(), Relaxed);
    }
}

impl Reserved {
    pub(crate) fn new(count: usize) -> Self {
        PROCESS.used.fetch_add(count, Relaxed);
        Self(count)
    }

    /// One that could be done without. `None` unless there are plenty.
    pub(crate) fn spare() -> Option<Self> {
        PROCESS.take(FEW, 1).then(|| Self(1))
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        PROCESS.used.fetch_sub(self.0, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_sandboxes_with_few_connections_use_most_of_the_stock() {
        let stock = Stock::of(17_500);
        let accounts = [(); 2400].map(|()| Arc::new(Account { stock: stock.clone(), open: Mutex::default() }));
        let take = |side, count| accounts.iter().cycle().take(count).map_while(move |it| it.take(side, usize::MAX));
        let held: Vec<_> = take(Side::Client, 10_000).chain(take(Side::Upstream, 2400)).collect();
        assert_eq!(held.len(), 12_400);
    }

    #[test]
    fn l5_floods_leave_room_and_give_everything_back() {
        let stock = Stock::of(8000);
        let flood = |side| {
            let account = Arc::new(Account { stock: stock.clone(), open: Mutex::default() });
            std::iter::from_fn(|| account.take(side, usize::MAX)).collect::<Vec<_>>()
        };
        let first = flood(Side::Client);
        assert_eq!(first.len(), 2000);
        let later: Vec<_> = [Side::Upstream, Side::Client].into_iter().cycle().take(100).map(flood).collect();
        assert!(later.iter().all(|held| held.len() >= FEW / 2));
        let upstreams: Vec<_> = first.iter().map_while(|held| held.0.take(Side::Upstream, usize::MAX)).collect();
        assert_eq!(upstreams.len(), first.len());
        drop((first, later, upstreams));
        assert_eq!(stock.used.load(Relaxed), 0);
    }
}
