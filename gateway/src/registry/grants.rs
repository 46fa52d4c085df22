//! Compiled grants. Thousands of sandboxes mostly have the same few, so each is compiled and held once.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use tokio::{sync::Semaphore, task::spawn_blocking};
use tollkeep_matchers::Grant;

use super::{Code, Refusal};
use crate::{config::submitted_grant, settings::Settings};

/// Compiling a large grant takes a core, which requests need more.
const MAX_COMPILING: usize = 2;
/// A tenant's distinct large grants, in all. Its count of sandboxes bounds the small ones.
const MAX_TENANT_BYTES: usize = 64 << 20;
const SMALL_BYTES: usize = 16 << 10;

/// A grant, and where it came from.
pub(super) struct Source {
    pub(super) grant: Arc<Grant>,
    pub(super) digest: String,
    /// As it was sent. `None` if it was not sent, and so is not stored.
    pub(super) text: Option<String>,
    pub(super) warnings: Vec<String>,
    /// Those that a controller assigned with it.
    pub(super) ceilings: Vec<Arc<Grant>>,
}

/// A tenant and a digest. What a grant may name depends on whose it is.
type Key = (Option<String>, String);

pub(super) struct Grants {
    admitted: Mutex<HashMap<Key, Weak<Source>>>,
    compiling: Semaphore,
}

impl Default for Grants {
    fn default() -> Self {
        Self { admitted: Mutex::default(), compiling: Semaphore::new(MAX_COMPILING) }
    }
}

impl Source {
    pub(super) fn given(grant: Arc<Grant>) -> Arc<Self> {
        Self::bounded(grant, Vec::new())
    }

    pub(super) fn bounded(grant: Arc<Grant>, ceilings: Vec<Arc<Grant>>) -> Arc<Self> {
        let prints: Vec<_> =
            [&grant].into_iter().chain(&ceilings).map(|it| format!("{:016x}", it.fingerprint())).collect();
        Self { grant, digest: prints.concat(), text: None, warnings: Vec::new(), ceilings }.into()
    }

    /// One that was admitted before. A secret that it names may since have gone, which closes the rules that name it.
    pub(super) fn stored(digest: String, text: String) -> Result<Arc<Self>, String> {
        let grant = Grant::parse("grant", text.as_bytes()).map_err(|error| error.to_string())?.into();
        Ok(Self { grant, digest, text: Some(text), warnings: Vec::new(), ceilings: Vec::new() }.into())
    }
}

impl Grants {
    /// Compiles `text` for the tenant whose view `settings` is.
    pub(super) async fn admit(&self, text: String, settings: Arc<Settings>) -> Result<Arc<Source>, Refusal> {
        let key = (settings.tenant.as_ref().map(|view| view.name.clone()), hash(text.as_bytes()));
        let known = || self.admitted.lock().get(&key).and_then(Weak::upgrade);
        if let Some(source) = known() {
            return Ok(source);
        }
        let _turn = self.compiling.acquire().await;
        if let Some(source) = known() {
            return Ok(source);
        }
        self.check_room(key.0.as_deref(), text.len())?;
        let digest = key.1.clone();
        let compile = move || {
            let (grant, warnings) = submitted_grant(&text, settings.usable().map(|secret| &secret.config))?;
            Ok(Arc::new(Source { grant: grant.into(), digest, text: Some(text), warnings, ceilings: Vec::new() }))
        };
        let compiled = spawn_blocking(compile).await.unwrap_or_else(|error| Err(error.to_string()));
        let source = compiled.map_err(|report: String| Code::InvalidGrant.at("grant", report))?;
        let mut admitted = self.admitted.lock();
        if admitted.len() == admitted.capacity() {
            admitted.retain(|_, source| source.strong_count() > 0);
        }
        admitted.insert(key, Arc::downgrade(&source));
        Ok(source)
    }

    fn check_room(&self, tenant: Option<&str>, bytes: usize) -> Result<(), Refusal> {
        if tenant.is_none() || bytes <= SMALL_BYTES {
            return Ok(());
        }
        let admitted = self.admitted.lock();
        let own = admitted.iter().filter(|((owner, _), _)| owner.as_deref() == tenant);
        let sizes = own.filter_map(|(_, source)| Some(source.upgrade()?.text.as_ref()?.len()));
        if bytes + sizes.filter(|&size| size > SMALL_BYTES).sum::<usize>() <= MAX_TENANT_BYTES {
            return Ok(());
        }
        Err(Code::TooMany
            .at("grant", "The tenant has 64 MiB of large grants. Give sandboxes the same one, or revoke some."))
    }

    /// For when the secrets that they were checked against have changed.
    pub(super) fn forget(&self) {
        self.admitted.lock().clear();
    }
}

pub(super) fn hash(bytes: &[u8]) -> String {
    let digits = digest(&SHA256, bytes).as_ref().iter().flat_map(|byte| [byte >> 4, byte & 15]).collect::<Vec<_>>();
    digits.into_iter().filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
