//! Where credentials usually travel, so that one which is not ours can be recognised.

use std::sync::Arc;

use http::{HeaderMap, HeaderName};
use tollkeep_matchers::Grant;

use super::RANGES;
use crate::{config::Network, policy::Policy, settings::Settings};

const HEADERS: [&str; 20] = [
    "api-key",
    "api-token",
    "apikey",
    "authorization",
    "dd-api-key",
    "deploy-token",
    "job-token",
    "ocp-apim-subscription-key",
    "private-token",
    "x-access-token",
    "x-amz-s3session-token",
    "x-amz-security-token",
    "x-api-key",
    "x-api-token",
    "x-auth-key",
    "x-auth-token",
    "x-authorization",
    "x-functions-key",
    "x-goog-api-key",
    "x-vault-token",
];

const QUERY_KEYS: [&str; 21] = [
    "access-token",
    "api-key",
    "api-token",
    "apikey",
    "auth-token",
    "awsaccesskeyid",
    "client-secret",
    "googleaccessid",
    "job-token",
    "key-pair-id",
    "oauth-token",
    "private-token",
    "sig",
    "signature",
    "subscription-key",
    "token",
    "x-amz-credential",
    "x-amz-security-token",
    "x-amz-signature",
    "x-goog-credential",
    "x-goog-signature",
];

/// Trailers arrive after the decision, and some servers merge them into the headers. So those that could choose an
/// account, or change the decision, are dropped. This holds no policy, which would keep its leases alive.
pub(crate) struct TrailerRules {
    settings: Arc<Settings>,
    grant: Arc<Grant>,
    bounds: Vec<Arc<Grant>>,
}

impl TrailerRules {
    pub(crate) fn of(policy: &Policy) -> Self {
        let bounds = policy.bounds.iter().map(|bound| bound.grant.clone()).collect();
        Self { settings: policy.settings.clone(), grant: policy.grant.clone(), bounds }
    }

    pub(crate) fn strip(&self, trailers: &mut HeaderMap) {
        let Self { settings, grant, bounds } = self;
        let is_barred = |name: &&HeaderName| {
            let slots = settings.secrets.iter().flat_map(|secret| secret.slot_headers());
            let mut known = slots.chain(&RANGES).map(HeaderName::as_str).chain(["cookie"]);
            is_credential_header(name, &settings.network)
                || known.any(|known| same_name(known, name.as_str().as_bytes()))
                || bounds.iter().chain([grant]).any(|grant| grant.bars_trailer(name))
        };
        for name in trailers.keys().filter(is_barred).cloned().collect::<Vec<_>>() {
            trailers.remove(name);
        }
    }
}

pub(crate) fn is_credential_header(name: &HeaderName, network: &Network) -> bool {
    let mut known = HEADERS.into_iter().chain(network.credential_headers.iter().map(HeaderName::as_str));
    let name = name.as_str().as_bytes();
    known.any(|known| same_name(known, name))
}

/// `key` and `value` are decoded.
pub(crate) fn is_credential_parameter(key: &[u8], value: &[u8], network: &Network) -> bool {
    let mut known = QUERY_KEYS.into_iter().chain(network.credential_query_keys.iter().map(String::as_str));
    // `key` is too common a word to refuse outright.
    let is_google_key = key.eq_ignore_ascii_case(b"key") && value.starts_with(b"AIza");
    is_google_key || known.any(|known| same_name(known, key))
}

/// Whether some server would read the two names as one. Many fold case and separators, and drop a `[]` suffix.
pub(super) fn same_name(known: &str, name: &[u8]) -> bool {
    let fold = |byte: &u8| if matches!(byte, b'_' | b'.' | b' ') { b'-' } else { byte.to_ascii_lowercase() };
    name.split_at_checked(known.len()).is_some_and(|(stem, suffix)| {
        matches!(suffix, [] | [b'[', ..]) && known.as_bytes().iter().map(fold).eq(stem.iter().map(fold))
    })
}
