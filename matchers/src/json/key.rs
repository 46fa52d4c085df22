//! Keys that differ, and that some server reads as one.
//!
//! Go and .NET ignore letter case, by Unicode's rules. C drops a NUL, or stops at it. Protobuf's JSON takes both
//! `max_tokens` and `maxTokens`. Some frameworks normalise text first.

use icu_normalizer::ComposingNormalizerBorrowed;

use crate::text::fold_case;

/// Folding takes a key apart, so a huge one is first cut to what could still match: a tested key is far shorter.
const MAX_FOLDED_CHARACTERS: usize = 1024;

pub(super) fn looks_like(key: &str, tested: &str) -> bool {
    same_letters(key, tested) || key.split_once('\0').is_some_and(|(start, _)| same_letters(start, tested))
}

fn same_letters(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        letters(a).map(|c| c.to_ascii_lowercase()).eq(letters(b).map(|c| c.to_ascii_lowercase()))
    } else {
        folded(a) == folded(b)
    }
}

fn letters(key: &str) -> impl Iterator<Item = char> {
    key.chars().filter(|c| !matches!(c, '\0' | '_' | '-'))
}

fn folded(key: &str) -> Vec<u8> {
    let kept = letters(key).take(MAX_FOLDED_CHARACTERS);
    let normal: String = ComposingNormalizerBorrowed::new_nfkc().normalize_iter(kept).collect();
    let mut folded = Vec::new();
    fold_case(letters(&normal).collect::<String>().as_bytes(), &mut folded);
    folded
}
