//! What checking a log found.

use std::{fmt, path::PathBuf};

use serde::Serialize;

use crate::PublicKey;

/// The log is intact if there is no `flaw`. If there is, the rest tells of what came before it.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The first thing that is wrong.
    pub flaw: Option<Flaw>,
    /// The records in the chain, checkpoints included.
    pub records: u64,
    /// How many of them are checkpoints.
    pub checkpoints: u64,
    /// The number of the first record.
    pub first: u64,
    /// The number of the last.
    pub last: u64,
    /// The number of the last checkpoint.
    pub signed_through: u64,
    /// Whether the log ends with a clean stop.
    pub closed: bool,
    /// The records that no checkpoint counts as its gateway's own, as those just before a crash.
    pub uncounted: u64,
    /// How many lines a crash has torn.
    pub torn_lines: u64,
    /// How many events the gateways say that they could not write.
    pub lost_events: u64,
    /// The keys that signed.
    pub keys: Vec<PublicKey>,
    /// What is not tampering, but limits what has been proved. Each is a sentence.
    pub notes: Vec<String>,
}

/// Where and how a log departs from what its gateways wrote.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Flaw {
    /// What happened.
    pub kind: FlawKind,
    /// The number of the first record that cannot be trusted.
    pub record: u64,
    /// The file in which it shows.
    #[serde(serialize_with = "lossy")]
    pub file: PathBuf,
    /// The line of that file, from 1.
    pub line: u64,
    /// A sentence.
    pub detail: String,
}

/// What happened to a log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FlawKind {
    /// A record is not as it was written.
    Altered,
    /// Records are missing.
    Removed,
    /// A line was written by no gateway.
    Inserted,
    /// Records have changed places.
    Reordered,
    /// A checkpoint was signed with a key that is not trusted.
    Untrusted,
    /// Nothing vouches for the log, or for its end.
    Unsigned,
}

impl fmt::Display for FlawKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

fn lossy<S: serde::Serializer>(path: &std::path::Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}
