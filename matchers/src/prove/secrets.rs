//! When a request that is allowed may use a secret, and what is captured from its reply.

use super::{
    field::{Choice, Field, Flag},
    lens::Lens,
    logic::{Formula, Logic, NO},
    ruling::{Allowing, Mode, Ruling, claiming},
};
use crate::{
    Capture, FieldPath, HostPattern,
    effect::Effect,
    grant::{
        Rule,
        capture::read_loosely,
        issuers::{PATTERNS, When},
    },
    path::{PathPattern, Reading},
    protocol::Protocol,
};

impl Logic {
    /// The request is on the list of those that return credentials.
    pub(super) fn is_listed_issuer(&self) -> Formula {
        let is_post = self.method(["POST"]);
        let listed = |wanted: When| {
            let paths = PATTERNS.iter().filter(|it| it.when == wanted).map(|it| match wanted.takes_format() {
                true => self.terms.readings_with_any_format(&it.pattern),
                false => self.terms.readings(&it.pattern),
            });
            self.reads(Field::Path, Lens::LOOSE_PATH, self.terms.or(paths))
        };
        self.any([
            listed(When::Always),
            self.all([is_post, listed(When::Post)]),
            self.all([self.any([is_post, self.flag(Flag::HasQuery)]), listed(When::PostOrQuery)]),
        ])
    }

    /// Where `pattern` spells out a listed request's path.
    fn names_issuer(&self, pattern: &PathPattern) -> Formula {
        let text = pattern.as_str();
        let is_listed = || {
            self.work().spend(10 * PATTERNS.len());
            let readings = Reading::loose(text.as_bytes());
            text.contains(['%', ';']) || PATTERNS.iter().any(|it| readings.iter().any(|path| it.pattern.matches(path)))
        };
        let spells_it = match text.contains('*') {
            true => self.chosen(Choice::Issuer, PATTERNS.iter().position(|listed| listed.pattern.as_str() == text)),
            false => is_listed().into(),
        };
        if spells_it == NO { NO } else { self.all([self.path(pattern, Effect::Allow), spells_it]) }
    }
}

/// Why a grant would keep every secret from a request, as `Hearing::complete` has it.
pub(super) struct Issuing {
    /// It is captured or signed, which settles the matter.
    is_guarded: Formula,
    /// It is another form of a request that is captured.
    evades_capture: Formula,
    is_named: Formula,
}

impl Issuing {
    /// `listed` is [`Logic::is_listed_issuer`].
    pub(super) fn withholds(&self, l: &Logic, listed: Formula) -> Formula {
        l.all([!self.is_guarded, l.any([self.evades_capture, l.all([!self.is_named, listed])])])
    }

    /// Without this, a listed request gets no secret.
    pub(super) fn may_list(&self, l: &Logic) -> Formula {
        l.any([self.is_guarded, self.is_named])
    }
}

impl Ruling<'_> {
    pub(super) fn has_secret(&self, name: &str) -> Formula {
        self.permits(&|rule| rule.secrets.iter().any(|own| **own == *name))
    }

    pub(super) fn issuing(&self) -> Issuing {
        let l = self.logic;
        let captured = self.allow.iter().filter_map(|it| read_loosely(it.rule)).map(|rule| l.tests(&rule));
        let evades_capture = l.any(captured.map(|tests| l.all([tests.rest_of_head, tests.method])));
        if self.mode == Mode::Handshake {
            return Issuing { is_guarded: NO, evades_capture, is_named: NO };
        }
        let is_guarded = l.any([self.captures(&|_| true), self.is_claimed_by(Protocol::Aws)]);
        Issuing { is_guarded, evades_capture, is_named: l.any(self.allow.iter().map(|it| self.names_issuer(it))) }
    }

    /// Where the rule lets a secret go to a listed request, by spelling out its path.
    pub(super) fn names_issuer(&self, each: &Allowing<'_>) -> Formula {
        let (l, rule) = (self.logic, each.rule);
        let paths = rule.paths.iter().filter(|_| !rule.secrets.is_empty() && !rule.captures());
        match l.any(paths.map(|path| l.names_issuer(path))) {
            NO => NO,
            names => l.all([names, each.fits, !self.is_unread(each)]),
        }
    }

    /// A rule that is `wanted` captures for some call, which need not be the one that the formulas speak of.
    pub(super) fn captures(&self, wanted: &dyn Fn(&Rule) -> bool) -> Formula {
        let l = self.logic;
        l.work().spend(self.allow.len());
        let capturing = self.allow.iter().filter(|it| it.rule.captures() && wanted(it.rule));
        self.if_capturable(l.any(capturing.map(|it| match claiming(it.rule) {
            None | Some(Protocol::Aws) => it.allows,
            Some(_) => l.between(it.fits, it.allows),
        })))
    }

    /// For the call that the formulas speak of, this captures the usual fields or a listed one, and `other` does not.
    pub(super) fn captures_more_than(&self, other: &Ruling<'_>) -> Formula {
        let l = self.logic;
        let listed = self.allow.iter().filter_map(|it| it.rule.capture.as_ref()).flat_map(Capture::fields);
        let fields = std::iter::once(None).chain(listed.map(Some)).take_while(|_| !l.work().is_spent());
        l.any(fields.map(|field| l.all([self.captures_field(field), !other.captures_field(field)])))
    }

    fn captures_field(&self, field: Option<&FieldPath>) -> Formula {
        let l = self.logic;
        l.work().spend(self.allow.len());
        let capturing = self.allow.iter().filter(|it| {
            it.rule.capture.as_ref().is_some_and(|capture| field.is_none_or(|field| capture.fields().contains(field)))
        });
        self.if_capturable(l.any(capturing.map(|it| it.allows)))
    }

    fn if_capturable(&self, captures: Formula) -> Formula {
        let l = self.logic;
        if captures == NO {
            return NO;
        }
        l.all([captures, !l.all([self.is_claimed_by(Protocol::Aws), l.is_sts_without_keys()])])
    }

    /// A capture that `rule` of another grant asks for is permitted here, as `Capture::within` has it.
    pub(super) fn permits_capture(&self, rule: &Rule) -> Formula {
        let l = self.logic;
        fn hosts_of(rule: &Rule) -> &[HostPattern] {
            rule.capture.as_ref().map_or(&[], |capture| capture.hosts())
        }
        let for_issuer = l.all([self.captures(&|_| true), !self.captures(&|rule| !hosts_of(rule).is_empty())]);
        if hosts_of(rule).is_empty() {
            let listed = self.allow.iter().filter(|it| !hosts_of(it.rule).is_empty()).map(|it| {
                let is_among = l.any(hosts_of(it.rule).iter().map(|host| l.host(host)));
                l.all([self.captures(&|rule| rule.name == it.rule.name), is_among])
            });
            return l.any([for_issuer].into_iter().chain(listed));
        }
        l.all(hosts_of(rule).iter().map(|host| {
            let is_issuer = if host.is_exact() { l.all([for_issuer, l.host(host)]) } else { NO };
            l.any([self.captures(&|rule| hosts_of(rule).iter().any(|wide| wide.covers(host))), is_issuer])
        }))
    }
}
