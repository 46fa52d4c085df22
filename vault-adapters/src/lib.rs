//! Secret sources behind one trait and one cache.
//!
//! A [`Source`] fetches a [`Value`]. A [`Secret`] caches what its source last gave, and remembers the value before it.

mod cache;
mod local;
mod location;
mod source;
mod value;

pub use cache::{Secret, Versions};
pub use location::{BadLocation, Location};
pub use source::{FetchError, Fetched, Fetching, Source};
pub use value::Value;
