//! Spells events in OCSF 1.8.0, with the `security_control` profile. Whatever a sandbox chose goes through `inert`.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr},
    time::{SystemTime, UNIX_EPOCH},
};

use serde::Serialize;
use serde_json::json;
use tollkeep_matchers::{Action, Denial, Host, inert};

use super::event::{Activity, Event, Exchange, Lookup, Subject};

/// The version of what Tollkeep puts in an event, as `unmapped.format`.
const FORMAT: u32 = 1;
/// Any one field of text.
pub(crate) const MAX_TEXT_BYTES: usize = 2048;

const NETWORK: u32 = 4001;
const HTTP: u32 = 4002;
const DNS: u32 = 4003;
const FINDING: u32 = 2004;
const OTHER: u32 = 99;
/// In the order of their activity ids, from 1.
const METHODS: [&str; 9] = ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "POST", "PUT", "TRACE", "PATCH"];

/// Appends the event's line to `out`, and a second line if it raised a finding.
pub(super) fn write(subject: &Subject, event: &Event, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let mut line = Line::new(subject, event);
    serde_json::to_writer(&mut *out, &line)?;
    out.push(b'\n');
    if let Some(finding) = &event.finding {
        line.become_finding(finding);
        serde_json::to_writer(&mut *out, &line)?;
        out.push(b'\n');
    }
    Ok(())
}

/// Appends a finding that `count` events are missing from the log at this point.
pub(super) fn write_gap(count: u64, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let time = milliseconds(SystemTime::now());
    let gap = json!({
        "time": time, "class_uid": FINDING, "category_uid": 2, "activity_id": 1, "type_uid": FINDING * 100 + 1,
        "severity_id": 4, "is_alert": true, "action_id": 0, "metadata": Metadata::new(format!("gap-{time}")),
        "finding_info": {"uid": format!("gap-{time}"), "title": format!("{count} events were lost."), "types": ["audit_gap"]},
        "unmapped": {"format": FORMAT, "lost": count},
    });
    serde_json::to_writer(&mut *out, &gap)?;
    out.push(b'\n');
    Ok(())
}

#[derive(Serialize, Default)]
struct Line<'a> {
    time: u64,
    class_uid: u32,
    category_uid: u32,
    activity_id: u32,
    type_uid: u32,
    severity_id: u8,
    action_id: u8,
    disposition_id: u8,
    status_id: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_code: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    is_alert: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    finding_info: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    evidences: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    src_endpoint: Option<Named<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dst_endpoint: Option<Destination<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    http_request: Option<HttpRequest<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    http_response: Option<HttpResponse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<Query<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    answers: Option<[Answer; 1]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rcode_id: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    connection_info: Option<Connection>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traffic: Option<Traffic>,
    duration: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    firewall_rule: Option<Named<'a>>,
    policy: Policy<'a>,
    metadata: Metadata,
    unmapped: Unmapped<'a>,
}

impl<'a> Line<'a> {
    fn new(subject: &'a Subject, event: &'a Event) -> Self {
        let (refused, failed) = (event.is_refusal(), event.denial.is_some() || event.cut_short.is_some());
        let detail = event.denial.as_ref().map(|denial| format!("{denial} {}", denial.hint()));
        let hostname = if let Some(Host::Name(name)) = &event.host { Some(name.as_str()) } else { None };
        let ip = event.pinned.filter(|ip| !ip.is_unspecified()).or(if let Some(Host::Address(address)) = event.host {
            Some(address)
        } else {
            None
        });
        let unknown = (hostname.is_none() && ip.is_none()).then_some("unknown");
        let mut line = Self {
            time: event.ended.map_or(0, milliseconds),
            severity_id: if failed { 2 } else { 1 },
            action_id: if refused { 2 } else { 1 },
            disposition_id: if refused { 2 } else { 1 },
            status_id: if failed { 2 } else { 1 },
            status_code: event.denial.as_ref().map(Denial::code),
            status_detail: detail.as_deref().or(event.cut_short).map(|detail| text(detail).into()),
            is_alert: event.finding.as_ref().map(|_| true),
            src_endpoint: Some(Named { name: text(&subject.who.name) }),
            dst_endpoint: Some(Destination { name: unknown, hostname, ip, port: event.port }),
            traffic: event.bytes.map(|(bytes_out, bytes_in)| Traffic { bytes_out, bytes_in }),
            duration: event.duration.as_millis().try_into().unwrap_or(u64::MAX),
            firewall_rule: event.rule.as_ref().map(|rule| Named { name: text(rule.as_str()) }),
            policy: Policy {
                name: text(subject.grant.as_deref().unwrap_or("grant")),
                version: subject.revision.to_string(),
            },
            metadata: Metadata::new(subject.id(event.serial)),
            unmapped: Unmapped {
                secrets: event.secrets.iter().map(|secret| secret.config.name.as_str()).collect(),
                actions: &event.actions,
                lookup_for: event.lookup_for.as_deref(),
                masked: event.masked.then_some(true),
                ..Unmapped::of(subject)
            },
            ..Self::default()
        };
        match &event.activity {
            Activity::Http(exchange) => line.set_exchange(exchange, hostname, event.port),
            Activity::Dns(lookup) => line.set_lookup(lookup),
            activity => {
                let (inbound, tunnel) =
                    (matches!(activity, Activity::Published), !matches!(activity, Activity::Connection));
                line.connection_info =
                    Some(Connection { direction_id: if inbound { 1 } else { 2 }, protocol_name: "tcp" });
                // Refuse, Fail, Traffic and Close.
                line.set_type(
                    NETWORK,
                    if refused {
                        5
                    } else if event.denial.is_some() {
                        4
                    } else if tunnel {
                        6
                    } else {
                        2
                    },
                );
            }
        }
        line
    }

    fn set_exchange(&mut self, exchange: &'a Exchange, hostname: Option<&'a str>, port: Option<u16>) {
        let method = exchange.method.as_ref().map(http::Method::as_str);
        let known = (1..).zip(METHODS).find(|(_, name)| Some(*name) == method);
        self.set_type(HTTP, known.map_or(if method.is_some() { OTHER } else { 0 }, |(id, _)| id));
        // OCSF's `http_method` is a closed list.
        self.unmapped.method = method.filter(|_| known.is_none()).map(text);
        self.unmapped.websocket = exchange.websocket.as_deref();
        let url = Url {
            scheme: exchange.scheme.map(|scheme| scheme.as_str()),
            hostname,
            port,
            path: text(&exchange.path),
            query_string: Some(text(&exchange.query_keys)).filter(|keys| !keys.is_empty()),
        };
        self.http_request = Some(HttpRequest { http_method: known.map(|(_, name)| name), url });
        self.http_response = exchange.status.map(|status| HttpResponse { code: status.as_u16() });
    }

    fn set_lookup(&mut self, lookup: &'a Lookup) {
        self.set_type(DNS, 6);
        self.query = Some(Query { hostname: text(&lookup.name), r#type: lookup.kind.to_string() });
        self.answers = lookup.answer.map(|rdata| [Answer { rdata }]);
        self.rcode_id = Some(lookup.code.into());
    }

    fn set_type(&mut self, class: u32, activity: u32) {
        (self.class_uid, self.category_uid) = (class, class / 1000);
        (self.activity_id, self.type_uid) = (activity, class * 100 + activity);
    }

    fn become_finding(&mut self, finding: &Denial) {
        let kind = if matches!(finding, Denial::ForeignCredential { .. }) {
            "foreign_credential"
        } else {
            "misused_placeholder"
        };
        let request = std::mem::take(&mut self.metadata.uid);
        self.metadata.uid = format!("{request}-finding");
        self.finding_info =
            Some(json!({"uid": self.metadata.uid, "title": text(&finding.to_string()), "types": [kind]}));
        self.metadata.correlation_uid = Some(request);
        self.evidences = Some(json!([{
            "src_endpoint": self.src_endpoint.take(),
            "dst_endpoint": self.dst_endpoint.take(),
            "http_request": self.http_request.take(),
        }]));
        (self.http_response, self.traffic) = (None, None);
        // High, and New.
        (self.severity_id, self.status_id) = (4, 1);
        self.set_type(FINDING, 1);
    }
}

#[derive(Serialize)]
struct Named<'a> {
    name: Cow<'a, str>,
}

#[derive(Serialize)]
struct Destination<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip: Option<IpAddr>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
}

#[derive(Serialize)]
struct HttpRequest<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    http_method: Option<&'static str>,
    url: Url<'a>,
}

#[derive(Serialize)]
struct Url<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    scheme: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hostname: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    path: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query_string: Option<Cow<'a, str>>,
}

#[derive(Serialize)]
struct HttpResponse {
    code: u16,
}

#[derive(Serialize)]
struct Query<'a> {
    hostname: Cow<'a, str>,
    r#type: String,
}

#[derive(Serialize)]
struct Answer {
    rdata: Ipv4Addr,
}

#[derive(Serialize)]
struct Connection {
    direction_id: u8,
    protocol_name: &'static str,
}

#[derive(Serialize)]
struct Traffic {
    bytes_out: u64,
    bytes_in: u64,
}

#[derive(Serialize, Default)]
struct Policy<'a> {
    name: Cow<'a, str>,
    version: String,
}

#[derive(Serialize, Default)]
pub(super) struct Metadata {
    uid: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_uid: Option<String>,
    version: &'static str,
    profiles: [&'static str; 1],
    product: Product,
}

impl Metadata {
    pub(super) fn new(uid: String) -> Self {
        let product = Product { name: "Tollkeep", version: env!("CARGO_PKG_VERSION") };
        Self { uid, correlation_uid: None, version: "1.8.0", profiles: ["security_control"], product }
    }
}

#[derive(Serialize, Default)]
struct Product {
    name: &'static str,
    version: &'static str,
}

#[derive(Serialize, Default)]
pub(super) struct Unmapped<'a> {
    format: u32,
    sandbox: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    sandbox_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tenant: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<&'a BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<&'a str>,
    generation: u64,
    secrets: Vec<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    actions: &'a [Action],
    #[serde(skip_serializing_if = "Option::is_none")]
    lookup_for: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    masked: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    websocket: Option<&'a str>,
}

impl<'a> Unmapped<'a> {
    fn of(Subject { who, generation, .. }: &'a Subject) -> Self {
        Self {
            format: FORMAT,
            sandbox: &who.name,
            sandbox_id: who.id.as_deref(),
            tenant: who.tenant.as_deref(),
            task: who.task.as_deref(),
            labels: Some(&who.labels).filter(|labels| !labels.is_empty()),
            parent: who.parent.as_deref(),
            generation: *generation,
            ..Self::default()
        }
    }

    pub(super) fn of_change(subject: &'a Subject, change: &'static str, by: &'a str) -> Self {
        Self { change: Some(change), by: Some(by), ..Self::of(subject) }
    }
}

fn text(untrusted: &str) -> Cow<'_, str> {
    inert(untrusted.as_bytes(), MAX_TEXT_BYTES)
}

pub(super) fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}
