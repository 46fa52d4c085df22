//! Placeholders for tokens that clients look inside.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use serde_json::{Map, Value};

use crate::{
    Error,
    broker::placeholder::{self, JWT_EXPIRY},
    config::{Part, Role},
    random,
};

/// A JWT's placeholder ends when a captured token does. A login's stands for all its later tokens too, and never ends.
/// An ID token's keeps the claims, which exist to tell the client who is logged in, and prove nothing unsigned.
pub(in crate::broker) fn shaped_like(token: &[u8], role: &Role) -> Result<String, Error> {
    let (part, expires) = match role {
        Role::Plain => return placeholder::shaped_like(token),
        Role::Login(_, part) => (*part, None),
        Role::Captured(captured) => (captured.part, captured.expires),
    };
    let Some(mut claims) = claims(token) else { return placeholder::shaped_like(token) };
    if part != Part::Id {
        claims = Map::from_iter([("iss".into(), "tollkeep".into()), ("sub".into(), "placeholder".into())]);
    }
    let end = expires.and_then(|end| end.duration_since(UNIX_EPOCH).ok()).map_or(JWT_EXPIRY, |end| end.as_secs());
    claims.insert("exp".into(), end.into());
    let parts = [r#"{"alg":"HS256","typ":"JWT"}"#.into(), Value::Object(claims).to_string(), random::text(32)?];
    Ok(parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join("."))
}

/// When the token ends, if it is a JWT that says so.
pub(super) fn expiry_of(token: &str) -> Option<SystemTime> {
    UNIX_EPOCH.checked_add(Duration::from_secs(claims(token.as_bytes())?.get("exp")?.as_u64()?))
}

fn claims(token: &[u8]) -> Option<Map<String, Value>> {
    let parts: Vec<_> = token.split(|&byte| byte == b'.').collect();
    let [[b'e', b'y', b'J', ..], claims, _] = *parts else { return None };
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(claims).ok()?).ok()
}
