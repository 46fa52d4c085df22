//! Live copies of the log's lines, for the admin API. A slow reader loses its stream, and delays nobody.

use std::collections::HashMap;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::{Audit, Message, Who};

/// The events that a reader may fall behind by.
const MAX_BEHIND: usize = 4096;

/// Whose events a reader wants. `None` is anyone's.
pub(crate) struct Interest {
    pub(crate) tenant: Option<String>,
    pub(crate) sandbox: Option<String>,
}

/// A feed that closes without [`Item::End`] has missed events.
pub(crate) type Feed = mpsc::Receiver<Item>;

pub(crate) enum Item {
    Lines(Bytes),
    End,
}

/// Held by a sandbox until it is revoked, and by each of its records until that is written. Its feeds end with it, and
/// so tell of the streams that the revocation cut.
pub(crate) struct Story {
    id: String,
    audit: Audit,
}

impl Story {
    pub(crate) fn new(id: &str, audit: &Audit) -> Self {
        Self { id: id.into(), audit: audit.clone() }
    }
}

impl Drop for Story {
    fn drop(&mut self) {
        self.audit.send(Message::End(std::mem::take(&mut self.id)));
    }
}

pub(super) struct Watcher {
    interest: Interest,
    feed: mpsc::Sender<Item>,
}

impl Watcher {
    pub(super) fn new(interest: Interest) -> (Self, Feed) {
        let (feed, receiver) = mpsc::channel(MAX_BEHIND);
        (Self { interest, feed }, receiver)
    }
}

/// By the id of the sandbox that they watch.
#[derive(Default)]
pub(super) struct Watchers(HashMap<String, Vec<Watcher>>);

/// Where those of all sandboxes are kept. No id is empty.
const ALL: &str = "";

impl Watchers {
    pub(super) fn add(&mut self, watcher: Watcher) {
        let others = self.0.entry(watcher.interest.sandbox.clone().unwrap_or(ALL.into())).or_default();
        others.retain(|other| !other.feed.is_closed());
        others.push(watcher);
    }

    pub(super) fn offer(&mut self, who: &Who, lines: &[u8]) {
        if self.0.is_empty() {
            return;
        }
        let mut copy = None;
        for key in [ALL].into_iter().chain(who.id.as_deref()) {
            let Some(watchers) = self.0.get_mut(key) else { continue };
            watchers.retain(|Watcher { interest, feed }| {
                let is_wanted = interest.tenant.is_none() || interest.tenant == who.tenant;
                let mut item = || Item::Lines(copy.get_or_insert_with(|| Bytes::copy_from_slice(lines)).clone());
                if is_wanted { feed.try_send(item()).is_ok() } else { !feed.is_closed() }
            });
            if watchers.is_empty() {
                self.0.remove(key);
            }
        }
    }

    /// Ends the feeds of a sandbox that is gone.
    pub(super) fn end(&mut self, id: &str) {
        for watcher in self.0.remove(id).unwrap_or_default() {
            watcher.feed.try_send(Item::End).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_falls_behind_is_dropped_without_a_clean_end() {
        let who = Who { id: Some("sb_1".into()), ..Who::default() };
        let mut watchers = Watchers::default();
        let (watcher, mut feed) = Watcher::new(Interest { tenant: None, sandbox: who.id.clone() });
        watchers.add(watcher);
        (0..=MAX_BEHIND).for_each(|_| watchers.offer(&who, b"{}\n"));
        watchers.end("sb_1");
        let items: Vec<_> = std::iter::from_fn(|| feed.blocking_recv()).collect();
        assert_eq!(items.len(), MAX_BEHIND);
        assert!(items.iter().all(|item| matches!(item, Item::Lines(_))));
    }
}
