//! `gcp:`, which trades a JWT signed with a Google service account's key for an access token (RFC 7523).

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::{Endpoint, Hidden, jwt, read_text, refused, reply::Reply};
use crate::{Context, FetchError, Fetched, Fetching, Location, Source};

const DEFAULT_TOKEN_URI: &str = "https://oauth2.googleapis.com/token";
const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";

/// A Google service account, and what its tokens may do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ServiceAccount {
    /// Its JSON key file.
    pub key: Location,
    /// The scopes to ask for.
    pub scopes: Vec<String>,
    /// The user to act as, by domain-wide delegation.
    pub subject: Option<String>,
}

#[derive(Deserialize)]
struct KeyFile {
    client_email: String,
    private_key: Hidden,
    private_key_id: Option<String>,
    token_uri: Option<String>,
}

pub(super) struct Tokens {
    pub(super) terms: ServiceAccount,
    pub(super) context: Arc<Context>,
}

impl Source for Tokens {
    fn fetch(&self) -> Fetching<'_> {
        Box::pin(self.mint())
    }
}

impl Tokens {
    async fn mint(&self) -> Result<Fetched, FetchError> {
        let ServiceAccount { key, scopes, subject } = &self.terms;
        let key: KeyFile = serde_json::from_str(read_text("key", key, &self.context).await?.text()).map_err(|_| {
            refused("its `key` is not a service account's JSON key, with `client_email` and `private_key`")
        })?;
        let uri = key.token_uri.as_deref().unwrap_or(DEFAULT_TOKEN_URI);
        let endpoint: Endpoint =
            uri.parse().map_err(|bad| refused(format!("its key's `token_uri` cannot be used: {bad}")))?;
        let claims =
            [("iss", key.client_email.as_str()), ("aud", audience(&endpoint, uri)), ("scope", &scopes.join(" "))]
                .into_iter()
                .chain(subject.as_deref().map(|subject| ("sub", subject)))
                .map(|(name, value)| (name, json!(value)))
                .collect();
        let assertion = jwt::sign(&key.private_key, key.private_key_id.as_deref(), claims)?;
        let form = [("grant_type", GRANT_TYPE), ("assertion", assertion.text())];
        Reply::to(self.context.http()?.post(endpoint.url()).form(&form)).await?.issued()?.fetched()
    }
}

/// Google's own library names the usual endpoint even where it calls another, such as a private one.
fn audience<'a>(endpoint: &Endpoint, uri: &'a str) -> &'a str {
    if endpoint.host().ends_with(".googleapis.com") { DEFAULT_TOKEN_URI } else { uri }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn googles_other_endpoints_have_its_usual_audience() {
        let of = |uri: &'static str| audience(&uri.parse::<Endpoint>().unwrap(), uri);
        assert_eq!(of("https://oauth2-corp.p.googleapis.com/token"), DEFAULT_TOKEN_URI);
        assert_eq!(of("https://id.test/token"), "https://id.test/token");
    }
}
