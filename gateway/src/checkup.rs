//! Tries the source of each secret, for `tollkeep doctor`.

use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::{Error, StateDir, config::Config, settings::Settings, tls};

/// The sandbox that tokens are minted and leases taken for.
const SANDBOX: &str = "doctor";
/// A slow store should not hold up the others, and thousands of secrets should not flood one.
const MAX_AT_ONCE: usize = 8;

/// How one secret's source answered. It holds no value.
#[derive(Debug)]
#[non_exhaustive]
pub struct SourceCheck {
    /// The secret's name.
    pub secret: String,
    /// Its source, as the configuration spells it.
    pub source: String,
    /// Why there is no usable value, if there is none.
    pub failure: Option<String>,
}

/// Loads the CA, fetches each secret of `config` once, and then revokes whatever that minted or leased.
pub async fn check_sources(state: &StateDir, config: &Config) -> Result<Vec<SourceCheck>, Error> {
    let settings = Settings::load(config, state, &tls::system_roots(), None).await?;
    let secrets: Vec<_> = settings.all_secrets().map(|secret| secret.for_sandbox(SANDBOX, &[])).collect();
    let turns = Arc::new(Semaphore::new(MAX_AT_ONCE));
    let start = |secret| {
        let (secret, turns): (Arc<crate::broker::Brokered>, _) = (Arc::clone(secret), turns.clone());
        tokio::spawn(async move {
            let _turn = turns.acquire().await;
            secret.refresh().await.map_err(|error| error.to_string())
        })
    };
    let fetches: Vec<_> = secrets.iter().map(start).collect();
    let mut checks = Vec::new();
    for (secret, fetch) in secrets.iter().zip(fetches) {
        let failure = fetch.await.unwrap_or_else(|_| Err("its check did not finish".into())).err();
        checks.push(SourceCheck {
            secret: secret.config.name.clone(),
            source: secret.config.origin.to_string(),
            failure,
        });
    }
    for releases in settings.sinks.iter().map(|sink| &sink.releases).chain([&settings.releases]) {
        releases.finish().await;
    }
    Ok(checks)
}
