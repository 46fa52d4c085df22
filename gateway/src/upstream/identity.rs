//! A client certificate, ready to be presented.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use rustls::{
    ClientConfig,
    sign::{CertifiedKey, SingleCertAndKey},
};

/// Equal only to its own clones, so a connection that presented it serves nothing else.
#[derive(Clone)]
pub(crate) struct Identity(pub(super) Arc<ClientConfig>);

impl Identity {
    pub(crate) fn new(key: CertifiedKey, anonymous: &ClientConfig) -> Self {
        let mut config = anonymous.clone();
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(key));
        Self(config.into())
    }
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
