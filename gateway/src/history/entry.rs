//! What is remembered under one rule's id, and the form in which it is stored.

use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::{pace::Pace, uptime::Uptime};
use crate::bound::Since;

const VERSION: u32 = 1;
/// The age of a success that only the wall clock dates. No `within` is as long.
const LONG_AGO: Duration = Duration::from_secs(u64::MAX / 4);

#[derive(Default)]
pub(super) struct Entry {
    /// Actions, while some grant tracked the rule.
    pub(super) used: u64,
    /// Something has left under it, counted or not.
    pub(super) has_left: bool,
    /// Bytes, while some grant limited them.
    pub(super) sent: u64,
    /// What is stored as sent. While a stream runs it is ahead, so that few chunks wait for the disk.
    pub(super) reserved: u64,
    pub(super) succeeded: Option<Since>,
    pub(super) pace: Pace,
    /// Grows with each change that has to be stored.
    pub(super) revision: u64,
    /// The last revision that is known to be durable.
    pub(super) durable: u64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    used: u64,
    has_left: bool,
    sent: u64,
    /// In milliseconds since 1970.
    succeeded: Option<u64>,
    /// The same moment, for a start with the wall clock set back. Older releases pass over it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    uptime: Option<Uptime>,
}

impl Entry {
    /// A value that cannot be read counts as used up.
    pub(super) fn read(text: &str) -> Self {
        let stored = serde_json::from_str::<Stored>(text).ok().filter(|stored| stored.version == VERSION);
        let Some(Stored { used, has_left, sent, succeeded, uptime, .. }) = stored else {
            let all = u64::MAX / 4;
            return Self { used: all, sent: all, reserved: all, ..Self::default() };
        };
        let succeeded = succeeded.and_then(|at| UNIX_EPOCH.checked_add(Duration::from_millis(at)));
        let age = uptime.as_ref().and_then(Uptime::age).unwrap_or(LONG_AGO);
        let succeeded = succeeded.map(|at| Since::at(at).at_least(age));
        Self { used, has_left, sent, reserved: sent, succeeded, ..Self::default() }
    }

    pub(super) fn write(&self) -> String {
        let succeeded = self.succeeded.and_then(|at| at.wall().duration_since(UNIX_EPOCH).ok());
        let succeeded = succeeded.and_then(|at| at.as_millis().try_into().ok());
        let (used, has_left, uptime) = (self.used, self.has_left, self.succeeded.and_then(Uptime::of));
        let stored = Stored { version: VERSION, used, has_left, sent: self.reserved, succeeded, uptime };
        // Serialising numbers and text cannot fail.
        serde_json::to_string(&stored).unwrap_or_default()
    }

    pub(super) fn is_used(&self) -> bool {
        self.has_left || self.used > 0
    }
}
