//! The time that a sandbox may spend on bodies and messages that are costly to judge.
//!
//! A judgement holds up its worker until it is done, and a body's size does not tell how long that will be. So it is
//! timed, and a costly one is paid for with a rest as long. A sandbox that owes too much judges one body at a time,
//! each after the rest. Its neighbours are served in those rests, even where there is only one worker.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, MutexGuard},
    time::sleep,
};

/// A judgement that takes less is free.
const COSTLY: Duration = Duration::from_millis(1);
/// The rest that a sandbox may owe before its bodies wait.
const CREDIT: Duration = Duration::from_millis(50);
/// The longest wait at the head of the line. The clock also runs while the process is stopped.
const MAX_REST: Duration = Duration::from_millis(250);

pub(crate) struct Judging {
    epoch: Instant,
    /// When the sandbox will owe nothing, in microseconds since `epoch`.
    paid_at: AtomicU64,
    line: Mutex<()>,
}

/// Leave to judge one body. If it was waited for, the next in line waits until it is spent or dropped.
#[derive(Default)]
pub(crate) struct Leave<'a> {
    _head_of_line: Option<MutexGuard<'a, ()>>,
}

impl Judging {
    pub(super) fn new() -> Self {
        Self { epoch: Instant::now(), paid_at: AtomicU64::new(0), line: Mutex::new(()) }
    }

    /// Waits only if the sandbox owes a rest. The policy may change meanwhile.
    pub(crate) async fn leave(&self) -> Leave<'_> {
        if self.rest_at(Instant::now()).is_zero() {
            return Leave::default();
        }
        Box::pin(async {
            let head = self.line.lock().await;
            let rest = self.rest_at(Instant::now());
            if !rest.is_zero() {
                sleep(rest).await;
            }
            Leave { _head_of_line: Some(head) }
        })
        .await
    }

    /// Runs `judge`, and charges for it before the next in line looks at what is owed.
    pub(crate) fn spend<T>(&self, _leave: Leave<'_>, judge: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let outcome = judge();
        self.charge(began, began.elapsed());
        outcome
    }

    fn charge(&self, began: Instant, took: Duration) {
        if took < COSTLY {
            return;
        }
        let began = began.saturating_duration_since(self.epoch);
        let add = |paid_at: u64| {
            let paid_at = Duration::from_micros(paid_at);
            let latest = (began + took + CREDIT + MAX_REST).max(paid_at);
            u64::try_from((paid_at.max(began) + took * 2).min(latest).as_micros()).ok()
        };
        self.paid_at.fetch_update(Relaxed, Relaxed, add).ok();
    }

    fn rest_at(&self, now: Instant) -> Duration {
        let paid_at = Duration::from_micros(self.paid_at.load(Relaxed));
        paid_at.saturating_sub(now.saturating_duration_since(self.epoch) + CREDIT)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::Pin,
        task::{Context, Waker},
    };

    use super::*;

    fn is_ready<F: Future>(future: Pin<&mut F>) -> bool {
        future.poll(&mut Context::from_waker(Waker::noop())).is_ready()
    }

    /// The rest in ms after judgements that each began and took so many, counted from the end of the last.
    fn rest_after(judgements: &[(u64, u64)]) -> u128 {
        let (judging, ms) = (Judging::new(), Duration::from_millis);
        for &(began, took) in judgements {
            judging.charge(judging.epoch + ms(began), ms(took));
        }
        let &(began, took) = judgements.last().unwrap();
        judging.rest_at(judging.epoch + ms(began + took)).as_millis()
    }

    #[test]
    fn l5_costly_judgements_beyond_the_credit_are_paid_for_with_a_rest_as_long() {
        assert_eq!(rest_after(&[(0, 50)]), 0);
        assert_eq!(rest_after(&[(0, 80)]), 30);
        assert_eq!(rest_after(&[(0, 50), (50, 10)]), 10);
        assert_eq!(rest_after(&[(0, 50), (50, 10), (70, 10)]), 10, "the rest was taken in between");
        assert_eq!(rest_after(&[(0, 40), (0, 40)]), 70, "two workers were held up");
        assert_eq!(rest_after(&[(0, 80), (60_000, 80)]), 30, "a quiet minute earns no more credit");
        assert_eq!(rest_after(&[(0, 3_600_000), (0, 3_600_000)]), MAX_REST.as_millis());
    }

    #[test]
    fn cheap_judgements_are_free_and_a_costly_one_is_charged() {
        let judging = Judging::new();
        for _ in 0..1000 {
            judging.charge(judging.epoch, Duration::from_micros(999));
        }
        assert_eq!(judging.paid_at.load(Relaxed), 0);
        judging.spend(Leave::default(), || std::thread::sleep(COSTLY));
        assert!(Duration::from_micros(judging.paid_at.load(Relaxed)) >= COSTLY * 2);
    }

    #[tokio::test]
    async fn l5_a_sandbox_that_owes_judges_one_body_at_a_time_and_its_neighbour_does_not_wait() {
        let (flood, neighbour) = (Judging::new(), Judging::new());
        flood.charge(flood.epoch + Duration::from_hours(1), COSTLY);
        let [mut first, mut second, mut third] = [(); 3].map(|()| Box::pin(flood.leave()));
        assert!(!is_ready(first.as_mut()) && !is_ready(second.as_mut()) && !is_ready(third.as_mut()));
        assert!(is_ready(Box::pin(neighbour.leave()).as_mut()));

        // The debt is paid, and the first hangs up in its rest.
        flood.paid_at.store(0, Relaxed);
        drop(first);
        let leave = second.await;
        assert!(!is_ready(third.as_mut()));
        assert!(is_ready(Box::pin(flood.leave()).as_mut()), "with no debt, nobody joins the line");
        flood.spend(leave, || ());
        drop(third.await);
        assert!(flood.line.try_lock().is_ok());
    }
}
