//! When a rule's recent actions happened, so that no span of time holds more than its rate.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use tollkeep_matchers::Rate;

/// Up to this many requests in a period are remembered one by one.
const EXACT: usize = 256;
/// Beyond that, an action may be taken as younger by one part in this many. So memory grows only with the logarithm
/// of the period, and a rate is never exceeded.
const PRECISION: u32 = 32;

#[derive(Default)]
pub(super) struct Pace {
    /// Oldest first.
    bursts: VecDeque<Burst>,
    /// The longest period that has been asked about.
    span: Duration,
}

#[derive(Clone, Copy)]
struct Burst {
    first: Instant,
    last: Instant,
    actions: u64,
}

impl Pace {
    /// How long until `actions` more fit in `rate`. `None` if they never will.
    pub(super) fn wait(&self, rate: Rate, actions: u64, now: Instant) -> Option<Duration> {
        let mut room = rate.count.checked_sub(actions)?;
        for burst in self.bursts.iter().rev() {
            let left = rate.period.saturating_sub(now - burst.last);
            match room.checked_sub(burst.actions) {
                Some(less) if !left.is_zero() => room = less,
                _ => return Some(left),
            }
        }
        Some(Duration::ZERO)
    }

    pub(super) fn add(&mut self, actions: u64, period: Duration, now: Instant) {
        self.span = self.span.max(period);
        while self.bursts.pop_front_if(|burst| now - burst.last >= self.span).is_some() {}
        if self.bursts.len() >= EXACT && self.bursts.len() == self.bursts.capacity() {
            self.merge(now);
        }
        if !self.span.is_zero() {
            self.bursts.push_back(Burst { first: now, last: now, actions });
        }
    }

    /// Undoes the `add` that was made `at` that time.
    pub(super) fn remove(&mut self, actions: u64, at: Instant) {
        if let Some(burst) = self.bursts.iter_mut().rev().find(|burst| (burst.first..=burst.last).contains(&at)) {
            burst.actions = burst.actions.saturating_sub(actions);
        }
    }

    fn merge(&mut self, now: Instant) {
        let mut merged: VecDeque<Burst> = VecDeque::new();
        for burst in self.bursts.drain(..) {
            match merged.back_mut().filter(|older| burst.last - older.first <= (now - burst.last) / PRECISION) {
                Some(older) => (older.last, older.actions) = (burst.last, older.actions + burst.actions),
                None => merged.push_back(burst),
            }
        }
        merged.reserve_exact(EXACT / 2);
        self.bursts = merged;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_ends_when_enough_has_left_the_window() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let (rate, at) = (Rate { count: 3, period: Duration::from_mins(1) }, |s| start + Duration::from_secs(s));
        pace.add(1, rate.period, at(0));
        pace.add(2, rate.period, at(10));
        let waits = [(1, 20), (2, 20), (1, 60), (3, 60), (3, 70), (4, 70)].map(|(n, s)| pace.wait(rate, n, at(s)));
        assert_eq!(waits.map(|wait| Some(wait?.as_secs())), [Some(40), Some(50), Some(0), Some(10), Some(0), None]);
        pace.remove(2, at(10));
        assert_eq!(pace.wait(rate, 2, at(20)), Some(Duration::ZERO));
    }

    #[test]
    fn a_large_rate_is_never_exceeded_and_takes_little_memory() {
        let (mut pace, start, mut passed) = (Pace::default(), Instant::now(), Vec::new());
        let rate = Rate { count: 5000, period: Duration::from_secs(10) };
        for now in (0..40_000).map(|tick| start + Duration::from_millis(tick)) {
            if pace.wait(rate, 1, now) == Some(Duration::ZERO) {
                pace.add(1, rate.period, now);
                passed.push(now);
            }
            assert!(pace.bursts.len() < 600);
        }
        assert!(passed.windows(5001).all(|span| span[5000] - span[0] >= rate.period));
        assert!(passed.len() > 19_000, "{}", passed.len());
    }
}
