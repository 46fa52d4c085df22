//! The ways in which a grant differs from the policy that it came from.

use std::{collections::BTreeMap, fmt};

use tollkeep_matchers::{document::looks_like_a_token, inert};

const MAX_QUOTE_BYTES: usize = 120;

/// How the grant differs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// It lets something out that the policy did not.
    Wider,
    /// It refuses something that the policy allowed.
    Narrower,
    /// The setting is no part of a grant.
    Skipped,
}

/// One difference. `Display` words all of it but its first line's number.
#[derive(Debug)]
pub struct Note {
    /// The first line of the policy that it concerns, from 1.
    pub line: usize,
    /// Its kind.
    pub change: Change,
    later_lines: Vec<usize>,
    text: String,
}

/// The lines of each difference, so that one which recurs is told once.
#[derive(Default)]
pub(super) struct Notes(BTreeMap<(Change, String), Vec<usize>>);

impl Notes {
    pub(super) fn add(&mut self, line: usize, change: Change, text: String) {
        let lines = self.0.entry((change, text)).or_default();
        if lines.last() != Some(&line) {
            lines.push(line);
        }
    }

    pub(super) fn in_order(self) -> Vec<Note> {
        let note = |((change, text), mut lines): (_, Vec<usize>)| {
            lines.sort_unstable();
            lines.dedup();
            let (&line, later) = lines.split_first()?;
            Some(Note { line, change, later_lines: later.into(), text })
        };
        let mut notes: Vec<_> = self.0.into_iter().filter_map(note).collect();
        notes.sort_by_key(|note| note.line);
        notes
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = match self.change {
            Change::Wider => "wider",
            Change::Narrower => "narrower",
            Change::Skipped => "skipped",
        };
        write!(f, "{change}: {}.", self.text)?;
        let lines: Vec<_> = self.later_lines.iter().map(usize::to_string).collect();
        match &lines[..] {
            [] => Ok(()),
            [line] => write!(f, " Also line {line}."),
            _ => write!(f, " Also lines {}.", lines.join(", ")),
        }
    }
}

/// A piece of the policy, fit for a note.
pub(super) fn quote(text: &str) -> String {
    if text.contains('@') && text.contains("://") || text.split(['/', '.', '=', ':', ' ']).any(looks_like_a_token) {
        return "a value that looks like a credential".into();
    }
    format!("`{}`", inert(text.as_bytes(), MAX_QUOTE_BYTES))
}
