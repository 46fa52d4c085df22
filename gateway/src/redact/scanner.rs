//! Finds the values of one secret, in all their forms, in a run of bytes.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use aho_corasick::{AhoCorasick, BuildError, Input, MatchKind};
use arc_swap::ArcSwap;

use super::needle::{Anchor, Needle};

/// A base64 form with every character JSON-escaped is this many times as long as the secret.
const MAX_GROWTH: usize = 8;
/// Up to here, how much is held back says nothing even about the secret's length.
const MIN_HOLD_BYTES: usize = 1024;
/// Most headers' names, and many of their values, are shorter than this, and few secrets are.
const SHORT_BYTES: usize = 20;

/// The scanner for a secret's values of the moment.
#[derive(Default)]
pub(crate) struct Latest(ArcSwap<Scanner>);

impl Latest {
    pub(crate) fn replace(&self, scanner: Scanner) {
        self.0.swap(scanner.into()).is_replaced.store(true, SeqCst);
    }

    pub(super) fn get(&self) -> Arc<Scanner> {
        self.0.load_full()
    }

    /// What has taken the place of `earlier`, which this gave.
    pub(super) fn since(&self, earlier: &Scanner) -> Option<Arc<Scanner>> {
        earlier.is_replaced.load(SeqCst).then(|| self.get())
    }
}

/// The default has no value to look for.
#[derive(Default)]
pub(crate) struct Scanner {
    needles: Vec<Needle>,
    anchors: Option<AhoCorasick>,
    /// Each anchor, in order, and the needles that may begin with it.
    candidates: Vec<(Vec<u8>, Vec<usize>)>,
    shortest: usize,
    tail: Tail,
    is_replaced: AtomicBool,
}

impl Scanner {
    pub(crate) fn new(values: &[&[u8]]) -> Result<Self, BuildError> {
        let needles: Vec<_> = values.iter().flat_map(|value| Needle::all_for(value)).collect();
        let mut by_anchor = BTreeMap::<_, Vec<_>>::new();
        for (index, needle) in needles.iter().enumerate() {
            for anchor in needle.anchors() {
                by_anchor.entry(anchor).or_default().push(index);
            }
        }
        let longest = values.iter().map(|value| value.len()).max().unwrap_or_default();
        Ok(Self {
            shortest: needles.iter().map(Needle::len).min().unwrap_or_default(),
            needles,
            is_replaced: AtomicBool::new(false),
            anchors: Some(AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(by_anchor.keys())?),
            candidates: by_anchor.into_iter().collect(),
            tail: Tail {
                most_bytes: ((longest + 2) * MAX_GROWTH).next_power_of_two().max(MIN_HOLD_BYTES),
                alphabet: values.iter().copied().flatten().copied().map(Alphabet::of).max().unwrap_or_default(),
            },
        })
    }

    /// Adds every occurrence in `text` to `found`, overlapping ones too.
    pub(crate) fn find(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        let Some(anchors) = self.anchors.as_ref().filter(|_| self.fits_in(text)) else { return };
        let mut from = 0;
        while let Some(anchor) = anchors.find(Input::new(text).range(from..)) {
            self.try_candidates(anchor.pattern().as_usize(), text, anchor.start(), found);
            from = anchor.start() + 1;
        }
    }

    /// Adds the occurrences that begin at `start`, where one of [`Self::anchors`] is.
    pub(super) fn find_at(&self, text: &[u8], start: usize, found: &mut Vec<Range<usize>>) {
        let there = text.get(start..start + size_of::<Anchor>()).unwrap_or_default();
        if let Ok(anchor) = self.candidates.binary_search_by_key(&there, |(anchor, _)| anchor) {
            self.try_candidates(anchor, text, start, found);
        }
    }

    fn try_candidates(&self, anchor: usize, text: &[u8], start: usize, found: &mut Vec<Range<usize>>) {
        let candidates = self.candidates.get(anchor).into_iter().flat_map(|(_, needles)| needles);
        found.extend(candidates.filter_map(|&index| self.needles.get(index)?.occurrence(text, start)));
    }

    pub(super) fn anchors(&self) -> impl Iterator<Item = Anchor> {
        self.candidates.iter().filter_map(|(anchor, _)| anchor.first_chunk().copied())
    }

    /// The least length of an occurrence, if every one is all visible characters, with no `"`.
    pub(super) fn shortest_run(&self) -> Option<usize> {
        (self.tail.alphabet <= Alphabet::Password).then_some(self.shortest)
    }

    /// Whether `text` is long enough to hold an occurrence. It is judged coarsely, so as not to tell a secret's length.
    fn fits_in(&self, text: &[u8]) -> bool {
        text.len() >= self.shortest.min(SHORT_BYTES)
    }

    pub(super) fn is_in_name(&self, name: &[u8]) -> bool {
        self.fits_in(name) && self.needles.iter().any(|needle| needle.is_in_name(name))
    }

    pub(super) fn tail(&self) -> Tail {
        self.tail
    }
}

/// The final bytes of a text that could be the start of an occurrence. They are told by the class of their characters
/// alone, never by whether they match: otherwise a sandbox could guess the secret byte by byte.
#[derive(Clone, Copy, Default)]
pub(super) struct Tail {
    most_bytes: usize,
    alphabet: Alphabet,
}

impl Tail {
    /// One that covers both.
    pub(super) fn or(self, other: Self) -> Self {
        Self { most_bytes: self.most_bytes.max(other.most_bytes), alphabet: self.alphabet.max(other.alphabet) }
    }

    pub(super) fn length_in(self, text: &[u8]) -> usize {
        text.iter().rev().take(self.most_bytes).take_while(|&&byte| Alphabet::of(byte) <= self.alphabet).count()
    }
}

/// Sets of characters, each holding the one before. A scanner takes the smallest that has all of its secret.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Alphabet {
    /// What ordinary tokens, and all their encodings, are made of.
    #[default]
    Token,
    Password,
    Text,
    /// No secret holds a control character.
    Any,
}

impl Alphabet {
    fn of(byte: u8) -> Self {
        match byte {
            b'-' | b'_' | b'.' | b'~' | b'+' | b'/' | b'=' | b':' | b'%' | b'\\' => Self::Token,
            _ if byte.is_ascii_alphanumeric() => Self::Token,
            _ if byte.is_ascii_graphic() && byte != b'"' => Self::Password,
            _ if byte.is_ascii_control() => Self::Any,
            _ => Self::Text,
        }
    }
}
