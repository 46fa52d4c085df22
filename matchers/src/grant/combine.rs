//! One grant out of several, each with an author of its own.

use std::time::Duration;

use super::{Draft, Grant, InvalidGrant};
use crate::{
    Preset,
    document::{Node, Report},
};

/// One of the grants that [`Grant::combine`] puts together.
#[derive(Debug, Clone, Copy)]
pub struct GrantPart<'a> {
    /// Unique among the parts. The names of its rules start with this and a colon.
    pub name: &'a str,
    /// As for [`Grant::parse`].
    pub text: &'a str,
    /// Without this, only its deny rules count.
    pub allows: bool,
}

impl Grant {
    /// A grant with the rules of all `parts`, as if one author had written them, and `ttl` in place of theirs. No rule can
    /// name one of another part, or share its counters.
    pub fn combine(parts: &[GrantPart<'_>], ttl: Option<Duration>) -> Result<Self, InvalidGrant> {
        let (mut report, mut whole) = (Report::default(), Draft::lasting(ttl));
        for part in parts {
            let root = report.keep(Node::parse(part.name, part.text.as_bytes()));
            if let Some(fields) = root.as_ref().and_then(|root| report.keep(root.fields("a grant", &Draft::KEYS))) {
                let draft = whole.read_beside(fields, &mut Preset::no_files, &mut report);
                whole.absorb(part, draft);
            }
        }
        whole.finish(&mut report).ok_or_else(|| InvalidGrant(report.to_string()))
    }
}
