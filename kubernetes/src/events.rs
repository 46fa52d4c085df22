//! Events on pods. A pod can be denied as often as it likes, so few denials become one. The audit log has them all.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep, timeout},
};
use tollkeep_logging as log;

use crate::{PodId, abridged};

/// One pod's Events for denials: this many at once, then one for each interval.
const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_mins(1);
/// The gateway's pause between two Events, and how many may wait.
const PACE: Duration = Duration::from_millis(200);
const MAX_WAITING: usize = 256;
const POST_DEADLINE: Duration = Duration::from_secs(10);
/// The API server's limit.
const MAX_MESSAGE_BYTES: usize = 1024;
const COMPONENT: &str = "tollkeep";

/// What an Event on a pod is to say.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Notice {
    pub(crate) reason: Reason,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Reason {
    EgressDenied,
    EgressShut,
}

pub(crate) struct Poster {
    queue: mpsc::Sender<Event>,
    node: Option<String>,
}

/// How many more of a pod's denials may become Events.
#[derive(Default)]
pub(crate) struct Allowance {
    /// When the whole burst will be there again.
    full_at: Option<Instant>,
    last: Option<(Notice, Instant)>,
    left_out: u64,
}

impl Notice {
    pub(crate) fn denied(message: &str) -> Self {
        Self { reason: Reason::EgressDenied, message: abridged(message, MAX_MESSAGE_BYTES) }
    }

    pub(crate) fn shut(why: &str) -> Self {
        let message = abridged(&format!("The pod gets nothing out, as {why}"), MAX_MESSAGE_BYTES);
        Self { reason: Reason::EgressShut, message }
    }
}

impl Poster {
    /// The future sends them.
    pub(crate) fn new(client: Client, node: Option<String>) -> (Self, impl Future<Output = ()> + use<>) {
        let (queue, waiting) = mpsc::channel(MAX_WAITING);
        (Self { queue, node }, send(client, waiting))
    }

    pub(crate) fn post(&self, PodId { namespace, name, uid }: &PodId, Notice { reason, message }: &Notice) {
        let (namespace, now) = (Some(namespace.clone()), Some(Time(Timestamp::now())));
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some("tollkeep-".into()),
                namespace: namespace.clone(),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                namespace,
                name: Some(name.clone()),
                uid: Some(uid.clone()),
                ..ObjectReference::default()
            },
            type_: Some("Warning".into()),
            reason: Some(format!("{reason:?}")),
            message: Some(abridged(message, MAX_MESSAGE_BYTES)),
            source: Some(EventSource { component: Some(COMPONENT.into()), host: self.node.clone() }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Event::default()
        };
        self.queue.try_send(event).ok();
    }
}

async fn send(client: Client, mut waiting: mpsc::Receiver<Event>) {
    let mut is_failing = false;
    while let Some(event) = waiting.recv().await {
        let api = Api::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
        let outcome = timeout(POST_DEADLINE, api.create(&PostParams::default(), &event)).await;
        let error = outcome.map_or_else(|late| Some(late.to_string()), |sent| sent.err().map(|it| it.to_string()));
        if let Some(error) = error.as_ref().filter(|_| !is_failing) {
            log::warn("events_failing", format!("cannot post an Event: {error}"));
        }
        is_failing = error.is_some();
        sleep(PACE).await;
    }
}

impl Allowance {
    /// What to post, if anything. A repeat of the last leaves the burst to other denials.
    pub(crate) fn spend(&mut self, mut notice: Notice, now: Instant) -> Option<Notice> {
        let full_at = self.full_at.map_or(now, |time| time.max(now)) + INTERVAL;
        let is_repeat = self.last.as_ref().is_some_and(|(last, at)| *last == notice && now < *at + INTERVAL);
        if is_repeat || full_at > now + INTERVAL * BURST {
            self.left_out += 1;
            return None;
        }
        (self.full_at, self.last) = (Some(full_at), Some((notice.clone(), now)));
        if let count @ 1.. = std::mem::take(&mut self.left_out) {
            notice.message = format!("(after {count} more in the audit log) {}", notice.message);
        }
        Some(notice)
    }

    /// Whether forgetting it would allow no more.
    pub(crate) fn is_rested(&self, now: Instant) -> bool {
        self.full_at.is_none_or(|time| time <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gives_a_burst_and_then_one_event_a_minute() {
        let (mut allowance, start) = (Allowance::default(), Instant::now());
        let mut spend = |text: &str, at| allowance.spend(Notice::denied(text), at).map(|notice| notice.message);
        assert_eq!(spend("same", start).as_deref(), Some("same"));
        assert_eq!(spend("same", start), None);
        let passed = (0..100).filter_map(|number| spend(&number.to_string(), start));
        assert_eq!(passed.collect::<Vec<_>>(), ["(after 1 more in the audit log) 0", "1", "2", "3"]);
        assert_eq!(spend("early", start + INTERVAL / 2), None);
        assert_eq!(spend("due", start + INTERVAL).unwrap(), "(after 97 more in the audit log) due");
        assert_eq!(spend("next", start + INTERVAL), None);
    }
}
