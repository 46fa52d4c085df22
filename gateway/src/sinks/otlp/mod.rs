//! OTLP over HTTP, in binary Protocol Buffers: the one encoding that every receiver takes.

mod protobuf;
mod signals;

use http::StatusCode;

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
        _ => {
            // `partial_success` has the number of those rejected, and then a message.
            let partial = protobuf::bytes(&reply.body, 1).unwrap_or_default();
            let Some(refused @ 1..) = protobuf::number(partial, 1) else { return Ok(Answer::Taken) };
            let cause = String::from_utf8_lossy(protobuf::bytes(partial, 2).unwrap_or(b"it gave no reason")).into();
            Ok(Answer::Partly { refused: refused.try_into().unwrap_or(usize::MAX), cause })
        }
    }
}

/// A real receiver takes an empty request, or answers it with 422 as Loki does.
async fn speaks_otlp(client: &mut Client<'_>, to: &Service) -> Result<bool, Failure> {
    let status = client.post(to, PROTOBUF, request(&[])).await?.status;
    Ok(status.is_success() || status == StatusCode::UNPROCESSABLE_ENTITY)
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
