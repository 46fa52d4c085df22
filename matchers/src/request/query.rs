//! A query's parameters, as any common server might find them.
//!
//! Some servers also split at `;`. ASP.NET ignores a key's case, PHP turns its dots and spaces into `_`, and PHP, Rails
//! and Express read `key[]` and `key[a]` as part of `key`.

use std::borrow::Cow;

use crate::{path::decode, text::fold_case};

/// PHP and Express drop the parameters after this many, so a rule cannot count on a later one.
const MAX_READ_BY_ALL: usize = 1000;

pub(crate) struct Parameter<'a> {
    pub(crate) key: Cow<'a, [u8]>,
    folded_key: Cow<'a, [u8]>,
    /// Still encoded. It runs to the next `&`, or to the next `;` if the parameter follows one.
    pub(crate) raw_value: &'a [u8],
    /// Whether every server finds this parameter.
    pub(crate) is_certain: bool,
}

/// How a parameter's key relates to a key that a rule tests.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kinship {
    Unrelated,
    /// Some server takes it for a value of that key.
    Same,
    /// Some server makes a structure of the two, as with `key[$ne]`, so its value means something else.
    Nested,
}

pub(crate) fn parameters(query: &str) -> impl Iterator<Item = Parameter<'_>> {
    query.as_bytes().split(|&b| b == b'&').enumerate().filter(|(_, pair)| !pair.is_empty()).flat_map(|(index, pair)| {
        let mut parts = pair.split(|&b| b == b';');
        // In `a;b=1`, only a server that splits at `;` finds the key `a`.
        let bare_key = parts.next().filter(|first| first.len() < pair.len() && !first.contains(&b'='));
        let doubtful = bare_key.into_iter().chain(parts).map(|part| Parameter::new(part, false));
        std::iter::once(Parameter::new(pair, index < MAX_READ_BY_ALL)).chain(doubtful)
    })
}

impl<'a> Parameter<'a> {
    fn new(pair: &'a [u8], is_certain: bool) -> Self {
        let mut halves = pair.splitn(2, |&b| b == b'=');
        let key = decode_form(halves.next().unwrap_or_default());
        let is_folded = key.iter().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'));
        let folded_key = if is_folded { key.clone() } else { Cow::Owned(fold_key(&key)) };
        Self { key, folded_key, raw_value: halves.next().unwrap_or_default(), is_certain }
    }

    /// `tested` comes from [`fold_key`].
    pub(crate) fn kinship(&self, tested: &[u8]) -> Kinship {
        match self.folded_key.strip_prefix(tested).or_else(|| tested.strip_prefix(&*self.folded_key)) {
            Some([]) => Kinship::Same,
            Some([b'[', ..]) => Kinship::Nested,
            // PHP reads a bracket that never closes as `_`.
            _ if self.folded_key.iter().map(unbracket).eq(tested.iter().map(unbracket)) => Kinship::Same,
            _ => Kinship::Unrelated,
        }
    }
}

fn unbracket(byte: &u8) -> u8 {
    if *byte == b'[' { b'_' } else { *byte }
}

/// One spelling for all the keys that some server takes for the same: its names, with `[` between them.
pub(crate) fn fold_key(key: &[u8]) -> Vec<u8> {
    let mut folded = Vec::with_capacity(key.len());
    fold_case(key.trim_ascii(), &mut folded);
    folded.iter_mut().filter(|b| matches!(b, b'.' | b' ')).for_each(|b| *b = b'_');
    // Servers differ on stray brackets, so only the names count. `key[]` and `key[0]` are items of `key`.
    let mut names: Vec<&[u8]> = folded.split(|b| matches!(b, b'[' | b']')).filter(|name| !name.is_empty()).collect();
    while matches!(*names, [_, .., last] if last.iter().all(u8::is_ascii_digit)) {
        names.pop();
    }
    names.join(&b'[')
}

/// Decodes as a form does, with `+` for a space.
pub(crate) fn decode_form(raw: &[u8]) -> Cow<'_, [u8]> {
    if !raw.contains(&b'+') {
        return decode(raw);
    }
    let spaced: Vec<u8> = raw.iter().map(|&b| if b == b'+' { b' ' } else { b }).collect();
    Cow::Owned(decode(&spaced).into_owned())
}
