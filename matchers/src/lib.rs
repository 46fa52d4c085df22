//! The grant language, canonical requests and the decision.

mod denial;

pub use denial::{Denial, Flaw, RuleName, SecretMisuse};
