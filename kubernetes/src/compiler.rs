//! Compiles each of a namespace's recipes once, however many pods have it. A namespace compiles one at a time, and only
//! so much, since every other shares the process with it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, task::spawn_blocking};

use crate::plan::{Compiled, Recipe};

/// One namespace's compiled grants. An edit holds the old and the new for a moment.
const MAX_BYTES: usize = 64 << 20;

/// It is remembered while somebody holds it.
pub(crate) struct Outcome {
    compiled: OnceCell<Result<Compiled, String>>,
    namespace: Arc<Namespace>,
}

#[derive(Default)]
pub(crate) struct Compiler(Mutex<HashMap<String, Weak<Namespace>>>);

#[derive(Default)]
struct Namespace {
    known: Mutex<HashMap<Recipe, Weak<Outcome>>>,
    turn: tokio::sync::Mutex<()>,
}

impl Compiler {
    pub(crate) fn outcome(&self, namespace: &str, recipe: &Recipe) -> Arc<Outcome> {
        let namespace = shared(&mut self.0.lock(), &namespace.into(), Namespace::default);
        let new = || Outcome { compiled: OnceCell::new(), namespace: namespace.clone() };
        shared(&mut namespace.known.lock(), recipe, new)
    }
}

impl Outcome {
    pub(crate) async fn of(&self, recipe: &Recipe) -> &Result<Compiled, String> {
        let compile = async || {
            let (_turn, recipe) = (self.namespace.turn.lock().await, recipe.clone());
            let compiled = spawn_blocking(move || recipe.compile()).await.map_err(|error| error.to_string())??;
            let others: Vec<_> = self.namespace.known.lock().values().filter_map(Weak::upgrade).collect();
            let held = others.iter().filter_map(|other| other.compiled.get()?.as_ref().ok());
            if held.chain([&compiled]).map(|it| it.grant.weight()).sum::<usize>() > MAX_BYTES {
                return Err("its namespace's grants take over 64 MiB. Use fewer rules or regular expressions.".into());
            }
            Ok(compiled)
        };
        self.compiled.get_or_init(compile).await
    }
}

fn shared<K: Clone + Eq + std::hash::Hash, V>(
    all: &mut HashMap<K, Weak<V>>,
    key: &K,
    new: impl FnOnce() -> V,
) -> Arc<V> {
    all.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
        let value = Arc::new(new());
        all.retain(|_, value| value.strong_count() > 0);
        all.insert(key.clone(), Arc::downgrade(&value));
        value
    })
}
