//! Which CA signs, and which ones sandboxes trust. A reload never lets one sign before they have been given its root.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use rustls::pki_types::CertificateDer;

use super::{Signer, store};
use crate::{Error, StateDir, config::CaTerms};

const WAITING: &str = "sandboxes have only now been given the new CA, so the old one still signs. Reload again once \
    their clients have read the trust files.";
const UNWRITTEN: &str = "sandboxes could not be given the new CA, so the old one still signs. Let the trust files be \
    written, and reload.";

pub(crate) struct Authority {
    pub(crate) signer: Arc<Signer>,
    /// What sandboxes trust, with the signer's root first.
    pub(crate) roots: Vec<CertificateDer<'static>>,
    /// Whether another CA is to sign from the next reload on.
    is_waiting: bool,
    /// Those of `roots` that sandboxes had been given before.
    inherited: Vec<CertificateDer<'static>>,
    /// Whether they have only those, since the trust files could not be written.
    is_unwritten: AtomicBool,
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
        let is_new = |old: &Self| {
            let root = wanted.chain.root();
            root != old.signer.chain.root() && !old.given().contains(root)
        };
        let staying = before.filter(|old| is_new(old) && !old.signer.has_expired());
        let signer = staying.map_or(&wanted, |old| &old.signer).clone();
        let mut roots: Vec<CertificateDer<'static>> = Vec::new();
        for root in [signer.chain.root(), wanted.chain.root()].into_iter().chain(&other).chain(&terms.also_trust) {
            if !roots.contains(root) {
                roots.push(root.clone());
            }
        }
        let given = before.map(Self::given).unwrap_or_default();
        let inherited = roots.iter().filter(|&root| given.contains(root)).cloned().collect();
        Ok(Self { signer, roots, is_waiting: staying.is_some(), inherited, is_unwritten: AtomicBool::new(false) })
    }

    pub(crate) fn note_unwritten(&self) {
        self.is_unwritten.store(true, Relaxed);
    }

    fn given(&self) -> &[CertificateDer<'static>] {
        if self.is_unwritten.load(Relaxed) { &self.inherited } else { &self.roots }
    }

    /// What the operator has to do, if anything.
    pub(crate) fn warning(&self) -> Option<String> {
        match (self.is_waiting, self.is_unwritten.load(Relaxed)) {
            (true, true) => Some(UNWRITTEN.into()),
            (true, false) => Some(WAITING.into()),
            (false, _) => self.signer.warning().or_else(|| self.signer.strictness_warning()),
        }
    }
}
