//! Secret sources behind one trait and one cache.
//!
//! An [`Origin`] describes a source. A [`Source`] fetches a [`Value`]. A [`Secret`] caches what its source last gave, and remembers the value before it.

mod ambient;
mod aws;
mod cache;
mod call;
mod client_certificate;
mod context;
mod exec;
mod held;
mod kubernetes;
mod local;
mod location;
pub mod mint;
mod origin;
mod source;
mod value;
mod vault;

pub use ambient::Ambient;
pub use aws::{AwsKeys, AwsRole, GivenAwsKeys};
pub use cache::{News, Secret, Versions};
pub use client_certificate::ClientCertificate;
pub use context::Context;
pub use exec::Helper;
pub use held::Held;
pub use kubernetes::{SecretKey, SecretsApi, install_secrets_api};
pub use location::{BadLocation, Location};
pub use origin::Origin;
pub use source::{FetchError, Fetched, Fetching, Source};
pub use value::Value;
pub use vault::{RoleId, VaultEngine, VaultLogin, VaultPath, VaultSettings};
