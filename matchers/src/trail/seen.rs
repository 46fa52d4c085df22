//! What one audit record says that a sandbox did. All of it is the sandbox's own choice, and nothing is trusted.

use std::fmt;

use http::header::HOST;
use serde::Deserialize;

use crate::{
    Arrival, Endpoint, Host, KeptRequest, Request, Scheme, Tunnel, inert,
    protocol::{Deed, Identifiers, Protocol},
};

/// A description is for one line of a terminal.
const MAX_SHOWN: usize = 300;
const MAX_DEEDS_SHOWN: usize = 3;
const ALLOWED: u8 = 1;
const DENIED: u8 = 2;

/// The fields of a record that tell what was done. Any others are passed over.
#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Line {
    pub(super) class_uid: u32,
    action_id: u8,
    pub(super) activity_id: u8,
    status_code: Option<String>,
    is_alert: bool,
    pub(super) count: u64,
    dst_endpoint: Destination,
    http_request: Option<HttpRequest>,
    http_response: HttpResponse,
    pub(super) connection_info: Connection,
    pub(super) firewall_rule: Named,
    pub(super) finding_info: Finding,
    pub(super) metadata: Metadata,
    pub(super) unmapped: Unmapped,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Destination {
    hostname: Option<String>,
    ip: Option<std::net::IpAddr>,
    port: Option<u16>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct HttpRequest {
    http_method: Option<String>,
    url: Url,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Url {
    scheme: String,
    path: String,
    query_string: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct HttpResponse {
    code: u16,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Connection {
    pub(super) direction_id: u8,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Named {
    pub(super) name: String,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Finding {
    pub(super) types: Vec<String>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Metadata {
    pub(super) uid: String,
    pub(super) correlation_uid: Option<String>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
pub(super) struct Unmapped {
    pub(super) sandbox: String,
    pub(super) sandbox_id: String,
    pub(super) open: bool,
    pub(super) lost: u64,
    pub(super) folded: Option<serde::de::IgnoredAny>,
    pub(super) lookup_for: Option<String>,
    secrets: Vec<String>,
    actions: Vec<Listed>,
    masked: bool,
    method: Option<String>,
    websocket: Option<String>,
    observed: Option<String>,
    wanted_secret: Option<String>,
    tunnel: Option<String>,
}

#[derive(Deserialize)]
struct Listed {
    protocol: String,
    kind: String,
    name: String,
    args: Option<Identifiers>,
}

/// One request, message or tunnel, and what became of it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seen {
    pub(crate) to: Endpoint,
    pub(crate) passage: Passage,
    pub(crate) secrets: Vec<String>,
    pub(crate) result: Past,
    pub(crate) raised_finding: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Passage {
    /// Older records do not say whether only TLS could pass.
    Tunnel {
        is_tls: Option<bool>,
    },
    Http(Exchange),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Exchange {
    pub(crate) scheme: Scheme,
    pub(crate) method: String,
    pub(crate) path: String,
    pub(crate) has_query: bool,
    pub(crate) form: Form,
    pub(crate) deeds: Vec<Deed>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Form {
    Request,
    Handshake,
    Message,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Past {
    Allowed,
    /// Let through for want of a rule.
    Observed,
    /// With the denial's code.
    Denied(String),
}

impl Past {
    pub(crate) fn lacked_a_rule(&self) -> bool {
        matches!(self, Self::Denied(code) if code == "no_rule" || code == "upgrade_not_granted")
    }
}

impl Seen {
    pub(crate) fn exchange(&self) -> Option<&Exchange> {
        if let Passage::Http(exchange) = &self.passage { Some(exchange) } else { None }
    }
}

impl Line {
    pub(super) fn is_internal(&self) -> bool {
        self.dst_endpoint.hostname.as_deref() == Some("tollkeep.internal")
    }

    /// A request that the sandbox gave up before its reply has no status, and shows nothing.
    pub(super) fn was_found(&self) -> bool {
        self.action_id == DENIED || self.unmapped.websocket.is_some() || (100..400).contains(&self.http_response.code)
    }

    /// `None` if it does not say what was asked for.
    pub(super) fn into_seen(self) -> Option<Seen> {
        let Self { dst_endpoint: to, unmapped: mut own, status_code: code, .. } = self;
        let host = match to.hostname {
            Some(name) => Host::parse(&name).ok()?,
            None => to.ip?.into(),
        };
        let is_handshake = self.http_response.code == 101
            || [&code, &own.observed].iter().any(|code| code.as_deref() == Some("upgrade_not_granted"));
        let (passage, default_port) = match self.http_request {
            None => (Passage::Tunnel { is_tls: own.tunnel.map(|kind| kind == Tunnel::Tls.as_str()) }, None),
            Some(HttpRequest { http_method, url }) => {
                let scheme = [Scheme::Http, Scheme::Https].into_iter().find(|it| it.as_str() == url.scheme)?;
                let exchange = Exchange {
                    scheme,
                    method: http_method.or(own.method)?,
                    path: url.path,
                    has_query: !url.query_string.is_empty(),
                    form: match own.websocket {
                        Some(_) => Form::Message,
                        None if is_handshake => Form::Handshake,
                        None => Form::Request,
                    },
                    deeds: own.actions.into_iter().map(Deed::read).collect::<Option<_>>()?,
                };
                (Passage::Http(exchange), Some(scheme.default_port()))
            }
        };
        // An observed request that lacked only a rule to name its secret.
        let lacked = own.observed.clone().filter(|_| own.wanted_secret.is_some());
        own.secrets.extend(own.wanted_secret);
        own.secrets.sort_unstable();
        own.secrets.dedup();
        let result = match (self.action_id, own.observed) {
            (ALLOWED, None) => Past::Allowed,
            (ALLOWED, Some(_)) => Past::Observed,
            (DENIED, _) => Past::Denied(lacked.or(code)?),
            _ => return None,
        };
        let to = Endpoint { host, port: to.port.or(default_port)? };
        Some(Seen { to, passage, secrets: own.secrets, result, raised_finding: self.is_alert || own.masked })
    }
}

impl Deed {
    fn read(Listed { protocol, kind, mut name, args }: Listed) -> Option<Self> {
        let protocol = Protocol::ALL.into_iter().find(|known| known.key() == protocol)?;
        if protocol == Protocol::Graphql && is_whole(&name) {
            // What follows is a nested field that a rule turned down.
            name.truncate(name.find('.').unwrap_or(name.len()));
        }
        Some(Self { protocol, kind, name, args })
    }
}

/// Whether the log holds `text` as it was sent. It marks a cut with `…`, and starts each escape with a backslash.
fn is_whole(text: &str) -> bool {
    !text.ends_with('…') && !text.contains('\\') && inert(text.as_bytes(), usize::MAX) == text
}

impl Exchange {
    /// The request's head, as far as it is known.
    pub(crate) fn head(&self, to: &Endpoint) -> Result<KeptRequest, &'static str> {
        if !is_whole(&self.path) || !self.deeds.iter().all(|deed| is_whole(&deed.name)) {
            return Err("the log holds its path or a name in it cut short or escaped");
        }
        let builder = http::Request::builder().method(&*self.method).uri(&self.path).header(HOST, to.to_string());
        let head = builder.body(()).ok().filter(|head| head.uri().path() == self.path);
        let arrival = Arrival { scheme: self.scheme, host: Some(&to.host), port: Some(to.port) };
        let kept = head.and_then(|head| Some(Request::canonicalise(&mut head.into_parts().0, arrival).ok()?.keep()));
        kept.ok_or("its method or its path is not one that a rule can match")
    }
}

/// As in `POST https://tools.example.com/mcp (MCP tool search)`. It is inert.
impl fmt::Display for Seen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Passage::Http(Exchange { scheme, method, path, form, deeds, .. }) = &self.passage else {
            return write!(f, "a tunnel to {}", self.to);
        };
        let start = match form {
            Form::Request => method,
            Form::Handshake => "a WebSocket to",
            Form::Message => "a WebSocket message to",
        };
        let port = if self.to.port == scheme.default_port() { String::new() } else { format!(":{}", self.to.port) };
        let line = format!("{start} {scheme}://{}{port}{path}", self.to.host);
        let shown = deeds.iter().take(MAX_DEEDS_SHOWN).map(Deed::to_string);
        let inside: Vec<_> = shown.chain((deeds.len() > MAX_DEEDS_SHOWN).then(|| "and more".into())).collect();
        f.write_str(&inert(line.as_bytes(), MAX_SHOWN))?;
        if inside.is_empty() { Ok(()) } else { write!(f, " ({})", inert(inside.join(", ").as_bytes(), MAX_SHOWN)) }
    }
}

impl fmt::Display for Deed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.protocol.title(), self.kind, self.name)?;
        let args = self.args.as_ref().filter(|args| !args.0.is_empty());
        args.and_then(|args| serde_json::to_string(args).ok()).map_or(Ok(()), |args| write!(f, " {args}"))
    }
}
