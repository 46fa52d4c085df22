//! Keys that differ, and that some server reads as one.
//!
//! Go and .NET ignore letter case, by Unicode's rules. C drops a NUL, or stops at it. Protobuf's JSON takes both
//! `max_tokens` and `maxTokens`. Some frameworks normalise text first.
//!
//! Every key of an object meets every tested one, so a comparison reads a character at a time, never looks ahead, and
//! stops at the first that differs.

use icu_normalizer::{DecomposingNormalizerBorrowed, properties::CanonicalCombiningClassMapBorrowed};

/// What one comparison passes over, beyond the tested key's length. A key with more could be any key.
const MAX_FILLERS: usize = 32;
/// A filler that had to be decomposed takes about this many times as long.
const DISGUISED_FILLER_COST: usize = 8;

pub(super) fn looks_like(key: &str, tested: &str) -> bool {
    let is_shared = |(a, b): &(u8, u8)| a.is_ascii_alphanumeric() && a.eq_ignore_ascii_case(b);
    let shared = key.bytes().zip(tested.bytes()).take_while(is_shared).count();
    let [key, tested] = [key, tested].map(|text| text.get(shared..).unwrap_or_default());
    let starts_plainly = |text: &str| text.starts_with(|c: char| c.is_ascii_alphanumeric());
    !(starts_plainly(key) && starts_plainly(tested)) && same_letters(key, tested)
}

fn same_letters(key: &str, tested: &str) -> bool {
    let mut wanted = tested.chars().flat_map(folded).filter(|&c| !is_filler(c)).peekable();
    let mut fillers = 0;
    for c in key.chars() {
        if is_filler(c) {
            fillers += 1;
        } else {
            for found in folded(c) {
                if is_filler(found) {
                    fillers += DISGUISED_FILLER_COST;
                } else if !wanted.next().is_some_and(|wanted| is_alike(found, wanted)) {
                    return false;
                }
            }
        }
        if fillers > MAX_FILLERS + tested.len() || c == '\0' && wanted.peek().is_none() {
            return true;
        }
    }
    wanted.next().is_none()
}

/// What a key shares with the ASCII names that it looks like, unless a NUL cuts it short. `None` if it is like none.
pub(crate) fn ascii_letters(key: &str) -> Option<String> {
    if key.is_ascii() {
        return Some(key.chars().filter(|&c| !is_filler(c)).map(|c| c.to_ascii_lowercase()).collect());
    }
    key.chars().flat_map(folded).filter(|&c| !is_filler(c)).map(|c| c.is_ascii().then_some(c)).collect()
}

/// Going through upper case also folds `ſ` and `ı`, as Java and .NET do.
fn folded(c: char) -> impl Iterator<Item = char> {
    let parts = DecomposingNormalizerBorrowed::new_nfkd().normalize_iter(std::iter::once(c));
    parts.flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// The last is the dot of `İ`, which Java takes for `i`.
fn is_filler(c: char) -> bool {
    matches!(c, '\0' | '_' | '-' | '\u{307}')
}

/// Normalising sorts a run of combining marks. Taking any for any other spares reading the run.
fn is_alike(a: char, b: char) -> bool {
    let is_mark = |c: char| !c.is_ascii() && CanonicalCombiningClassMapBorrowed::new().get_u8(c) != 0;
    a == b || is_mark(b) && is_mark(a)
}
