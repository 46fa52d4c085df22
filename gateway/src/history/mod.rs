//! What a family of sandboxes has done so far.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;
use tollkeep_matchers::Grant;

/// Where a history is kept. Saves take effect in the order of the calls, and a later one replaces its key's value.
pub(crate) trait Journal: Send + Sync {
    /// Called under the history's lock, so it must only queue the write.
    fn save(&self, key: String, value: String) -> Receipt;
}

/// Gets `()` once the save is durable. If the save fails, its sender is dropped.
pub(crate) type Receipt = oneshot::Receiver<()>;

/// Shared by a sandbox and its forks, across updates and resumes.
#[derive(Default)]
pub(crate) struct History {
    journal: Option<Arc<dyn Journal>>,
    entries: Mutex<BTreeMap<String, String>>,
}

/// What has become of one rule.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, serde::Deserialize, utoipa::ToSchema)]
pub(crate) struct Usage {
    /// The rule's id.
    pub(crate) rule: String,
    /// The actions that it has matched.
    pub(crate) used: u64,
    /// Its `limit.total`.
    pub(crate) total: Option<u64>,
    /// Its `limit.rate`.
    pub(crate) rate: Option<String>,
    /// The bytes sent under it, if it has `limit.bytes`.
    pub(crate) sent: u64,
    /// Its `limit.bytes`.
    pub(crate) bytes: Option<u64>,
    /// The rule that its `after` still waits for.
    pub(crate) waits_for: Option<String>,
    /// The rule whose use has tripped its `until`.
    pub(crate) ended_by: Option<String>,
}

impl History {
    /// `saved` is the last value of each key that `journal` was given.
    pub(crate) fn new(journal: Option<Arc<dyn Journal>>, saved: Vec<(String, String)>) -> Self {
        Self { journal, entries: Mutex::new(saved.into_iter().collect()) }
    }

    /// A row for each rule of `grant` that has `limit`, `after` or `until`. No grant has those keys yet.
    pub(crate) fn report(&self, _: &Grant) -> Vec<Usage> {
        Vec::new()
    }
}
