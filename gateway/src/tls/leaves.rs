//! One sandbox's minted certificates.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use rustls::{ServerConfig, server::NoServerSessionStorage, sign::SingleCertAndKey};
use tollkeep_matchers::Host;

use super::{Authority, PROVIDER};
use crate::Error;

const MAX_LEAVES: usize = 1024;
/// By the wall clock, since a laptop sleeps while its certificates age.
const RENEW_AFTER: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct Leaves(Mutex<HashMap<Host, (SystemTime, Arc<ServerConfig>)>>);

impl Leaves {
    /// Mints under the lock, so that a burst of connections to one host costs one certificate.
    pub(crate) fn config_for(&self, host: &Host, authority: &Authority) -> Result<Arc<ServerConfig>, Error> {
        let mut leaves = self.0.lock();
        let is_fresh = |minted: &SystemTime| minted.elapsed().is_ok_and(|age| age < RENEW_AFTER);
        if let Some((_, config)) = leaves.get(host).filter(|(minted, _)| is_fresh(minted)) {
            return Ok(config.clone());
        }
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .map_err(Error::crypto)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(authority.mint(host)?)));
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        // Without resumption, a cloned or reused sandbox has no session to inherit.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        if leaves.len() >= MAX_LEAVES {
            leaves.clear();
        }
        Ok(leaves.entry(host.clone()).insert_entry((SystemTime::now(), config.into())).get().1.clone())
    }
}
