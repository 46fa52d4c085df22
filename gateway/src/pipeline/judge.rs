//! Asks the grant, and gives it whatever it needs until it decides: the body, or a fact from outside.

use http::{HeaderMap, Response, StatusCode};
use tollkeep_matchers::{Decision, Denial, Extent, Facts, Permit, Question, Request, Verdict, Voice};

use super::{Exchange, Link, inspect::Inspected};
use crate::{audit::Record, policy::Policy};

impl Exchange<'_> {
    pub(super) async fn judge(&mut self, request: &Request<'_>, body: &mut Inspected) -> Result<Permit, Denial> {
        let (policy, sandbox) = (self.policy, &self.link.sandbox);
        let mut facts = policy.bindings.facts_about(&request.endpoint().host);
        loop {
            let Decision { verdict, actions, voice, suggestion, .. } =
                policy.grant.decide(request, body.so_far(), &facts, policy.age());
            (self.record.actions, self.voice) = (actions, voice);
            match verdict {
                Verdict::Allowed(permit) => {
                    self.record.rule = Some(permit.rule().clone());
                    return Ok(permit);
                }
                Verdict::Denied(mut denial) => {
                    if let Denial::NoRule { redirected_by, .. } = &mut denial {
                        *redirected_by = sandbox.redirects.source_of(&request.endpoint().host);
                    }
                    // Nobody should be coached into letting a stolen placeholder through.
                    self.record.suggestion = suggestion.filter(|_| self.record.finding.is_none());
                    return Err(denial);
                }
                Verdict::NeedsBody(extent) => self.read_body(extent, request.headers(), body).await?,
                Verdict::NeedsFacts(questions, permit) => {
                    Box::pin(self.find_out(request, questions, &permit, &mut facts)).await?;
                }
            }
        }
    }

    pub(super) async fn read_body(
        &self,
        extent: Extent,
        headers: &HeaderMap,
        body: &mut Inspected,
    ) -> Result<(), Denial> {
        if body.upload.stop_waiting_for_upstream() {
            let mut go_on = Response::new(());
            *go_on.status_mut() = StatusCode::CONTINUE;
            (self.on_interim)(go_on);
        }
        Box::pin(body.read(extent, headers, &self.link.sandbox.budget, &self.policy.settings.limits)).await
    }
}

/// Finds out facts for the decision that `record` tells of, on something that follows `request` on its connection.
pub(crate) async fn find_out(
    (link, policy, record): (&Link, &Policy, &mut Record),
    request: &Request<'_>,
    questions: Vec<Question>,
    permit: &Permit,
    facts: &mut Facts,
) -> Result<(), Denial> {
    let mut exchange = Exchange { link, policy, record, on_interim: &|_| {}, voice: Voice::default(), mailbox: None };
    exchange.find_out(request, questions, permit, facts).await
}
