//! One secret's cache. However many requests wait there is one fetch, and a stale value is never handed out for use.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use arc_swap::ArcSwapOption;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use crate::{FetchError, Source, Value};

/// How long a source may take to answer.
const FETCH_DEADLINE: Duration = Duration::from_secs(10);
/// How long a failure is repeated to callers before the source is asked again.
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// A source, and what it last gave.
pub struct Secret {
    source: Box<dyn Source>,
    cached: ArcSwapOption<Cached>,
    /// Held during a fetch. Holds the last fetch's failure.
    fetching: Mutex<Option<(Instant, FetchError)>>,
    is_released: AtomicBool,
}

struct Cached {
    versions: Arc<Versions>,
    stale_at: Option<Instant>,
}

/// A secret's value, and the one it had before its last rotation. The `Arc` around it changes only at a rotation.
#[derive(Debug)]
pub struct Versions {
    current: Arc<Value>,
    previous: Option<Arc<Value>>,
}

impl Versions {
    /// The value to attach.
    pub fn current(&self) -> &Value {
        &self.current
    }

    /// The values to mask.
    pub fn all(&self) -> impl Iterator<Item = &Value> {
        [&self.current].into_iter().chain(&self.previous).flat_map(|value| value.with_its_parts())
    }
}

impl Secret {
    /// Fetches nothing yet. If the secret has moved from another source, `before` is what that one last gave.
    pub fn new(source: Box<dyn Source>, before: Option<Arc<Versions>>) -> Self {
        let cached = before.map(|versions| Cached { versions, stale_at: Some(Instant::now()) });
        Self {
            source,
            cached: ArcSwapOption::from_pointee(cached),
            fetching: Mutex::default(),
            is_released: false.into(),
        }
    }

    /// A fresh value, fetched if need be.
    pub async fn get(&self) -> Result<Arc<Versions>, FetchError> {
        if let Some(versions) = self.fresh() {
            return Ok(versions);
        }
        let mut failure = self.fetching.lock().await;
        match (self.fresh(), &*failure) {
            (Some(versions), _) => Ok(versions),
            (None, Some((at, error))) if at.elapsed() < RETRY_AFTER => Err(error.clone()),
            (None, _) => self.fetch(&mut failure).await,
        }
    }

    /// Asks the source now, however fresh the cached value is.
    pub async fn refresh(&self) -> Result<Arc<Versions>, FetchError> {
        self.fetch(&mut *self.fetching.lock().await).await
    }

    /// Revokes what the source has minted or leased, once. Nothing is fetched afterwards.
    pub async fn release(&self) {
        let _after_any_fetch = self.fetching.lock().await;
        if !self.is_released.swap(true, SeqCst) {
            timeout(FETCH_DEADLINE, self.source.release()).await.ok();
        }
    }

    /// What the source last gave, however long ago. Good for masking, not for attaching.
    pub fn known(&self) -> Option<Arc<Versions>> {
        self.cached.load().as_ref().map(|cached| cached.versions.clone())
    }

    fn fresh(&self) -> Option<Arc<Versions>> {
        let cached = self.cached.load();
        let fresh = cached.as_ref().filter(|cached| cached.stale_at.is_none_or(|at| Instant::now() < at));
        fresh.map(|cached| cached.versions.clone())
    }

    async fn fetch(&self, failure: &mut Option<(Instant, FetchError)>) -> Result<Arc<Versions>, FetchError> {
        if self.is_released.load(SeqCst) {
            return Err(FetchError::Released);
        }
        let outcome = timeout(FETCH_DEADLINE, self.source.fetch()).await.unwrap_or(Err(FetchError::TimedOut));
        let now = Instant::now();
        *failure = outcome.as_ref().err().map(|error| (now, error.clone()));
        let fetched = outcome.inspect_err(|_| {
            self.cached.store(self.known().map(|versions| Arc::new(Cached { versions, stale_at: Some(now) })));
        })?;
        let versions = match self.known() {
            Some(known) if known.current.same_as(&fetched.value) => known,
            known => {
                let previous = known.map(|known| known.current.clone());
                Arc::new(Versions { current: Arc::new(fetched.value), previous })
            }
        };
        let stale_at = fetched.fresh_for.map(|time| now + time);
        self.cached.store(Some(Arc::new(Cached { versions: versions.clone(), stale_at })));
        Ok(versions)
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::VecDeque, sync::Mutex};

    use super::*;
    use crate::{Fetched, Fetching};

    /// Gives each answer once, and panics when asked too often.
    struct Script(Mutex<VecDeque<Option<&'static str>>>);

    impl Source for Script {
        fn fetch(&self) -> Fetching<'_> {
            Box::pin(async {
                tokio::task::yield_now().await;
                let text = self.0.lock().unwrap().pop_front().unwrap().ok_or(FetchError::Unset)?;
                Ok(Fetched::new(Value::new(text.as_bytes())?, Some(Duration::from_hours(1))))
            })
        }
    }

    fn scripted(answers: &[Option<&'static str>]) -> Secret {
        Secret::new(Box::new(Script(Mutex::new(answers.iter().copied().collect()))), None)
    }

    fn texts(versions: &Versions) -> Vec<&[u8]> {
        versions.all().map(Value::bytes).collect()
    }

    #[tokio::test]
    async fn waiting_callers_share_one_fetch() {
        let secret = scripted(&[Some("first-value")]);
        let (one, two) = tokio::join!(secret.get(), secret.get());
        assert!(Arc::ptr_eq(&one.unwrap(), &two.unwrap()));
    }

    #[tokio::test]
    async fn only_a_changed_value_is_a_rotation() {
        let secret = scripted(&[Some("first-value"), Some("other-value"), Some("other-value")]);
        secret.get().await.unwrap();
        secret.refresh().await.unwrap();
        assert_eq!(texts(&secret.refresh().await.unwrap()), [b"other-value", b"first-value"]);
    }

    #[tokio::test]
    async fn after_a_failure_the_value_is_masked_but_not_used() {
        let secret = scripted(&[Some("first-value"), None, None]);
        secret.get().await.unwrap();
        secret.refresh().await.unwrap_err();
        assert_eq!(secret.get().await.unwrap_err(), FetchError::Unset);
        assert_eq!(texts(&secret.known().unwrap()), [b"first-value"]);
    }
}
