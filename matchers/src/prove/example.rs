//! A concrete request, and what the real decision makes of it.

use std::{collections::BTreeMap, fmt, fmt::Write, time::Duration};

use http::header::{CONTENT_TYPE, HOST};
use serde::Serialize;

use crate::{
    Arrival, Body, Denial, Endpoint, Facts, Grant, Handling, Host, Permit, Question, Request, Scheme, Tunnel, Verdict,
    text::is_invisible,
};

/// A request, a tunnel or a WebSocket message. `Display` gives the arguments of `tollkeep explain`, quoted for a shell.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Example {
    /// `CONNECT` for a tunnel.
    pub method: String,
    /// That of a tunnel starts with `tcp://` or `tls://`.
    pub url: String,
    /// A body of JSON implies its Content-Type.
    pub headers: Vec<(String, String)>,
    /// The request's body.
    pub body: Option<String>,
    /// A WebSocket message, to which the rest is the handshake.
    pub message: Option<String>,
    /// The GitHub nodes that it names, each with the repository that it is taken to be in.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub repositories: BTreeMap<String, String>,
}

/// Who decides, and when.
#[derive(Clone, Copy)]
pub(super) struct Court<'a> {
    pub(super) grant: &'a Grant,
    /// A bound's tunnel lets through the requests that the sandbox's own grant inspects.
    pub(super) is_bound: bool,
    pub(super) facts: &'a dyn Fn(&Host) -> Facts,
    pub(super) age: Duration,
}

impl Example {
    /// Whether `bound`, as a ceiling, lets it through. `None` if that cannot be told.
    pub fn passes(&self, bound: &Grant) -> Option<bool> {
        let court = Court { grant: bound, is_bound: true, facts: &|_| Facts::default(), age: Duration::ZERO };
        self.decide(court).map(|decision| decision.is_ok())
    }

    /// `None` if it is no request at all, or the decision needs more than it has.
    pub(super) fn decide(&self, Court { grant, is_bound, facts, age }: Court<'_>) -> Option<Result<Permit, Denial>> {
        let (scheme, rest) = self.url.split_once("://")?;
        let (authority, target) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (scheme, tunnel) = match scheme {
            "tcp" => (Scheme::Http, Some(Tunnel::Tcp)),
            "tls" => (Scheme::Https, Some(Tunnel::Tls)),
            "http" => (Scheme::Http, None),
            _ => (Scheme::Https, None),
        };
        let to = Endpoint::parse(authority, Some(scheme.default_port())).ok()?;
        match (grant.handling(&to), tunnel) {
            (Handling::Tunnel(Tunnel::Tls), Some(Tunnel::Tcp)) => {
                let action = format!("a tunnel to {to} for anything but TLS");
                return Some(Err(Denial::NoRule { action, nearest: None, redirected_by: None }));
            }
            (_, Some(_)) => return Some(grant.decide_tunnel(&to, age)),
            (Handling::Tunnel(kind), None) if is_bound && (kind == Tunnel::Tcp || scheme == Scheme::Https) => {
                return Some(grant.decide_tunnel(&to, age));
            }
            _ => {}
        }
        let body = self.body.as_deref().unwrap_or_default();
        let mut head = http::Request::builder().method(&*self.method).uri(target);
        for (name, value) in &self.headers {
            head = head.header(name, value);
        }
        let (mut head, ()) = head.body(()).ok()?.into_parts();
        head.headers.entry(HOST).or_insert(authority.parse().ok()?);
        if body.starts_with(['{', '[']) {
            head.headers.entry(CONTENT_TYPE).or_insert("application/json".parse().ok()?);
        }
        let request =
            Request::canonicalise(&mut head, Arrival { scheme, host: Some(&to.host), port: Some(to.port) }).ok()?;
        let mut facts = facts(&to.host);
        for (node, repository) in &self.repositories {
            facts.insert(Question::RepositoryOfNode(node.clone()), Some(repository.clone()));
        }
        let mut verdict = grant.decide(&request, Body::Whole(body.as_bytes()), &facts, age).verdict;
        if let (Some(message), Verdict::Allowed(_)) = (&self.message, &verdict) {
            verdict = grant.decide_message(&request, Body::Whole(message.as_bytes()), &facts, age).verdict;
        }
        match verdict {
            Verdict::Allowed(permit) => Some(Ok(permit)),
            Verdict::Denied(denial) => Some(Err(denial)),
            Verdict::NeedsBody(_) | Verdict::NeedsFacts(..) => None,
        }
    }
}

impl fmt::Display for Example {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, Quoted(&self.url))?;
        self.headers.iter().try_for_each(|(name, value)| write!(f, " -H {}", Quoted(&format!("{name}: {value}"))))?;
        self.body.iter().try_for_each(|body| write!(f, " --body {}", Quoted(body)))?;
        self.message.iter().try_for_each(|message| write!(f, " --message {}", Quoted(message)))?;
        self.repositories
            .iter()
            .try_for_each(|(node, owner)| write!(f, " --node {}", Quoted(&format!("{node}:{owner}"))))
    }
}

/// One word of a shell's command, on one line and with nothing that a terminal acts on.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0;
        if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._/:%=@,+".contains(&byte)) {
            return f.write_str(text);
        }
        if !text.contains(is_invisible) {
            return write!(f, "'{}'", text.replace('\'', r"'\''"));
        }
        f.write_str("$'")?;
        for byte in text.bytes() {
            match byte {
                b' '..=b'~' if !matches!(byte, b'\'' | b'\\') => f.write_char(byte.into())?,
                _ => write!(f, "\\x{byte:02x}")?,
            }
        }
        f.write_char('\'')
    }
}
