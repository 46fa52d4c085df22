//! Several grants that one request must all pass: the sandbox's own, and its bounds.

use std::fmt;

use super::Grant;
use crate::Denial;

/// Whose grant stands over a sandbox's own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BoundKind {
    /// The operator's. Its counters are apart from the sandbox's own.
    Ceiling,
    /// That of a sandbox which this one was forked from. A rule's id means the same counter in both.
    Ancestor,
}

/// One of the grants that a request must pass.
#[derive(Debug, Clone, Copy)]
pub struct Layer<'a> {
    /// What it must pass.
    pub grant: &'a Grant,
    /// `None` for the sandbox's own.
    pub bound: Option<BoundKind>,
}

impl<'a> From<&'a Grant> for Layer<'a> {
    fn from(grant: &'a Grant) -> Self {
        Self { grant, bound: None }
    }
}

impl Denial {
    /// Says that `bound` refused it. A fault in the request's form is nobody's refusal, and stays as it is.
    #[must_use]
    pub fn by(self, bound: Option<BoundKind>) -> Self {
        match bound.filter(|_| !matches!(self, Self::Ambiguous(_) | Self::TooLarge { .. })) {
            Some(bound) => Self::Bounded { bound, denial: Box::new(self) },
            None => self,
        }
    }
}

impl fmt::Display for BoundKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ceiling => "the operator's ceiling",
            Self::Ancestor => "the parent's grant",
        })
    }
}
