//! A secret's bytes: checked once, never printed, zeroed on drop.

use secrecy::{ExposeSecret, SecretSlice};

use crate::FetchError;

/// A secret that is safe to put in a header and long enough to mask.
#[derive(Debug)]
pub struct Value {
    bytes: SecretSlice<u8>,
    /// The other parts of a credential that has several, by name.
    parts: Vec<(&'static str, Value)>,
}

impl Value {
    /// Anything shorter would match ordinary text in replies.
    pub(crate) const MIN_BYTES: usize = 8;
    /// Well above the largest tokens in use, which are JWTs of a few kilobytes.
    pub(crate) const MAX_BYTES: usize = 16 * 1024;

    /// Checks and copies `bytes`.
    pub fn new(bytes: &[u8]) -> Result<Self, FetchError> {
        if bytes.len() > Self::MAX_BYTES {
            Err(FetchError::TooLong)
        } else if bytes.iter().any(u8::is_ascii_control) {
            Err(FetchError::ControlCharacter)
        } else if bytes.trim_ascii().len() < Self::MIN_BYTES {
            Err(FetchError::TooShort)
        } else {
            Ok(Self { bytes: bytes.to_vec().into(), parts: Vec::new() })
        }
    }

    /// Adds a part that goes with this one, such as a session token. Replies are scanned for it too.
    pub fn with_part(mut self, name: &'static str, part: Self) -> Self {
        self.parts.push((name, part));
        self
    }

    /// One of the other parts.
    pub fn part(&self, name: &str) -> Option<&Self> {
        self.parts.iter().find(|(own, _)| *own == name).map(|(_, part)| part)
    }

    pub(crate) fn with_its_parts(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.parts.iter().map(|(_, part)| part))
    }

    pub(crate) fn copy(&self) -> Self {
        let parts = self.parts.iter().map(|(name, part)| (*name, part.copy())).collect();
        Self { bytes: self.bytes().to_vec().into(), parts }
    }

    pub(crate) fn same_as(&self, other: &Self) -> bool {
        self.with_its_parts().map(Self::bytes).eq(other.with_its_parts().map(Self::bytes))
    }

    #[expect(clippy::disallowed_methods, reason = "this type is the secret's container")]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.bytes.expose_secret()
    }
}

impl ExposeSecret<[u8]> for Value {
    fn expose_secret(&self) -> &[u8] {
        self.bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unusable_values_are_refused() {
        let long = vec![b'a'; Value::MAX_BYTES + 1];
        for (bytes, error) in [
            (&b"seven77"[..], FetchError::TooShort),
            (b"  short  ", FetchError::TooShort),
            (b"first line\nsecond", FetchError::ControlCharacter),
            (b"carriage\rreturn", FetchError::ControlCharacter),
            (b"nul\0in the middle", FetchError::ControlCharacter),
            (&long, FetchError::TooLong),
        ] {
            assert_eq!(Value::new(bytes).unwrap_err(), error);
        }
        assert!(Value::new(b"eight888").is_ok());
    }

    #[test]
    fn a2_debug_output_shows_no_byte() {
        let shown = format!("{:?}", Value::new(b"zzzzzzzzzzzz").unwrap());
        assert!(!shown.contains("zzz") && !shown.contains("122"), "{shown}");
    }
}
