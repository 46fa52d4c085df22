//! What a decision may need to know about the world. The decision asks, and the gateway finds out.

use std::collections::HashMap;

/// Something that only the upstream knows.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Question {
    /// Which GitHub repository owns the node with this id? The answer is `OWNER/NAME`.
    RepositoryOfNode(String),
}

/// The answers so far. The default has none.
#[derive(Debug, Default)]
pub struct Facts(HashMap<Question, Option<String>>);

impl Facts {
    /// `None` says that the question has no answer, and so no rule that asks it matches.
    pub fn insert(&mut self, question: Question, answer: Option<String>) {
        self.0.insert(question, answer);
    }

    pub(crate) fn get(&self, question: &Question) -> Option<Option<&str>> {
        self.0.get(question).map(Option::as_deref)
    }
}
