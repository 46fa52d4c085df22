//! Bounds the connections of a shared port that no sandbox has taken up yet.
//!
//! A full lobby makes room, so silent connections cannot lock anyone out. It is the busiest peer that loses one.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

/// Each holds a descriptor, and at most one request's head.
const SEATS: usize = 256;
/// The time that every connection has to log in, however full the lobby is.
const GRACE: Duration = Duration::from_millis(100);

pub(super) struct Lobby {
    seats: Arc<Semaphore>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    serial: u64,
    by_peer: HashMap<IpAddr, BTreeMap<u64, (Instant, CancellationToken)>>,
}

/// A seat in the lobby, until this is dropped.
pub(super) struct Ticket {
    lobby: Arc<Lobby>,
    peer: IpAddr,
    serial: u64,
    evicted: CancellationToken,
    _seat: Option<OwnedSemaphorePermit>,
}

impl Default for Lobby {
    fn default() -> Self {
        Self { seats: Semaphore::new(SEATS).into(), waiting: Mutex::default() }
    }
}

impl Lobby {
    pub(super) async fn enter(self: &Arc<Self>, peer: IpAddr) -> Ticket {
        let mut seat = self.seats.clone().try_acquire_owned().ok();
        if seat.is_none() {
            let mut freed = std::pin::pin!(self.seats.clone().acquire_owned());
            if let Some((since, evict)) = self.next_to_go() {
                seat = timeout_at(since + GRACE, &mut freed).await.ok().and_then(Result::ok);
                if seat.is_none() {
                    evict.cancel();
                }
            }
            if seat.is_none() {
                seat = freed.await.ok();
            }
        }
        let (mut waiting, evicted) = (self.waiting.lock(), CancellationToken::new());
        waiting.serial += 1;
        let serial = waiting.serial;
        waiting.by_peer.entry(peer).or_default().insert(serial, (Instant::now(), evicted.clone()));
        Ticket { lobby: self.clone(), peer, serial, evicted, _seat: seat }
    }

    /// The oldest connection of the peer that has most.
    fn next_to_go(&self) -> Option<(Instant, CancellationToken)> {
        let waiting = self.waiting.lock();
        let rank = |of_peer: &&BTreeMap<u64, _>| (of_peer.len(), std::cmp::Reverse(of_peer.keys().next().copied()));
        waiting.by_peer.values().max_by_key(rank)?.values().next().cloned()
    }
}

impl Ticket {
    /// Cancelled when the seat must be given up.
    pub(super) fn evicted(&self) -> &CancellationToken {
        &self.evicted
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let by_peer = &mut self.lobby.waiting.lock().by_peer;
        if by_peer.get_mut(&self.peer).is_some_and(|own| own.remove(&self.serial).is_some() && own.is_empty()) {
            by_peer.remove(&self.peer);
        }
    }
}
