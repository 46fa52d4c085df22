//! Splunk's HTTP Event Collector, with indexer acknowledgment where the token has it.

use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode, header::COOKIE};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tollkeep_audit_log::Entry;

use super::{
    HOST_NAME,
    answer::{Answer, Failure},
    post::{Client, request},
};
use crate::{config::Service, hash::hex, random};

const JSON: &str = "application/json";
static CHANNEL: HeaderName = HeaderName::from_static("x-splunk-request-channel");
/// The codes that blame an event: invalid data format, no event, a blank one, and bad indexed fields.
const BAD_EVENT: [u64; 4] = [6, 12, 13, 15];
/// Success, and success with a warning that a queue is nearly full.
const TAKEN: [u64; 3] = [0, 24, 25];
/// A batch that is not acknowledged by then counts as lost, and is sent again.
const ACK_WITHIN: Duration = Duration::from_mins(5);
const FIRST_ACK_POLL: Duration = Duration::from_millis(100);
const MAX_ACK_POLL: Duration = Duration::from_secs(5);

pub(super) fn event(entry: &Entry<'_>, index: Option<&str>, sourcetype: &str) -> Vec<u8> {
    let (seconds, rest, host, sourcetype) =
        (entry.time() / 1000, entry.time() % 1000, json!(*HOST_NAME), json!(sourcetype));
    let index = index.map(|index| format!(r#""index":{},"#, json!(index))).unwrap_or_default();
    let head = format!(
        r#"{{"time":{seconds}.{rest:03},"host":{host},"source":"tollkeep","sourcetype":{sourcetype},{index}"event":"#
    );
    [head.as_bytes(), entry.line(), b"}\n"].concat()
}

pub(super) async fn send(client: &mut Client<'_>, to: &Service, events: &[Vec<u8>]) -> Result<Answer, Failure> {
    if !client.headers.contains_key(&CHANNEL) {
        client.headers.extend(new_channel().map(|channel| (CHANNEL.clone(), channel)));
    }
    let reply = client.post(to, JSON, events.concat()).await?;
    let said: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    let (code, text) = (said.get("code").and_then(Value::as_u64), said.get("text").and_then(Value::as_str));
    match reply.status {
        StatusCode::PAYLOAD_TOO_LARGE => Ok(Answer::TooLarge),
        // `invalid-event-number` does not promise that the events before it were indexed, so it is not relied on.
        StatusCode::BAD_REQUEST if code.is_some_and(|code| BAD_EVENT.contains(&code)) => {
            Ok(Answer::Spoilt(reply.failure(text).cause))
        }
        status if !status.is_success() => Err(reply.failure(text)),
        _ => match said.get("ackId").and_then(Value::as_u64) {
            Some(id) => await_ack(client, to, id, reply.cookies()).await,
            None if code.is_some_and(|code| TAKEN.contains(&code)) => Ok(Answer::Taken),
            None => Err("its answer is not that of the HTTP Event Collector. Check its `url`".into()),
        },
    }
}

/// Each indexer counts its own ids, so `cookies` must lead a load balancer back to the one that took the batch.
async fn await_ack(
    client: &mut Client<'_>,
    to: &Service,
    id: u64,
    cookies: Option<HeaderValue>,
) -> Result<Answer, Failure> {
    let prefix = to.target.path().split_once("/services/collector").map_or("", |(prefix, _)| prefix);
    let target = format!("{prefix}/services/collector/ack").parse().map_err(|_| "its path is too long")?;
    let (deadline, mut pause) = (Instant::now() + ACK_WITHIN, FIRST_ACK_POLL);
    while Instant::now() < deadline {
        sleep(pause).await;
        pause = pause.mul_f32(1.5).min(MAX_ACK_POLL);
        let mut poll = request(&target, JSON, json!({"acks": [id]}).to_string().into());
        poll.headers_mut().extend(cookies.clone().map(|cookies| (COOKIE, cookies)));
        let reply = client.send(to, poll).await?;
        if !reply.status.is_success() {
            return Err(reply.failure(None));
        }
        let said: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        if said.pointer(&format!("/acks/{id}")) == Some(&Value::Bool(true)) {
            return Ok(Answer::Taken);
        }
    }
    Err(format!("it did not acknowledge a batch within {} s", ACK_WITHIN.as_secs()).into())
}

/// A GUID.
fn new_channel() -> Option<HeaderValue> {
    let bytes = random::bytes::<16>().ok()?;
    let parts = [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex(bytes.get(part).unwrap_or_default()));
    parts.join("-").parse().ok()
}
