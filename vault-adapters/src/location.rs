//! Where a secret is kept, as `from:` spells it.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use thiserror::Error;
use zeroize::Zeroizing;

use crate::{
    Context, FetchError, Fetched, Fetching, Helper, SecretKey, Source, Value, VaultPath,
    cache::life::{MAX_STALE, Span},
    exec, local,
    source::FETCH_DEADLINE,
};

/// The place that a secret is read from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Location {
    /// `env:NAME`: a variable of the gateway's own environment.
    Env(String),
    /// `file:PATH[#POINTER]`.
    File {
        /// The file.
        path: PathBuf,
        /// A JSON pointer to a string inside the file. Without one, the whole file is the secret.
        pointer: Option<String>,
    },
    /// `exec:CMD`.
    Exec(Helper),
    /// `vault:MOUNT/PATH#KEY`.
    Vault(VaultPath),
    /// `k8s:NS/NAME#KEY`.
    Kubernetes(SecretKey),
    /// `aws-sm:ID[#KEY]`.
    #[cfg(feature = "aws")]
    SecretsManager {
        /// The secret's name or ARN.
        id: String,
        /// A key of the JSON that it holds. Without one, its whole value is the secret.
        key: Option<String>,
    },
}

/// Why a `from:` value cannot be read. It never quotes the value, which may be a secret pasted by mistake.
#[derive(Debug, Clone, PartialEq, Eq, Error)]
#[error("{0}")]
pub struct BadLocation(pub(crate) &'static str);

impl Location {
    /// Reads a `from:` value. A relative path starts at `folder`, and `~/` at the home folder.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, BadLocation> {
        match text.split_once(':') {
            Some(("env", name)) if name.is_empty() || name.contains(['=', '\0', '$', ' ']) => {
                Err(BadLocation("`env:` takes a variable's bare name, as in env:GITHUB_TOKEN"))
            }
            Some(("env", name)) => Ok(Self::Env(name.into())),
            Some(("file", rest)) => Self::parse_file(rest, folder),
            Some(("exec", rest)) => Helper::parse(rest, folder).map(Self::Exec),
            Some(("vault", rest)) => VaultPath::parse(rest).map(Self::Vault),
            Some(("k8s", rest)) => SecretKey::parse(rest).map(Self::Kubernetes),
            Some(("aws-sm", rest)) => crate::aws::parse_location(rest).map_err(BadLocation),
            _ => Err(BadLocation(
                "a secret comes from env:, file:, exec:, vault:, k8s: or aws-sm:, and is never written here itself",
            )),
        }
    }

    /// The source of a secret that is used just as it is kept here.
    #[cfg_attr(not(feature = "vault"), expect(unused_variables, reason = "only Vault leases"))]
    pub(crate) fn open(&self, context: &Arc<Context>, sandbox: Option<&str>) -> Box<dyn Source> {
        #[cfg(feature = "vault")]
        if let Self::Vault(path) = self {
            return Box::new(crate::vault::Entry::new(path.clone(), context.clone(), sandbox));
        }
        Box::new(Stored { location: self.clone(), context: context.clone() })
    }

    pub(crate) fn is_per_sandbox(&self) -> bool {
        matches!(self, Self::Vault(path) if path.is_leased())
    }

    /// What keeps it from being read, as far as that is plain without asking anybody.
    #[cfg_attr(not(feature = "vault"), expect(unused_variables, reason = "only Vault has settings"))]
    pub(crate) fn lack(&self, context: &Context) -> Option<FetchError> {
        match self {
            Self::Exec(helper) => helper.program().err(),
            Self::Kubernetes(_) => crate::kubernetes::api().err(),
            #[cfg(feature = "vault")]
            Self::Vault(_) => context.vault.settings.essentials().err(),
            _ => None,
        }
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Env(_) | Self::File { .. })
    }

    /// What is there now. A minter reads its own keys this way, and they need not be fit for a header.
    #[cfg_attr(not(any(feature = "aws", feature = "vault")), expect(unused_variables, reason = "all is local"))]
    pub(crate) async fn read(&self, context: &Context) -> Result<Material, FetchError> {
        match self {
            Self::Env(name) => local::read_variable(name),
            Self::File { path, pointer } => local::read_file(path.clone(), pointer.clone()).await,
            Self::Exec(helper) => helper.run().await,
            Self::Kubernetes(key) => key.read().await,
            #[cfg(feature = "vault")]
            Self::Vault(path) => context.vault.read(path, context).await,
            #[cfg(not(feature = "vault"))]
            Self::Vault(_) => Err(FetchError::Unreachable),
            #[cfg(feature = "aws")]
            Self::SecretsManager { id, key } => crate::aws::secrets_manager::read(id, key.as_deref(), context).await,
        }
    }

    fn parse_file(text: &str, folder: &Path) -> Result<Self, BadLocation> {
        let (path, pointer) = match text.split_once('#') {
            Some((path, pointer)) if pointer.starts_with('/') => (path, Some(pointer.into())),
            Some(_) => return Err(BadLocation("a JSON pointer starts with a slash, as in file:login.json#/token")),
            None => (text, None),
        };
        let path = match path.strip_prefix("~/") {
            Some(rest) => std::env::home_dir().ok_or(BadLocation("`~` needs HOME to be set"))?.join(rest),
            None if path.is_empty() => return Err(BadLocation("`file:` takes a path, as in file:token.txt")),
            None => folder.join(path),
        };
        Ok(Self::File { path, pointer })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "env:{name}"),
            Self::File { path, pointer: None } => write!(f, "file:{}", path.display()),
            Self::File { path, pointer: Some(pointer) } => write!(f, "file:{}#{pointer}", path.display()),
            Self::Exec(helper) => write!(f, "exec:{}", helper.name()),
            Self::Vault(path) => write!(f, "vault:{path}"),
            Self::Kubernetes(key) => write!(f, "k8s:{key}"),
            #[cfg(feature = "aws")]
            Self::SecretsManager { id, key: None } => write!(f, "aws-sm:{id}"),
            #[cfg(feature = "aws")]
            Self::SecretsManager { id, key: Some(key) } => write!(f, "aws-sm:{id}#{key}"),
        }
    }
}

/// What a location holds, unchecked.
pub(crate) struct Material {
    pub(crate) bytes: Zeroizing<Vec<u8>>,
    /// `None` if it never changes.
    pub(crate) fresh_for: Option<Duration>,
    /// How much longer it may be used while its store is down.
    pub(crate) max_stale: Duration,
}

impl Material {
    /// From a store that has no setting for its outages.
    pub(crate) fn new(bytes: Zeroizing<Vec<u8>>, fresh_for: Option<Duration>) -> Self {
        Self { bytes, fresh_for, max_stale: MAX_STALE }
    }

    /// That of a value made of `pieces`: the strictest terms among those that can change.
    pub(crate) fn span_of<'a>(pieces: impl IntoIterator<Item = &'a Self>) -> Span {
        let terms = pieces.into_iter().filter_map(|piece| Some((piece.fresh_for?, piece.max_stale)));
        let least = terms.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)));
        least.map_or(Span::Forever, |(fresh_for, max_stale)| Span::Stored { fresh_for, max_stale })
    }

    /// Without outer blanks. `None` if that leaves nothing, or it is not text.
    pub(crate) fn text(&self) -> Option<&str> {
        str::from_utf8(self.bytes.trim_ascii()).ok().filter(|text| !text.is_empty())
    }
}

/// A secret that is used just as its location holds it.
struct Stored {
    location: Location,
    context: Arc<Context>,
}

impl Source for Stored {
    fn fetch(&self) -> Fetching<'_> {
        Box::pin(async {
            let material = self.location.read(&self.context).await?;
            Ok(Fetched::spanning(Value::new(&material.bytes)?, Material::span_of([&material])))
        })
    }

    fn deadline(&self) -> Duration {
        if matches!(self.location, Location::Exec(_)) { exec::DEADLINE } else { FETCH_DEADLINE }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_has_the_strictest_terms_of_the_pieces_that_can_change() {
        let piece = |fresh_for: Option<u64>, max_stale| Material {
            bytes: Zeroizing::default(),
            fresh_for: fresh_for.map(Duration::from_secs),
            max_stale: Duration::from_secs(max_stale),
        };
        let seconds = |pieces: &[Material]| match Material::span_of(pieces) {
            Span::Stored { fresh_for, max_stale } => Some((fresh_for.as_secs(), max_stale.as_secs())),
            Span::Forever | Span::Expiring(_) => None,
        };
        assert_eq!(seconds(&[piece(Some(1), 300), piece(Some(30), 0)]), Some((1, 0)));
        assert_eq!(seconds(&[piece(None, 300), piece(Some(30), 3600)]), Some((30, 3600)));
        assert!(matches!(Material::span_of([&piece(None, 300)]), Span::Forever));
    }
}
