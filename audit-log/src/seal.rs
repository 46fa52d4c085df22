//! What ties a record into the chain: `unmapped.attestation`, the last thing on its line.
//!
//! It has one spelling, so it is read from the line's end without parsing the rest.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const CHAIN: &[u8] = br#","attestation":{"chain_uid":""#;
const SEQUENCE: &[u8] = br#"","sequence":"#;
const PREVIOUS: &[u8] = br#","prev_fingerprint":""#;
/// The fingerprint covers every byte before this.
const FINGERPRINT: &[u8] = br#","fingerprint":""#;
const SIGNATURE: &[u8] = br#"","signature":""#;
const END: &[u8] = br#""}}}"#;
/// More than any seal, with its signature.
pub(crate) const MAX_BYTES: usize = 512;

/// `N` lower-case hexadecimal digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hex<const N: usize>([u8; N]);

pub(crate) type ChainId = Hex<16>;
/// A SHA-256 digest.
pub(crate) type Fingerprint = Hex<64>;

impl<const N: usize> Hex<N> {
    pub(crate) fn parse(digits: &[u8]) -> Option<Self> {
        let is_hex = digits.iter().fold(true, |all, digit| all & matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        digits.try_into().ok().filter(|_| is_hex).map(Self)
    }

    /// Splits it off the end of `text`.
    fn ending(text: &[u8]) -> Option<(&[u8], Self)> {
        let (rest, digits) = text.split_last_chunk::<N>()?;
        Some((rest, Self::parse(digits)?))
    }
}

impl<const N: usize> fmt::Display for Hex<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(str::from_utf8(&self.0).unwrap_or_default())
    }
}

impl<const N: usize> fmt::Debug for Hex<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<const N: usize> Serialize for Hex<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Hex<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(String::deserialize(deserializer)?.as_bytes())
            .ok_or_else(|| de::Error::custom(format_args!("expected {N} hexadecimal digits")))
    }
}

/// One record's place in a chain.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
    #[serde(rename = "chain_uid")]
    pub(crate) chain: ChainId,
    pub(crate) sequence: u64,
    pub(crate) fingerprint: Fingerprint,
}

/// What a line claims. Nothing about it has been checked.
pub(crate) struct Seal {
    pub(crate) link: Link,
}

impl Seal {
    pub(crate) fn of(line: &[u8]) -> Option<Self> {
        let rest = line.strip_suffix(END)?;
        let signed = || Hex::<128>::ending(rest)?.0.strip_suffix(SIGNATURE);
        let (rest, fingerprint) = Hex::ending(signed().unwrap_or(rest))?;
        let covered = rest.strip_suffix(FINGERPRINT)?;
        let rest = Fingerprint::ending(covered.strip_suffix(b"\"")?)?.0.strip_suffix(PREVIOUS)?;
        let (rest, digits) = rest.split_at(rest.iter().rposition(|byte| !byte.is_ascii_digit())? + 1);
        let sequence = str::from_utf8(digits).ok()?.parse().ok()?;
        let (rest, chain) = Hex::ending(rest.strip_suffix(SEQUENCE)?)?;
        rest.ends_with(CHAIN).then_some(Self { link: Link { chain, sequence, fingerprint } })
    }
}
