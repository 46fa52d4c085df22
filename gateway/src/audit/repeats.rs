//! Folds what can happen at any rate. The first of a kind is written at once, and its repeats are counted.

use std::time::{Duration, Instant, SystemTime};

use super::change::{Change, Repeat};

/// The wait before the first count is written. It doubles with each, up to the longest.
const FIRST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_mins(5);
/// After this long with no repeat, the next one is news again.
const FORGET_AFTER: Duration = Duration::from_mins(1);
/// Those of one kind that are told apart. All further ones share one count, so no kind can crowd out another.
const MAX_OF_A_KIND: usize = 16;

#[derive(Default)]
pub(super) struct Repeats(Vec<Fold>);

struct Fold {
    kind: &'static str,
    /// `None` for the one that all further ones share.
    key: Option<String>,
    first: Change,
    /// The repeats that are not written yet: how many, and when the first and the last came.
    unwritten: Option<(u64, SystemTime, SystemTime)>,
    records: u32,
    seen: Instant,
    written: Instant,
}

impl Repeats {
    /// Counts `count` more. If they are the first, returns the record to write.
    pub(super) fn add(
        &mut self,
        (kind, key): (&'static str, &str),
        (count, now): (u64, Instant),
        first: impl FnOnce() -> Change,
    ) -> Option<Change> {
        let is_full = self.0.iter().filter(|fold| fold.kind == kind).count() >= MAX_OF_A_KIND;
        let position = |key| self.0.iter().position(|fold| fold.kind == kind && fold.key.as_deref() == key);
        let known = position(Some(key)).or_else(|| position(None).filter(|_| is_full));
        if let Some(fold) = known.and_then(|at| self.0.get_mut(at)) {
            let time = SystemTime::now();
            let (before, since, _) = fold.unwritten.unwrap_or((0, time, time));
            (fold.unwritten, fold.seen) = (Some((before + count, since, time)), now);
            return None;
        }
        let (key, first) = ((!is_full).then(|| key.into()), Change { count, ..first() });
        self.0.push(Fold { kind, key, first: first.clone(), unwritten: None, records: 0, seen: now, written: now });
        Some(first)
    }

    /// Hands over the counts that are due, or all if this is the `last` time. Says whether any fold is left.
    pub(super) fn settle(&mut self, now: Instant, last: bool, mut write: impl FnMut(Change)) -> bool {
        self.0.retain_mut(|fold| {
            let is_over = last || now.saturating_duration_since(fold.seen) >= FORGET_AFTER;
            let wait = FIRST_WAIT.saturating_mul(2u32.saturating_pow(fold.records)).min(LONGEST_WAIT);
            let is_due = is_over || now.saturating_duration_since(fold.written) >= wait;
            if let Some((count, since, time)) = fold.unwritten.take_if(|_| is_due) {
                (fold.records, fold.written) = (fold.records + 1, now);
                let repeat = Some(Repeat { number: fold.records, since, is_mixed: fold.key.is_none() });
                write(Change { time, count, repeat, ..fold.first.clone() });
            }
            !is_over
        });
        self.0.shrink_to(2 * self.0.len());
        !self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::{Note, Step};

    fn first() -> Change {
        Change::new(0, Note::new(Step::Refuse, &"anybody").into())
    }

    #[test]
    fn repeats_are_written_ever_more_rarely_and_forgotten_after_a_pause() {
        let (mut repeats, start, mut written) = (Repeats::default(), Instant::now(), Vec::new());
        for second in 0..=300 {
            let now = start + Duration::from_secs(second);
            let mut write = |change: Change| written.push((second, change.count));
            if second < 100 || second == 300 {
                repeats.add(("kind", "key"), (1, now), first).into_iter().for_each(&mut write);
            }
            assert_eq!(repeats.settle(now, false, write), !(159..300).contains(&second));
        }
        assert_eq!(written, [(0, 1), (10, 10), (30, 20), (70, 40), (150, 29), (300, 1)]);
    }

    #[test]
    fn a_flood_of_keys_is_bounded_loses_no_count_and_hides_no_other_kind() {
        let (mut repeats, now) = (Repeats::default(), Instant::now());
        let flood = (0..5000).filter_map(|key| repeats.add(("flood", &key.to_string()), (1, now), first));
        let mut written: Vec<_> = flood.collect();
        assert_eq!((written.len(), repeats.0.len()), (MAX_OF_A_KIND + 1, MAX_OF_A_KIND + 1));
        assert!(repeats.add(("other", "0"), (1, now), first).is_some());
        assert!(!repeats.settle(now, true, |change| written.push(change)));
        assert_eq!(written.iter().map(|change| change.count).sum::<u64>(), 5000);
    }
}
