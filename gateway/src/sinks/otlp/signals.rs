//! A record as an OTLP `LogRecord`, and as a `Span`. The numbers are those of the fields in their `.proto` files.

use serde::Deserialize;
use tollkeep_audit_log::{Entry, Outcome};

use super::protobuf::Message;
use crate::{hash::sha256, sinks::HOST_NAME};

const NETWORK: u32 = 4001;
const HTTP: u32 = 4002;
const SAMPLED: u8 = 1;
const CLIENT: u64 = 3;
const ERROR: u64 = 2;

/// What spans need of a record, beyond an [`Entry`].
#[derive(Deserialize)]
struct Record {
    unmapped: Timing,
}

#[derive(Deserialize, Default)]
struct Timing {
    start_us: Option<u64>,
    duration_us: Option<u64>,
    trace: Option<Traceparent>,
}

#[derive(Deserialize)]
struct Traceparent {
    id: String,
    parent: String,
    flags: u8,
}

/// A record's place in a trace. It follows from the record, so a span that is sent twice is the same span.
struct Ids {
    trace: [u8; 16],
    span: [u8; 8],
    parent: Option<[u8; 8]>,
}

/// `KeyValue` messages.
#[derive(Default)]
struct Attributes(Vec<Message>);

pub(super) fn resource() -> Message {
    let attributes = Attributes::default()
        .text("service.name", Some("tollkeep"))
        .text("service.version", Some(env!("CARGO_PKG_VERSION")))
        .text("host.name", Some(&HOST_NAME));
    Message::default().each(1, attributes.0)
}

/// Its body is the line itself, so a copy of the log can be verified from what the receiver stored.
pub(in crate::sinks) fn log_record(entry: &Entry<'_>) -> Vec<u8> {
    let (severity, word) = match entry.severity() {
        ..=1 => (9, "INFO"),
        2 => (13, "WARN"),
        3 => (14, "WARN2"),
        4 => (17, "ERROR"),
        5.. => (21, "FATAL"),
    };
    let time = entry.time().saturating_mul(1_000_000);
    let attributes =
        attributes(entry).text("log.record.uid", entry.uid()).number("ocsf.class_uid", Some(entry.class()));
    let record = Message::default().fixed64(1, time).fixed64(11, time).number(2, severity).bytes(3, word);
    let record = record.bytes(5, Message::default().bytes(1, entry.line())).each(6, attributes.0);
    match Ids::of(entry, &timing(entry)).filter(|ids| ids.parent.is_some()) {
        Some(ids) => record.bytes(9, ids.trace).bytes(10, ids.span).0,
        None => record.0,
    }
}

/// Only a request, connection or tunnel that has ended has one, and only if its caller did not decline to sample it.
pub(in crate::sinks) fn span(entry: &Entry<'_>, only_traced: bool) -> Option<Vec<u8>> {
    if !matches!(entry.class(), NETWORK | HTTP) || entry.is_open() || entry.is_folded() {
        return None;
    }
    let timing = timing(entry);
    if timing.trace.as_ref().map_or(only_traced, |trace| trace.flags & SAMPLED == 0) {
        return None;
    }
    let ids = Ids::of(entry, &timing)?;
    let duration = timing.duration_us.unwrap_or(entry.duration().saturating_mul(1000));
    let start = timing.start_us.unwrap_or(entry.time().saturating_mul(1000).saturating_sub(duration));
    // A name must have few values, and a sandbox can make up any number of methods.
    let name = match entry.method() {
        _ if entry.class() == NETWORK => "TCP",
        Some(known @ ("CONNECT" | "DELETE" | "GET" | "HEAD" | "OPTIONS" | "PATCH" | "POST" | "PUT" | "TRACE")) => known,
        _ => "HTTP",
    };
    let error = match (entry.outcome(), entry.status()) {
        (Outcome::Denied | Outcome::Failed, _) => Some(entry.code().unwrap_or("cut_short").to_owned()),
        (_, status) => status.filter(|status| *status >= 400).map(|status| status.to_string()),
    };
    let status = error.as_ref().map(|_| Message::default().each(2, entry.detail()).number(3, ERROR));
    let (sent, received) = entry.bytes();
    let attributes = attributes(entry)
        .text("tollkeep.record", entry.uid())
        .text("url.scheme", entry.scheme())
        .text("url.path", entry.path())
        .text("network.peer.address", entry.ip())
        .text("error.type", error.as_deref())
        .number("tollkeep.bytes_out", Some(sent))
        .number("tollkeep.bytes_in", Some(received));
    let span = Message::default().bytes(1, ids.trace).bytes(2, ids.span).each(4, ids.parent).bytes(5, name);
    let span = span.number(6, CLIENT).fixed64(7, start.saturating_mul(1000));
    Some(span.fixed64(8, start.saturating_add(duration).saturating_mul(1000)).each(9, attributes.0).each(15, status).0)
}

fn attributes(entry: &Entry<'_>) -> Attributes {
    Attributes::default()
        .text("tollkeep.outcome", Some(&entry.outcome().to_string()))
        .text("tollkeep.tenant", entry.tenant())
        .text("tollkeep.task", entry.task())
        .text("tollkeep.sandbox", entry.sandbox())
        .text("tollkeep.rule", entry.rule())
        .text("tollkeep.code", entry.code())
        .text("tollkeep.finding", entry.finding())
        .texts("tollkeep.secrets", entry.secrets())
        .text("server.address", entry.host().or(entry.ip()))
        .number("server.port", entry.port())
        .text("http.request.method", entry.method())
        .number("http.response.status_code", entry.status())
}

fn timing(entry: &Entry<'_>) -> Timing {
    serde_json::from_slice(entry.line()).map(|record: Record| record.unmapped).unwrap_or_default()
}

impl Ids {
    fn of(entry: &Entry<'_>, timing: &Timing) -> Option<Self> {
        // A finding, and the record of a stream that is still open, belong to their request's span.
        let digest = sha256(entry.correlation_uid().or(entry.uid())?.as_bytes());
        let (own_trace, span) = (*digest.first_chunk()?, *digest.last_chunk()?);
        let Some(caller) = &timing.trace else { return Some(Self { trace: own_trace, span, parent: None }) };
        let (trace, parent) =
            (u128::from_str_radix(&caller.id, 16).ok()?, u64::from_str_radix(&caller.parent, 16).ok()?);
        Some(Self { trace: trace.to_be_bytes(), span, parent: Some(parent.to_be_bytes()) })
    }
}

impl Attributes {
    fn text(self, key: &str, value: Option<&str>) -> Self {
        self.with(key, value.map(|text| Message::default().bytes(1, text)))
    }

    fn number(self, key: &str, value: Option<impl Into<u64>>) -> Self {
        self.with(key, value.map(|number| Message::default().number(3, number.into())))
    }

    fn texts<'a>(self, key: &str, values: impl Iterator<Item = &'a str>) -> Self {
        let list = Message::default().each(1, values.map(|text| Message::default().bytes(1, text)));
        self.with(key, (!list.0.is_empty()).then(|| Message::default().bytes(5, list)))
    }

    fn with(mut self, key: &str, value: Option<Message>) -> Self {
        self.0.extend(value.map(|value| Message::default().bytes(1, key).bytes(2, value)));
        self
    }
}
