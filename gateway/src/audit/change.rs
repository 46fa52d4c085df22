//! A record that is no decision: a change to something that the gateway holds, or a finding.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

use super::{Note, Step, Subject, finding::Finding, json::Json, ocsf::milliseconds};

#[derive(Clone)]
pub(crate) struct Change {
    pub(super) serial: u64,
    pub(super) time: SystemTime,
    /// How often it happened.
    pub(super) count: u64,
    pub(super) repeat: Option<Repeat>,
    pub(super) what: Arc<What>,
}

/// Marks a record that counts the repeats of an earlier one.
#[derive(Clone, Copy)]
pub(super) struct Repeat {
    pub(super) number: u32,
    pub(super) since: SystemTime,
    /// They are only of the same kind.
    pub(super) is_mixed: bool,
}

pub(super) enum What {
    Note(Box<Note>),
    Finding(Box<Finding>),
}

impl From<Note> for What {
    fn from(note: Note) -> Self {
        Self::Note(note.into())
    }
}

impl From<Finding> for What {
    fn from(finding: Finding) -> Self {
        Self::Finding(finding.into())
    }
}

impl Subject {
    /// Records a step in the sandbox's life, and who took it.
    pub(crate) fn note(self: &Arc<Self>, step: Step, by: &impl ToString) {
        self.record(Note::new(step, by));
    }

    /// Whoever fails can do so at any rate, so failures are folded.
    pub(crate) fn record(self: &Arc<Self>, note: Note) {
        let key = note.failure.as_ref().map(|failure| format!("{} {:?} {:?} {failure}", note.by, note.from, note.name));
        let (kind, change) = (note.step.name(), || Change::new(self.next_serial(), note.into()));
        let first = match key {
            Some(key) => self.fold((kind, &key), 1, change),
            None => Some(change()),
        };
        first.into_iter().for_each(|change| self.submit(change));
    }

    /// Returns the record to submit, unless it is a repeat.
    pub(super) fn fold(
        self: &Arc<Self>,
        key: (&'static str, &str),
        count: u64,
        first: impl FnOnce() -> Change,
    ) -> Option<Change> {
        let mut vigil = self.vigil.lock();
        vigil.enlist(self);
        vigil.repeats.add(key, (count, Instant::now()), first)
    }

    pub(super) fn submit(self: &Arc<Self>, change: Change) {
        self.audit.submit_change(self.clone(), change);
    }
}

impl Change {
    /// Its `unmapped.change` or its kind of finding, and whether it failed.
    pub(super) fn label(&self) -> (&'static str, bool) {
        match &*self.what {
            What::Note(note) => (note.step.name(), note.failure.is_some()),
            What::Finding(finding) => (finding.kind.name(), false),
        }
    }

    pub(super) fn is_finding(&self) -> bool {
        matches!(*self.what, What::Finding(_))
    }

    pub(super) fn new(serial: u64, what: What) -> Self {
        Self { serial, time: SystemTime::now(), count: 1, repeat: None, what: what.into() }
    }

    /// Appends its line to `out`.
    pub(super) fn write(&self, subject: &Subject, out: &mut Vec<u8>) -> serde_json::Result<()> {
        let out = &mut Json(out);
        match &*self.what {
            What::Note(note) => note.write(self, subject, out),
            What::Finding(finding) => finding.write(self, subject, out)?,
        }
        out.flag(r#","mixed":"#, self.repeat.is_some_and(|repeat| repeat.is_mixed)).raw("}}\n");
        Ok(())
    }

    pub(super) fn write_count(&self, out: &mut Json<'_>) {
        out.number(r#","count":"#, self.count);
        if let Some(Repeat { since, .. }) = self.repeat {
            out.number(r#","start_time":"#, milliseconds(since)).number(r#","end_time":"#, milliseconds(self.time));
        }
    }

    /// Ends `metadata.uid`, which differs for each count of repeats.
    pub(super) fn end_uid(&self, out: &mut Json<'_>) {
        out.some_number("-", self.repeat.map(|repeat| repeat.number)).raw("\"");
    }
}
