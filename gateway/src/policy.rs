//! Everything that a sandbox's next request is judged by. It never changes: an update swaps in a new one whole.

use std::{sync::Arc, time::Duration};

use tollkeep_matchers::{Grant, Host};

use crate::{
    Error,
    audit::{Audit, Subject},
    bound::{Bound, Since},
    broker::{Bindings, Brokered, Captures, Placeholders},
    history::History,
    redact::Screen,
    settings::Settings,
    upstream::Pool,
};

pub(crate) struct Policy {
    pub(crate) grant: Arc<Grant>,
    pub(crate) since: Since,
    pub(crate) bounds: Vec<Bound>,
    pub(crate) history: Arc<History>,
    pub(crate) settings: Arc<Settings>,
    /// Those of the settings, with this sandbox's own where each has one.
    secrets: Vec<Arc<Brokered>>,
    pub(crate) bindings: Bindings,
    pub(crate) captures: Captures,
    pub(crate) subject: Arc<Subject>,
    /// Here and not in the sandbox, so that no connection outlives the roots that verified it.
    pub(crate) pool: Arc<Pool>,
}

/// What a policy is made from.
pub(crate) struct Terms<'a> {
    pub(crate) sandbox: &'a str,
    pub(crate) generation: u64,
    pub(crate) grant: Arc<Grant>,
    pub(crate) revision: u64,
    pub(crate) since: Since,
    pub(crate) bounds: Vec<Bound>,
    pub(crate) history: Arc<History>,
    pub(crate) placeholders: &'a Placeholders,
    pub(crate) settings: &'a Arc<Settings>,
    pub(crate) audit: &'a Audit,
}

impl Policy {
    /// `before` passes on its secrets and captured tokens.
    pub(crate) fn new(terms: Terms<'_>, before: Option<&Self>) -> Result<Self, Error> {
        let Terms { sandbox, generation, grant, revision, since, bounds, history, placeholders, settings, audit } =
            terms;
        let earlier = before.map_or(&[][..], |before| &before.secrets);
        let secrets: Vec<_> = settings.secrets.iter().map(|secret| secret.for_sandbox(sandbox, earlier)).collect();
        Ok(Self {
            bindings: Bindings::new(&secrets, placeholders, &grant),
            captures: Captures::new(&secrets, before.map(|before| &before.captures)),
            secrets,
            subject: Subject::new((sandbox, generation), (grant.name(), revision), audit.clone())?.into(),
            grant,
            since,
            bounds,
            history,
            settings: settings.clone(),
            pool: Arc::default(),
        })
    }

    /// Any secret bound to `host` may be echoed by it, whichever sandbox sent it there.
    pub(crate) fn screen_for(&self, host: &Host) -> Screen {
        let mut screen = Screen::default();
        self.secrets.iter().filter(|secret| secret.is_bound_to(host)).for_each(|secret| secret.add_to(&mut screen));
        self.captures.add_to(&mut screen, host);
        screen
    }

    /// The names of the operator's secrets that `text` holds, itself or as a token that was won with them.
    pub(crate) fn secrets_in(&self, text: &[u8]) -> Vec<String> {
        let captured = self.captures.all();
        let found = self.secrets.iter().chain(captured.iter()).filter(|secret| {
            let mut screen = Screen::default();
            secret.add_to(&mut screen);
            screen.finds(text)
        });
        found.flat_map(|secret| secret.config.rule_names()).cloned().collect()
    }

    pub(crate) fn age(&self) -> Duration {
        self.since.age()
    }

    pub(crate) fn time_left(&self) -> Option<Duration> {
        self.grant.ttl().map(|ttl| ttl.saturating_sub(self.age()))
    }
}
