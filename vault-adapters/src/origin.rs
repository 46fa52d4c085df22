//! Where a secret comes from: read from a place, or minted by a service. This file is the only one that lists the kinds.

use std::{fmt, sync::Arc};

use crate::{AwsKeys, ClientCertificate, Context, Held, Location, Source, mint::Minter};

/// The operator's description of a secret's source. It holds no secret itself.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// `from:`
    Stored(Location),
    /// `client_certificate:`
    ClientCertificate(ClientCertificate),
    /// `oauth2:`, `gcp:` or `github_app:`
    Minted(Box<Minter>),
    /// `aws:`
    Aws(Box<AwsKeys>),
    /// A captured token. No configuration spells it.
    Held(Held),
}

impl Origin {
    /// Makes a source, and contacts nothing yet. `sandbox` is the one that it serves, if each has its own.
    pub fn open(&self, context: &Arc<Context>, sandbox: Option<&str>) -> Box<dyn Source> {
        match self {
            Self::Aws(keys) => keys.open(context, sandbox),
            Self::ClientCertificate(files) => files.open(context),
            Self::Stored(location) => location.open(context, sandbox),
            Self::Held(held) => Box::new(held.clone()),
            Self::Minted(minter) => minter.open(context.clone()),
        }
    }

    /// Whether each sandbox gets a value of its own, which is released when the sandbox ends.
    pub fn is_per_sandbox(&self) -> bool {
        match self {
            Self::Aws(keys) => keys.role.is_some(),
            Self::ClientCertificate(_) => false,
            Self::Stored(location) => location.is_per_sandbox(),
            Self::Held(_) => false,
            Self::Minted(minter) => minter.is_per_sandbox(),
        }
    }

    /// Whether reading it has no effect and asks nobody, so that it can be read before any request needs it.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Aws(keys) => keys.is_local(),
            Self::ClientCertificate(files) => files.chain.is_local() && files.key.is_local(),
            Self::Held(_) => true,
            Self::Stored(location) => location.is_local(),
            Self::Minted(_) => false,
        }
    }

    /// How its values start, if that is known without fetching one. A placeholder takes its shape from this.
    pub fn prefix(&self) -> Option<&'static str> {
        if let Self::Minted(minter) = self { minter.prefix() } else { None }
    }

    /// What keeps it from ever giving a value, as far as that is plain without asking anybody.
    pub fn lack(&self, context: &Context) -> Option<crate::FetchError> {
        self.locations().into_iter().find_map(|location| location.lack(context))
    }

    /// Every place that it reads. A sandbox must be kept from all of them.
    pub fn locations(&self) -> Vec<&Location> {
        match self {
            Self::Aws(keys) => keys.locations(),
            Self::ClientCertificate(files) => vec![&files.chain, &files.key],
            Self::Held(_) => Vec::new(),
            Self::Stored(location) => vec![location],
            Self::Minted(minter) => minter.locations(),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aws(keys) => keys.fmt(f),
            Self::ClientCertificate(files) => write!(f, "the client certificate at {}", files.chain),
            Self::Held(_) => f.write_str("a reply"),
            Self::Stored(location) => location.fmt(f),
            Self::Minted(minter) => minter.fmt(f),
        }
    }
}
