//! Tells the operator's service of each item, and takes its decisions. Both ways are signed as Standard Webhooks are.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use aws_lc_rs::hmac::{self, Key};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, Response, header};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tollkeep_logging as log;
use tollkeep_matchers::inert;
use tollkeep_vault_adapters::{Context, Origin, Secret};
use utoipa::ToSchema;

use super::{Decider, Desk, Item, Order, View};
use crate::{
    Error, broker,
    config::WebhookTerms,
    refusal::{Code, Refusal},
    sandbox::Shared,
    timestamp::rfc3339,
};

const ID: &str = "webhook-id";
const TIMESTAMP: &str = "webhook-timestamp";
const SIGNATURE: &str = "webhook-signature";
/// How far a decision's timestamp may be from our clock.
const TOLERANCE: Duration = Duration::from_mins(5);
/// The pause after a first failure, which doubles up to the last. A `Retry-After` is held to the same span.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));
/// The notice of an outcome is sent once, and is given up after this, so that none pile up.
const LAST_NOTICE: Duration = Duration::from_secs(30);
/// Notices in flight. More wait.
const MAX_CALLS: usize = 32;
/// Room for the keys of a rotation. Each is checked against the whole body.
const MAX_SIGNATURES: usize = 8;

pub(crate) struct Webhook {
    terms: WebhookTerms,
    key: Key,
    context: Arc<Context>,
    calls: Semaphore,
    is_failing: AtomicBool,
}

/// What the webhook signs.
#[derive(Deserialize, ToSchema)]
pub(crate) struct SignedDecision {
    #[serde(rename = "type")]
    #[schema(inline)]
    kind: Type,
    #[schema(inline)]
    data: Decision,
}

/// Our own notices have other types, so none can be sent back as a decision.
#[derive(Deserialize, ToSchema)]
enum Type {
    #[serde(rename = "approval.decision")]
    Decision,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Decision {
    id: String,
    digest: String,
    #[schema(inline)]
    decision: Word,
    #[serde(rename = "for")]
    span: Option<String>,
    reason: Option<String>,
    /// The person who decided, for the audit log.
    by: Option<String>,
}

#[derive(Deserialize, PartialEq, Eq, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Word {
    Approve,
    Deny,
}

/// Sends a notice of `item` until that is taken, and another once it is settled.
pub(super) fn tell(sandbox: &Arc<Shared>, item: &Arc<Item>) {
    let Some(first) = sandbox.policy().settings.webhook.clone() else { return };
    let (sandbox, item) = (sandbox.clone(), item.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = item.settled() => {}
            () = ask(&sandbox, &item) => item.settled().await,
        }
        let webhook = sandbox.policy().settings.webhook.clone().unwrap_or(first);
        drop(sandbox);
        timeout(LAST_NOTICE, webhook.post("settled", &item.view())).await.ok();
    });
}

async fn ask(sandbox: &Shared, item: &Item) {
    let mut pause = PAUSES.0;
    // A reload may change its key, or take it away.
    while let Some(webhook) = sandbox.policy().settings.webhook.clone() {
        let next = match webhook.post("requested", &item.view_in_full()).await {
            Ok(reply) if reply.headers().contains_key(SIGNATURE) => {
                // The key as it is now, which a reload may have replaced since the notice left.
                let Some(own) = sandbox.policy().settings.webhook.clone() else { return };
                let desk = sandbox.docket.desk.clone();
                // In a task of its own, as this one is dropped the moment that the item is settled.
                let taken = tokio::spawn(async move { own.take(&desk, reply.headers(), reply.body()).await }).await;
                let refused = |refusal: Refusal| format!("its decision was refused: {refusal}");
                taken.map_or(Ok(None), |taken| taken.map(|_| None).map_err(refused))
            }
            Ok(reply) => Ok(retry_after(reply.headers())),
            Err(cause) => Err(cause),
        };
        webhook.report(next.as_ref().err());
        match next {
            Ok(None) => return,
            Ok(Some(asked)) => sleep(asked.clamp(PAUSES.0, PAUSES.1)).await,
            Err(_) => {
                sleep(pause).await;
                pause = PAUSES.1.min(pause * 2);
            }
        }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

impl Webhook {
    /// Reads the key now.
    pub(crate) async fn load(terms: &WebhookTerms, context: &Arc<Context>) -> Result<Self, Error> {
        let unusable = |cause: &dyn std::fmt::Display| Error::WebhookKey(format!("{}: {cause}", terms.secret));
        let secret = Arc::new(Secret::new(Origin::Stored(terms.secret.clone()).open(context, None), None));
        let value = secret.get().await.map_err(|error| unusable(&error))?;
        let key =
            broker::signing_key(value.current()).ok_or_else(|| unusable(&"it is not 24 to 64 bytes in base64"))?;
        let (calls, is_failing) = (Semaphore::new(MAX_CALLS), AtomicBool::new(false));
        Ok(Self { terms: terms.clone(), key, context: context.clone(), calls, is_failing })
    }

    /// Returns a reply that is a success, or else a clause on why there is none.
    async fn post(&self, event: &str, view: &View) -> Result<Response<Vec<u8>>, String> {
        let _call = self.calls.acquire().await;
        let now = SystemTime::now();
        let body = json!({"type": format!("approval.{event}"), "timestamp": rfc3339(now), "data": view}).to_string();
        let (id, stamp) = (format!("msg_{}_{event}", view.id), seconds(now).to_string());
        let signature = format!("v1,{}", STANDARD.encode(hmac::sign(&self.key, &signed(&id, &stamp, body.as_bytes()))));
        let headers = [("content-type", "application/json"), (ID, &id), (TIMESTAMP, &stamp), (SIGNATURE, &signature)];
        let reply = self.context.post(&self.terms.url, &headers, body).await?;
        if reply.status().is_success() { Ok(reply) } else { Err(format!("it answered {}", reply.status())) }
    }

    /// Carries out a signed decision, from a reply or from a call. It names one item and its digest, and an item is
    /// settled once, so a replay changes nothing.
    pub(crate) async fn take(&self, desk: &Desk, headers: &HeaderMap, body: &[u8]) -> Result<Arc<Item>, Refusal> {
        verify(&self.key, headers, body, SystemTime::now())
            .map_err(|(field, detail)| Code::Unauthenticated.at(field, detail))?;
        let SignedDecision { kind: Type::Decision, data } = serde_json::from_slice(body).map_err(|error| {
            let cause = inert(error.to_string().as_bytes(), 400).into_owned();
            Code::Invalid.at("body", format!("The body is not an `approval.decision`: {cause}."))
        })?;
        let Decision { id, digest, decision, span, reason, by } = data;
        let order = Order { approves: decision == Word::Approve, digest: Some(digest), span, reason };
        desk.decide(Decider::Webhook(by), &id, order).await
    }

    fn report(&self, failure: Option<&String>) {
        match (self.is_failing.swap(failure.is_some(), Relaxed), failure) {
            (false, Some(cause)) => drop(log::warn("webhook_down", format!("the approvals webhook failed: {cause}"))),
            (true, None) => drop(log::info("webhook_up", "the approvals webhook works again")),
            _ => {}
        }
    }
}

/// The error is the header at fault, and a sentence on it.
fn verify(key: &Key, headers: &HeaderMap, body: &[u8], now: SystemTime) -> Result<(), (&'static str, &'static str)> {
    let field = |name| {
        let value = headers.get(name).and_then(|value| value.to_str().ok());
        value.ok_or((name, "A decision needs webhook-id, webhook-timestamp and webhook-signature."))
    };
    let (id, stamp, signatures) = (field(ID)?, field(TIMESTAMP)?, field(SIGNATURE)?);
    // With a dot in it, signed text could be split in another place.
    if id.contains('.') {
        return Err((ID, "A message's id cannot hold a dot."));
    }
    if !stamp.parse().is_ok_and(|stamp: u64| stamp.abs_diff(seconds(now)) <= TOLERANCE.as_secs()) {
        return Err((TIMESTAMP, "The timestamp is not within five minutes of the gateway's clock, in seconds."));
    }
    let content = signed(id, stamp, body);
    let mut tags =
        signatures.split(' ').take(MAX_SIGNATURES).filter_map(|it| STANDARD.decode(it.strip_prefix("v1,")?).ok());
    let is_signed = tags.any(|tag| hmac::verify(key, &content, &tag).is_ok());
    if is_signed { Ok(()) } else { Err((SIGNATURE, "No signature is by the webhook's key, over ID.TIMESTAMP.BODY.")) }
}

fn signed(id: &str, stamp: &str, body: &[u8]) -> Vec<u8> {
    [id.as_bytes(), stamp.as_bytes(), body].join(&b'.')
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_only_for_its_id_time_and_body() {
        let (key, now) = (Key::new(hmac::HMAC_SHA256, &[7; 32]), UNIX_EPOCH + Duration::from_secs(1000));
        let tag = format!("v1,{}", STANDARD.encode(hmac::sign(&key, b"a.1000.b.c")));
        let fault = |id: &str, stamp: &str, tags: &str, body: &str, later| {
            let fields = [(ID, id), (TIMESTAMP, stamp), (SIGNATURE, tags)];
            let headers = fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            verify(&key, &headers, body.as_bytes(), now + Duration::from_secs(later)).err().map(|(field, _)| field)
        };
        assert_eq!(fault("a", "1000", &tag, "b.c", 300), None);
        assert_eq!(fault("a", "1000", &format!("v1,AAAA v2,x {tag}"), "b.c", 0), None);
        assert_eq!(fault("a", "1000", &tag, "b.c", 301), Some(TIMESTAMP));
        assert_eq!(fault("a", "1301", &tag, "b.c", 0), Some(TIMESTAMP));
        assert_eq!(fault("a.1000", "b", &tag, "c", 0), Some(ID));
        for (id, stamp, tags, body) in [
            ("b", "1000", &*tag, "b.c"),
            ("a", "1001", &tag, "b.c"),
            ("a", "1000", &tag, "b"),
            ("a", "1000", "v1,", "b.c"),
        ] {
            assert_eq!(fault(id, stamp, tags, body, 0), Some(SIGNATURE));
        }
    }
}
