//! `oauth2:`, the client credentials grant and the request that it shares with the refresh grant (RFC 6749).

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{RequestBuilder, header::ACCEPT};

use super::{Endpoint, Identifier, read_text, refresh::Refresher, reply::Reply};
use crate::{Context, FetchError, Fetching, Location, Source};

/// Basic credentials are form-encoded first (section 2.3.1). Escaping no more than is needed suits the services that
/// forget to decode them.
const BASIC_ESCAPES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// An OAuth2 client, and what its tokens may do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OAuth2 {
    /// The token endpoint.
    pub token_url: Endpoint,
    /// The client.
    pub client_id: Identifier,
    /// A public client has none.
    pub client_secret: Option<Location>,
    /// How the client's secret is sent.
    pub client_auth: ClientAuth,
    /// Without one, the client asks for tokens in its own name.
    pub refresh_token: Option<Location>,
    /// The scopes to ask for. With none, the service chooses.
    pub scopes: Vec<String>,
    /// The API that tokens are for, if the service wants to be told.
    pub audience: Option<String>,
}

/// How an OAuth2 client presents its secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ClientAuth {
    /// In an Authorization header.
    Basic,
    /// In the form.
    Body,
}

impl OAuth2 {
    pub(super) fn open(self, context: Arc<Context>) -> Box<dyn Source> {
        match self.refresh_token.clone() {
            Some(original) => Box::new(Refresher::new(self, original, context)),
            None => Box::new(ClientCredentials { terms: self, context }),
        }
    }

    /// A request for a token, with the parameters of its `grant`.
    pub(super) async fn request(
        &self,
        grant: &[(&str, &str)],
        context: &Context,
    ) -> Result<RequestBuilder, FetchError> {
        let id = self.client_id.read("client_id", context).await?;
        let secret = match &self.client_secret {
            Some(location) => Some(read_text("client_secret", location, context).await?),
            None => None,
        };
        let scope = self.scopes.join(" ");
        let mut form = grant.to_vec();
        form.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        form.extend(self.audience.as_deref().map(|audience| ("audience", audience)));
        let mut request = context.http()?.post(self.token_url.url()).header(ACCEPT, "application/json");
        match (&secret, self.client_auth) {
            (Some(secret), ClientAuth::Basic) => {
                let [id, secret] = [&id, secret].map(|part| utf8_percent_encode(part.text(), BASIC_ESCAPES));
                request = request.basic_auth(id, Some(secret));
            }
            (Some(secret), ClientAuth::Body) => {
                form.extend([("client_id", id.text()), ("client_secret", secret.text())])
            }
            (None, _) => form.push(("client_id", id.text())),
        }
        Ok(request.form(&form))
    }
}

struct ClientCredentials {
    terms: OAuth2,
    context: Arc<Context>,
}

impl Source for ClientCredentials {
    fn fetch(&self) -> Fetching<'_> {
        Box::pin(async {
            let request = self.terms.request(&[("grant_type", "client_credentials")], &self.context).await?;
            Reply::to(request).await?.issued()?.fetched()
        })
    }
}
