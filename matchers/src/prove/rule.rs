//! One rule, as formulas.

use http::Method;

use super::{
    calls::Picks,
    conditions::loose_reader,
    field::{Choice, Document, Field},
    language::{Term, Terms},
    lens::{Lens, Part},
    logic::{Formula, Logic, NO, YES},
};
use crate::{HostPattern, Scheme, effect::Effect, grant::Rule, path::PathPattern, value::Conditions};

/// What a body is to a rule's `body`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BodyKind {
    Empty,
    Json,
    Form,
    Unreadable,
}

#[derive(Clone, Copy)]
pub(super) struct Tests {
    pub(super) hosts: Formula,
    pub(super) method: Formula,
    /// The keys about the head, apart from the method.
    pub(super) rest_of_head: Formula,
    /// The same, as a deny rule would read them. Only a tracked rule has it.
    pub(super) near: Formula,
    pub(super) body: Formula,
    /// The body cannot be tested as it is.
    pub(super) flawed_body: Formula,
    /// The query has a key that the rule tests in the body.
    pub(super) shadowed: Formula,
    pub(super) picks: Picks,
    /// The body and the call, as a deny rule would read them. Only a rule that asks for approval has it.
    pub(super) suspects: Formula,
}

impl Logic {
    pub(super) fn tests(&self, rule: &Rule) -> Tests {
        let hosts = if rule.hosts.is_empty() { YES } else { self.any(rule.hosts.iter().map(|host| self.host(host))) };
        let origin = self.all([hosts, self.origin(rule)]);
        let head = |effect| {
            let query =
                rule.query.iter().map(|it| self.parameter(&Field::Query((*it.key).into()), &it.condition, effect));
            let headers = rule.headers.iter().map(|header| self.header(header, effect));
            self.all([origin, self.paths(rule, effect)].into_iter().chain(query).chain(headers))
        };
        let shadows = rule.body.0.iter().filter_map(|each| each.path.first_name());
        Tests {
            hosts,
            method: if rule.methods.is_empty() { YES } else { self.method(methods_of(rule)) },
            rest_of_head: head(rule.effect),
            near: if rule.is_tracked() { head(Effect::Deny) } else { NO },
            body: self.body(&rule.body, rule.effect),
            flawed_body: self.flawed_body(&rule.body),
            shadowed: self.any(shadows.map(|name| self.is(Field::Query(name.into()), Term::ANY))),
            picks: self.picks(&rule.selectors, rule.effect),
            suspects: self.suspects(rule),
        }
    }

    /// Follows `Hearing::raise_doubts`, which also holds a call that it cannot test.
    fn suspects(&self, rule: &Rule) -> Formula {
        if !rule.reads_inside() || !rule.accounts.iter().any(|account| account.provisos.approval) {
            return NO;
        }
        let picks = self.picks(&rule.selectors, Effect::Deny);
        self.all([self.body(&rule.body, Effect::Deny), self.any([picks.usage, picks.flawed])])
    }

    pub(super) fn host(&self, pattern: &HostPattern) -> Formula {
        self.is(Field::Host, self.terms.host(pattern))
    }

    pub(super) fn method<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Formula {
        self.is(Field::Method, self.terms.texts(names))
    }

    pub(super) fn scheme(&self, scheme: Scheme) -> Formula {
        self.is(Field::Origin, self.terms.text_then(format!("{scheme}:").as_bytes(), Term::ANY))
    }

    /// Whatever the scheme.
    pub(super) fn port(&self, rule: &Rule) -> Formula {
        let t = &self.terms;
        let ports = match rule.effect {
            Effect::Deny if rule.ports.is_empty() => return YES,
            Effect::Deny => t.ports(rule.ports.iter().copied()),
            Effect::Allow => t.ports(rule.origins().map(|(_, port)| port)),
        };
        self.is(Field::Origin, t.then(t.texts(["https:", "http:"]), ports))
    }

    fn origin(&self, rule: &Rule) -> Formula {
        match rule.effect {
            _ if rule.tunnel.is_some() => NO,
            Effect::Allow => self
                .is(Field::Origin, self.terms.texts(rule.origins().map(|(scheme, port)| format!("{scheme}:{port}")))),
            Effect::Deny if rule.schemes.is_empty() => self.port(rule),
            Effect::Deny => self.all([self.port(rule), self.any(rule.schemes.iter().map(|&it| self.scheme(it)))]),
        }
    }

    /// The rule's paths, as a rule with `effect` would read them.
    pub(super) fn paths(&self, rule: &Rule, effect: Effect) -> Formula {
        let path = |pattern: &PathPattern| match PathPattern::parse(pattern.as_str(), effect) {
            Ok(reread) if effect != rule.effect => self.path(&reread, effect),
            _ => self.path(pattern, effect),
        };
        if rule.paths.is_empty() { YES } else { self.any(rule.paths.iter().map(path)) }
    }

    pub(super) fn path(&self, pattern: &PathPattern, effect: Effect) -> Formula {
        let t = &self.terms;
        if pattern.as_str() == "/**" {
            return YES;
        }
        if effect == Effect::Allow {
            return self.is(Field::Path, t.url_path(pattern));
        }
        let loose = self.reads(Field::Path, Lens(Part::Whole, loose_reader(pattern, true)), t.readings(pattern));
        match crate::path::decode(pattern.as_str().as_bytes()).is_ascii() {
            true => loose,
            false => self.preferring(self.is(Field::Path, t.readings(pattern)), loose),
        }
    }

    pub(super) fn body_is(&self, kinds: &[BodyKind]) -> Formula {
        self.chosen(Choice::Body, kinds.iter().map(|&kind| kind as usize))
    }

    fn body(&self, conditions: &Conditions, effect: Effect) -> Formula {
        if conditions.is_empty() {
            return YES;
        }
        let in_form = conditions.0.iter().map(|each| match each.path.form_key() {
            Some(key) => self.parameter(&Field::Form(key.into()), &each.condition, effect),
            None => (effect == Effect::Deny).into(),
        });
        let when_empty = conditions.0.iter().all(|each| each.condition.when_absent);
        self.any([
            self.all([self.body_is(&[BodyKind::Empty]), when_empty.into()]),
            self.all([self.body_is(&[BodyKind::Json]), self.conditions(Document::Body, conditions, effect)]),
            self.all([self.body_is(&[BodyKind::Form]), self.all(in_form)]),
        ])
    }

    fn flawed_body(&self, conditions: &Conditions) -> Formula {
        if conditions.is_empty() {
            return NO;
        }
        let lookalike = self.all([self.body_is(&[BodyKind::Json]), self.lookalike(Document::Body, conditions)]);
        self.any([!self.body_is(&[BodyKind::Empty, BodyKind::Json, BodyKind::Form]), lookalike])
    }
}

impl Terms {
    fn ports(&self, ports: impl Iterator<Item = u16>) -> Term {
        self.texts(ports.map(|port| port.to_string()))
    }
}

fn methods_of(rule: &Rule) -> impl Iterator<Item = &str> {
    rule.methods.iter().map(Method::as_str).chain(rule.has_method(&Method::HEAD).then_some("HEAD"))
}
