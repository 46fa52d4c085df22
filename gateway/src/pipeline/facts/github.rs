//! Asks GitHub's GraphQL API which repository each node belongs to. An id is opaque, and is never decoded.

use serde_json::{Value, json};
use tollkeep_matchers::Question;

/// The types that belong to exactly one repository, apart from `Repository` itself. No other has an answer.
const OWNED: [&str; 10] = [
    "Discussion",
    "Issue",
    "IssueComment",
    "Label",
    "Milestone",
    "PullRequest",
    "PullRequestReview",
    "PullRequestReviewComment",
    "PullRequestReviewThread",
    "Ref",
];
/// An owner has at most 39 bytes, and a name 100.
const MAX_NAME_BYTES: usize = 256;

pub(super) fn query<'a>(questions: impl Iterator<Item = &'a Question>) -> Vec<u8> {
    let ids: Vec<_> = questions.map(|Question::RepositoryOfNode(id)| id).collect();
    let owned = OWNED.map(|kind| format!(" ...on {kind}{{repository{{nameWithOwner}}}}")).concat();
    let query = format!(
        "query TollkeepLookup($ids:[ID!]!){{nodes(ids:$ids){{__typename ...on Repository{{nameWithOwner}}{owned}}}}}"
    );
    json!({"query": query, "variables": {"ids": ids}}).to_string().into_bytes()
}

/// `None` unless the reply has a node, or a null, for each of `count` ids.
pub(super) fn answers(reply: &[u8], count: usize) -> Option<Vec<Option<String>>> {
    let reply: Value = serde_json::from_slice(reply).ok()?;
    let nodes = reply.pointer("/data/nodes")?.as_array().filter(|nodes| nodes.len() == count)?;
    Some(nodes.iter().map(repository).collect())
}

fn repository(node: &Value) -> Option<String> {
    let name = match node.get("__typename")?.as_str()? {
        "Repository" => node.get("nameWithOwner"),
        kind if OWNED.contains(&kind) => node.pointer("/repository/nameWithOwner"),
        _ => None,
    };
    name?.as_str().filter(|name| name.len() <= MAX_NAME_BYTES).map(Into::into)
}
