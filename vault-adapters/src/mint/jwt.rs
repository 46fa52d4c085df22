//! Signs the JWTs by which an app or a service account proves itself.

use aws_lc_rs::{rand::SystemRandom, rsa::KeyPair, signature::RSA_PKCS1_SHA256};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::{Hidden, now, refused};
use crate::FetchError;

/// Seconds by which a JWT is dated back, in case our clock is ahead of the service's.
const CLOCK_SKEW: u64 = 60;
/// Seconds for which a JWT is valid from now. GitHub takes at most 600, by its own clock.
const VALIDITY: u64 = 540;

/// An RS256 JWT with `claims`, an object, and the times of its validity.
pub(super) fn sign(pem: &Hidden, key_id: Option<&str>, mut claims: Value) -> Result<Hidden, FetchError> {
    let unusable = || refused("its private key is not an unencrypted RSA key of 2048 to 8192 bits in PEM form");
    let key = parse_key(pem).ok_or_else(unusable)?;
    let header = match key_id {
        Some(id) => json!({"alg": "RS256", "typ": "JWT", "kid": id}),
        None => json!({"alg": "RS256", "typ": "JWT"}),
    };
    if let Some(claims) = claims.as_object_mut() {
        let now = now().as_secs();
        claims.insert("iat".into(), now.saturating_sub(CLOCK_SKEW).into());
        claims.insert("exp".into(), (now + VALIDITY).into());
    }
    let message = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature).map_err(|_| unusable())?;
    Ok(format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature)).into())
}

fn parse_key(pem: &Hidden) -> Option<KeyPair> {
    // A key in a variable often has its line breaks spelt out.
    let pem = Zeroizing::new(pem.text().replace("\\n", "\n"));
    match &*Zeroizing::new(PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()?) {
        PrivateKeyDer::Pkcs1(key) => KeyPair::from_der(key.secret_pkcs1_der()).ok(),
        PrivateKeyDer::Pkcs8(key) => KeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    }
}
