//! A host may echo a stored secret that this gateway has never sent. So each is read before a request goes to its hosts.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use tollkeep_matchers::{Denial, Host};
use tollkeep_vault_adapters::Origin;

use super::{Bindings, Brokered};

/// How the first read of a secret's source has gone.
pub(super) struct FirstRead {
    is_due: AtomicBool,
    has_failed: AtomicBool,
    is_retrying: AtomicBool,
}

impl FirstRead {
    /// A local secret is read at loading. A minted or leased one does not exist yet, and a TLS key is never sent.
    pub(super) fn of(origin: &Origin) -> Self {
        let is_stored = match origin {
            Origin::Aws(keys) => keys.given.is_some(),
            origin => matches!(origin, Origin::Stored(_)),
        };
        let is_due = is_stored && !origin.is_local() && !origin.is_per_sandbox();
        Self { is_due: is_due.into(), has_failed: false.into(), is_retrying: false.into() }
    }

    pub(super) fn note(&self, has_value: bool) {
        if self.is_due.load(SeqCst) {
            self.is_due.fetch_and(!has_value, SeqCst);
            self.has_failed.fetch_or(!has_value, SeqCst);
        }
    }
}

impl Bindings {
    /// Reads those of `secrets` that `host` could echo and whose values are not known yet. Only one that the grant
    /// names can refuse the request, so that one tenant's broken source does not shut a host for all.
    pub(crate) async fn read_unread(&self, secrets: &[Arc<Brokered>], host: &Host) -> Result<(), Denial> {
        let mut reads = Vec::new();
        for secret in secrets {
            let first = secret.first_read();
            if !first.is_due.load(SeqCst) || !secret.is_bound_to(host) {
                continue;
            }
            let is_named = self.iter().any(|binding| binding.granted && Arc::ptr_eq(&binding.secret, secret));
            let own = secret.clone();
            // In tasks, so that they run side by side and a failure is noted even if the client hangs up.
            if is_named || !first.has_failed.load(SeqCst) {
                reads.push((secret, is_named, tokio::spawn(async move { own.fetch().await.map(drop) })));
            } else if !first.is_retrying.swap(true, SeqCst) {
                tokio::spawn(async move {
                    own.fetch().await.ok();
                    own.first_read().is_retrying.store(false, SeqCst);
                });
            }
        }
        for (secret, is_named, read) in reads {
            let outcome = read.await.unwrap_or_else(|_| {
                Err(Denial::SecretUnavailable {
                    secret: secret.config.name.clone(),
                    cause: "its read was cut short".into(),
                })
            });
            if is_named {
                outcome?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
