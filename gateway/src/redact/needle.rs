//! The forms that one secret takes in a reply, and how to recognise each.
//!
//! A needle is found by a short anchor and then compared a block at a time, so that the time a scan takes says nothing
//! about how many further bytes of a guess were right.

use std::ops::Range;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};
use zeroize::Zeroizing;

/// The most that aho-corasick's vector search looks at.
const ANCHOR_BYTES: usize = 4;
/// Too many bytes to guess at once.
const BLOCK_BYTES: usize = 16;

/// How an occurrence begins.
pub(super) type Anchor = [u8; ANCHOR_BYTES];

/// One form of a secret. It may be percent-encoded or JSON-escaped on top.
pub(super) struct Needle {
    bytes: Zeroizing<Vec<u8>>,
    /// Whether an encoder might escape letters and digits too.
    plain_text: bool,
    /// In base64, whether the character before, and the one after, hold some of the secret's bits.
    shares: (bool, bool),
    readings: Vec<Reading>,
}

/// Which escapes to undo.
#[derive(Clone, Copy)]
struct Reading {
    percent: bool,
    json: bool,
    plus_is_space: bool,
    /// The needle spells what is beyond ASCII in JSON's escapes, so those stay.
    only_ascii: bool,
}

impl Needle {
    pub(super) fn all_for(secret: &[u8]) -> Vec<Self> {
        let mut needles = vec![Self { plain_text: true, ..Self::new(secret.to_vec()) }];
        for digits in [b"0123456789abcdef", b"0123456789ABCDEF"] {
            needles.push(Self::new(secret.iter().flat_map(|&byte| hex(byte, digits)).collect()));
            needles.extend(json_ascii(secret, digits).map(Self::with_wide_escapes));
        }
        for offset in 0..3 {
            let shifted = Zeroizing::new([&vec![0; offset], secret].concat());
            let (first_bit, end_bit) = (offset * 8, shifted.len() * 8);
            for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
                let coded = Zeroizing::new(alphabet.encode(&shifted));
                let whole = coded.as_bytes().get(first_bit.div_ceil(6)..end_bit / 6).unwrap_or_default();
                needles.push(Self { shares: (first_bit % 6 != 0, end_bit % 6 != 0), ..Self::new(whole.to_vec()) });
            }
        }
        needles.dedup_by(|a, b| a.bytes == b.bytes);
        needles
    }

    fn new(bytes: Vec<u8>) -> Self {
        // Undoing an escape would misread a needle that holds the escape's own character, so both readings are tried.
        let options = |escape: u8| [true, false].into_iter().take(if bytes.contains(&escape) { 2 } else { 1 });
        let mut readings = Vec::new();
        for percent in options(b'%') {
            for json in options(b'\\') {
                let reading = |literal: bool| Reading { percent, json, plus_is_space: !literal, only_ascii: false };
                readings.extend(options(b' ').map(reading));
            }
        }
        Self { bytes: Zeroizing::new(bytes), plain_text: false, shares: (false, false), readings }
    }

    fn with_wide_escapes(bytes: Vec<u8>) -> Self {
        let mut needle = Self::new(bytes);
        needle.readings.iter_mut().for_each(|reading| reading.only_ascii = true);
        needle
    }

    /// No occurrence is shorter.
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Every way in which an occurrence can begin.
    pub(super) fn anchors(&self) -> Vec<Vec<u8>> {
        let mut anchors = vec![Vec::new()];
        for &byte in self.bytes.iter().take(ANCHOR_BYTES) {
            let spellings = self.spellings(byte);
            let longer = anchors.iter().flat_map(|start: &Vec<u8>| {
                spellings.iter().map(move |next| start.iter().chain(next).copied().take(ANCHOR_BYTES).collect())
            });
            anchors = longer.collect();
            anchors.sort();
            anchors.dedup();
        }
        anchors
    }

    fn spellings(&self, byte: u8) -> Vec<Vec<u8>> {
        let mut spellings = vec![vec![byte]];
        if self.plain_text || !byte.is_ascii_alphanumeric() {
            spellings.extend([format!("%{byte:02x}"), format!("%{byte:02X}"), "\\u00".into()].map(String::into_bytes));
        }
        match byte {
            b'/' | b'"' | b'\\' => spellings.push(vec![b'\\', byte]),
            b' ' => spellings.push(vec![b'+']),
            _ => {}
        }
        spellings
    }

    /// The part of `text` to mask, if this needle starts at `start`.
    pub(super) fn occurrence(&self, text: &[u8], start: usize) -> Option<Range<usize>> {
        let rest = text.get(start..)?;
        let end = start + self.readings.iter().filter_map(|&reading| self.spelled_length(rest, reading)).max()?;
        let is_base64 = |at: Option<usize>| {
            at.and_then(|at| text.get(at)).is_some_and(|byte| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte))
        };
        let before = self.shares.0 && is_base64(start.checked_sub(1));
        let after = self.shares.1 && is_base64(Some(end));
        Some(start - usize::from(before)..end + usize::from(after))
    }

    fn spelled_length(&self, text: &[u8], reading: Reading) -> Option<usize> {
        let mut rest = text;
        let mut unread = self.bytes.as_slice();
        while !unread.is_empty() {
            // A short last block could be guessed, so it joins the one before.
            let size = if unread.len() < 2 * BLOCK_BYTES { unread.len() } else { BLOCK_BYTES };
            let (block, after) = unread.split_at(size);
            let mut difference = 0;
            for expected in block {
                let (byte, tail) = reading.next(rest)?;
                difference |= byte ^ expected;
                rest = tail;
            }
            if difference != 0 {
                return None;
            }
            unread = after;
        }
        Some(text.len() - rest.len())
    }

    /// Whether `name`, which lost its letter case on the way, holds this needle.
    pub(super) fn is_in_name(&self, name: &[u8]) -> bool {
        name.windows(self.bytes.len()).any(|window| window.eq_ignore_ascii_case(&self.bytes))
    }
}

impl Reading {
    fn next(self, text: &[u8]) -> Option<(u8, &[u8])> {
        let escaped = match text {
            [b'%', high, low, rest @ ..] if self.percent => unhex(*high, *low).zip(Some(rest)),
            [b'\\', b'u', b'0', b'0', high, low, rest @ ..] if self.json => {
                unhex(*high, *low).filter(|byte| byte.is_ascii() || !self.only_ascii).zip(Some(rest))
            }
            [b'\\', byte @ (b'/' | b'"' | b'\\'), rest @ ..] if self.json => Some((*byte, rest)),
            [b'+', rest @ ..] if self.plus_is_space => Some((b' ', rest)),
            _ => None,
        };
        escaped.or_else(|| text.split_first().map(|(byte, rest)| (*byte, rest)))
    }
}

/// A secret with its characters outside ASCII as JSON's escapes, if it has any. Encoders differ in which others they escape.
fn json_ascii(secret: &[u8], digits: &[u8; 16]) -> Option<Vec<u8>> {
    let text = str::from_utf8(secret).ok().filter(|text| !text.is_ascii())?;
    let mut spelled = Vec::with_capacity(text.len() * 6);
    for [high, low] in text.encode_utf16().map(u16::to_be_bytes) {
        match (high, low) {
            (0, ..0x80) => spelled.push(low),
            _ => spelled.extend([*b"\\u", hex(high, digits), hex(low, digits)].concat()),
        }
    }
    Some(spelled)
}

fn hex(byte: u8, digits: &[u8; 16]) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|half| digits.get(usize::from(half)).copied().unwrap_or_default())
}

fn unhex(high: u8, low: u8) -> Option<u8> {
    u8::try_from(char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?).ok()
}
