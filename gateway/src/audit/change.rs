//! A step in a sandbox's life, spelt as an OCSF Entity Management event.

use std::time::SystemTime;

use serde_json::json;

use super::{
    Subject,
    ocsf::{Metadata, Unmapped, milliseconds},
};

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
}

pub(super) struct Change {
    pub(super) serial: u64,
    pub(super) time: SystemTime,
    pub(super) step: Step,
    /// `operator`, `tenant:NAME` or `gateway`.
    pub(super) by: String,
}

impl Change {
    pub(super) fn write(&self, subject: &Subject, out: &mut Vec<u8>) -> serde_json::Result<()> {
        // Create, Update, Suspend, Resume, Deactivate and Delete.
        let (step, activity) = match self.step {
            Step::Create => ("create", 1),
            Step::Fork => ("fork", 1),
            Step::Update => ("update", 3),
            Step::Pause => ("pause", 12),
            Step::Resume => ("resume", 13),
            Step::Expire => ("expire", 11),
            Step::Revoke => ("revoke", 4),
        };
        let event = json!({
            "time": milliseconds(self.time), "class_uid": ENTITY_MANAGEMENT, "category_uid": 3,
            "activity_id": activity, "type_uid": ENTITY_MANAGEMENT * 100 + activity,
            "severity_id": 1, "status_id": 1, "action_id": 1,
            "entity": {"type": "sandbox", "name": subject.who.name, "uid": subject.who.id},
            "policy": {"name": subject.grant.as_deref().unwrap_or("grant"), "version": subject.revision.to_string()},
            "metadata": Metadata::new(subject.id(self.serial)),
            "unmapped": Unmapped::of_change(subject, step, &self.by),
        });
        serde_json::to_writer(&mut *out, &event)?;
        out.push(b'\n');
        Ok(())
    }
}
