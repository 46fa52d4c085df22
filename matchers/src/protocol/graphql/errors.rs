//! Denials as GraphQL errors, over HTTP and over both WebSocket protocols.

use http::{Response, header::ACCEPT};
use serde_json::{Value, json};

use crate::{
    Denial, Flaw,
    protocol::{Input, Notice, Wording, response},
};

/// The type under which a client reads errors whatever the status.
const RESPONSE_TYPE: &str = "application/graphql-response+json";

const NO_SUCH_HASH: Flaw = Flaw {
    cause: "it names a persisted query that the grant does not register",
    remedy: "Send the query's text, or add it under `persisted` in the rule.",
};
pub(super) const UNREGISTERED: Denial = Denial::Ambiguous(NO_SUCH_HASH);

#[derive(Debug)]
pub(super) struct Errors {
    /// How many results the client waits for, if it sent a list.
    batch: Option<usize>,
    reads_any_status: bool,
}

impl Errors {
    pub(super) fn new(input: &Input<'_>, batch: Option<usize>) -> Self {
        let mut accepted = input.request.headers().get_all(ACCEPT).iter().filter_map(|field| field.to_str().ok());
        Self { batch, reads_any_status: accepted.any(|field| field.contains(RESPONSE_TYPE)) }
    }
}

impl Wording for Errors {
    fn reply(&self, notice: &Notice<'_>) -> Option<Response<Vec<u8>>> {
        // Clients know how to retry a 502.
        if notice.is_failure() {
            return None;
        }
        let mut errors = vec![error(notice)];
        // On these very words, a client that tried a hash first sends the query's text.
        let wants_text = notice.detail.contains(NO_SUCH_HASH.cause);
        if wants_text {
            errors.push(
                json!({"message": "PersistedQueryNotFound", "extensions": {"code": "PERSISTED_QUERY_NOT_FOUND"}}),
            );
        }
        let first = json!({"errors": errors});
        // The reason is given once, so that a denial is not many times the size of its batch.
        let brief = json!({"errors": [{"message": format!("{}, with the rest of its batch", notice.title)}]});
        let body = match self.batch {
            Some(size) => [first].into_iter().chain(std::iter::repeat(brief)).take(size).collect(),
            None => first,
        };
        Some(if self.reads_any_status && !wants_text {
            response(notice.status, RESPONSE_TYPE, body.to_string())
        } else {
            response(200, "application/json", body.to_string())
        })
    }
}

/// For a body that could not be read. The denial keeps its status, as the client may be waiting for a list.
#[derive(Debug)]
pub(super) struct Unread(pub(super) Errors);

impl Wording for Unread {
    fn reply(&self, notice: &Notice<'_>) -> Option<Response<Vec<u8>>> {
        let content_type = if self.0.reads_any_status { RESPONSE_TYPE } else { "application/json" };
        Some(response(notice.status, content_type, self.0.reply(notice)?.into_body()))
    }
}

/// Ends one operation, and leaves the connection open.
#[derive(Debug)]
pub(super) struct SocketError {
    pub(super) id: Value,
    /// graphql-ws has one error where graphql-transport-ws has a list.
    pub(super) is_legacy: bool,
}

impl Wording for SocketError {
    fn reply(&self, _: &Notice<'_>) -> Option<Response<Vec<u8>>> {
        None
    }

    fn message(&self, notice: &Notice<'_>) -> Option<String> {
        let payload = if self.is_legacy { error(notice) } else { json!([error(notice)]) };
        Some(json!({"type": "error", "id": self.id, "payload": payload}).to_string())
    }
}

fn error(notice: &Notice<'_>) -> Value {
    json!({"message": notice.message, "extensions": notice})
}
