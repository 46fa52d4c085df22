//! The parts of a call. Whatever is wrong with one becomes a refusal that names it.

use std::{str::FromStr, sync::Arc, time::Duration};

use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use http::request::Parts;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::{DeserializeOwned, IntoDeserializer};
use tokio::time::timeout;

use crate::{
    refusal::{Code, Refusal, invalid},
    registry::{Handle, Registry},
};

/// Some 30,000 rules.
const MAX_BODY_BYTES: usize = 4 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);
/// The entries of one page.
const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

/// A JSON object, whatever its `Content-Type`. No body at all is the empty one.
pub(super) struct Body<T>(pub(super) T);

/// The query, from which each parameter is taken once.
pub(super) struct Parameters(Vec<(String, String)>);

impl<T: DeserializeOwned> FromRequest<Arc<Registry>> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, registry: &Arc<Registry>) -> Result<Self, Refusal> {
        let body = match timeout(BODY_TIME, Limited::new(request.into_body(), MAX_BODY_BYTES).collect()).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                return Err(Code::TooLarge.at("body", "The body is over 4 MiB. Use wildcards or presets in the grant."));
            }
            Ok(Err(_)) => return Err(Code::Invalid.at("body", "The body was cut short. Send all of it.")),
            Err(_) => return Err(Code::TooSlow.at("body", "The body took over 30 s. Send it at once.")),
        };
        registry.check_token()?;
        let text = match body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&body).trim_ascii_end() {
            [] => b"{}",
            text if text.trim_ascii_start().starts_with(b"{") => text,
            _ => return Err(Code::Invalid.at("body", "The body is not a JSON object. Send one.")),
        };
        let mut json = serde_json::Deserializer::from_slice(text);
        let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
            let (path, message) = (error.path().to_string(), error.inner().to_string());
            let rest = ["missing field `", "duplicate field `"].iter().find_map(|start| message.strip_prefix(start));
            let named = rest.and_then(|rest| rest.split('`').next()).filter(|_| path == ".");
            let field = named.unwrap_or(match path.split(['.', '[']).next() {
                Some("" | "?") => "body",
                Some("grant") => "grant",
                _ => &path,
            });
            invalid(field, &message)
        })?;
        json.end().map(|()| Self(value)).map_err(|error| invalid("body", &error.to_string()))
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Parameters {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        Query::try_from_uri(&parts.uri)
            .map(|Query(pairs)| Self(pairs))
            .map_err(|error| invalid("query", &error.body_text()))
    }
}

/// The sandbox that the path names, with `?tenant=`.
impl<S: Send + Sync> FromRequestParts<S> for Handle {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let key =
            Path::from_request_parts(parts, state).await.map_err(|error| invalid("sandbox", &error.body_text()))?;
        let mut parameters = Parameters::from_request_parts(parts, state).await?;
        let tenant = parameters.one("tenant")?;
        parameters.finish().map(|()| Self { key: key.0, tenant })
    }
}

impl Parameters {
    pub(super) fn all(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |(key, _)| key == name).map(|(_, value)| value).collect()
    }

    pub(super) fn one(&mut self, name: &str) -> Result<Option<String>, Refusal> {
        let mut values = self.all(name);
        if values.len() > 1 { Err(invalid(name, "it is given twice")) } else { Ok(values.pop()) }
    }

    /// One of the names of an enum's variants.
    pub(super) fn word<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        let word = self.one(name)?.map(|text| T::deserialize(text.into_deserializer())).transpose();
        word.map_err(|error: serde::de::value::Error| invalid(name, &error.to_string()))
    }

    pub(super) fn parsed<T: FromStr>(&mut self, name: &str, remedy: &str) -> Result<Option<T>, Refusal> {
        self.one(name)?.map(|text| text.parse().map_err(|_| invalid(name, remedy))).transpose()
    }

    pub(super) fn limit(&mut self) -> Result<usize, Refusal> {
        let remedy = "give a number from 1 to 1000";
        let most = self.parsed("limit", remedy)?.unwrap_or(DEFAULT_LIMIT);
        if (1..=MAX_LIMIT).contains(&most) { Ok(most) } else { Err(invalid("limit", remedy)) }
    }

    /// A misspelt filter must not list everything.
    pub(super) fn finish(self) -> Result<(), Refusal> {
        self.0.first().map_or(Ok(()), |(name, _)| Err(invalid(name, "this call has no such parameter")))
    }
}
