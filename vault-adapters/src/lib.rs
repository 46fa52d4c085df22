//! Secret sources behind one trait and one cache.

mod location;

pub use location::{BadLocation, Location};
