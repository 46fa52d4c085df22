//! Which CA signs, and which ones sandboxes trust. A reload never lets one sign before they have been given its root.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;

use super::{Signer, store};
use crate::{Error, StateDir, config::CaTerms};

const WAITING: &str = "sandboxes have only now been given the new CA, so the old one still signs. Reload again once \
    their clients have read the trust files.";

pub(crate) struct Authority {
    pub(crate) signer: Arc<Signer>,
    /// What sandboxes trust, with the signer's root first.
    pub(crate) roots: Vec<CertificateDer<'static>>,
    /// Whether another CA is to sign from the next reload on.
    is_waiting: bool,
}

impl Authority {
    pub(crate) fn load(terms: &CaTerms, state: &StateDir, before: Option<&Self>) -> Result<Self, Error> {
        if state.shared_ca.is_some() && (terms.own.is_some() || !terms.also_trust.is_empty()) {
            let why = "this gateway shares a CA with other nodes, so its configuration can have no `ca`. Remove it.";
            return Err(Error::Refused(why.into()));
        }
        let (wanted, other) = match &terms.own {
            Some(own) => (Signer::of_operator(own)?, None),
            None => store::load(state)?,
        };
        // A CA that has expired in service must not hold up a reload, which may be what withdraws a grant.
        if before.is_none_or(|before| before.signer.chain != wanted.chain) {
            wanted.check_unexpired()?;
            if terms.own.is_some() {
                wanted.try_out()?;
            }
        }
        let wanted = Arc::new(wanted);
        let staying = before.filter(|old| !old.roots.contains(wanted.chain.root()) && !old.signer.has_expired());
        let signer = staying.map_or(&wanted, |old| &old.signer).clone();
        let mut roots: Vec<CertificateDer<'static>> = Vec::new();
        for root in [signer.chain.root(), wanted.chain.root()].into_iter().chain(&other).chain(&terms.also_trust) {
            if !roots.contains(root) {
                roots.push(root.clone());
            }
        }
        Ok(Self { signer, roots, is_waiting: staying.is_some() })
    }

    /// What the operator has to do, if anything.
    pub(crate) fn warning(&self) -> Option<String> {
        if self.is_waiting { Some(WAITING.into()) } else { self.signer.warning() }
    }
}
