//! How long a value may be used: when it is refreshed, when callers wait for that, and when it is no longer sent.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant, SystemTime},
};

/// How long past its freshness a stored value is still sent while its store is down: enough for a restart or an
/// election, and short enough that a withdrawn secret does not linger.
pub(crate) const MAX_STALE: Duration = Duration::from_mins(5);
/// The share of its time after which a value is refreshed. It is drawn at random, so that gateways spread their calls.
const REFRESH_AT: Range<f64> = 0.6..0.75;
/// A value that is about to expire is not refreshed in a tight loop.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(50);
/// The last tenth of a lifetime, up to this much, is left for the request's journey and for clocks that differ.
const MAX_EXPIRY_MARGIN: Duration = Duration::from_secs(30);

/// What a source says of a value's future.
#[derive(Debug, Clone)]
pub(crate) struct Terms {
    pub(crate) span: Span,
    /// Set by the source once the document or lease that the value came from has been replaced.
    pub(crate) superseded: Option<Arc<AtomicBool>>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Span {
    Forever,
    /// It may change in its store at any time.
    Stored {
        fresh_for: Duration,
        max_stale: Duration,
    },
    /// It works for this long, whatever becomes of its source.
    Expiring(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Fresh,
    /// Sent as it is, and refreshed meanwhile.
    Due,
    /// Sent only if the source has failed to give another.
    Stale,
    Over,
}

/// The ages at which a value enters each [`Stage`].
#[derive(Clone)]
pub(super) struct Life {
    since: Moment,
    due: Duration,
    stale: Duration,
    over: Duration,
    terms: Terms,
}

impl Life {
    pub(super) fn new(terms: Terms, asked_at: Moment) -> Self {
        let share = REFRESH_AT.start + fastrand::f64() * (REFRESH_AT.end - REFRESH_AT.start);
        let due = |time: Duration| time.mul_f64(share).max(MIN_REFRESH_INTERVAL);
        let (since, due, stale, over) = match terms.span {
            Span::Forever => (asked_at, Duration::MAX, Duration::MAX, Duration::MAX),
            Span::Stored { fresh_for, max_stale } => {
                (Moment::now(), due(fresh_for), fresh_for, fresh_for.saturating_add(max_stale))
            }
            Span::Expiring(lifetime) => {
                let usable = lifetime - (lifetime / 10).min(MAX_EXPIRY_MARGIN);
                (asked_at, due(lifetime), usable, usable)
            }
        };
        Self { since, due, stale, over, terms }
    }

    pub(super) fn over() -> Self {
        Self::new(Terms { span: Span::Expiring(Duration::ZERO), superseded: None }, Moment::now())
    }

    /// After an upstream's 401.
    pub(super) fn doubted(&self) -> Self {
        Self { stale: Duration::ZERO, ..self.clone() }
    }

    /// After the source has said that there is no such value for us. That does not undo a token.
    pub(super) fn withdrawn(&self) -> Self {
        if matches!(self.terms.span, Span::Expiring(_)) { self.clone() } else { Self::over() }
    }

    pub(super) fn stage(&self) -> Stage {
        match self.since.elapsed() {
            age if age >= self.over || self.is_superseded() => Stage::Over,
            age if age >= self.stale => Stage::Stale,
            age if age >= self.due => Stage::Due,
            _ => Stage::Fresh,
        }
    }

    pub(super) fn is_superseded(&self) -> bool {
        self.terms.superseded.as_ref().is_some_and(|flag| flag.load(SeqCst))
    }

    pub(super) fn due_in(&self) -> Option<Duration> {
        (self.due < self.over).then(|| self.due.saturating_sub(self.since.elapsed()))
    }
}

/// A time by both clocks. The monotonic one stops while a laptop sleeps, and the wall clock can be set back.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment(Instant, SystemTime);

impl Moment {
    pub(crate) fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    pub(crate) fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}
