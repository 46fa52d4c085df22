//! What each task did, in sum.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::{Entry, Outcome};

/// Tasks beyond this many are summed as one.
const MAX_TASKS: usize = 10_000;
/// The names in one list of one task, and in all lists together. The rest are summed as [`OTHERS`].
const MAX_NAMES: usize = 200;
const MAX_NAMES_IN_ALL: usize = 100_000;
/// How many open exchanges are watched for their end.
const MAX_OPEN: usize = 100_000;
/// No name can have brackets.
const OTHERS: &str = "(others)";

/// The summaries of tasks. A sandbox that was given no task is a task by itself.
#[derive(Default)]
pub struct Tasks {
    /// By tenant, task and sandbox.
    tasks: BTreeMap<String, Task>,
    key: String,
    names: usize,
    /// The bytes so far of what is open, by its id.
    open: HashMap<String, (u64, u64)>,
}

/// The summary of one task.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Task {
    /// Its name, or its sandbox's.
    pub task: String,
    /// Its tenant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// The time of its first record, in milliseconds since 1970.
    pub first: u64,
    /// The time of its last.
    pub last: u64,
    /// Its requests, tunnels and lookups.
    #[serde(flatten)]
    pub total: Counts,
    /// Those that have no final record: they are still open, or a crash cut them short.
    pub unfinished: u64,
    /// By sandbox.
    pub sandboxes: BTreeMap<String, Counts>,
    /// By destination.
    pub hosts: BTreeMap<String, Counts>,
    /// How often each secret was sent.
    pub secrets: BTreeMap<String, u64>,
    /// By the denial's code.
    pub denials: BTreeMap<String, u64>,
    /// By kind.
    pub findings: BTreeMap<String, u64>,
}

/// How many exchanges there were of each [`Outcome`], and their bytes.
#[derive(Debug, Default, Clone, Copy, Serialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Counts {
    pub allowed: u64,
    pub denied: u64,
    pub failed: u64,
    pub bytes_out: u64,
    pub bytes_in: u64,
}

impl Counts {
    fn add(&mut self, entry: &Entry<'_>, (bytes_out, bytes_in): (u64, u64)) {
        match entry.outcome() {
            Outcome::Allowed => raise(&mut self.allowed, entry.count()),
            // Its bytes are those of the refusal, and never passed the gateway.
            Outcome::Denied => return raise(&mut self.denied, entry.count()),
            Outcome::Failed => raise(&mut self.failed, entry.count()),
            Outcome::Open => {}
            _ => return,
        }
        raise(&mut self.bytes_out, bytes_out);
        raise(&mut self.bytes_in, bytes_in);
    }
}

impl Tasks {
    /// Counts a record towards its task.
    pub fn add(&mut self, entry: &Entry<'_>) {
        let (outcome, sandbox) = (entry.outcome(), entry.sandbox().unwrap_or("-"));
        let is_exchange = (4000..5000).contains(&entry.class());
        if !is_exchange && outcome != Outcome::Finding && (sandbox == "-" || outcome != Outcome::Other) {
            return;
        }
        let (mut name, mut tenant) = (entry.task().unwrap_or(sandbox), entry.tenant());
        self.key.clear();
        self.key.extend([tenant.unwrap_or(""), "\0", name, if entry.task().is_some() { "" } else { "\0" }]);
        if !self.tasks.contains_key(&self.key) {
            if self.tasks.len() >= MAX_TASKS {
                (name, tenant, self.key) = (OTHERS, None, char::MAX.into());
            }
            let new = || Task { task: name.into(), tenant: tenant.map(Into::into), first: u64::MAX, ..Task::default() };
            self.tasks.entry(self.key.clone()).or_insert_with(new);
        }
        let Some(task) = self.tasks.get_mut(&self.key) else { return };
        (task.first, task.last) = (task.first.min(entry.time()), task.last.max(entry.time()));
        let (is_first, bytes) =
            if is_exchange { follow(&mut self.open, entry, &mut task.unfinished) } else { (false, (0, 0)) };
        let names = &mut self.names;
        update(&mut task.sandboxes, sandbox, names, |counts| counts.add(entry, bytes));
        if let Some(kind) = entry.finding() {
            update(&mut task.findings, kind, names, |count| raise(count, entry.count()));
        }
        if !is_exchange {
            return;
        }
        for secret in entry.secrets().filter(|_| is_first) {
            update(&mut task.secrets, secret, names, |count| raise(count, 1));
        }
        task.total.add(entry, bytes);
        if let Some(host) = entry.host().or(entry.ip()) {
            update(&mut task.hosts, host, names, |counts| counts.add(entry, bytes));
        }
        if outcome == Outcome::Denied {
            let own = entry.code().filter(|_| !entry.is_folded()).map(|code| (code, entry.count()));
            for (code, times) in entry.folded().chain(own) {
                update(&mut task.denials, code, names, |count| raise(count, times));
            }
        }
    }

    /// By tenant and name.
    pub fn iter(&self) -> impl Iterator<Item = &Task> {
        self.tasks.values()
    }
}

/// An exchange may have many records. Yields whether this is its first, and the bytes that the one before did not have.
fn follow(open: &mut HashMap<String, (u64, u64)>, entry: &Entry<'_>, unfinished: &mut u64) -> (bool, (u64, u64)) {
    let (sent, received) = entry.bytes();
    let before = if entry.is_open() {
        let Some(id) = entry.correlation_uid().filter(|id| open.len() < MAX_OPEN || open.contains_key(*id)) else {
            return (false, (0, 0));
        };
        let before = open.insert(id.into(), (sent, received));
        *unfinished += u64::from(before.is_none());
        before
    } else {
        let before = entry.uid().and_then(|id| open.remove(id));
        *unfinished = unfinished.saturating_sub(u64::from(before.is_some()));
        before
    };
    let (sent_before, received_before) = before.unwrap_or_default();
    (before.is_none(), (sent.saturating_sub(sent_before), received.saturating_sub(received_before)))
}

fn raise(count: &mut u64, by: u64) {
    *count = count.saturating_add(by);
}

/// `names` is the number of names in all lists.
fn update<T: Default>(list: &mut BTreeMap<String, T>, name: &str, names: &mut usize, change: impl FnOnce(&mut T)) {
    if let Some(value) = list.get_mut(name) {
        return change(value);
    }
    let has_room = list.len() < MAX_NAMES && *names < MAX_NAMES_IN_ALL;
    *names += usize::from(has_room);
    change(list.entry(if has_room { name } else { OTHERS }.into()).or_default());
}
