//! Elasticsearch's bulk API. A record's id is its digest, so one that is sent twice is stored once.

use http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use tollkeep_audit_log::Entry;

use super::{
    answer::{Answer, Failure, Fate},
    post::Client,
};
use crate::{
    config::Service,
    hash::{hex, sha256},
    timestamp::rfc3339_of_millis,
};

/// The errors that blame a document. A closed index, a missing pipeline or a full cluster answers 400 too.
const BAD_DOCUMENT: [&str; 3] =
    ["document_parsing_exception", "mapper_parsing_exception", "strict_dynamic_mapping_exception"];
/// `illegal_argument_exception` can blame either, and these words in its reason say that it is the document.
const BAD_FIELDS: [&str; 5] =
    ["Limit of total fields", "Limit of mapping depth", "immense term", "merge a non object", "mapper ["];

#[derive(Deserialize)]
struct Bulk {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    create: Outcome,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    #[serde(default)]
    error: Cause,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Cause {
    r#type: String,
    reason: Option<String>,
}

/// `create` is the only action that a data stream takes, and `@timestamp` the field that it needs.
pub(super) fn action(entry: &Entry<'_>, index: &str) -> Option<Vec<u8>> {
    let action = json!({"create": {"_index": index, "_id": hex(sha256(entry.line()).split_at(16).0)}});
    let head = format!("{action}\n{{\"@timestamp\":\"{}\",", rfc3339_of_millis(entry.time()));
    Some([head.as_bytes(), entry.line().trim_ascii().strip_prefix(b"{")?, b"\n"].concat())
}

pub(super) async fn send(client: &mut Client<'_>, to: &Service, actions: &[Vec<u8>]) -> Result<Answer, Failure> {
    let reply = client.post(to, "application/x-ndjson", actions.concat()).await?;
    match reply.status {
        StatusCode::PAYLOAD_TOO_LARGE => Ok(Answer::TooLarge),
        status if !status.is_success() => Err(reply.failure(None)),
        _ => match serde_json::from_slice::<Bulk>(&reply.body) {
            Ok(Bulk { items }) if items.len() == actions.len() => {
                Ok(Answer::Each(items.into_iter().map(fate).collect()))
            }
            _ => Err("its answer is not that of the bulk API. Check its `url`".into()),
        },
    }
}

fn fate(Item { create: Outcome { status, error } }: Item) -> Fate {
    let (kind, reason) = (error.r#type.as_str(), error.reason.as_deref().unwrap_or_default());
    let cause = || format!("it answered {status} {kind}: {reason}");
    let has_bad_field = kind == "illegal_argument_exception" && BAD_FIELDS.iter().any(|words| reason.contains(words));
    match status {
        // A conflict is this very record, from an earlier try.
        200..300 | 409 => Fate::Taken,
        400 if has_bad_field || BAD_DOCUMENT.contains(&kind) => Fate::Refused(cause()),
        _ => Fate::Postponed(cause()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_illegal_argument_blocks_the_sink_only_if_it_is_not_the_documents() {
        for (reason, is_refused) in [
            ("Limit of total fields [1000] has been exceeded", true),
            ("Document contains at least one immense term in field=\"a\"", true),
            ("can't merge a non object mapping [a] with an object mapping", true),
            ("mapper [a] cannot be changed from type [long] to [text]", true),
            ("pipeline with id [audit] does not exist", false),
            ("no write index is defined for alias [audit]", false),
        ] {
            let error = Cause { r#type: "illegal_argument_exception".into(), reason: Some(reason.into()) };
            let fate = fate(Item { create: Outcome { status: 400, error } });
            assert_eq!(matches!(fate, Fate::Refused(_)), is_refused, "{reason}");
        }
    }
}
