//! What one sandbox's lookups have found, and how many it has caused. Sandboxes share none of it.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tollkeep_matchers::{Denial, Facts, Question, Request};

use crate::hash::sha256;

/// An issue can be moved, and a repository renamed.
const LIFETIME: Duration = Duration::from_secs(300);
/// Something that was made a moment ago may not be visible yet.
const LIFETIME_OF_NO_ANSWER: Duration = Duration::from_secs(5);
/// Under 1 MiB in all.
const MAX_ANSWERS: usize = 2048;
/// In any one [`WINDOW`]. That keeps a sandbox under the 5,000 an hour that GitHub gives a token.
const MAX_LOOKUPS: u32 = 60;
const WINDOW: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Memory {
    /// Each with the moment at which it is forgotten.
    answers: Mutex<HashMap<Key, (Option<String>, Instant)>>,
    /// Held during a lookup, so that a sandbox has one at a time.
    pub(super) turn: tokio::sync::Mutex<Tally>,
}

/// A question and the URL that it is put to: one endpoint's word does not count at another.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key(Box<[u8]>);

impl Key {
    pub(super) fn new(request: &Request<'_>, question: &Question) -> Self {
        let text = format!("{:?} {} {} {question:?}", request.scheme(), request.endpoint(), request.path());
        Self(sha256(text.as_bytes()).into())
    }
}

impl Memory {
    /// Moves the questions whose answers are known out of `open`.
    pub(super) fn recall(&self, open: &mut Vec<(Key, Question)>, facts: &mut Facts, now: Instant) {
        let answers = self.answers.lock();
        open.retain(|(key, question)| {
            let known = answers.get(key).filter(|(_, until)| now < *until);
            known.map(|(answer, _)| facts.insert(question.clone(), answer.clone())).is_none()
        });
    }

    pub(super) fn keep(&self, key: Key, answer: Option<String>, now: Instant) {
        let mut answers = self.answers.lock();
        if answers.len() >= MAX_ANSWERS {
            answers.retain(|_, (answer, until)| answer.is_some() && now < *until);
            if answers.len() > MAX_ANSWERS / 2 {
                answers.clear();
            }
        }
        let lifetime = if answer.is_some() { LIFETIME } else { LIFETIME_OF_NO_ANSWER };
        answers.insert(key, (answer, now + lifetime));
    }
}

/// When the current window ends, and the lookups in it.
#[derive(Default)]
pub(super) struct Tally(Option<(Instant, u32)>);

impl Tally {
    pub(super) fn count(&mut self, now: Instant) -> Result<(), Denial> {
        let (end, made) = self.0.filter(|(end, _)| now < *end).unwrap_or((now + WINDOW, 0));
        if made == MAX_LOOKUPS {
            return Err(Denial::TooManyLookups);
        }
        self.0 = Some((end, made + 1));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(number: usize) -> Key {
        Key(number.to_ne_bytes().into())
    }

    fn knows(memory: &Memory, number: usize, now: Instant) -> bool {
        let mut open = vec![(key(number), Question::RepositoryOfNode("id".into()))];
        memory.recall(&mut open, &mut Facts::default(), now);
        open.is_empty()
    }

    #[test]
    fn answers_are_forgotten_in_time_and_stay_few() {
        let (memory, now) = (Memory::default(), Instant::now());
        memory.keep(key(0), Some("acme/app".into()), now);
        memory.keep(key(1), None, now);
        let known = |after| [0, 1].map(|number| knows(&memory, number, now + after));
        assert_eq!(known(Duration::ZERO), [true, true]);
        assert_eq!(known(LIFETIME_OF_NO_ANSWER), [true, false]);
        assert_eq!(known(LIFETIME), [false, false]);
        for number in 0..3 * MAX_ANSWERS {
            memory.keep(key(number), Some("acme/app".into()), now);
            assert!(knows(&memory, number, now) && memory.answers.lock().len() <= MAX_ANSWERS);
        }
    }

    #[test]
    fn lookups_run_out_until_the_next_window() {
        let (mut tally, now) = (Tally::default(), Instant::now());
        assert!((0..MAX_LOOKUPS).all(|_| tally.count(now).is_ok()));
        assert_eq!(tally.count(now + WINDOW / 2), Err(Denial::TooManyLookups));
        assert_eq!(tally.count(now + WINDOW), Ok(()));
    }
}
