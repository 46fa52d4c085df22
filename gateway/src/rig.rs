//! For unit tests: policies and requests, made from text. Nothing listens, and nothing is dialled.

use std::{
    fs,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::request::Parts;
use tempfile::TempDir;
use tollkeep_matchers::{Arrival, Body, Grant, Permit, Request, Scheme};

use crate::{
    Gateway, StateDir,
    bound::{Bound, BoundKind, Since},
    broker::{Bindings, Placeholders},
    config::Config,
    handle::Sandbox,
    history::History,
    layers::Ruling,
    policy::{Policy, Terms},
    sandbox::{Addresses, Shared},
};

pub(crate) struct Rig {
    pub(crate) config: Config,
    gateway: Gateway,
    issued: Placeholders,
    _folder: TempDir,
}

impl Rig {
    /// The file `key` is beside the configuration, and holds a secret.
    pub(crate) async fn new(config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("key"), "a-secret-of-some-length").unwrap();
        fs::write(path("config.yaml"), config).unwrap();
        let config = Config::load(&path("config.yaml")).unwrap_or_else(|error| panic!("{error}"));
        let gateway = Gateway::start(&StateDir::open(&path("state")).unwrap(), &config, &path("log")).await.unwrap();
        let mut issued = Placeholders::new();
        Bindings::issue(&mut issued, gateway.settings().secrets.iter()).unwrap();
        Self { config, gateway, issued, _folder: folder }
    }

    pub(crate) fn policy(&self, own: &str) -> Policy {
        self.bounded(own, &[])
    }

    pub(crate) fn sandbox(&self, policy: Policy) -> Arc<Shared> {
        let addresses = Arc::new(Addresses::new(None, None, Vec::new()).into());
        Sandbox::new(&self.gateway, policy.into(), addresses).0
    }

    pub(crate) fn bounded(&self, own: &str, bounds: &[(BoundKind, &str)]) -> Policy {
        self.with_history(own, bounds, &Arc::default())
    }

    /// Each bound took effect an hour ago.
    pub(crate) fn with_history(&self, own: &str, bounds: &[(BoundKind, &str)], history: &Arc<History>) -> Policy {
        let grant = |text: &str| Arc::new(Grant::parse("grant", text.as_bytes()).unwrap_or_else(|it| panic!("{it}")));
        let since = Since::at(SystemTime::now() - Duration::from_hours(1));
        let terms = Terms {
            who: Default::default(),
            generation: 1,
            grant: grant(own),
            revision: 1,
            since: Since::now(),
            bounds: bounds.iter().map(|&(kind, text)| Bound { grant: grant(text), since, kind }).collect(),
            history: history.clone(),
            placeholders: &self.issued,
            settings: &self.gateway.settings(),
            audit: &self.gateway.audit,
        };
        Policy::new(terms, None)
    }
}

/// `text` is `METHOD URL`, then a line for each header. A bare path is on `https://api.test`.
pub(crate) fn head(text: &str) -> (Parts, Scheme) {
    let mut lines = text.lines();
    let (method, url) = lines.next().unwrap().split_once(' ').unwrap();
    let url = if url.starts_with('/') { format!("https://api.test{url}") } else { url.into() };
    let (scheme, rest) = url.split_once("://").unwrap();
    let (host, target) = rest.split_at(rest.find('/').unwrap());
    let builder = http::Request::builder().method(method).uri(target).header("host", host);
    let fields = lines.map(|line| line.split_once(": ").unwrap());
    let builder = fields.fold(builder, |builder, (name, value)| builder.header(name, value));
    (builder.body(()).unwrap().into_parts().0, if scheme == "http" { Scheme::Http } else { Scheme::Https })
}

pub(crate) fn with_request<T>(text: &str, then: impl FnOnce(&Request<'_>) -> T) -> T {
    let (mut head, scheme) = head(text);
    then(&Request::canonicalise(&mut head, Arrival { scheme, host: None, port: None }).unwrap())
}

#[track_caller]
pub(crate) fn permit(policy: &Policy, request: &Request<'_>) -> Permit {
    let facts = policy.bindings.facts_about(&request.endpoint().host);
    match policy.decide(request, Body::Whole(b""), &facts).ruling {
        Ruling::Allowed(permits) => permits.joint,
        Ruling::Denied(denial) => panic!("{denial}"),
        _ => panic!("the request is undecided"),
    }
}
