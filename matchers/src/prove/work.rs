//! The limit on a proof's work, and the tables that its parts are kept in.

use std::{
    cell::Cell,
    collections::HashMap,
    hash::{BuildHasherDefault, Hash, Hasher},
};

/// How deep patterns and choices may nest. This fits a thread's smallest stack, in an unoptimised build too.
const MAX_DEPTH: u32 = 400;
/// What one proof may keep, whatever the limit on steps. The tables that hold it can take as much again.
const MAX_BYTES: usize = 1 << 30;
/// About what an entry of a table takes, without its parts.
const ENTRY_BYTES: usize = 64;

/// Steps that are left. Once it is spent, every result is arbitrary, and nothing may be concluded from one.
pub(super) struct Work {
    left: Cell<u64>,
    depth: Cell<u32>,
    kept: Cell<usize>,
}

impl Work {
    pub(super) fn new(steps: u64) -> Self {
        Self { left: steps.into(), depth: 0.into(), kept: 0.into() }
    }

    pub(super) fn spend(&self, steps: usize) {
        self.left.set(self.left.get().saturating_sub(steps as u64));
    }

    /// Notes entries that stay until the proof ends, and the numbers in them. Keeping too much spends all the work.
    pub(super) fn keep(&self, entries: usize, parts: usize) {
        self.kept.set(self.kept.get().saturating_add(entries * ENTRY_BYTES + parts * size_of::<u32>()));
        if self.kept.get() > MAX_BYTES {
            self.exhaust();
        }
    }

    fn exhaust(&self) {
        self.left.set(0);
    }

    pub(super) fn left(&self) -> u64 {
        self.left.get()
    }

    pub(super) fn is_spent(&self) -> bool {
        self.left.get() == 0
    }

    /// Runs one level of a recursion, unless the work is spent. Going too deep spends it all.
    pub(super) fn nested<T>(&self, run: impl FnOnce() -> T) -> Option<T> {
        let depth = self.depth.get();
        if depth >= MAX_DEPTH {
            self.exhaust();
        }
        if self.is_spent() {
            return None;
        }
        self.depth.set(depth + 1);
        let result = run();
        self.depth.set(depth);
        Some(result)
    }
}

/// For keys that the prover numbers itself. It has no random seed, so a proof takes the same course each time.
pub(super) type Map<K, V> = HashMap<K, V, BuildHasherDefault<Mixer>>;

#[derive(Default)]
pub(super) struct Mixer(u64);

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(8) {
            self.write_u64(chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
        }
    }

    fn write_u32(&mut self, word: u32) {
        self.write_u64(word.into());
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0.rotate_left(26)
    }
}

/// Gives each distinct value a number, from zero.
pub(super) struct Table<T> {
    values: Vec<T>,
    numbers: Map<T, u32>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: Map::default() }
    }
}

impl<T: Clone + Eq + Hash> Table<T> {
    pub(super) fn number(&mut self, value: T) -> u32 {
        let next = self.len();
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            next
        })
    }

    /// As [`Self::number`], for a value that has `parts` and counts against the limit on memory.
    pub(super) fn keep(&mut self, value: T, parts: usize, work: &Work) -> u32 {
        let next = self.len();
        let number = self.number(value);
        if number == next {
            work.keep(2, parts);
        }
        number
    }

    pub(super) fn get(&self, number: u32) -> Option<&T> {
        self.values.get(number as usize)
    }

    pub(super) fn len(&self) -> u32 {
        self.values.len() as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_kept_counts_once_and_too_much_spends_the_work() {
        let (work, mut table) = (Work::new(u64::MAX), Table::<u8>::default());
        let parts = MAX_BYTES / 2 / size_of::<u32>();
        assert_eq!([7, 7].map(|value| table.keep(value, parts, &work)), [0, 0]);
        assert!(!work.is_spent());
        assert_eq!(table.keep(8, parts, &work), 1);
        assert!(work.is_spent());
    }
}
