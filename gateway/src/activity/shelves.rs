//! The latest records. Each kind has a shelf of its own, so that a flood of one pushes no other off.

use std::{collections::VecDeque, sync::Arc};

use tollkeep_audit_log::Entry;
use utoipa::ToSchema;

use super::reading::{Outcome, is_lookup, outcome, words};

/// What a record takes beside its text.
const OVERHEAD_BYTES: usize = 224;

pub(super) struct Kept {
    line: Box<[u8]>,
    words: Box<str>,
    /// Of the request or tunnel, which all its records share.
    id: Box<str>,
    sandbox_id: Option<Box<str>>,
    outcome: Outcome,
    is_lookup: bool,
}

pub(super) struct Shelves {
    /// What was allowed, denials, findings, changes, DNS queries, and what is still open.
    shelves: [Shelf; 6],
    /// Of each shelf.
    max_bytes: usize,
    /// The number of the latest record.
    cursor: u64,
}

#[derive(Default)]
struct Shelf {
    records: VecDeque<(u64, Arc<Kept>)>,
    bytes: usize,
}

/// Which records are wanted. All of it must hold.
#[derive(Default)]
pub(crate) struct Sieve {
    pub(crate) after: u64,
    pub(crate) sandbox_id: Option<String>,
    pub(crate) outcome: Option<Outcome>,
    /// In lower case.
    pub(crate) words: Vec<String>,
    pub(crate) with_lookups: bool,
}

/// Some records, the latest first.
#[derive(ToSchema)]
#[schema(as = Records)]
pub(crate) struct Selection {
    /// The `after` that yields only later records.
    cursor: u64,
    /// Whether more records matched than `limit`.
    more: bool,
    #[schema(value_type = Vec<Numbered>)]
    records: Vec<(u64, Arc<Kept>)>,
}

/// One record.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it describes what `Selection::to_json` writes")]
struct Numbered {
    number: u64,
    outcome: Outcome,
    /// In OCSF, as the audit log has it.
    #[schema(value_type = Object)]
    record: (),
}

impl Kept {
    pub(super) fn new(entry: &Entry<'_>) -> Self {
        Self {
            line: entry.line().into(),
            words: words(entry).into(),
            id: if entry.is_open() { entry.correlation_uid() } else { entry.uid() }.unwrap_or_default().into(),
            sandbox_id: entry.sandbox_id().map(Into::into),
            outcome: outcome(entry),
            is_lookup: is_lookup(entry),
        }
    }

    fn bytes(&self) -> usize {
        self.line.len() + self.words.len() + OVERHEAD_BYTES
    }
}

impl Shelves {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { shelves: Default::default(), max_bytes, cursor: 0 }
    }

    pub(super) fn add(&mut self, kept: Arc<Kept>) {
        let [passed, denied, findings, changes, lookups, open] = &mut self.shelves;
        let earlier = open.records.iter().rposition(|(_, earlier)| earlier.id == kept.id);
        if let Some((_, earlier)) = earlier.and_then(|at| open.records.remove(at)) {
            open.bytes -= earlier.bytes();
        }
        let shelf = match kept.outcome {
            _ if kept.is_lookup => lookups,
            Outcome::Allowed | Outcome::Failed => passed,
            Outcome::Denied => denied,
            Outcome::Open => open,
            Outcome::Finding => findings,
            Outcome::Change => changes,
        };
        self.cursor += 1;
        shelf.bytes += kept.bytes();
        shelf.records.push_back((self.cursor, kept));
        while let Some((_, oldest)) = shelf.records.pop_front_if(|_| shelf.bytes > self.max_bytes) {
            shelf.bytes -= oldest.bytes();
        }
    }

    /// The latest `most` that pass.
    pub(super) fn select(&self, sieve: &Sieve, most: usize) -> Selection {
        let mut records = Vec::new();
        for shelf in &self.shelves {
            let later = shelf.records.iter().rev().take_while(|(number, _)| *number > sieve.after);
            records.extend(later.filter(|(_, kept)| sieve.passes(kept)).take(most + 1).cloned());
        }
        records.sort_unstable_by_key(|(number, _)| std::cmp::Reverse(*number));
        let more = records.len() > most;
        records.truncate(most);
        Selection { cursor: self.cursor, more, records }
    }
}

impl Sieve {
    fn passes(&self, kept: &Kept) -> bool {
        (self.with_lookups || !kept.is_lookup)
            && self.outcome.is_none_or(|outcome| outcome == kept.outcome)
            && self.sandbox_id.as_deref().is_none_or(|id| kept.sandbox_id.as_deref() == Some(id))
            && self.words.iter().all(|word| kept.words.contains(word.as_str()))
    }
}

impl Selection {
    /// Each record is JSON already, and goes in as it is.
    pub(crate) fn to_json(&self) -> Vec<u8> {
        let mut json = format!(r#"{{"cursor":{},"more":{},"records":["#, self.cursor, self.more).into_bytes();
        for (at, (number, kept)) in self.records.iter().enumerate() {
            let (comma, outcome) = (if at > 0 { "," } else { "" }, serde_json::json!(kept.outcome));
            json.extend(format!(r#"{comma}{{"number":{number},"outcome":{outcome},"record":"#).bytes());
            json.extend_from_slice(&kept.line);
            json.push(b'}');
        }
        json.extend(b"]}\n");
        json
    }
}
