//! A rate, with room for a burst.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// What a rate allows in this time may come at once, after a pause as long.
const BURST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Pace {
    /// When everything so far would have happened, at exactly the rate.
    caught_up: Mutex<Option<Instant>>,
    /// Only the first of those who wait watches the clock.
    turn: tokio::sync::Mutex<()>,
}

impl Pace {
    /// Counts one more, or says how long it is until there is room for one.
    pub(crate) fn take(&self, per_second: usize) -> Result<(), Duration> {
        self.take_at(Instant::now(), per_second)
    }

    /// Waits for room, and counts one more.
    pub(crate) async fn wait(&self, per_second: usize) {
        if self.take(per_second).is_ok() {
            return;
        }
        Box::pin(async {
            let _turn = self.turn.lock().await;
            while let Err(pause) = self.take(per_second) {
                tokio::time::sleep(pause).await;
            }
        })
        .await;
    }

    fn take_at(&self, now: Instant, per_second: usize) -> Result<(), Duration> {
        let step = Duration::from_secs(1) / u32::try_from(per_second.max(1)).unwrap_or(u32::MAX);
        let mut caught_up = self.caught_up.lock();
        let next = caught_up.map_or(now, |at| at.max(now)) + step;
        if next > now + BURST {
            return Err(next - (now + BURST));
        }
        *caught_up = Some(next);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_followed_by_the_rate_and_a_long_pause_earns_one_burst() {
        let (pace, start) = (Pace::default(), Instant::now());
        let taken_at =
            |seconds| (0..).take_while(|_| pace.take_at(start + Duration::from_secs(seconds), 4).is_ok()).count();
        assert_eq!([0, 0, 1, 3, 1000].map(taken_at), [40, 0, 4, 8, 40]);
        assert_eq!(pace.take_at(start + Duration::from_secs(1000), 4), Err(Duration::from_millis(250)));
    }
}
