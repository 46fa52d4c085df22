//! Holds an open WebSocket, and each message that the sandbox sends on it, to the policy of the moment.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;
use tollkeep_matchers::{Body, Decision, Denial, Facts, Flaw, Permit, Request, SecretMisuse, Verdict, Voice};
use zeroize::Zeroizing;

use crate::{
    audit::{Activity, Exchange, Record},
    broker::{Brokered, MessageSurvey},
    pipeline::{self, Link},
    policy::Policy,
    redact::Screen,
    upstream::Channel,
};

/// Timers stop while a laptop sleeps, so a grant's deadline is looked at this often too.
const RECHECK: Duration = Duration::from_secs(10);
const CUT_SHORT: Flaw = Flaw { cause: "it ends too soon to be judged", remedy: "Send each call as one whole message." };

pub(super) struct Judge<'a> {
    pub(super) link: &'a Link,
    pub(super) upgrade: Request<'a>,
    pub(super) channel: &'a Channel,
    /// What the record of each message starts from.
    pub(super) exchange: Exchange,
    /// The secrets that the upstream has been given. Whatever follows on the connection acts with them.
    pub(super) secrets: Mutex<Vec<Arc<Brokered>>>,
    /// Only ever grows, since the upstream remembers what a reload forgets.
    pub(super) screen: Mutex<Screen>,
}

pub(super) enum Ruling {
    Forward,
    /// The message, with secrets in its slots.
    Swap(Zeroizing<Vec<u8>>),
    /// A refusal in the message's own protocol. The connection lives on.
    Answer(String),
    /// A refusal that only closing can tell.
    Close(Denial),
}

impl Judge<'_> {
    pub(super) async fn rule_on(&self, message: &[u8]) -> Ruling {
        let policy = self.link.sandbox.policy();
        let (mut record, mut voice) = (self.record(&policy), Voice::default());
        match self.hear(message, &policy, &mut record, &mut voice).await {
            Ok((ruling, was_read)) => {
                if was_read {
                    record.pinned = Some(self.channel.address().ip());
                    record.progress().add_sent(message.len());
                } else {
                    record.dismiss();
                }
                ruling
            }
            Err(denial) => {
                record.deny(denial.clone());
                voice.message(&denial, &record.id()).map_or(Ruling::Close(denial), Ruling::Answer)
            }
        }
    }

    /// Starts the record of one message.
    pub(super) fn record(&self, policy: &Policy) -> Record {
        let mut record = Record::new(&policy.subject, Activity::Http(self.exchange.clone()));
        record.set_destination(self.upgrade.endpoint());
        record
    }

    /// Also says whether the message's content mattered. Other messages are only counted, in the connection's record.
    async fn hear(
        &self,
        message: &[u8],
        policy: &Policy,
        record: &mut Record,
        voice: &mut Voice,
    ) -> Result<(Ruling, bool), Denial> {
        policy.subject.audit.admit().await?;
        let survey = MessageSurvey::of(message, &policy.bindings, &self.upgrade.endpoint().host);
        record.finding = survey.misplaced();
        let (permit, was_read) = self.decide(message, policy, record, voice).await?;
        self.check_secrets(&permit, policy)?;
        let plan = survey.authorise(&permit, self.channel);
        let plan = plan.inspect_err(|denial| record.finding = Some(denial.clone()).filter(is_finding))?;
        let Some(plan) = plan else { return Ok((Ruling::Forward, was_read)) };

        let swapped = plan.attach().await?;
        self.watch(policy);
        record.secrets = plan.secrets();
        let mut given = self.secrets.lock();
        given.retain(|old| record.secrets.iter().all(|new| new.config.name != old.config.name));
        given.extend_from_slice(&record.secrets);
        Ok((Ruling::Swap(swapped), true))
    }

    async fn decide(
        &self,
        message: &[u8],
        policy: &Policy,
        record: &mut Record,
        voice: &mut Voice,
    ) -> Result<(Permit, bool), Denial> {
        let (mut facts, mut body) = (Facts::default(), Body::Partial(&[]));
        loop {
            let Decision { verdict, actions, voice: spoken, .. } =
                policy.grant.decide_message(&self.upgrade, body, &facts, policy.age());
            (record.actions, *voice) = (actions, spoken);
            let was_read = matches!(body, Body::Whole(_));
            match verdict {
                Verdict::Allowed(permit) => {
                    record.rule = Some(permit.rule().clone());
                    return Ok((permit, was_read));
                }
                Verdict::Denied(denial) => return Err(denial),
                Verdict::NeedsBody(_) if !was_read => body = Body::Whole(message),
                Verdict::NeedsBody(_) => return Err(Denial::Ambiguous(CUT_SHORT)),
                Verdict::NeedsFacts(questions, permit) => {
                    self.check_secrets(&permit, policy)?;
                    let asker = (self.link, policy, &mut *record);
                    Box::pin(pipeline::find_out(asker, &self.upgrade, questions, &permit, &mut facts)).await?;
                }
            }
        }
    }

    fn check_secrets(&self, permit: &Permit, policy: &Policy) -> Result<(), Denial> {
        for given in self.secrets.lock().iter() {
            let (name, host) = (&given.config.name, &permit.endpoint().host);
            let misuse = if !permit.secrets().any(|named| named == name) {
                SecretMisuse::UnnamedByRule
            } else if !policy.settings.secrets.iter().any(|now| now.config.name == *name && now.is_bound_to(host)) {
                SecretMisuse::UnboundHost
            } else {
                continue;
            };
            return Err(Denial::SecretNotGranted { secret: name.clone(), misuse });
        }
        Ok(())
    }

    /// Returns when the connection could no longer be opened, with the secrets that it has had.
    pub(super) async fn withdrawn(&self) -> Denial {
        let mut generation = Arc::downgrade(&self.link.sandbox.policy().settings);
        self.watch(&self.link.sandbox.policy());
        loop {
            let (updated, policy) = (self.link.sandbox.updated.notified(), self.link.sandbox.policy());
            let verdict = policy.grant.decide(&self.upgrade, Body::Whole(&[]), &Facts::default(), policy.age()).verdict;
            let standing = match verdict {
                Verdict::Allowed(permit) => self.check_secrets(&permit, &policy),
                Verdict::Denied(denial) => Err(denial),
                _ => Err(Denial::Upgrade { protocol: "websocket".into() }),
            };
            if let Err(denial) = standing {
                return denial;
            }
            if generation.as_ptr() != Arc::as_ptr(&policy.settings) {
                generation = Arc::downgrade(&policy.settings);
                self.watch(&policy);
            }
            let wait = policy.time_left().unwrap_or(RECHECK).min(RECHECK);
            drop(policy);
            timeout(wait, updated).await.ok();
        }
    }

    fn watch(&self, policy: &Policy) {
        self.screen.lock().extend(policy.screen_for(&self.upgrade.endpoint().host));
    }
}

fn is_finding(denial: &Denial) -> bool {
    matches!(denial, Denial::SecretNotGranted { .. } | Denial::ForeignCredential { .. })
}
