//! Words one resource's status.

use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::Timestamp;
use tollkeep_gateway::config::Config;

use crate::{
    abridged,
    plan::{Plan, Ruling, Starts},
    resource::{Condition, Grant, Resource, Status},
};

const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Clone)]
pub(super) enum Validity {
    /// With its warnings.
    Valid(Vec<String>),
    /// Its rules hold, except those that name a secret which it may not.
    SecretClosed(String),
    Invalid(String),
}

/// The running pods that a resource is about.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) live: i64,
    expired: i64,
    warm: i64,
    /// Why one of them is shut.
    shut: Option<String>,
    /// The latest start, and the `ttl`.
    last: Option<(SystemTime, Duration)>,
    pub(super) next_end: Option<SystemTime>,
}

impl Validity {
    pub(super) fn of<Reach>(resource: &Resource<Reach>, config: &Config) -> Self {
        let compiles = |text: &str| tollkeep_matchers::Grant::parse("grant", text.as_bytes()).is_ok();
        match resource.check(Some(resource.namespace.as_str()).filter(|tenant| !tenant.is_empty()), config) {
            Ok(warnings) => Self::Valid(warnings),
            Err(why) if resource.rules.as_ref().is_ok_and(|rules| compiles(&rules.text)) => Self::SecretClosed(why),
            Err(why) => Self::Invalid(why),
        }
    }
}

impl Tally {
    /// Adds a pod that `grant` selects.
    pub(super) fn count(&mut self, grant: &Grant, (plan, starts): (&Plan, &Starts), now: SystemTime) {
        let term = match &plan.0 {
            Ruling::Idle => return self.warm += 1,
            Ruling::Shut(why) => return self.shut = self.shut.take().or(Some(why.clone())),
            Ruling::Open { grants, .. } => grants.iter().find(|term| term.uid == grant.uid),
        };
        let timed = term.filter(|term| term.part.allows).and_then(|term| Some((starts.of(term), term.ttl?)));
        self.last = self.last.max(timed);
        match timed.map(|(since, ttl)| since + ttl) {
            Some(end) if end <= now => self.expired += 1,
            end => (self.live, self.next_end) = (self.live + 1, self.next_end.into_iter().chain(end).min()),
        }
    }

    pub(super) fn status<Reach>(&self, resource: &Resource<Reach>, validity: &Validity, now: SystemTime) -> Status {
        let before = &resource.status;
        let condition = |kind: &str, (holds, reason, message): (bool, &str, String)| {
            let status = if holds { "True" } else { "False" };
            let same = before.conditions.iter().flatten().find(|it| it.r#type == kind && it.status == status);
            Condition {
                r#type: kind.into(),
                status: status.into(),
                reason: reason.into(),
                message: abridged(&message, MAX_MESSAGE_BYTES),
                observed_generation: resource.generation,
                last_transition_time: same.map_or_else(|| spell_time(now), |it| it.last_transition_time.clone()),
            }
        };
        let valid = match validity {
            Validity::Valid(warnings) => (true, "Valid", warnings.join("\n")),
            Validity::SecretClosed(why) => (false, "SecretNotOpen", why.clone()),
            Validity::Invalid(why) => (false, "Invalid", why.clone()),
        };
        let is_invalid = matches!(validity, Validity::Invalid(_));
        let in_force = if is_invalid {
            (false, "Invalid", "Until it is mended or deleted, the pods that it is about get nothing out.".into())
        } else {
            self.in_force()
        };
        // Controllers see a start at slightly different times, and agree on the latest.
        let recorded = before.last_started.as_deref().and_then(parse_time);
        let last = self.last.map(|(since, ttl)| (recorded.map_or(since, |recorded| recorded.max(since)), ttl));
        Status {
            observed_generation: resource.generation,
            pods: Some(if is_invalid { 0 } else { self.live }),
            last_started: last.map(|(since, _)| spell_time(since)),
            expires: last.map(|(since, ttl)| spell_time(parse_time(&spell_time(since)).unwrap_or(since) + ttl)),
            conditions: Some(vec![condition("Valid", valid), condition("InForce", in_force)]),
        }
    }

    fn in_force(&self) -> (bool, &'static str, String) {
        match &self.shut {
            Some(why) => (false, "PodShut", format!("A pod that it selects gets nothing out, as {why}")),
            None if self.live > 0 => (true, "InForce", String::new()),
            None if self.expired > 0 => (false, "Expired", "Its ttl has run out for each of its pods.".into()),
            None if self.warm > 0 => (false, "AwaitingClaim", "Its pods are in a warm pool.".into()),
            None => (false, "NoPods", "It is about no running pod that is enrolled.".into()),
        }
    }
}

/// In whole seconds.
fn spell_time(time: SystemTime) -> String {
    let time = Timestamp::try_from(time).and_then(|time| Timestamp::from_second(time.as_second()));
    time.unwrap_or_default().to_string()
}

pub(super) fn parse_time(text: &str) -> Option<SystemTime> {
    text.parse::<Timestamp>().ok().map(Into::into)
}
