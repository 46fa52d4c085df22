//! `k8s:NS/NAME#KEY`. This crate has no client for Kubernetes: the program installs one.

use std::{fmt, pin::Pin, sync::OnceLock, time::Duration};

use zeroize::Zeroizing;

use crate::{Ambient, BadLocation, FetchError, local::without_final_newline, location::Material};

/// How soon a rotation takes effect. Only a secret that is in use is fetched this often.
const FRESH_FOR: Duration = Duration::from_secs(5);

static API: OnceLock<Box<dyn SecretsApi>> = OnceLock::new();

/// One key of a Kubernetes Secret.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SecretKey {
    /// The Secret's namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// A key of its `data`.
    pub key: String,
}

/// A way to a cluster's Secrets.
pub trait SecretsApi: Send + Sync {
    /// What is there now.
    fn read<'a>(&'a self, at: &'a SecretKey) -> Pin<Box<dyn Future<Output = Result<Vec<u8>, FetchError>> + Send + 'a>>;

    /// Adds what a read would load or run on this machine.
    fn note_ambient(&self, _ambient: &mut Ambient) {}
}

/// Says how this process reads `k8s:` locations. Only the first call counts.
pub fn install_secrets_api(api: Box<dyn SecretsApi>) {
    API.get_or_init(|| api);
}

impl SecretKey {
    /// The names go into a URL, so only what Kubernetes allows in them passes.
    pub(crate) fn parse(text: &str) -> Result<Self, BadLocation> {
        let is_of =
            |text: &str, most: usize, fits: fn(u8) -> bool| (1..=most).contains(&text.len()) && text.bytes().all(fits);
        let parts = text.split_once('/').and_then(|(namespace, rest)| Some((namespace, rest.split_once('#')?)));
        let parts = parts.filter(|(namespace, (name, key))| {
            is_of(namespace, 63, |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
                && is_of(name, 253, |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
                && !name.starts_with('.')
                && is_of(key, 253, |byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
        });
        let (namespace, (name, key)) = parts
            .ok_or(BadLocation("`k8s:` takes a Secret's namespace, name and key, as in k8s:tollkeep/github#token"))?;
        Ok(Self { namespace: namespace.into(), name: name.into(), key: key.into() })
    }

    pub(crate) async fn read(&self) -> Result<Material, FetchError> {
        let bytes = Zeroizing::new(api()?.read(self).await?);
        Ok(Material::new(without_final_newline(&bytes).to_vec().into(), Some(FRESH_FOR)))
    }
}

pub(crate) fn api() -> Result<&'static dyn SecretsApi, FetchError> {
    API.get().map(Box::as_ref).ok_or_else(|| FetchError::Refused("this build lacks the feature `kubernetes`".into()))
}

impl fmt::Display for SecretKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}#{}", self.namespace, self.name, self.key)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_and_plain_name_is_a_location() {
        assert_eq!(SecretKey::parse("team-a/api.keys#GH_TOKEN").unwrap().to_string(), "team-a/api.keys#GH_TOKEN");
        for text in ["", "name#key", "ns/name", "ns/name#", "/name#key", "ns/..#key", "ns/a/b#key", "ns/a?watch#key"] {
            assert!(SecretKey::parse(text).is_err(), "{text}");
        }
    }
}
