//! A few requests across the reach of one rule, to show a person what its wildcards and omissions come to.

use std::{fmt, time::Duration};

use http::Method;

use super::{Grant, Handling, Verdict, rule::Rule};
use crate::{Arrival, Body, Endpoint, Facts, Host, Request, Scheme};

/// The values of each key that are tried.
const MAX_EACH: usize = 3;
const ANY_METHODS: [Method; MAX_EACH] = [Method::GET, Method::POST, Method::DELETE];

/// A request with no query or body, or a tunnel.
#[derive(Debug)]
pub struct Sample {
    to: Endpoint,
    /// `None` for a tunnel.
    head: Option<(Scheme, Method, String)>,
}

impl Sample {
    /// Those that differ most come first. They are guesses, which only a decision confirms.
    pub(super) fn across(rule: &Rule) -> Vec<Self> {
        let filled = |pattern: String, many: &str| pattern.replace("**", many).replace('*', "any");
        let hosts = rule.hosts.iter().take(MAX_EACH).map(|host| filled(host.to_string(), "any.name"));
        let hosts = hosts.filter_map(|host| Host::parse(host.split('/').next()?).ok());
        let mut paths: Vec<_> =
            rule.paths.iter().take(MAX_EACH).map(|it| filled(it.as_str().into(), "any/path")).collect();
        paths.extend(paths.is_empty().then(|| "/any/path".into()));
        let methods = if rule.methods.is_empty() { ANY_METHODS.to_vec() } else { rule.methods.clone() };
        // A protocol's calls are posted, and its other methods are upkeep.
        let methods = if rule.selectors.is_empty() { methods } else { vec![Method::POST] };
        let mut ranked = Vec::new();
        for (nth_host, host) in hosts.enumerate() {
            for (nth_origin, (scheme, port)) in rule.origins().take(MAX_EACH).enumerate() {
                let (to, rank) = (Endpoint { host: host.clone(), port }, nth_host + nth_origin);
                if rule.tunnel.is_some() {
                    ranked.push((rank, Self { to, head: None }));
                    continue;
                }
                for (nth_path, path) in paths.iter().enumerate() {
                    ranked.extend(methods.iter().take(MAX_EACH).enumerate().map(|(nth, method)| {
                        (
                            rank + nth_path + nth,
                            Self { to: to.clone(), head: Some((scheme, method.clone(), path.clone())) },
                        )
                    }));
                }
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        ranked.into_iter().map(|(_, sample)| sample).collect()
    }

    /// Whether `grant` allows it. `None` if that depends on the body.
    pub fn passes(&self, grant: &Grant) -> Option<bool> {
        let inspected = self.head.as_ref().filter(|_| !matches!(grant.handling(&self.to), Handling::Tunnel(_)));
        let Some((scheme, method, path)) = inspected else {
            return Some(grant.decide_tunnel(&self.to, Duration::ZERO).is_ok());
        };
        let built = http::Request::builder().method(method).uri(path).header("host", self.to.to_string());
        // The protocols that are judged by their bodies would turn it away unread without one.
        let built = built.header("content-type", "application/json").body(());
        let Ok((mut head, ())) = built.map(http::Request::into_parts) else { return Some(false) };
        let Ok(request) = Request::canonicalise(&mut head, Arrival { scheme: *scheme, host: None, port: None }) else {
            return Some(false);
        };
        match grant.decide(&request, Body::Partial(&[]), &Facts::default(), Duration::ZERO).verdict {
            Verdict::Allowed(_) => Some(true),
            Verdict::Denied(_) => Some(false),
            Verdict::NeedsBody(_) | Verdict::NeedsFacts(..) => None,
        }
    }
}

impl fmt::Display for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.head {
            None => write!(f, "a tunnel to {}", self.to),
            Some((scheme, method, path)) if self.to.port == scheme.default_port() => {
                write!(f, "{method} {}://{}{path}", scheme.as_str(), self.to.host)
            }
            Some((scheme, method, path)) => write!(f, "{method} {}://{}{path}", scheme.as_str(), self.to),
        }
    }
}
