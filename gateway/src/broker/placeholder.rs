//! Makes placeholders: random, recognisable, and shaped so that an SDK takes them for the real thing.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

use crate::{Error, random};

/// Prefixes that clients check. They are public knowledge, and the only part of a secret that is ever copied.
const VENDOR_PREFIXES: [&str; 31] = [
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "sk-ant-ort01-",
    "sk-ant-admin01-",
    "sk-ant-",
    "sk-proj-",
    "sk-svcacct-",
    "sk-or-v1-",
    "sk-",
    "sk_live_",
    "sk_test_",
    "rk_live_",
    "rk_test_",
    "github_pat_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "ghr_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "xapp-",
    "npm_",
    "pypi-",
    "hf_",
    "hvs.",
    "ya29.",
    "AIza",
    "AKIA",
    "ASIA",
];
/// Tells a person who sees a placeholder what it is.
const MARK: &str = "tollkeep";
/// Enough that no other text holds a placeholder by chance.
const MIN_RANDOM_CHARACTERS: usize = 24;
/// An AWS key id is its prefix and this many capitals or digits.
const AWS_ID_CHARACTERS: usize = 16;
const MAX_CHARACTERS: usize = 256;
/// The year 2100, so that no client tries to refresh a placeholder JWT.
pub(super) const JWT_EXPIRY: u64 = 4_102_444_800;

/// A new placeholder for a secret with this value. An unknown value is empty.
pub(super) fn shaped_like(secret: &[u8]) -> Result<String, Error> {
    filled(secret, random::text)
}

/// `text` gives so many lower-case letters and digits.
pub(super) fn filled(secret: &[u8], text: impl Fn(usize) -> Result<String, Error>) -> Result<String, Error> {
    Ok(match vendor_prefix(secret) {
        Some(prefix @ ("AKIA" | "ASIA")) => format!("{prefix}{}", text(AWS_ID_CHARACTERS)?.to_uppercase()),
        Some(prefix) => {
            let room = secret.len().min(MAX_CHARACTERS).saturating_sub(prefix.len() + MARK.len());
            format!("{prefix}{MARK}{}", text(room.max(MIN_RANDOM_CHARACTERS))?)
        }
        None if secret.starts_with(b"eyJ") && secret.split(|&byte| byte == b'.').count() == 3 => {
            let claims = format!(r#"{{"iss":"{MARK}","sub":"placeholder","exp":{JWT_EXPIRY}}}"#);
            let parts = [r#"{"alg":"HS256","typ":"JWT"}"#.into(), claims, text(32)?];
            parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
        }
        None => format!("{MARK}_{}", text(32)?),
    })
}

pub(super) fn vendor_prefix(credential: &[u8]) -> Option<&'static str> {
    VENDOR_PREFIXES.into_iter().find(|prefix| credential.starts_with(prefix.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_prefix_and_length_are_kept_and_nothing_else() {
        for (prefix, rest) in [("ghp_", 36), ("github_pat_", 82), ("sk-ant-api03-", 95), ("AKIA", 16)] {
            let secret = format!("{prefix}{}", "!".repeat(rest));
            let placeholder = shaped_like(secret.as_bytes()).unwrap();
            assert!(placeholder.starts_with(prefix) && !placeholder.contains('!'), "{placeholder}");
            assert_eq!(placeholder.len(), secret.len());
            assert_ne!(placeholder, shaped_like(secret.as_bytes()).unwrap());
        }
    }

    #[test]
    fn a_jwt_stays_a_jwt() {
        let placeholder = shaped_like(b"eyJhbGciOi.eyJzdWIiOi.c2ln").unwrap();
        let parts: Vec<_> = placeholder.split('.').map(|part| URL_SAFE_NO_PAD.decode(part).unwrap()).collect();
        assert_eq!(parts.len(), 3);
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&parts[1]).unwrap()["exp"], JWT_EXPIRY);
    }
}
