//! Patterns for names with slashes: repositories, refs and object keys.

use crate::{
    document::{Node, Problem},
    glob::Glob,
    sequence::Step,
};

/// Matching takes a name's segments times the pattern's at worst. GitLab nests groups 20 deep.
const MAX_SEGMENTS: usize = 128;

/// `*` stays inside a segment, and `**` is any number of segments. A problem points at `node`.
pub(super) fn compile(node: &Node, text: &str) -> Result<Vec<Step<Glob>>, Problem> {
    if text.split('/').count() > MAX_SEGMENTS {
        return Err(node.problem("the pattern has more than 128 segments").help("end it with /**"));
    }
    let step = |segment: &str| match segment {
        "**" => Ok(Step::Any),
        _ if segment.contains("**") => {
            Err(node.problem("`**` must be a whole segment").help("write a/** for all under a"))
        }
        _ => Ok(Step::One(Glob::new(segment.split('*').map(str::as_bytes)))),
    };
    text.split('/').map(step).collect()
}
