//! Remembers parsed queries, as clients send the same few over and over and parsing is most of a decision's time.
//!
//! It changes no outcome: a remembered query is charged what it cost. Each thread has its own, so there is no lock.

use std::{
    cell::RefCell,
    collections::VecDeque,
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{Allowance, document::Document, spend};
use crate::Denial;

/// With the next two, this keeps a thread's cache to a few MiB at worst.
const MAX_ENTRIES: usize = 32;
/// Twice the longest query of gh.
const MAX_TEXT: usize = 8192;
const MAX_SELECTIONS: usize = 2048;

thread_local! {
    /// The one used last comes first.
    static RECENT: RefCell<VecDeque<Entry>> = const { RefCell::new(VecDeque::new()) };
}

/// Keeps grants apart, so that no sandbox can tell by the clock what was asked under another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Scope(u64);

impl Scope {
    pub(super) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

struct Entry {
    scope: Scope,
    text: Box<str>,
    document: Rc<Document>,
    tokens: usize,
    selections: usize,
}

pub(super) fn read(text: &str, scope: Option<Scope>, allowance: &mut Allowance) -> Result<Rc<Document>, Denial> {
    spend(&mut allowance.text, text.len(), "GraphQL text is over 1 MiB")?;
    let Some(scope) = scope.filter(|_| text.len() <= MAX_TEXT) else {
        return Document::parse(text, allowance).map(Rc::new);
    };
    RECENT.with_borrow_mut(|recent| {
        let Allowance { tokens, selections, .. } = *allowance;
        let known = recent.iter().position(|entry| entry.scope == scope && *entry.text == *text);
        // One that no longer fits is parsed again, and refused for the reason that it would have been.
        let known = known.and_then(|at| recent.remove(at));
        let entry = match known.filter(|entry| entry.tokens <= tokens && entry.selections <= selections) {
            Some(entry) => {
                (allowance.tokens, allowance.selections) = (tokens - entry.tokens, selections - entry.selections);
                entry
            }
            None => {
                let document = Document::parse(text, allowance)?.into();
                let (tokens, selections) = (tokens - allowance.tokens, selections - allowance.selections);
                Entry { scope, text: text.into(), document, tokens, selections }
            }
        };
        let document = entry.document.clone();
        if entry.selections <= MAX_SELECTIONS {
            recent.truncate(MAX_ENTRIES - 1);
            recent.push_front(entry);
        }
        Ok(document)
    })
}
