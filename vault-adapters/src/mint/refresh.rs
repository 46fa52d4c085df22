//! The OAuth2 refresh grant, for services whose refresh tokens work only once.
//!
//! A token is spent only under its ledger's lock, which is kept until its successor is on disk. An exchange that has
//! begun runs to its end, whoever stops waiting for it. Gateways on one state directory share the access token too,
//! since some services revoke it at the next refresh.

use std::{pin::Pin, sync::Arc, time::Duration};

use reqwest::RequestBuilder;
use tokio::sync::Mutex;

use super::{
    Hidden, OAuth2,
    ledger::{AccessToken, Ledger, Record},
    now, read_text,
    reply::{Issued, Reply},
    uncancelled,
};
use crate::{Context, FetchError, Fetched, Fetching, Location, Source};

/// Far longer than any request waits: a reply that we hang up on may hold the only copy of the next token.
const EXCHANGE_DEADLINE: Duration = Duration::from_mins(1);
/// A stored access token with less time left is not worth taking up.
const MIN_TIME_LEFT: Duration = Duration::from_secs(30);

pub(super) struct Refresher {
    terms: OAuth2,
    /// Where the operator keeps the first refresh token.
    original: Location,
    context: Arc<Context>,
    /// Locked for the whole of an exchange.
    unsaved: Arc<Mutex<Unsaved>>,
    /// The access token last handed out. To be asked again means that it will no longer do.
    given: Mutex<Option<Hidden>>,
}

/// A record that is not on disk yet, with the lock that keeps others from the spent token that is.
#[derive(Default)]
struct Unsaved(Option<(Ledger, Record)>);

impl Source for Refresher {
    fn fetch(&self) -> Fetching<'_> {
        Box::pin(self.next())
    }

    fn release(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>> {
        Box::pin(async {
            // There is no later chance, and nobody left to tell.
            self.unsaved.lock().await.save().await.ok();
        })
    }
}

impl Refresher {
    pub(super) fn new(terms: OAuth2, original: Location, context: Arc<Context>) -> Self {
        Self { terms, original, context, unsaved: Arc::default(), given: Mutex::default() }
    }

    async fn next(&self) -> Result<Fetched, FetchError> {
        let mut given = self.given.lock().await;
        let mut unsaved = self.unsaved.clone().lock_owned().await;
        unsaved.save().await?;
        let original = read_text("refresh_token", &self.original, &self.context).await?;
        let ledger = Ledger::lock(&self.context.folder, &original).await?;
        let record = ledger.read().await?.unwrap_or(Record { refresh_token: original, access: None });
        let purpose = self.purpose();
        let stored = record.access.as_ref().filter(|access| access.purpose == purpose);
        let issued = match stored.filter(|access| Some(&access.token) != given.as_ref()).and_then(still_good) {
            Some(issued) => issued,
            None => {
                let grant = [("grant_type", "refresh_token"), ("refresh_token", record.refresh_token.text())];
                let request = self.terms.request(&grant, &self.context).await?.timeout(EXCHANGE_DEADLINE);
                // A full or read-only disk should show while the token is still unspent.
                ledger.write(&record).await?;
                uncancelled(async move { exchange(request, purpose, (ledger, record), &mut unsaved).await }).await?
            }
        };
        *given = Some(issued.token.clone());
        issued.fetched()
    }

    /// Secrets that share a refresh token may share an access token only if they would ask for the same one.
    fn purpose(&self) -> String {
        let OAuth2 { token_url, scopes, audience, .. } = &self.terms;
        serde_json::json!([token_url.url().as_str(), scopes, audience]).to_string()
    }
}

fn still_good(access: &AccessToken) -> Option<Issued> {
    let lifetime = Duration::from_secs(access.expires_at).saturating_sub(now());
    (lifetime >= MIN_TIME_LEFT).then(|| Issued { token: access.token.clone(), lifetime })
}

async fn exchange(
    request: RequestBuilder,
    purpose: String,
    (ledger, before): (Ledger, Record),
    unsaved: &mut Unsaved,
) -> Result<Issued, FetchError> {
    let asked_at = now();
    let reply = Reply::to(request).await?;
    let issued = reply.issued();
    let access = issued.as_ref().ok().map(|Issued { token, lifetime }| AccessToken {
        token: token.clone(),
        expires_at: (asked_at + *lifetime).as_secs(),
        purpose,
    });
    unsaved.0 = Some((ledger, Record { refresh_token: reply.refresh_token().unwrap_or(before.refresh_token), access }));
    unsaved.save().await?;
    issued
}

impl Unsaved {
    async fn save(&mut self) -> Result<(), FetchError> {
        if let Some((ledger, record)) = &self.0 {
            ledger.write(record).await?;
        }
        self.0 = None;
        Ok(())
    }
}
