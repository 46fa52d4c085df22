//! Replaces the signature in a request's head. There is no I/O here.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{
        self, PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation,
        SigningInstructions, SigningSettings, UriPathNormalizationMode,
    },
    sign::v4,
};
use bytes::Bytes;
use http::{HeaderName, HeaderValue, Uri, request::Parts};
use percent_encoding::{percent_decode_str, percent_encode};
use tollkeep_matchers::Flaw;
use tollkeep_vault_adapters::{AwsKeys, Value};
use zeroize::Zeroizing;

use super::{Chunks, Payload, is_signature_parameter, payload};
use crate::broker::{QUERY_ESCAPES, secret::expose};

/// What belonged to the client's signature, or could choose another account.
const STRIPPED: [&str; 4] = ["authorization", "x-amz-date", "x-amz-s3session-token", "x-amz-security-token"];
/// The starts of the names that are signed: all that tell AWS what to do, and none that a proxy may rewrite.
const SIGNED: [&str; 7] = ["content-encoding", "content-md5", "content-type", "host", "if-", "range", "x-amz"];
/// Our own presigned request leaves at once, so this only allows for a slow clock.
const PRESIGNED_FOR: Duration = Duration::from_mins(5);
/// Twice what S3 takes. The signer escapes a target again, and the result must still be a URI.
const MAX_TARGET_BYTES: usize = 16 * 1024;

const TOO_LONG: Flaw =
    Flaw { cause: "its target is too long to sign", remedy: "Keep the path and query within 16 KiB." };
const NOT_TEXT: Flaw =
    Flaw { cause: "a part of it that must be signed is not text", remedy: "Send its headers in UTF-8." };

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub(super) service: &'a str,
    pub(super) region: &'a str,
    pub(super) is_s3: bool,
}

pub(super) fn credentials(value: &Value) -> Option<Credentials> {
    let text = |value| str::from_utf8(expose(value).trim_ascii()).ok().filter(|text| text.is_ascii());
    let token = match value.part(AwsKeys::SESSION_TOKEN) {
        Some(token) => Some(text(token)?.into()),
        None => None,
    };
    Some(Credentials::new(text(value.part(AwsKeys::KEY_ID)?)?, text(value)?, token, None, "tollkeep"))
}

pub(super) fn sign(
    head: &mut Parts,
    payload: &Payload,
    keys: &Credentials,
    scope: Scope<'_>,
    is_presigned: bool,
    now: SystemTime,
) -> Result<Option<Chunks>, Flaw> {
    for name in STRIPPED {
        head.headers.remove(name);
    }
    let path = if scope.is_s3 { escaped_like_s3(head.uri.path()) } else { head.uri.path().into() };
    let query = without_signature(head.uri.query().unwrap_or_default());
    // S3 signs the key, in which an escaped slash is a slash.
    let signed_path = if scope.is_s3 { path.replace("%2F", "/") } else { path.clone() };
    if path.len() + query.len() > MAX_TARGET_BYTES {
        return Err(TOO_LONG);
    }

    let mut settings = SigningSettings::default();
    if scope.is_s3 {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    }
    if is_presigned {
        (settings.signature_location, settings.expires_in) = (SignatureLocation::QueryParams, Some(PRESIGNED_FOR));
    } else if head.headers.remove(payload::HEADER).is_some() || scope.is_s3 {
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    let identity = keys.clone().into();
    let terms = v4::SigningParams::builder().identity(&identity).name(scope.service).region(scope.region);
    let terms = terms.time(now).settings(settings).build().map_err(|_| NOT_TEXT)?.into();

    let signed = head.headers.iter().filter(|(name, _)| SIGNED.iter().any(|start| name.as_str().starts_with(start)));
    let signed = signed.map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
    let signed = signed.collect::<Option<Vec<_>>>().ok_or(NOT_TEXT)?;
    let body = SignableBody::Precomputed(payload.as_str().into());
    let request = SignableRequest::new(head.method.as_str(), target(&signed_path, &query), signed.into_iter(), body);
    let output = request.and_then(|request| http_request::sign(request, &terms)).map_err(|_| NOT_TEXT)?;
    let (instructions, signature) = output.into_parts();
    apply(&instructions, head, &path, query).ok_or(NOT_TEXT)?;

    let &Payload::SignedChunks { has_trailer } = payload else { return Ok(None) };
    let date = head.headers.get("x-amz-date").and_then(|date| date.to_str().ok()).ok_or(NOT_TEXT)?;
    let key = v4::generate_signing_key(keys.secret_access_key(), now, scope.region, scope.service);
    Ok(Some(Chunks::new(key.as_ref(), date, scope, signature, has_trailer)))
}

fn apply(instructions: &SigningInstructions, head: &mut Parts, path: &str, query: String) -> Option<()> {
    for (name, value) in instructions.headers() {
        let mut value = HeaderValue::from_maybe_shared(Bytes::from_owner(Zeroizing::new(value.to_owned()))).ok()?;
        value.set_sensitive(true);
        head.headers.insert(HeaderName::try_from(name).ok()?, value);
    }
    let mut query = Zeroizing::new(query);
    for (key, value) in instructions.params() {
        let separator = if query.is_empty() { "" } else { "&" };
        query.extend([separator, key, "="].into_iter().chain(percent_encode(value.as_bytes(), QUERY_ESCAPES)));
    }
    head.uri = Uri::from_maybe_shared(Bytes::from_owner(Zeroizing::new(target(path, &query)))).ok()?;
    Some(())
}

/// The same key in the one spelling that S3 signs. It also keeps S3 from reading a `+` as a blank.
fn escaped_like_s3(path: &str) -> String {
    let escape = |segment| percent_encode(&percent_decode_str(segment).collect::<Vec<_>>(), QUERY_ESCAPES).to_string();
    path.split('/').map(escape).collect::<Vec<_>>().join("/")
}

fn without_signature(query: &str) -> String {
    let is_presigned = query.split('&').any(|pair| pair.starts_with("X-Amz-Credential="));
    query.split('&').filter(|pair| !(is_presigned && is_signature_parameter(pair))).collect::<Vec<_>>().join("&")
}

fn target(path: &str, query: &str) -> String {
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}
