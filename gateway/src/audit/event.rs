//! What is known about one decision, and the guard that makes sure it is written exactly once.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    net::{IpAddr, Ipv4Addr},
    ops::{Deref, DerefMut},
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use hickory_proto::{op::ResponseCode, rr::RecordType};
use http::{Method, StatusCode};
use tollkeep_matchers::{Action, Denial, Endpoint, Host, RuleName, Scheme};

use super::{Audit, Step, Story, allowance::Folded, change::Change};
use crate::{broker::Brokered, transport::Progress};

/// A sandbox, as every record names it. Its text was checked when it was given.
#[derive(Debug, Clone, Default)]
pub(crate) struct Who {
    /// `None` for a connection that belongs to no sandbox.
    pub(crate) id: Option<String>,
    pub(crate) name: String,
    pub(crate) tenant: Option<String>,
    pub(crate) task: Option<String>,
    pub(crate) labels: BTreeMap<String, String>,
    /// The id of the sandbox that it was forked from.
    pub(crate) parent: Option<String>,
    pub(crate) story: Weak<Story>,
}

/// A sandbox under one revision of its grant: what every event of that time has in common.
pub(crate) struct Subject {
    pub(crate) who: Who,
    pub(crate) generation: u64,
    pub(super) grant: Option<String>,
    pub(crate) revision: u64,
    pub(crate) audit: Audit,
    /// An event's id is `prefix` and a count, so ids tell a sandbox nothing about its neighbours.
    prefix: u64,
    count: AtomicU64,
}

impl Subject {
    pub(crate) fn new((who, generation): (Who, u64), (grant, revision): (Option<&str>, u64), audit: Audit) -> Self {
        let (grant, prefix) = (grant.map(Into::into), RandomState::new().hash_one(&who.id));
        Self { who, generation, grant, revision, audit, prefix, count: AtomicU64::new(0) }
    }

    /// Records a step in the sandbox's life, and who took it.
    pub(crate) fn note(self: &Arc<Self>, step: Step, by: &impl ToString) {
        let (serial, time) = (self.count.fetch_add(1, Relaxed), SystemTime::now());
        self.audit.submit_change(self.clone(), Change { serial, time, step, by: by.to_string() });
    }

    /// The subject of connections that belong to no sandbox. No sandbox can have its name.
    pub(crate) fn nobody(&self, limits: &crate::config::Limits) -> Self {
        Self::new((Who { name: "-".into(), ..Who::default() }, 0), (None, 0), self.audit.share(limits))
    }

    pub(super) fn id(&self, serial: u64) -> String {
        format!("{:016x}-{serial:x}", self.prefix)
    }
}

#[derive(Default)]
pub(crate) struct Event {
    pub(super) serial: u64,
    /// The end of the event, which is when it is recorded.
    pub(super) ended: Option<SystemTime>,
    pub(super) duration: Duration,
    pub(super) bytes: Option<(u64, u64)>,
    pub(crate) activity: Activity,
    pub(crate) host: Option<Host>,
    /// Without a `host`: the ungranted name that the sandbox last looked up.
    pub(crate) likely_host: Option<Host>,
    pub(crate) port: Option<u16>,
    /// The address that the gateway dialled. It is unspecified if a parent proxy chose it.
    pub(crate) pinned: Option<IpAddr>,
    pub(crate) rule: Option<RuleName>,
    pub(crate) actions: Vec<Action>,
    /// For a request of the gateway's own: the id of the one whose decision needed it.
    pub(crate) lookup_for: Option<String>,
    pub(crate) secrets: Vec<Arc<Brokered>>,
    pub(crate) denial: Option<Denial>,
    /// The `--allow` that would have let this through.
    pub(crate) suggestion: Option<String>,
    /// Why something that was allowed did not run to its end.
    pub(crate) cut_short: Option<&'static str>,
    /// A denial that a security team should hear of, whether or not it was the one that decided.
    pub(crate) finding: Option<Denial>,
    pub(crate) masked: bool,
    /// The events that this one stands for.
    pub(super) folded: Folded,
}

#[derive(Default)]
pub(crate) enum Activity {
    /// A connection that became neither a tunnel nor a request.
    #[default]
    Connection,
    Tunnel,
    /// A connection into the sandbox, through a published port.
    Published,
    Http(Exchange),
    Dns(Lookup),
}

#[derive(Clone, Default)]
pub(crate) struct Exchange {
    /// `None` if the request could not be parsed.
    pub(crate) method: Option<Method>,
    pub(crate) scheme: Option<Scheme>,
    /// As the sandbox sent it, so with placeholders. The query's values are never kept.
    pub(crate) path: String,
    pub(crate) query_keys: String,
    pub(crate) status: Option<StatusCode>,
    /// For a WebSocket message, the id of the handshake's event.
    pub(crate) websocket: Option<String>,
}

pub(crate) struct Lookup {
    pub(crate) name: String,
    pub(crate) kind: RecordType,
    pub(crate) code: ResponseCode,
    pub(crate) answer: Option<Ipv4Addr>,
}

impl Event {
    pub(super) fn counting(subject: &Subject, folded: Folded, since: Instant) -> Self {
        let (serial, denial) = (subject.count.fetch_add(1, Relaxed), Some(Denial::Quota { setting: "denials" }));
        Self { serial, ended: Some(SystemTime::now()), duration: since.elapsed(), denial, folded, ..Self::default() }
    }

    pub(crate) fn set_destination(&mut self, to: &Endpoint) {
        (self.host, self.port) = (Some(to.host.clone()), Some(to.port));
    }

    pub(crate) fn deny(&mut self, denial: Denial) {
        if let Some(rule) = denial.rule() {
            self.rule = Some(rule.clone());
        }
        if !matches!(denial, Denial::NoRule { .. }) {
            self.suggestion = None;
        }
        (self.denial, self.cut_short) = (Some(denial), None);
    }

    /// Whether an upstream may have seen any of it.
    pub(super) fn has_left(&self) -> bool {
        self.pinned.is_some()
    }

    /// Refused by Tollkeep, as opposed to allowed and then failed. Spoiling a request once it is on its way must not
    /// make it look blocked.
    pub(super) fn is_refusal(&self) -> bool {
        !self.has_left() && self.denial.as_ref().is_some_and(|denial| !denial.status().is_server_error())
    }
}

/// An event in the making. Dropping it writes it, so no early return or cancelled task can lose one.
pub(crate) struct Record {
    /// `None` once dismissed.
    subject: Option<Arc<Subject>>,
    event: Event,
    began: Instant,
    progress: Option<Arc<Progress>>,
    _story: Option<Arc<Story>>,
}

impl Record {
    pub(crate) fn new(subject: &Arc<Subject>, activity: Activity) -> Self {
        let event = Event { serial: subject.count.fetch_add(1, Relaxed), activity, ..Event::default() };
        Self {
            subject: Some(subject.clone()),
            event,
            began: Instant::now(),
            progress: None,
            _story: subject.who.story.upgrade(),
        }
    }

    pub(crate) fn id(&self) -> String {
        self.subject.as_ref().map(|subject| subject.id(self.serial)).unwrap_or_default()
    }

    /// The counters from which the event's byte counts are read.
    pub(crate) fn progress(&mut self) -> &Arc<Progress> {
        self.progress.get_or_insert_default()
    }

    pub(crate) fn set_status(&mut self, status: StatusCode) {
        if let Activity::Http(exchange) = &mut self.activity {
            exchange.status = Some(status);
        }
    }

    /// What the records of a WebSocket's messages repeat from this one, the handshake's.
    pub(crate) fn exchange_for_messages(&self) -> Exchange {
        let handshake = if let Activity::Http(exchange) = &self.activity { Some(exchange.clone()) } else { None };
        Exchange { status: None, websocket: Some(self.id()), ..handshake.unwrap_or_default() }
    }

    /// For a connection whose story its requests tell.
    pub(crate) fn dismiss(mut self) {
        self.subject = None;
    }
}

impl Deref for Record {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.event
    }
}

impl DerefMut for Record {
    fn deref_mut(&mut self) -> &mut Event {
        &mut self.event
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        let Some(subject) = self.subject.take() else { return };
        let bytes = self.progress.as_ref().map(|progress| progress.bytes());
        let (ended, duration) = (Some(SystemTime::now()), self.began.elapsed());
        let event = Event { ended, duration, bytes, ..std::mem::take(&mut self.event) };
        subject.audit.submit(subject.clone(), Box::new(event));
    }
}
