//! The decision. It depends on the grant, the request and the grant's age, and never on the order of the rules.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use super::{
    Grant, Handling, Tunnel,
    flag::{spell_origin, suggest_tunnel},
    index::Rank,
    rule::{Action, Effect, Rule},
};
use crate::{Denial, Endpoint, Request, RuleName, inert};

/// How much of a path a denial repeats.
const MAX_PATH_SHOWN: usize = 512;
/// How many rules are compared for a hint, so that a denial stays cheap under a huge grant.
const MAX_HINT_CANDIDATES: usize = 64;

/// Proof that a grant allowed a request or a tunnel. Only a decision makes one.
#[derive(Debug)]
pub struct Permit {
    endpoint: Endpoint,
    rule: RuleName,
    secrets: Vec<Arc<str>>,
    foreign_credentials: bool,
    ranges: bool,
}

impl Grant {
    /// Decides on a request. `age` is the time since the grant took effect.
    pub fn decide(&self, request: &Request<'_>, age: Duration) -> Result<Permit, Denial> {
        self.check_age(age)?;
        self.judge(&Action::whole(request))
    }

    /// Decides on a connection that will not be inspected.
    pub fn decide_tunnel(&self, to: &Endpoint, age: Duration) -> Result<Permit, Denial> {
        self.check_age(age)?;
        let kind = match self.handling(to) {
            Handling::Tunnel(kind) => kind,
            Handling::Inspect | Handling::Ungranted => Tunnel::Tcp,
        };
        let denying = self.deny.for_host(&to.host);
        if let Some(rule) =
            first(denying.filter(|(_, rule)| rule.has_port(to.port) && rule.refuses_tunnel(kind) == Some(true)))
        {
            return Err(Denial::DeniedByRule { action: suggest_tunnel(to), rule: rule.name.clone() });
        }
        let allowing = self.allow.for_host(&to.host);
        Permit::of(to, allowing.filter(|(_, rule)| rule.tunnel == Some(kind) && rule.has_port(to.port))).ok_or_else(
            || {
                let nearest = first(self.allow.for_host(&to.host).take(MAX_HINT_CANDIDATES));
                let nearest = nearest.map(|rule| (rule.name.clone(), rule.summary().hint(true)));
                Denial::NoRule { action: suggest_tunnel(to), nearest, redirected_by: None }
            },
        )
    }

    fn check_age(&self, age: Duration) -> Result<(), Denial> {
        if self.ttl.is_some_and(|ttl| age >= ttl) { Err(Denial::Expired) } else { Ok(()) }
    }

    /// An action needs an allow rule and no deny rule.
    fn judge(&self, action: &Action<'_>) -> Result<Permit, Denial> {
        let to = action.request.endpoint();
        let denying = self.deny.for_path(&to.host, || action.paths(Effect::Deny));
        if let Some(rule) = first(denying.filter(|(_, rule)| rule.matches(action))) {
            return Err(Denial::DeniedByRule { action: spell(action), rule: rule.name.clone() });
        }
        let allowing = self.allow.for_path(&to.host, || action.paths(Effect::Allow));
        Permit::of(to, allowing.filter(|(_, rule)| rule.matches(action))).ok_or_else(|| Denial::NoRule {
            action: spell(action),
            nearest: self.nearest(action),
            redirected_by: None,
        })
    }

    fn nearest(&self, action: &Action<'_>) -> Option<(RuleName, String)> {
        let (request, paths) = (action.request, || action.paths(Effect::Allow));
        let Endpoint { host, port } = request.endpoint();
        let on_path = self.allow.for_path(host, paths).take(MAX_HINT_CANDIDATES);
        let (_, rule) =
            on_path.chain(self.allow.for_host(host).take(MAX_HINT_CANDIDATES)).max_by_key(|&(rank, rule)| {
                let shared = paths().first().map(|path| path.shared(&rule.path_prefix()).count());
                let has_origin = rule.has_origin(request.scheme(), *port);
                (has_origin, rule.has_path(action), shared, rule.has_method(request.method()), Reverse(rank))
            })?;
        Some((rule.name.clone(), rule.summary().hint(!rule.has_origin(request.scheme(), *port))))
    }
}

fn first<'a>(rules: impl Iterator<Item = (Rank, &'a Rule)>) -> Option<&'a Rule> {
    rules.min_by_key(|(rank, _)| *rank).map(|(_, rule)| rule)
}

/// The query is left out, as it may hold a signature.
fn spell(action: &Action<'_>) -> String {
    let request = action.request;
    let origin = spell_origin(request.scheme(), request.endpoint());
    format!("{} {origin}{}", request.method(), inert(request.path().as_bytes(), MAX_PATH_SHOWN))
}

impl Permit {
    /// What the matching rules permit between them, if there are any.
    fn of<'a>(endpoint: &Endpoint, rules: impl Iterator<Item = (Rank, &'a Rule)>) -> Option<Self> {
        let (mut secrets, mut foreign_credentials, mut ranges) = (Vec::new(), false, false);
        let named = first(rules.inspect(|(_, rule)| {
            secrets.extend_from_slice(&rule.secrets);
            foreign_credentials |= rule.foreign_credentials;
            ranges |= rule.ranges;
        }))?;
        secrets.sort_unstable();
        secrets.dedup();
        Some(Self { endpoint: endpoint.clone(), rule: named.name.clone(), secrets, foreign_credentials, ranges })
    }

    /// The only place that this permit leads to.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// One matching rule: one with a secret if there is any, and then the narrowest.
    pub fn rule(&self) -> &RuleName {
        &self.rule
    }

    /// The secrets that any matching rule names. The operator's binding to the host is checked apart from this.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(|name| &**name)
    }

    /// Whether a matching rule says `foreign_credentials: allow`.
    pub fn allows_foreign_credentials(&self) -> bool {
        self.foreign_credentials
    }

    /// Whether a matching rule says `ranges: allow`.
    pub fn allows_ranges(&self) -> bool {
        self.ranges
    }
}
