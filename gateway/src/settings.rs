//! One configuration, made ready for use. It never changes: a reload makes a new one.

use std::sync::Arc;

use rustls::{ClientConfig, pki_types::CertificateDer};
use tollkeep_matchers::{Grant, Host};

use crate::{
    Error,
    broker::Brokered,
    config::{Config, Limits, Network},
    redact::Screen,
    tls,
    upstream::{Node, Resolver},
};

pub(crate) struct Settings {
    pub(crate) network: Network,
    pub(crate) limits: Limits,
    pub(crate) secrets: Vec<Arc<Brokered>>,
    /// The name of each secret that could not be read at loading, and a sentence on why.
    unavailable: Vec<(String, String)>,
    pub(crate) resolver: Resolver,
    pub(crate) tls: Arc<ClientConfig>,
    pub(crate) node: Arc<Node>,
}

impl Settings {
    /// Reads every secret once, so that each is masked from the first request on.
    pub(crate) async fn load(
        config: &Config,
        system_roots: &[CertificateDer<'static>],
        before: Option<&Self>,
    ) -> Result<Self, Error> {
        let (mut secrets, mut unavailable) = (Vec::new(), Vec::new());
        for terms in &config.secrets {
            let earlier = before.and_then(|before| before.secrets.iter().find(|old| old.config.name == terms.name));
            let secret = Brokered::new(terms.clone(), earlier.map(Arc::as_ref));
            if let Err(error) = secret.refresh().await {
                let problem = format!("the secret {} ({}) is unavailable: {error}", terms.name, terms.from);
                unavailable.push((terms.name.clone(), problem));
            }
            secrets.push(Arc::new(secret));
        }
        let roots = system_roots.iter().chain(&config.network.roots).map(|root| CertificateDer::from(root.as_ref()));
        Ok(Self {
            network: config.network.clone(),
            limits: config.limits,
            secrets,
            unavailable,
            resolver: Resolver::new(config.network.resolvers.clone()),
            tls: tls::upstream_config(roots)?.into(),
            node: before.map(|before| before.node.clone()).unwrap_or_default(),
        })
    }

    /// What is wrong with the secrets that `grant` names.
    pub(crate) fn problems_for<'a>(&'a self, grant: &'a Grant) -> impl Iterator<Item = &'a str> {
        let granted = self.unavailable.iter().filter(|(name, _)| grant.secrets().any(|used| used == name));
        granted.map(|(_, problem)| problem.as_str())
    }

    /// Any secret bound to `host` may be echoed by it, whichever sandbox sent it there.
    pub(crate) fn screen_for(&self, host: &Host) -> Screen {
        let mut screen = Screen::default();
        self.secrets.iter().filter(|secret| secret.is_bound_to(host)).for_each(|secret| secret.add_to(&mut screen));
        screen
    }
}
