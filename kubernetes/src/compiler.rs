//! Compiles each recipe once, however many pods have it.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, task::spawn_blocking};

use crate::plan::{Compiled, Recipe};

/// It is remembered while somebody holds it.
#[derive(Default)]
pub(crate) struct Outcome(OnceCell<Result<Compiled, String>>);

#[derive(Default)]
pub(crate) struct Compiler(Mutex<HashMap<Recipe, Weak<Outcome>>>);

impl Compiler {
    pub(crate) fn outcome(&self, recipe: &Recipe) -> Arc<Outcome> {
        let mut known = self.0.lock();
        known.get(recipe).and_then(Weak::upgrade).unwrap_or_else(|| {
            let outcome = Arc::default();
            known.retain(|_, outcome| outcome.strong_count() > 0);
            known.insert(recipe.clone(), Arc::downgrade(&outcome));
            outcome
        })
    }
}

impl Outcome {
    pub(crate) async fn of(&self, recipe: &Recipe) -> &Result<Compiled, String> {
        let compile = async || {
            let recipe = recipe.clone();
            spawn_blocking(move || recipe.compile()).await.unwrap_or_else(|error| Err(error.to_string()))
        };
        self.0.get_or_init(compile).await
    }
}
