//! The mark that every real secret of the tests holds, and a search for it in each encoding.
//!
//! The mark is letters and digits, so whatever an encoder does to the rest of a secret, the mark takes one of a few forms.

use std::sync::LazyLock;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};

const CANARY: &str = "Canary7Qm";
/// No form is shorter than the mark, so each occurrence covers one of the pairs of bytes that start this far apart.
const STRIDE: usize = CANARY.len() - 1;
/// The length of the longest form, which spells each byte as `\u0043`.
pub(crate) const LONGEST: usize = CANARY.len() * 6;

static SEARCH: LazyLock<Search> = LazyLock::new(Search::new);

struct Search {
    forms: Vec<Form>,
    /// For each pair of bytes, a bit for each offset below [`STRIDE`] at which some form has it.
    offsets: Vec<u8>,
}

/// An encoding's name, and the mark in it.
type Form = (&'static str, String);

/// Where the mark is in `bytes`, in either letter case, and in which encoding.
///
/// Hundreds of megabytes pass through this unoptimised, so it makes one pass, and skips most of the bytes.
pub(crate) fn find(bytes: &[u8]) -> Option<(usize, &'static str)> {
    let (table, length) = (SEARCH.offsets.as_slice(), bytes.len());
    let mut at = 0;
    while at + 1 < length {
        let offsets = table[pair(bytes[at], bytes[at + 1])];
        if offsets != 0 {
            for offset in (0..STRIDE.min(at + 1)).filter(|offset| offsets & (1_u8 << *offset) != 0) {
                if let Some(encoding) = encoding_at_start(&bytes[at - offset..]) {
                    return Some((at - offset, encoding));
                }
            }
        }
        at += STRIDE;
    }
    None
}

fn encoding_at_start(bytes: &[u8]) -> Option<&'static str> {
    let starts = |text: &str| bytes.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text.as_bytes()));
    SEARCH.forms.iter().find(|(_, text)| starts(text)).map(|(encoding, _)| *encoding)
}

impl Search {
    fn new() -> Self {
        let (forms, mut offsets) = (forms(), vec![0_u8; 1 << 16]);
        let cases = |byte: u8| [byte.to_ascii_lowercase(), byte.to_ascii_uppercase()];
        for (_, text) in &forms {
            assert!((CANARY.len()..=LONGEST).contains(&text.len()), "{text} would be missed");
            for (offset, bytes) in text.as_bytes().windows(2).take(STRIDE).enumerate() {
                for first in cases(bytes[0]) {
                    for second in cases(bytes[1]) {
                        offsets[pair(first, second)] |= 1_u8 << offset;
                    }
                }
            }
        }
        Self { forms, offsets }
    }
}

fn pair(first: u8, second: u8) -> usize {
    first as usize * 256 + second as usize
}

fn forms() -> Vec<Form> {
    let hex = |before: &str, between: &str| {
        CANARY.bytes().map(|byte| format!("{before}{byte:02x}")).collect::<Vec<_>>().join(between)
    };
    let decimal = |between: &str| CANARY.bytes().map(|byte| byte.to_string()).collect::<Vec<_>>().join(between);
    let mut forms: Vec<Form> = vec![
        ("plain text", CANARY.to_owned()),
        ("percent escapes", hex("%", "")),
        ("JSON escapes", hex("\\u00", "")),
        ("hex", hex("", "")),
        ("hex", hex("", " ")),
        ("a list of bytes", decimal(",")),
        ("a list of bytes", decimal(", ")),
    ];
    for before in 0..3_usize {
        let shifted = format!("{}{CANARY}", " ".repeat(before));
        for coded in [STANDARD_NO_PAD.encode(&shifted), URL_SAFE_NO_PAD.encode(&shifted)] {
            // The characters at each end that share bits with a neighbour are left out.
            forms.push(("base64", coded[(before * 8).div_ceil(6)..shifted.len() * 8 / 6].to_owned()));
        }
    }
    forms.dedup();
    forms
}
