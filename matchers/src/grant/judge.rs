//! Calls that a reply offers or makes. They are judged one by one, by the rules that hold for a request's head.

use super::{
    Action, Grant, Outcome,
    decision::first,
    hint::spell,
    index::Rank,
    rule::{Effect, Head, Rule},
};
use crate::{Denial, Facts, Request, RuleName, protocol::Call, value::Trial};

pub(crate) struct Judge<'a> {
    grant: &'a Grant,
    head: &'a Head<'a>,
    claimants: Vec<&'a Rule>,
    allow: Vec<(Rank, &'a Rule)>,
    deny: Vec<(Rank, &'a Rule)>,
}

impl Grant {
    pub(crate) fn overhear<T>(&self, request: &Request<'_>, listen: impl FnOnce(&Judge<'_>) -> T) -> T {
        let (head, host) = (&Head::new(request), &request.endpoint().host);
        let allow = self.allow.for_path(host, || head.paths(Effect::Allow)).filter(|(_, rule)| rule.matches(head));
        // There is no body here, and a rule that denies only some bodies leaves the call open.
        let deny = self.deny.for_path(host, || head.paths(Effect::Deny));
        let deny = deny.filter(|(_, rule)| rule.body.is_empty() && rule.matches(head)).collect();
        listen(&Judge { grant: self, head, claimants: self.claims.on(head), allow: allow.collect(), deny })
    }

    /// Whether the request is claimed by a rule that does not spell out its path.
    pub(crate) fn claims_widely(&self, request: &Request<'_>) -> bool {
        let is_wide = |rule: &&Rule| rule.paths.first().is_none_or(|path| path.as_str().contains('*'));
        self.claims.on(&Head::new(request)).iter().any(is_wide)
    }
}

impl<'a> Judge<'a> {
    pub(crate) fn admits(&self, call: &Call<'_>) -> bool {
        self.denying(call).is_none() && self.allowing(call).is_some()
    }

    pub(crate) fn decide(&self, call: &Call<'_>) -> (Action, Result<RuleName, Denial>) {
        let (denying, allowing) = (self.denying(call), self.allowing(call));
        let outcome = if denying.is_none() && allowing.is_some() { Outcome::Allowed } else { Outcome::Denied };
        let action = Action::new(call, denying.or(allowing), outcome);
        let verdict = match (denying, allowing) {
            (Some(rule), _) => {
                Err(Denial::DeniedByRule { action: spell(self.head, Some(&action)), rule: rule.clone() })
            }
            (None, Some(rule)) => Ok(rule.clone()),
            (None, None) => Err(self.grant.no_rule(self.head, self.claimants.first().copied(), Some((call, &action)))),
        };
        (action, verdict)
    }

    fn allowing(&self, call: &Call<'_>) -> Option<&'a RuleName> {
        let is_claimed = self.claimants.iter().any(|rule| rule.protocol() == Some(call.protocol()));
        let allows = |rule: &Rule| match rule.selectors.is_empty() {
            true => self.claimants.is_empty(),
            false => is_claimed && picks(rule, call),
        };
        first(self.allow.iter().copied().filter(|(_, rule)| allows(rule))).map(|rule| &rule.name)
    }

    fn denying(&self, call: &Call<'_>) -> Option<&'a RuleName> {
        let denying = self.deny.iter().copied().filter(|(_, rule)| rule.selectors.is_empty() || picks(rule, call));
        first(denying).map(|rule| &rule.name)
    }
}

fn picks(rule: &Rule, call: &Call<'_>) -> bool {
    let facts = Facts::default();
    rule.selectors.iter().any(|selector| {
        let trial = Trial::new(rule.effect, &facts);
        selector
            .matches(call, &trial)
            .map_or(rule.effect == Effect::Deny, |picks| picks && trial.into_questions().is_empty())
    })
}
