//! Values that are shared by key, for as long as somebody holds them.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

/// It keeps no value alive. The keys of those that have gone are cleared out whenever it would otherwise grow.
pub(crate) struct WeakMap<K, V>(HashMap<K, Weak<V>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    pub(crate) fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        self.get(&key).unwrap_or_else(|| {
            let value = Arc::new(make());
            self.insert(key, &value);
            value
        })
    }

    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.get(key).and_then(Weak::upgrade)
    }

    pub(crate) fn insert(&mut self, key: K, value: &Arc<V>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, value| value.strong_count() > 0);
        }
        self.0.insert(key, Arc::downgrade(value));
    }

    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::WeakMap;

    #[test]
    fn a_value_is_shared_while_it_is_held_and_its_key_goes_after_it() {
        let mut map = WeakMap::<u32, u32>::default();
        let held = map.get_or_insert_with(0, || 7);
        for key in 1..10_000 {
            assert_eq!(*map.get_or_insert_with(key, || key), key);
        }
        assert!(map.0.len() < 100);
        assert_eq!(*map.get_or_insert_with(0, || 8), 7);
        drop(held);
        assert_eq!(map.get(&0), None);
    }
}
