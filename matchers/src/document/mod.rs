//! YAML and JSON files as trees that remember where each value stood, and reports that point there.
//!
//! Grants and the operator's configuration are both read through this. It serves Tollkeep's own crates, and is not a
//! stable interface.

mod append;
mod build;
mod conceal;
mod duration;
mod node;
mod report;
pub mod schema;
mod size;
mod source;
mod syntax;
mod tree;
mod write;

pub(crate) use append::append_items;
pub use conceal::looks_like_a_token;
pub(crate) use duration::spell_duration;
pub use node::{Fields, Node, closest};
pub use report::{Problem, Report};
pub(crate) use size::spell_size;
pub use source::{MAX_BYTES, text_of};
pub use write::{Yaml, YamlFile};
