//! OTLP over HTTP, in binary Protocol Buffers: the one encoding that every receiver takes.

mod protobuf;
mod signals;

use http::StatusCode;
use serde_json::Value;

use self::protobuf::Message;
pub(super) use self::signals::{log_record, span};
use super::{
    answer::{Answer, Failure},
    post::{Client, Reply},
};
use crate::config::Service;

const PROTOBUF: &str = "application/x-protobuf";

pub(super) async fn send(client: &mut Client<'_>, to: &Service, items: &[Vec<u8>]) -> Result<Answer, Failure> {
    let reply = client.post(to, PROTOBUF, request(items)).await?;
    match reply.status {
        StatusCode::PAYLOAD_TOO_LARGE => Ok(Answer::TooLarge),
        // So does a server that speaks something else, and the whole log must not be dropped for that.
        StatusCode::BAD_REQUEST if speaks_otlp(client, to).await? => Ok(Answer::Spoilt(failure(&reply).cause)),
        status if !status.is_success() => Err(failure(&reply)),
        status => success(&reply.body, reply.has_type(PROTOBUF)).ok_or_else(|| {
            Failure::from(format!("{} answered {status}, but not in OTLP. Check its `url`", to.peer.endpoint))
        }),
    }
}

/// A real receiver takes an empty request, or answers it with 422 as Loki does.
async fn speaks_otlp(client: &mut Client<'_>, to: &Service) -> Result<bool, Failure> {
    let reply = client.post(to, PROTOBUF, request(&[])).await?;
    let is_taken = reply.status.is_success() && success(&reply.body, reply.has_type(PROTOBUF)).is_some();
    Ok(is_taken || reply.status == StatusCode::UNPROCESSABLE_ENTITY)
}

/// What the body of a 2xx says. `None` if it is no export response, as from a server that says 200 to anything.
fn success(body: &[u8], has_our_type: bool) -> Option<Answer> {
    // OTLP has the reply in the request's encoding, but some backends answer in JSON.
    if let Ok(json) = serde_json::from_slice::<Value>(body) {
        return json_success(&json);
    }
    // `partial_success` has the number of those rejected, and then a message.
    let partial = protobuf::bytes(body, 1);
    if !(protobuf::is_whole(body) && (has_our_type || body.is_empty() || partial.is_some())) {
        return None;
    }
    let partial = partial.unwrap_or_default();
    Some(all_but(protobuf::number(partial, 1), protobuf::bytes(partial, 2)))
}

fn json_success(json: &Value) -> Option<Answer> {
    if json.as_object()?.keys().any(|key| key != "partialSuccess") {
        return None;
    }
    let field = |name: &str| json.get("partialSuccess")?.get(name);
    let refused = match field("rejectedLogRecords").or_else(|| field("rejectedSpans")) {
        // As JSON spells an integer of 64 bits.
        Some(Value::String(digits)) => Some(digits.parse::<u64>().ok()?),
        count => count.and_then(Value::as_u64),
    };
    Some(all_but(refused, field("errorMessage").and_then(Value::as_str).map(str::as_bytes)))
}

fn all_but(refused: Option<u64>, cause: Option<&[u8]>) -> Answer {
    let Some(refused @ 1..) = refused else { return Answer::Taken };
    let cause = String::from_utf8_lossy(cause.unwrap_or(b"it gave no reason")).into();
    Answer::Partly { refused: refused.try_into().unwrap_or(usize::MAX), cause }
}

/// Logs and spans are wrapped alike: in their scope, and that in their resource.
fn request(items: &[Vec<u8>]) -> Vec<u8> {
    let scope = Message::default().bytes(1, "tollkeep").bytes(2, env!("CARGO_PKG_VERSION"));
    let scoped = Message::default().bytes(1, scope).each(2, items);
    Message::default().bytes(1, Message::default().bytes(1, signals::resource()).bytes(2, scoped)).0
}

fn failure(reply: &Reply) -> Failure {
    // The message of a `google.rpc.Status`.
    let message = protobuf::bytes(&reply.body, 2).filter(|_| reply.has_type(PROTOBUF));
    reply.failure(message.and_then(|message| str::from_utf8(message).ok()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_export_response_is_a_success() {
        for has_our_type in [false, true] {
            let read = |body: &str| success(body.as_bytes(), has_our_type);
            for body in ["", "\x0a\0", "{}\n", r#"{"partialSuccess":{}}"#, r#"{"partialSuccess":null}"#] {
                assert_eq!(read(body), Some(Answer::Taken), "{body:?}");
            }
            for body in [
                "\x0a\x07\x08\x02\x12\x03old",
                r#"{"partialSuccess":{"rejectedLogRecords":"2","errorMessage":"old"}}"#,
                r#"{"partialSuccess":{"rejectedSpans":2,"errorMessage":"old"}}"#,
            ] {
                assert_eq!(read(body), Some(Answer::Partly { refused: 2, cause: "old".into() }), "{body:?}");
            }
            for body in
                [r#"{"error":"unknown route"}"#, r#"{"partialSuccess":{},"error":1}"#, "[]", "OK", "\x0a\x07\x08"]
            {
                assert_eq!(read(body), None, "{body:?}");
            }
            // A field that a later OTLP may add.
            assert_eq!(read("\x10\x01").is_some(), has_our_type);
        }
    }
}
