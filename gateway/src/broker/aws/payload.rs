//! What a signature says about the body.

use http::HeaderMap;
use tollkeep_matchers::{Denial, Flaw};

use crate::hash::sha256_hex;

pub(super) const HEADER: &str = "x-amz-content-sha256";
/// A SHA-256 digest or a signature, in hexadecimal.
pub(super) const HEX_BYTES: usize = 64;

const UNKNOWN: Flaw = Flaw {
    cause: "its x-amz-content-sha256 is neither a digest nor a form of payload that can be signed",
    remedy: "Send the body's SHA-256 in lower-case hexadecimal, or UNSIGNED-PAYLOAD.",
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Payload {
    /// The upstream compares it with the body.
    Digest(String),
    Unsigned,
    UnsignedChunks,
    SignedChunks {
        has_trailer: bool,
    },
}

impl Payload {
    pub(crate) fn of(body: &[u8]) -> Self {
        Self::Digest(sha256_hex(body))
    }

    pub(super) fn declared(headers: &HeaderMap) -> Result<Option<Self>, Denial> {
        let mut values = headers.get_all(HEADER).iter();
        let Some(value) = values.next() else { return Ok(None) };
        let text = value.to_str().ok().filter(|_| values.next().is_none()).unwrap_or_default();
        if text.len() == HEX_BYTES && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
            return Ok(Some(Self::Digest(text.into())));
        }
        let signed = [false, true].map(|has_trailer| Self::SignedChunks { has_trailer });
        let mut forms = [Self::Unsigned, Self::UnsignedChunks].into_iter().chain(signed);
        forms.find(|form| form.as_str() == text).map(Some).ok_or(Denial::Ambiguous(UNKNOWN))
    }

    pub(super) fn as_str(&self) -> &str {
        match self {
            Self::Digest(digest) => digest,
            Self::Unsigned => "UNSIGNED-PAYLOAD",
            Self::UnsignedChunks => "STREAMING-UNSIGNED-PAYLOAD-TRAILER",
            Self::SignedChunks { has_trailer: false } => "STREAMING-AWS4-HMAC-SHA256-PAYLOAD",
            Self::SignedChunks { has_trailer: true } => "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER",
        }
    }
}
