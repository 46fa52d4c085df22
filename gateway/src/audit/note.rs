//! A step in the life of a sandbox, a secret, an approval or the gateway, spelt as an OCSF Entity Management event.

use std::{net::IpAddr, sync::Arc};

use super::{Outline, Subject, change::Change, json::Json, ocsf};

const ENTITY_MANAGEMENT: u32 = 3004;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Create,
    Fork,
    Update,
    Pause,
    Resume,
    Expire,
    Revoke,
    Fetch,
    Rotate,
    Release,
    Reload,
    Refuse,
    Held,
    Approved,
    Denied,
    TimedOut,
    Abandoned,
    Proposed,
    Accepted,
    Rejected,
}

pub(crate) struct Note {
    pub(crate) step: Step,
    /// `operator`, `tenant:NAME`, `controller`, `gateway` or `unknown`.
    pub(crate) by: String,
    /// Where their call came from.
    pub(crate) from: Option<IpAddr>,
    /// What took the step, unless it is the subject itself.
    pub(crate) name: Option<String>,
    pub(crate) id: Option<String>,
    pub(crate) message: Option<String>,
    /// What the one who took it had to say.
    pub(crate) comment: Option<String>,
    /// The id of the request that it concerns.
    pub(crate) request: Option<String>,
    /// Why it was not done.
    pub(crate) failure: Option<String>,
    /// The grant that is now in force.
    pub(crate) grant: Option<Arc<Outline>>,
}

/// An approval or a proposal.
pub(crate) struct About {
    pub(crate) id: String,
    pub(crate) summary: String,
    pub(crate) request: Option<String>,
    pub(crate) comment: Option<String>,
}

impl Subject {
    pub(crate) fn note_about(self: &Arc<Self>, step: Step, by: &impl ToString, about: About) {
        let About { id, summary, request, comment } = about;
        self.record(Note { name: Some(summary), id: Some(id), request, comment, ..Note::new(step, by) });
    }
}

impl Step {
    pub(super) fn name(self) -> &'static str {
        self.terms().1
    }

    /// The type of entity, the step's name, and its activity: 1 Create, 2 Read, 3 Update, 4 Delete, 8 Enable, 9 Disable,
    /// 11 Deactivate, 12 Suspend, 13 Resume or 99 Other.
    fn terms(self) -> (&'static str, &'static str, u32) {
        match self {
            Self::Create => ("sandbox", "create", 1),
            Self::Fork => ("sandbox", "fork", 1),
            Self::Update => ("sandbox", "update", 3),
            Self::Pause => ("sandbox", "pause", 12),
            Self::Resume => ("sandbox", "resume", 13),
            Self::Expire => ("sandbox", "expire", 11),
            Self::Revoke => ("sandbox", "revoke", 4),
            Self::Fetch => ("secret", "secret_fetch", 2),
            Self::Rotate => ("secret", "secret_rotate", 3),
            Self::Release => ("secret", "secret_release", 4),
            Self::Reload => ("gateway", "reload", 3),
            Self::Refuse => ("gateway", "admin_refused", 99),
            Self::Held => ("approval", "approval_held", 1),
            Self::Approved => ("approval", "approval_granted", 8),
            Self::Denied => ("approval", "approval_denied", 9),
            Self::TimedOut => ("approval", "approval_timed_out", 11),
            Self::Abandoned => ("approval", "approval_abandoned", 4),
            Self::Proposed => ("proposal", "proposal_made", 1),
            Self::Accepted => ("proposal", "proposal_accepted", 8),
            Self::Rejected => ("proposal", "proposal_rejected", 9),
        }
    }
}

impl Note {
    pub(crate) fn new(step: Step, by: &impl ToString) -> Self {
        let (from, name, id, message, comment, request, failure, grant) = Default::default();
        Self { step, by: by.to_string(), from, name, id, message, comment, request, failure, grant }
    }

    pub(super) fn write(&self, change: &Change, subject: &Subject, out: &mut Json<'_>) {
        let ((entity, step, activity), spelt) = (self.step.terms(), subject.spelt());
        let outcome = 1 + u8::from(self.failure.is_some());
        ocsf::begin(out, change.time, ENTITY_MANAGEMENT, activity);
        out.number(r#","severity_id":"#, outcome).number(r#","status_id":"#, outcome);
        out.number(r#","action_id":"#, 1 + u8::from(self.step == Step::Refuse));
        out.some_text(r#","status_detail":"#, self.failure.as_deref());
        out.some_text(r#","message":"#, self.message.as_deref()).some_text(r#","comment":"#, self.comment.as_deref());
        if self.failure.is_some() {
            change.write_count(out);
        }
        if let Some(from) = self.from {
            out.address(r#","src_endpoint":{"ip":"#, from).raw("}");
        }
        let (name, id) = match &self.name {
            Some(name) => (name, &self.id),
            None => (&subject.who.name, &subject.who.id),
        };
        out.text(r#","entity":{"type":"#, entity).text(r#","name":"#, name).some_text(r#","uid":"#, id.as_deref());
        if let Some(rules) = self.grant.as_ref().and_then(|grant| grant.rules.as_ref()) {
            out.raw(r#","data":"#).raw(rules);
        }
        out.raw("}").raw(&spelt.policy).some_text(r#","uid":"#, self.grant.as_ref().map(|grant| &*grant.digest));
        change.end_uid(out.raw(&spelt.metadata).hex("", change.serial, 1));
        out.some_text(r#","correlation_uid":"#, self.request.as_deref()).raw(&spelt.unmapped);
        out.texts(r#","secrets":"#, (entity == "secret").then_some(name.as_str()));
        out.text(r#","change":"#, step).text(r#","by":"#, &self.by);
    }
}
