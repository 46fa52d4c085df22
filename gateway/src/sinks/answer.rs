//! What a receiver made of some records, in the same terms for every protocol.

use std::time::Duration;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Taken,
    /// It kept all but `refused` of them, and wants none again.
    Partly {
        refused: usize,
        cause: String,
    },
    /// One fate for each record, in order.
    Each(Vec<Fate>),
    TooLarge,
    /// It will never take one of them, and does not say which.
    Spoilt(String),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Taken,
    Refused(String),
    /// The fault is not the record's.
    Postponed(String),
}

/// Nothing can be counted as delivered, and all of it is worth trying again.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Failure {
    pub(super) cause: String,
    /// What the receiver asked for.
    pub(super) wait: Option<Duration>,
}

impl<T: Into<String>> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self { cause: cause.into(), wait: None }
    }
}
