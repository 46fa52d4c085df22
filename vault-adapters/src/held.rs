//! A value that is kept nowhere else, such as a token taken out of a reply.

use std::sync::Arc;

use crate::{Fetched, Fetching, Source, Value};

/// A value in the gateway's memory. It equals only its own clones.
#[derive(Debug, Clone)]
pub struct Held(Arc<Value>);

impl From<Value> for Held {
    fn from(value: Value) -> Self {
        Self(value.into())
    }
}

impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Held {}

impl Source for Held {
    fn fetch(&self) -> Fetching<'_> {
        Box::pin(async { Ok(Fetched::new(self.0.copy(), None)) })
    }
}
