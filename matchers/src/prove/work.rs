//! The limit on a proof's work, and the tables that its parts are kept in.

use std::{
    cell::Cell,
    collections::HashMap,
    hash::{BuildHasherDefault, Hash, Hasher},
};

/// How deep patterns and choices may nest. This fits a thread's smallest stack, in an unoptimised build too.
const MAX_DEPTH: u32 = 400;

/// Steps that are left. Once it is spent, every result is arbitrary, and nothing may be concluded from one.
pub(super) struct Work {
    left: Cell<u64>,
    depth: Cell<u32>,
}

impl Work {
    pub(super) fn new(steps: u64) -> Self {
        Self { left: steps.into(), depth: 0.into() }
    }

    pub(super) fn spend(&self, steps: usize) {
        self.left.set(self.left.get().saturating_sub(steps as u64));
    }

    pub(super) fn exhaust(&self) {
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

    pub(super) fn get(&self, number: u32) -> Option<&T> {
        self.values.get(number as usize)
    }

    pub(super) fn len(&self) -> u32 {
        self.values.len() as u32
    }
}
