//! Spells decisions in OCSF 1.8.0, with the `security_control` profile.
//!
//! Every request pays for this, so an allowed one takes no allocation and no formatting machinery.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tollkeep_matchers::{Host, Tunnel};

use super::{
    Subject, Trace,
    event::{Activity, Event, Exchange},
    json::Json,
};

const NETWORK: u32 = 4001;
const HTTP: u32 = 4002;
const DNS: u32 = 4003;
const OTHER: u32 = 99;
/// In the order of their activity ids, from 1.
const METHODS: [&str; 9] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH"];

/// Appends the event's line to `out`.
pub(super) fn write(subject: &Subject, event: &Event, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let (out, spelt, ended) = (&mut Json(out), subject.spelt(), event.ended.unwrap_or(UNIX_EPOCH));
    let (class, activity) = kind(event);
    begin(out, ended, class, activity);
    // Informational or Low, and Unknown, Failure or Success.
    out.raw(match event {
        Event { open: Some(_), .. } => r#","severity_id":1,"status_id":0"#,
        Event { denial: None, cut_short: None, .. } => r#","severity_id":1,"status_id":1"#,
        _ => r#","severity_id":2,"status_id":2"#,
    });
    action(out, event);
    reasons(out, event, true);
    parties(out.flag(r#","is_alert":"#, event.is_alert).raw(","), subject, event);
    answer(out, event);
    if let Some((sent, received)) = event.bytes {
        out.number(r#","traffic":{"bytes_out":"#, sent).number(r#","bytes_in":"#, received).raw("}");
    }
    let duration = microseconds(event.duration);
    out.number(r#","duration":"#, duration / 1000);
    out.some_number(r#","count":"#, (!event.folded.is_empty()).then(|| event.folded.values().sum::<u64>()));
    out.raw(&spelt.policy).raw(&spelt.metadata).hex("", event.serial, 1);
    if let Some(number) = event.open {
        subject.spell_id(out.number("-open-", number), r#"","correlation_uid":"#, event.serial);
    }
    out.raw("\"").raw(&spelt.unmapped).texts(r#","secrets":"#, event.secret_names());
    out.number(r#","start_us":"#, microseconds(since_epoch(ended)).saturating_sub(duration));
    out.number(r#","duration_us":"#, duration).flag(r#","open":"#, event.open.is_some());
    particulars(out, event)?;
    out.raw("}}\n");
    Ok(())
}

/// Opens a line.
pub(super) fn begin(out: &mut Json<'_>, time: SystemTime, class: u32, activity: u32) {
    out.number(r#"{"time":"#, milliseconds(time)).number(r#","class_uid":"#, class);
    out.number(r#","category_uid":"#, class / 1000).number(r#","activity_id":"#, activity);
    out.number(r#","type_uid":"#, class * 100 + activity);
}

/// Its class and activity.
fn kind(event: &Event) -> (u32, u32) {
    match &event.activity {
        Activity::Http(Exchange { method: None, .. }) => (HTTP, 0),
        Activity::Http(exchange) => (HTTP, listed_method(exchange).map_or(OTHER, |(id, _)| id)),
        // Traffic.
        Activity::Dns(_) => (DNS, 6),
        // Open, Refuse, Fail, Close and Traffic.
        _ if event.open.is_some() => (NETWORK, 1),
        _ if event.is_stopped() => (NETWORK, 5),
        _ if event.denial.is_some() => (NETWORK, 4),
        Activity::Connection => (NETWORK, 2),
        Activity::Tunnel | Activity::Published => (NETWORK, 6),
    }
}

/// OCSF's `http_method` is a closed list.
fn listed_method(exchange: &Exchange) -> Option<(u32, &'static str)> {
    let method = exchange.method.as_ref()?.as_str();
    (1..).zip(METHODS).find(|(_, name)| *name == method)
}

pub(super) fn action(out: &mut Json<'_>, event: &Event) {
    out.raw(if event.is_stopped() {
        r#","action_id":2,"disposition_id":2"#
    } else {
        r#","action_id":1,"disposition_id":1"#
    });
}

/// The rule that decided and, once it `has_ended`, what went wrong.
pub(super) fn reasons(out: &mut Json<'_>, event: &Event, has_ended: bool) {
    if let Some(denial) = &event.denial {
        out.text(r#","status_code":"#, denial.code());
        out.text(r#","status_detail":"#, &format!("{denial} {}", denial.hint()));
    } else {
        out.some_text(r#","status_detail":"#, event.cut_short.filter(|_| has_ended));
    }
    if let Some(rule) = &event.rule {
        out.text(r#","firewall_rule":{"name":"#, rule.as_str()).raw("}");
    }
}

/// Who asked whom for what. It has no comma before it.
pub(super) fn parties(out: &mut Json<'_>, subject: &Subject, event: &Event) {
    let (hostname, literal) = match &event.host {
        Some(Host::Name(name)) => (Some(name.as_str()), None),
        Some(Host::Address(address)) => (None, Some(*address)),
        None => (None, None),
    };
    out.text(r#""src_endpoint":{"name":"#, &subject.who.name).raw(r#"},"dst_endpoint":{"#);
    match (hostname, event.pinned.filter(|ip| !ip.is_unspecified()).or(literal)) {
        (Some(name), Some(ip)) => out.text(r#""hostname":"#, name).address(r#","ip":"#, ip),
        (Some(name), None) => out.text(r#""hostname":"#, name),
        (None, Some(ip)) => out.address(r#""ip":"#, ip),
        (None, None) => out.raw(r#""name":"unknown""#),
    };
    out.some_number(r#","port":"#, event.port).raw("}");
    match &event.activity {
        Activity::Http(exchange) => {
            out.raw(r#","http_request":{"#);
            if let Some((_, method)) = listed_method(exchange) {
                out.raw(r#""http_method":""#).raw(method).raw("\",");
            }
            out.text(r#""url":{"path":"#, &exchange.path);
            out.some_text(r#","query_string":"#, Some(&*exchange.query_keys).filter(|keys| !keys.is_empty()));
            out.some_text(r#","scheme":"#, exchange.scheme.map(|scheme| scheme.as_str()));
            out.some_text(r#","hostname":"#, hostname).some_number(r#","port":"#, event.port).raw("}}")
        }
        Activity::Dns(lookup) => {
            out.text(r#","query":{"hostname":"#, &lookup.name).text(r#","type":"#, &lookup.kind.to_string()).raw("}")
        }
        Activity::Published => out.raw(r#","connection_info":{"direction_id":1,"protocol_name":"tcp"}"#),
        _ => out.raw(r#","connection_info":{"direction_id":2,"protocol_name":"tcp"}"#),
    };
}

fn answer(out: &mut Json<'_>, event: &Event) {
    match &event.activity {
        Activity::Http(Exchange { status: Some(status), .. }) => {
            out.number(r#","http_response":{"code":"#, status.as_u16()).raw("}");
        }
        Activity::Dns(lookup) => {
            if let Some(address) = lookup.answer {
                out.address(r#","answers":[{"rdata":"#, address.into()).raw("}]");
            }
            out.number(r#","rcode_id":"#, u16::from(lookup.code));
        }
        _ => {}
    }
}

/// The fields of `unmapped` that only some events have.
pub(super) fn particulars(out: &mut Json<'_>, event: &Event) -> serde_json::Result<()> {
    if !event.actions.is_empty() {
        out.value(r#","actions":"#, &event.actions)?;
    }
    if !event.folded.is_empty() {
        out.value(r#","folded":"#, &event.folded)?;
    }
    out.some_text(r#","lookup_for":"#, event.lookup_for.as_deref()).flag(r#","masked":"#, event.masked);
    out.some_text(r#","observed":"#, event.observed).some_text(r#","approval":"#, event.approval.as_deref());
    out.some_text(r#","wanted_secret":"#, event.denial.as_ref().and_then(|denial| event.wanted_secret(denial)));
    out.some_text(r#","tunnel":"#, event.tunnel.map(|kind| if kind == Tunnel::Tls { "tls" } else { "tcp" }));
    let Activity::Http(exchange) = &event.activity else { return Ok(()) };
    let unlisted = exchange.method.as_ref().filter(|_| listed_method(exchange).is_none());
    out.some_text(r#","method":"#, unlisted.map(http::Method::as_str));
    out.some_text(r#","websocket":"#, exchange.websocket.as_deref());
    if let Some(Trace { id: [high, low], parent, flags }) = exchange.trace {
        out.hex(r#","trace":{"id":""#, high, 16).hex("", low, 16).hex(r#"","parent":""#, parent, 16);
        out.number(r#"","flags":"#, flags).raw("}");
    }
    Ok(())
}

pub(super) fn milliseconds(time: SystemTime) -> u64 {
    microseconds(since_epoch(time)) / 1000
}

pub(super) fn microseconds(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

/// Appends a finding that `count` events are missing from the log at this point.
///
/// Its keys come out sorted, which `Entry::parse_gap` relies on.
pub(super) fn write_gap(count: u64, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let time = milliseconds(SystemTime::now());
    let product = serde_json::json!({"name": "Tollkeep", "version": env!("CARGO_PKG_VERSION")});
    let gap = serde_json::json!({
        "time": time, "class_uid": 2004, "category_uid": 2, "activity_id": 1, "type_uid": 200_401,
        "severity_id": 4, "is_alert": true, "action_id": 0,
        "metadata": {"uid": format!("gap-{time}"), "version": "1.8.0", "profiles": ["security_control"], "product": product},
        "finding_info": {"uid": format!("gap-{time}"), "title": format!("{count} events were lost."), "types": ["audit_gap"]},
        "unmapped": {"format": super::subject::FORMAT, "sandbox": "-", "generation": 0, "secrets": [], "lost": count},
    });
    serde_json::to_writer(&mut *out, &gap)?;
    out.push(b'\n');
    Ok(())
}
