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
use crate::{Error, quota::Pace};

const MAX_LEAVES: usize = 1024;
/// By the wall clock, since a laptop sleeps while its certificates age.
const RENEW_AFTER: Duration = Duration::from_hours(24);

#[derive(Default)]
pub(crate) struct Leaves {
    minted: Mutex<HashMap<Host, (SystemTime, Arc<ServerConfig>)>>,
    /// Held by whoever mints, so that a burst of connections to one host costs one certificate.
    turn: tokio::sync::Mutex<()>,
    pace: Pace,
}

impl Leaves {
    /// Waits if it would mint more than `per_second`.
    pub(crate) async fn config_for(
        &self,
        host: &Host,
        authority: &Authority,
        per_second: usize,
    ) -> Result<Arc<ServerConfig>, Error> {
        if let Some(config) = self.find(host) {
            return Ok(config);
        }
        let _turn = self.turn.lock().await;
        if let Some(config) = self.find(host) {
            return Ok(config);
        }
        self.pace.wait(per_second).await;
        self.mint(host, authority)
    }

    fn find(&self, host: &Host) -> Option<Arc<ServerConfig>> {
        let is_fresh = |minted: &SystemTime| minted.elapsed().is_ok_and(|age| age < RENEW_AFTER);
        self.minted.lock().get(host).filter(|(minted, _)| is_fresh(minted)).map(|(_, config)| config.clone())
    }

    fn mint(&self, host: &Host, authority: &Authority) -> Result<Arc<ServerConfig>, Error> {
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .map_err(Error::crypto)?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(authority.mint(host)?)));
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        // Without resumption, a cloned or reused sandbox has no session to inherit.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        let mut leaves = self.minted.lock();
        if leaves.len() >= MAX_LEAVES {
            leaves.clear();
        }
        Ok(leaves.entry(host.clone()).insert_entry((SystemTime::now(), config.into())).get().1.clone())
    }
}
