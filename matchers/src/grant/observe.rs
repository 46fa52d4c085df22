//! `run --observe`: a request that lacks only an allow rule is heard again, with a stand-in for that rule.
//!
//! The stand-in names no secret and opens no tunnel, and every deny rule and condition applies beside it.

use std::time::Duration;

use super::{Action, Decision, Grant, Outcome, Verdict, hearing::MAX_ACTIONS_LISTED, rule::Rule};
use crate::{
    Denial, Facts, RuleName,
    effect::Effect,
    protocol::{Input, recognise},
};

impl Grant {
    /// The same grant, except that it lets through the requests that it has no rule for, and tells what is in each.
    #[must_use]
    pub fn observing(self) -> Self {
        let stand_in = Rule::new(RuleName("[observed]".into()), Effect::Allow);
        Self { stand_in: Some(stand_in.into()), ..self }
    }

    /// Whether it came from [`Self::observing`].
    pub fn is_observing(&self) -> bool {
        self.stand_in.is_some()
    }

    #[cold]
    pub(super) fn observe(&self, input: &Input<'_>, facts: &Facts, age: Duration) -> Decision {
        let mut decision = self.hear_with(None, input, facts, age);
        if let Verdict::Denied(denial @ (Denial::NoRule { .. } | Denial::Upgrade { .. })) = &decision.verdict {
            let code = denial.code();
            decision = self.hear_with(self.stand_in.as_deref(), input, facts, age);
            if let Verdict::Allowed(permit) = &mut decision.verdict {
                permit.observed = Some(code);
            }
        }
        let Verdict::Allowed(permit) = &decision.verdict else { return decision };
        if decision.actions.is_empty() && (input.is_message || !input.request.is_websocket()) {
            // An input of its own, so that a wrong guess does not choose the wording of a later denial.
            let input = Input::new(input.request, input.body, input.is_message, facts);
            match recognise(&input) {
                Ok(calls) => {
                    let action = |call| Action::new(call, Some(permit.rule()), Outcome::Allowed).identifying(call);
                    decision.actions = calls.iter().take(MAX_ACTIONS_LISTED).map(action).collect();
                }
                Err(extent) => decision.verdict = Verdict::NeedsBody(extent),
            }
        }
        decision
    }
}
