//! One configuration's Vault, and the secrets that are read from it.

use std::{
    collections::HashMap,
    pin::Pin,
    sync::{
        self, Arc, OnceLock, PoisonError, Weak,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use arc_swap::ArcSwapOption;
use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::sync::Mutex;
use zeroize::Zeroizing;

use super::{
    VaultPath, VaultSettings,
    api::Api,
    document::{Document, Edition},
    session::Session,
};
use crate::{Context, FetchError, Fetched, Fetching, Source, Value, cache::life::Span, location::Material};

/// A document's path, and the sandbox that it is leased for.
type Name = (String, Option<String>);

#[derive(Default)]
pub(crate) struct Vault {
    pub(crate) settings: VaultSettings,
    session: OnceLock<Result<Session, FetchError>>,
    documents: sync::Mutex<HashMap<Name, Weak<Mutex<Document>>>>,
    /// The entries that are not released yet. The last one logs out.
    entries: AtomicUsize,
}

/// One key of a document, as a secret.
pub(crate) struct Entry {
    at: VaultPath,
    context: Arc<Context>,
    document: Arc<Mutex<Document>>,
    seen: ArcSwapOption<Edition>,
}

impl Vault {
    /// Reads a minter's key, or a piece of a secret. It is boxed because logging in reads locations in its turn.
    pub(crate) fn read<'a>(
        &'a self,
        at: &'a VaultPath,
        context: &'a Context,
    ) -> Pin<Box<dyn Future<Output = Result<Material, FetchError>> + Send + 'a>> {
        Box::pin(async move {
            let edition = Document::new(at.path.clone()).read(self.session(context)?, context).await?;
            Ok(Material {
                bytes: key(&edition, &at.key)?.to_vec().into(),
                fresh_for: Some(self.settings.refresh),
                max_stale: self.settings.max_stale,
            })
        })
    }

    fn session(&self, context: &Context) -> Result<&Session, FetchError> {
        self.session.get_or_init(|| Api::new(&self.settings, context).map(Session::new)).as_ref().map_err(Clone::clone)
    }

    fn document(&self, name: Name) -> Arc<Mutex<Document>> {
        let mut documents = self.documents.lock().unwrap_or_else(PoisonError::into_inner);
        if documents.len() == documents.capacity() {
            documents.retain(|_, document| document.strong_count() > 0);
        }
        documents.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let document = Arc::new(Mutex::new(Document::new(name.0.clone())));
            documents.insert(name, Arc::downgrade(&document));
            document
        })
    }
}

impl Entry {
    pub(crate) fn new(at: VaultPath, context: Arc<Context>, sandbox: Option<&str>) -> Self {
        let document = context.vault.document((at.path.clone(), sandbox.filter(|_| at.is_leased).map(Into::into)));
        context.vault.entries.fetch_add(1, SeqCst);
        Self { at, context, document, seen: ArcSwapOption::empty() }
    }
}

impl Source for Entry {
    fn fetch(&self) -> Fetching<'_> {
        Box::pin(async {
            let (context, settings) = (&*self.context, &self.context.vault.settings);
            let session = context.vault.session(context)?;
            let mut document = self.document.lock().await;
            let (edition, span) = if self.at.is_leased {
                document.lease(session, context, self.seen.load_full().as_ref()).await?
            } else {
                let span = Span::Stored { fresh_for: settings.refresh, max_stale: settings.max_stale };
                (document.read(session, context).await?, span)
            };
            // A lease that lacks the key is not seen, so that each retry does not take another.
            let mut fetched = Fetched::spanning(value(&edition, &self.at.key)?, span);
            fetched.terms.superseded = Some(edition.superseded.clone());
            self.seen.store(Some(edition));
            Ok(fetched)
        })
    }

    /// A key that outlives this one, after a reload, takes a new lease.
    fn release(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {
            let vault = &self.context.vault;
            let session = vault.session.get().and_then(|session| session.as_ref().ok());
            if let Some(session) = session {
                self.document.lock().await.revoke(session).await;
            }
            if let (1, Some(session)) = (vault.entries.fetch_sub(1, SeqCst), session) {
                session.log_out().await;
            }
        })
    }
}

/// The value of a key. `USER:PASSWORD` names two keys, and gives them as Basic credentials.
fn value(edition: &Edition, name: &str) -> Result<Value, FetchError> {
    match name.split_once(':').filter(|_| !edition.keys.contains_key(name)) {
        None => Value::new(key(edition, name)?),
        Some((user, password)) => {
            let password = key(edition, password)?;
            let pair = Zeroizing::new([key(edition, user)?, b":", password].concat());
            let coded = Zeroizing::new(STANDARD.encode(pair));
            Ok(Value::new(coded.as_bytes())?.with_part("password", Value::new(password)?))
        }
    }
}

fn key<'a>(edition: &'a Edition, name: &str) -> Result<&'a [u8], FetchError> {
    let missing = || FetchError::Refused("what Vault has at its path lacks that key".into());
    edition.keys.get(name).map(|text| text.as_bytes()).ok_or_else(missing)
}
