//! Finds the values of one secret, in all their forms, in a run of bytes.

use std::{collections::BTreeMap, ops::Range};

use aho_corasick::{AhoCorasick, BuildError, Input, MatchKind};

use super::needle::Needle;

/// A base64 form with every character JSON-escaped is this many times as long as the secret.
const MAX_GROWTH: usize = 8;
/// Up to here, how much is held back says nothing even about the secret's length.
const MIN_HOLD_BYTES: usize = 1024;

/// The default has no value to look for.
#[derive(Default)]
pub(crate) struct Scanner {
    needles: Vec<Needle>,
    anchors: Option<AhoCorasick>,
    /// For each anchor, the needles that may begin with it.
    candidates: Vec<Vec<usize>>,
    hold_bytes: usize,
    alphabet: Alphabet,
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
            needles,
            anchors: Some(AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(by_anchor.keys())?),
            candidates: by_anchor.into_values().collect(),
            hold_bytes: ((longest + 2) * MAX_GROWTH).next_power_of_two().max(MIN_HOLD_BYTES),
            alphabet: values.iter().copied().flatten().copied().map(Alphabet::of).max().unwrap_or_default(),
        })
    }

    /// Adds every occurrence in `text` to `found`, overlapping ones too.
    pub(crate) fn find(&self, text: &[u8], found: &mut Vec<Range<usize>>) {
        let Some(anchors) = &self.anchors else { return };
        let mut from = 0;
        while let Some(anchor) = anchors.find(Input::new(text).range(from..)) {
            let candidates = self.candidates.get(anchor.pattern().as_usize()).into_iter().flatten();
            found.extend(candidates.filter_map(|&index| self.needles.get(index)?.occurrence(text, anchor.start())));
            from = anchor.start() + 1;
        }
    }

    pub(super) fn is_in_name(&self, name: &[u8]) -> bool {
        self.needles.iter().any(|needle| needle.is_in_name(name))
    }

    /// How many final bytes of `text` could be the start of an occurrence. The answer depends on the class of their
    /// characters alone, never on whether they match: otherwise a sandbox could guess the secret byte by byte.
    pub(super) fn undecided_tail(&self, text: &[u8]) -> usize {
        text.iter().rev().take(self.hold_bytes).take_while(|&&byte| Alphabet::of(byte) <= self.alphabet).count()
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
