//! The audit log. Requests hand their events to one thread, which spells and writes them in batches.
//!
//! While the log cannot be written, or the thread is far behind, nothing is allowed out.

mod allowance;
mod change;
mod denials;
mod detect;
mod event;
mod file;
mod finding;
mod json;
mod meter;
mod note;
mod ocsf;
mod open;
mod outline;
mod record;
mod repeats;
mod rounds;
mod secrets;
mod smuggling;
mod subject;
mod summary;
mod trace;
mod watch;

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};
use tollkeep_matchers::Denial;

pub use self::denials::Denials;
pub use self::summary::{Denied, Remedy, Summary};
use self::{
    allowance::{Allowance, Fate},
    change::Change,
    event::Event,
    summary::Tally,
    watch::{Watcher, Watchers},
};
pub(crate) use self::{
    event::{Activity, Exchange, Lookup},
    file::LogFile,
    json::MAX_TEXT_BYTES,
    meter::Meter,
    note::{About, Note, Step},
    outline::Outline,
    record::Record,
    secrets::{Reporter, SecretLog},
    subject::{Subject, Who},
    trace::Trace,
    watch::{Feed, Interest, Item, Story},
};
use crate::{Error, config::Limits};

/// How long events gather before a write, which spares each request a wake-up.
const GATHER: Duration = Duration::from_millis(5);
const BATCH_BYTES: usize = 64 * 1024;
/// How often a write that failed is tried again.
const RETRY: Duration = Duration::from_millis(250);
/// With this many events waiting, requests are denied. That leaves room for the records of those in flight.
const DENY_AT_BACKLOG: usize = 32 * 1024;
/// Beyond this many, events are only counted, unless something left. Those are few, as nothing new leaves by then.
const MAX_BACKLOG: usize = 2 * DENY_AT_BACKLOG;
/// How long a sandbox's denials are counted before the count is written.
const FOLD_FOR: Duration = Duration::from_secs(1);
/// How long a request waits for its sandbox's share of the log.
const MAX_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Audit {
    allowance: Arc<Allowance>,
    rounds: Arc<rounds::Rounds>,
    queue: Sender<Message>,
    health: Arc<Health>,
}

#[derive(Default)]
struct Health {
    backlog: AtomicUsize,
    failing: AtomicBool,
    lost: AtomicU64,
}

enum Message {
    Event(Arc<Subject>, Box<Event>),
    Change(Arc<Subject>, Change),
    Watch(Watcher),
    /// It has begun to count denials. The count is a part of its story.
    Folding(Arc<Subject>, Option<Arc<Story>>),
    /// The sandbox with this id has gone, and its last record has come.
    End(String),
    Switch(LogFile),
    Close(oneshot::Sender<Summary>),
}

impl Audit {
    pub(crate) fn start(file: LogFile) -> Result<(Self, Stop), Error> {
        let (queue, messages) = mpsc::channel();
        let health = Arc::<Health>::default();
        let (folding, lines, events, tally, watchers) = Default::default();
        let writer = Writer { file, health: health.clone(), folding, lines, events, tally, watchers };
        let thread = thread::Builder::new().name("audit".into()).spawn(move || writer.run(&messages));
        let thread = thread.map_err(Error::io("start the audit log's thread"))?.thread().clone();
        let audit =
            Self { queue, health, rounds: Arc::default(), allowance: Allowance::new(&Limits::default()).into() };
        Ok((audit.clone(), Stop { audit, thread }))
    }

    /// The same log, with a share of its own.
    pub(crate) fn share(&self, limits: &Limits) -> Self {
        Self { allowance: Allowance::new(limits).into(), ..self.clone() }
    }

    /// Waits until the share has room for one more request. Fails if that takes long, or it might go unrecorded.
    pub(crate) async fn admit(&self) -> Result<(), Denial> {
        self.check()?;
        let backlog = || self.health.backlog.load(Relaxed);
        if self.allowance.has_room_for_request(backlog()) {
            return Ok(());
        }
        let room = Box::pin(timeout(MAX_WAIT, async {
            self.allowance.pace_request().await;
            while self.allowance.is_crowding(backlog()) {
                sleep(RETRY).await;
            }
        }));
        room.await.map_err(|_| Denial::Quota { setting: "requests" }).and_then(|()| self.check())
    }

    /// Fails if a request that left now might go unrecorded.
    pub(crate) fn check(&self) -> Result<(), Denial> {
        let behind = self.health.failing.load(Relaxed) || self.health.backlog.load(Relaxed) >= DENY_AT_BACKLOG;
        if behind { Err(Denial::AuditUnavailable) } else { Ok(()) }
    }

    /// Later events go to `file`.
    pub(crate) fn switch_to(&self, file: LogFile) {
        self.send(Message::Switch(file));
    }

    /// A copy of every later event that is of `interest`.
    pub(crate) fn watch(&self, interest: Interest) -> Feed {
        let (watcher, feed) = Watcher::new(interest);
        self.send(Message::Watch(watcher));
        feed
    }

    /// A revocation cannot wait for the log, so a change is never refused for its sake.
    fn submit_change(&self, subject: Arc<Subject>, change: Change) {
        if self.health.backlog.load(Relaxed) >= MAX_BACKLOG {
            self.health.lost.fetch_add(1, Relaxed);
        } else {
            self.health.backlog.fetch_add(1, Relaxed);
            self.send(Message::Change(subject, change));
        }
    }

    fn submit(&self, subject: Arc<Subject>, event: Box<Event>) {
        let backlog = self.health.backlog.load(Relaxed);
        match self.allowance.judge(&event, backlog) {
            Fate::FirstFolded => self.send(Message::Folding(subject.clone(), subject.who.story.upgrade())),
            Fate::Folded => {}
            Fate::Written if backlog >= MAX_BACKLOG && !event.has_left() => {
                self.health.lost.fetch_add(1, Relaxed);
            }
            Fate::Written => {
                self.health.backlog.fetch_add(1, Relaxed);
                self.allowance.backlog.fetch_add(1, Relaxed);
                self.send(Message::Event(subject, event));
            }
        }
    }

    fn send(&self, message: Message) {
        if self.queue.send(message).is_err() {
            self.health.failing.store(true, Relaxed);
        }
    }
}

/// Ends the writing thread.
pub(crate) struct Stop {
    audit: Audit,
    thread: thread::Thread,
}

impl Stop {
    /// Returns once everything submitted so far is in the log.
    pub(crate) async fn flush_and_stop(&self) -> Summary {
        let (reply, summary) = oneshot::channel();
        self.audit.send(Message::Close(reply));
        self.thread.unpark();
        summary.await.unwrap_or_default()
    }
}

struct Writer {
    file: LogFile,
    health: Arc<Health>,
    /// Whose denials are being counted, and since when.
    folding: VecDeque<(Instant, Arc<Subject>, Option<Arc<Story>>)>,
    /// Lines not yet written, and how many events they stand for.
    lines: Vec<u8>,
    events: usize,
    tally: Tally,
    watchers: Watchers,
}

impl Writer {
    fn run(mut self, messages: &Receiver<Message>) {
        loop {
            let wait = if self.lines.is_empty() && self.folding.is_empty() { Duration::MAX } else { RETRY };
            let first = match messages.recv_timeout(wait) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            if matches!(first, Some(Message::Event(..) | Message::Change(..))) {
                thread::park_timeout(GATHER);
            }
            for message in first.into_iter().chain(messages.try_iter()) {
                match message {
                    Message::Event(subject, event) => {
                        subject.audit.allowance.backlog.fetch_sub(1, Relaxed);
                        self.add_event(&subject, &event);
                    }
                    Message::Folding(subject, story) => self.folding.push_back((Instant::now(), subject, story)),
                    Message::Change(subject, change) => {
                        meter::count_change(&change);
                        self.add(&subject, |lines| change.write(&subject, lines));
                    }
                    Message::End(id) => self.watchers.end(&id),
                    Message::Watch(watcher) => self.watchers.add(watcher),
                    Message::Switch(file) => {
                        self.flush();
                        self.file = file;
                    }
                    Message::Close(reply) => return drop(reply.send(self.finish())),
                }
            }
            // While the log is failing, the counts can go on growing where they are.
            if !self.health.failing.load(Relaxed) {
                self.add_counts(FOLD_FOR);
            }
            self.flush();
        }
    }

    /// Adds an event for each sandbox whose denials have been counted for `age`.
    fn add_counts(&mut self, age: Duration) {
        while let Some((since, subject, _story)) = self.folding.pop_front_if(|(since, ..)| since.elapsed() >= age) {
            self.health.backlog.fetch_add(1, Relaxed);
            self.add_event(&subject, &Event::counting(&subject, subject.audit.allowance.take_folded(), since));
        }
    }

    fn add_event(&mut self, subject: &Subject, event: &Event) {
        self.tally.add(event);
        meter::count(event);
        self.add(subject, |lines| ocsf::write(subject, event, lines));
    }

    fn add(&mut self, subject: &Subject, write: impl FnOnce(&mut Vec<u8>) -> serde_json::Result<()>) {
        let start = self.lines.len();
        if write(&mut self.lines).is_err() {
            self.lines.truncate(start);
            self.health.lost.fetch_add(1, Relaxed);
        }
        self.watchers.offer(&subject.who, self.lines.split_at(start).1);
        self.events += 1;
        if self.lines.len() >= BATCH_BYTES && !self.health.failing.load(Relaxed) {
            self.flush();
        }
    }

    /// If this fails the lines are kept. They still count as backlog, which bounds them.
    fn flush(&mut self) {
        let lost = if self.health.failing.load(Relaxed) { 0 } else { self.health.lost.swap(0, Relaxed) };
        if lost > 0 {
            self.tally.summary.lost_events += lost;
            ocsf::write_gap(lost, &mut self.lines).ok();
        }
        if self.lines.is_empty() {
            return;
        }
        let outcome = self.file.append(&self.lines);
        let was_failing = self.health.failing.swap(outcome.is_err(), Relaxed);
        match outcome {
            Ok(()) => {
                self.health.backlog.fetch_sub(std::mem::take(&mut self.events), Relaxed);
                self.lines.clear();
                self.lines.shrink_to(2 * BATCH_BYTES);
                if was_failing {
                    self.flush();
                }
            }
            Err(error) if !was_failing => {
                let message = format!("cannot write the audit log, so nothing leaves until it can: {error}");
                tollkeep_logging::error("audit_failing", message);
            }
            Err(_) => {}
        }
    }

    fn finish(mut self) -> Summary {
        self.add_counts(Duration::ZERO);
        self.flush();
        self.file.sync();
        self.tally.summary.lost_events += self.events as u64 + self.health.lost.load(Relaxed);
        self.tally.summary
    }
}
