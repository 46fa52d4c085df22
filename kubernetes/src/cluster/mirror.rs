//! A copy of some objects of one kind: listed, then watched. Through an outage it holds what it last saw.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures_util::StreamExt;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{error::Elapsed, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tollkeep_logging as log;

/// A connection that died in silence is replaced about this soon.
const WATCH_SECONDS: u32 = 60;
/// For each page of a list, which the watcher would await for ever. The API server itself gives up after a minute.
const PAGE_DEADLINE: Duration = Duration::from_secs(65);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// So changes flow again this soon after the API server is back.
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// By namespace and UID.
type Objects<T> = BTreeMap<(String, String), Arc<T>>;

pub(crate) struct Mirror<T> {
    shared: Arc<Shared<T>>,
    _task: AbortOnDropHandle<()>,
}

struct Shared<T> {
    /// What the objects are called, in the plural.
    what: &'static str,
    objects: Mutex<Result<Objects<T>, Unlisted>>,
    changed: watch::Sender<()>,
}

/// Why there has been no list yet.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Unlisted {
    pub(crate) cause: String,
    /// The API server has answered, and said no.
    pub(crate) is_refused: bool,
}

impl<T: PartialEq + Send + Sync + 'static> Mirror<T> {
    /// `apis` are versions of one kind, of which the first that is served is used. `changed` hears of each change to
    /// what `digest` keeps.
    pub(super) fn start<K>(
        what: &'static str,
        (apis, fields): (Vec<Api<K>>, Option<String>),
        digest: fn(K) -> T,
        changed: &watch::Sender<()>,
    ) -> Self
    where
        K: kube::Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let unlisted = Unlisted { cause: format!("the API server has not listed the {what} yet"), is_refused: false };
        let shared = Arc::new(Shared { what, objects: Mutex::new(Err(unlisted)), changed: changed.clone() });
        let config = watcher::Config { field_selector: fields, ..watcher::Config::default().timeout(WATCH_SECONDS) };
        let task = tokio::spawn(shared.clone().follow(apis, config, digest));
        Self { shared, _task: AbortOnDropHandle::new(task) }
    }

    pub(crate) fn check(&self) -> Result<(), Unlisted> {
        self.read(|_| ())
    }

    pub(crate) fn get(&self, namespace: &str, uid: &str) -> Result<Option<Arc<T>>, Unlisted> {
        self.read(|objects| objects.get(&(namespace.into(), uid.into())).cloned())
    }

    pub(crate) fn within(&self, namespace: &str) -> Result<Vec<Arc<T>>, Unlisted> {
        self.read(|objects| {
            let own = objects.range((namespace.into(), String::new())..).take_while(|((it, _), _)| it == namespace);
            own.map(|(_, object)| object.clone()).collect()
        })
    }

    pub(crate) fn all(&self) -> Result<Vec<Arc<T>>, Unlisted> {
        self.read(|objects| objects.values().cloned().collect())
    }

    fn read<R>(&self, read: impl FnOnce(&Objects<T>) -> R) -> Result<R, Unlisted> {
        self.shared.objects.lock().as_ref().map(read).map_err(Clone::clone)
    }
}

impl<T: PartialEq> Shared<T> {
    async fn follow<K>(self: Arc<Self>, apis: Vec<Api<K>>, config: watcher::Config, digest: fn(K) -> T)
    where
        K: kube::Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let key = |object: &K| (object.namespace().unwrap_or_default(), object.uid().unwrap_or_default());
        let (mut backoff, mut is_failing) = (FIRST_BACKOFF, false);
        let versions = apis.len();
        for (turn, api) in apis.into_iter().cycle().enumerate() {
            let mut events = pin!(watcher::watcher(api.clone(), config.clone()));
            let (mut listed, mut patience) = (Objects::new(), PAGE_DEADLINE);
            while let Some(event) =
                timeout(patience, events.next()).await.unwrap_or_else(|late| Some(Err(unanswered(late))))
            {
                let is_change = match event {
                    Ok(Event::Init) => {
                        listed.clear();
                        patience = PAGE_DEADLINE;
                        continue;
                    }
                    Ok(Event::InitApply(object)) => {
                        listed.insert(key(&object), digest(object).into());
                        continue;
                    }
                    Ok(Event::InitDone) => {
                        *self.objects.lock() = Ok(std::mem::take(&mut listed));
                        patience = Duration::MAX;
                        true
                    }
                    Ok(Event::Apply(object)) => self.set(key(&object), Some(digest(object).into())),
                    Ok(Event::Delete(object)) => self.set(key(&object), None),
                    // The watcher lists again by itself.
                    Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
                    Err(error) if code_of(&error) == Some(404) && (turn + 1) % versions != 0 => break,
                    Err(error) => {
                        self.note(&error, !std::mem::replace(&mut is_failing, true));
                        if needs_new_list(&error) {
                            events.set(watcher::watcher(api.clone(), config.clone()));
                            // The list will reset it, and the watch may then fail again.
                            backoff = MAX_BACKOFF;
                        }
                        sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
                        backoff = (backoff * 2).min(MAX_BACKOFF);
                        if code_of(&error) == Some(404) { break } else { continue }
                    }
                };
                if is_change {
                    self.changed.send_replace(());
                }
                if std::mem::take(&mut is_failing) {
                    log::info("watch_restored", format!("following the {} again", self.what));
                }
                backoff = FIRST_BACKOFF;
            }
        }
    }

    /// Whether it changed anything.
    fn set(&self, key: (String, String), object: Option<Arc<T>>) -> bool {
        self.objects.lock().as_mut().is_ok_and(|objects| {
            let before = match object.clone() {
                Some(object) => objects.insert(key, object),
                None => objects.remove(&key),
            };
            before != object
        })
    }

    fn note(&self, error: &watcher::Error, is_news: bool) {
        let (cause, is_refused) = match code_of(error) {
            Some(403) => ("it may not list and watch them. Give its service account that right".into(), true),
            Some(404) => ("the API server does not know them. Install their definition".into(), true),
            // One kind can fail while the others are served, as when its conversion webhook is down.
            code => (error.to_string(), code.is_some()),
        };
        let cause = format!("Tollkeep cannot follow the {}: {cause}", self.what);
        if is_news {
            log::warn("watch_failing", format!("{cause}. What it last saw stays in force."));
        }
        if let Err(unlisted) = &mut *self.objects.lock() {
            *unlisted = Unlisted { cause, is_refused };
            self.changed.send_replace(());
        }
    }
}

fn unanswered(late: Elapsed) -> watcher::Error {
    watcher::Error::InitialListFailed(kube::Error::Service(Box::new(late)))
}

/// After these the watcher would go on from where it was: stuck at a version that the server refuses, or past an event
/// that it could not read.
fn needs_new_list(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Service(cause)) => cause.is::<Elapsed>(),
        WatchStartFailed(kube::Error::Api(status)) => status.code == 410,
        WatchError(status) | WatchFailed(kube::Error::Api(status)) => status.code != 429,
        WatchFailed(kube::Error::SerdeError(_)) => true,
        _ => false,
    }
}

fn code_of(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};

    use super::*;

    /// A pod is shut while its Sandbox is refused. Otherwise it keeps its last plan, which no revocation then reaches.
    #[test]
    fn i4_a_first_list_that_is_answered_with_any_error_is_refused() {
        let answer = |code| kube::Error::Api(Box::new(Status { code, ..Status::default() }));
        let silence = kube::Error::Service("connection refused".into());
        for (error, expected) in [(answer(403), true), (answer(429), true), (answer(500), true), (silence, false)] {
            let objects = Mutex::new(Err(Unlisted { cause: String::new(), is_refused: !expected }));
            let shared = Shared::<()> { what: "Sandboxes", objects, changed: watch::Sender::new(()) };
            shared.note(&InitialListFailed(error), false);
            assert_eq!(shared.objects.into_inner().unwrap_err().is_refused, expected);
        }
    }

    #[tokio::test]
    async fn a_watch_that_has_lost_its_place_starts_from_a_new_list() {
        let status = |code| Box::new(Status { code, ..Status::default() });
        let late = timeout(Duration::ZERO, std::future::pending::<()>()).await.unwrap_err();
        let unreadable = serde_json::from_str::<u8>("x").unwrap_err();
        for (error, expected) in [
            (unanswered(late), true),
            (WatchStartFailed(kube::Error::Api(status(410))), true),
            (WatchError(status(504)), true),
            (WatchFailed(kube::Error::SerdeError(unreadable)), true),
            (WatchError(status(429)), false),
            (WatchStartFailed(kube::Error::Api(status(403))), false),
            (InitialListFailed(kube::Error::Service("connection refused".into())), false),
        ] {
            assert_eq!(needs_new_list(&error), expected, "{error}");
        }
    }
}
