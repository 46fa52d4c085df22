//! The records of a secret's life: each fetch, failure, rotation and release. They hold its name, and never a value.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tollkeep_vault_adapters::{News, Origin};

use super::{Note, Step, Subject};

/// More than a configuration has secrets. A program that only checks its sources never opens a log.
const MAX_WAITING: usize = 4096;

/// Where the records of the secrets that all sandboxes share go. The first are read before there is a log.
#[derive(Default)]
pub(crate) struct SecretLog(Mutex<(Option<Arc<Subject>>, Vec<Note>)>);

/// Records the news of one secret.
pub(crate) struct Reporter {
    name: String,
    origin: Origin,
    log: Arc<SecretLog>,
    owner: Mutex<Option<Arc<Subject>>>,
    is_failing: AtomicBool,
}

impl SecretLog {
    pub(crate) fn open(&self, gateway: &Arc<Subject>) {
        let (subject, waiting) = &mut *self.0.lock();
        std::mem::take(waiting).into_iter().for_each(|note| gateway.record(note));
        *subject = Some(gateway.clone());
    }

    fn record(&self, note: Note) {
        match &mut *self.0.lock() {
            (Some(gateway), _) => gateway.record(note),
            (None, waiting) => waiting.extend((waiting.len() < MAX_WAITING).then_some(note)),
        }
    }
}

impl Reporter {
    pub(crate) fn new(name: &str, origin: &Origin, log: &Arc<SecretLog>) -> Self {
        let (owner, is_failing) = Default::default();
        Self { name: name.into(), origin: origin.clone(), log: log.clone(), owner, is_failing }
    }

    /// Its records are this sandbox's from now on.
    pub(crate) fn belongs_to(&self, subject: &Arc<Subject>) {
        *self.owner.lock() = Some(subject.clone());
    }

    pub(crate) fn report(&self, news: News<'_>) {
        let was_failing = self.is_failing.swap(matches!(news, News::Failed(_)), Relaxed);
        let (step, happened, failure) = match news {
            // A file is looked at every second.
            News::Unchanged if self.origin.is_local() && !was_failing => return,
            News::Released if !self.origin.is_per_sandbox() && !matches!(self.origin, Origin::Minted(_)) => return,
            News::First | News::Unchanged => (Step::Fetch, "was fetched", None),
            News::Rotated => (Step::Rotate, "has a new value", None),
            News::Failed(error) => (Step::Fetch, "could not be fetched", Some(error.to_string())),
            News::Released => (Step::Release, "was released", None),
        };
        let (name, owner) = (&self.name, self.owner.lock().clone());
        // A tenant can read its sandboxes' records, and where a secret is kept is not the tenant's to know.
        let source = if owner.is_some() { String::new() } else { format!(" Its source is {}.", self.origin) };
        let message = Some(format!("The secret {name} {happened}.{source}"));
        let note = Note { name: Some(name.clone()), message, failure, ..Note::new(step, &"gateway") };
        match owner {
            Some(sandbox) => sandbox.record(note),
            None => self.log.record(note),
        }
    }
}
