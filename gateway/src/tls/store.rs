//! The CA in the state directory: making it, and replacing it in three steps.
//!
//! `ca.pem` and `key.pem` are the CA that signs. `rotation.json` holds the next or the previous one. Each step takes
//! effect with one atomic change to that file, under the state's lock. The next reader finishes what a crash left.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rcgen::{BasicConstraints, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use time::Duration;
use zeroize::Zeroizing;

use super::{
    Signer,
    signer::{spell, valid_for},
};
use crate::{
    Error, StateDir,
    hash::{hex, sha256},
    state::{UPGRADE, write_atomically},
    x509::Chain,
};

const CA_LIFE: Duration = Duration::days(3650);
const CERTIFICATE: &str = "ca.pem";
const KEY: &str = "key.pem";
const ROTATION: &str = "rotation.json";
/// Of `rotation.json`.
const VERSION: u64 = 1;
const ROTATE: &str =
    "Replace it with `tollkeep ca prepare` and `tollkeep ca activate`, and reload any gateway that serves";
const REPLACE_SHARED: &str = "Replace the shared CA, which on Kubernetes is the Secret tollkeep-root";

/// A step in replacing the CA of a state directory. Taking one again changes nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CaStep {
    /// Makes the next CA, which sandboxes trust and which does not sign yet.
    Prepare,
    /// Lets the next CA sign. The previous one stays trusted, and its key is erased.
    Activate,
    /// Ends the trust in whichever CA does not sign.
    Retire,
}

/// One CA of a state directory.
#[derive(Debug)]
#[non_exhaustive]
pub struct StoredCa {
    /// `signing`, `next` or `previous`.
    pub role: &'static str,
    /// When its certificate ends, for a person to read.
    pub expires: String,
    /// The SHA-256 of its certificate, in hex.
    pub fingerprint: String,
}

/// With both CAs, it is an activation that has yet to reach `ca.pem` and `key.pem`.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rotation {
    version: u64,
    next: Option<Next>,
    /// A certificate, in PEM.
    previous: Option<String>,
}

/// Both are in PEM.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Next {
    certificate: String,
    key: String,
}

/// The folder, locked, and with nothing half done.
struct Store {
    folder: PathBuf,
    rotation: Rotation,
    _lock: File,
}

/// A CA for several gateways to share: the text of its `ca.pem`, and of its `key.pem`.
pub fn new_ca() -> Result<(String, Zeroizing<String>), Error> {
    let key = KeyPair::generate().map_err(Error::crypto)?;
    Ok((self_signed(&key)?, key.serialize_pem().into()))
}

/// The CA that signs, and the root of the other one during a rotation.
pub(super) fn load(state: &StateDir) -> Result<(Signer, Option<CertificateDer<'static>>), Error> {
    if let Some(folder) = &state.shared_ca {
        let path = folder.join(CERTIFICATE);
        if read(&path)?.is_none() {
            let remedy = "Start again once the shared CA is there. On Kubernetes the controller makes it";
            return Err(Error::State { path, cause: "it is missing".into(), remedy });
        }
        return Ok((signer_in(folder, REPLACE_SHARED)?, None));
    }
    let store = Store::open(state)?;
    Ok((signer_in(&store.folder, ROTATE)?, store.other()?.map(|(_, chain)| chain.root().clone())))
}

impl StateDir {
    /// This folder's own CAs, the one that signs first. It is an error if no gateway has made one here.
    pub fn cas(&self) -> Result<Vec<StoredCa>, Error> {
        let store = Store::existing(self)?;
        let describe = |role: &'static str, chain: &Chain| StoredCa {
            role,
            expires: spell(chain.first.not_after),
            fingerprint: chain.first.fingerprint(),
        };
        let mut all = vec![describe("signing", &signer_in(&store.folder, ROTATE)?.chain)];
        all.extend(store.other()?.map(|(role, chain)| describe(role, &chain)));
        Ok(all)
    }

    /// Takes one step. A gateway that is running learns of it at its next reload.
    pub fn rotate_ca(&self, step: CaStep) -> Result<(), Error> {
        let mut store = Store::existing(self)?;
        let refuse = |why: &str| Err(Error::Refused(why.into()));
        match (step, store.rotation.next.is_some(), store.rotation.previous.is_some()) {
            (CaStep::Prepare, true, _) | (CaStep::Activate, false, true) => Ok(()),
            (CaStep::Prepare, _, true) => refuse("the previous CA is still trusted. Run `tollkeep ca retire` first."),
            (CaStep::Activate, false, false) => refuse("there is no next CA. Run `tollkeep ca prepare` first."),
            (CaStep::Prepare, false, false) => {
                let (certificate, key) = new_ca()?;
                store.rotation.next = Some(Next { certificate, key: key.to_string() });
                store.save()
            }
            (CaStep::Activate, true, _) => {
                store.check_next()?;
                store.rotation.previous = Some(required(&store.folder.join(CERTIFICATE))?.to_string());
                store.save()?;
                store.finish_activation()
            }
            (CaStep::Retire, _, _) => store.end_rotation(),
        }
    }
}

impl Store {
    /// Makes no CA: whoever named the wrong folder would believe that a stolen key had been replaced.
    fn existing(state: &StateDir) -> Result<Self, Error> {
        if read(&state.path().join("ca").join(CERTIFICATE))?.is_none() {
            let remedy = "Name the gateway's own folder with --state-dir. A gateway makes its CA when it first starts, \
                          unless its configuration names one under `ca`";
            return Err(Error::State { path: state.path().into(), cause: "it holds no CA".into(), remedy });
        }
        Self::open(state)
    }

    fn open(state: &StateDir) -> Result<Self, Error> {
        let (folder, lock) = (state.folder("ca")?, state.lock()?);
        let mut store = Self { rotation: read_rotation(&folder.join(ROTATION))?, folder, _lock: lock };
        if store.rotation.next.is_some() && store.rotation.previous.is_some() {
            store.check_next()?;
            store.finish_activation()?;
        }
        let certificate = store.folder.join(CERTIFICATE);
        if read(&certificate)?.is_none() {
            let key_path = store.folder.join(KEY);
            if read(&key_path)?.is_none() {
                let key = Zeroizing::new(KeyPair::generate().map_err(Error::crypto)?.serialize_pem());
                write_atomically(&key_path, key.as_bytes())?;
            }
            write_atomically(&certificate, self_signed(&key_at(&key_path)?)?.as_bytes())?;
        }
        Ok(store)
    }

    fn other(&self) -> Result<Option<(&'static str, Chain)>, Error> {
        let (role, pem) = match (&self.rotation.next, &self.rotation.previous) {
            (Some(next), _) => ("next", &next.certificate),
            (None, Some(previous)) => ("previous", previous),
            (None, None) => return Ok(None),
        };
        let chain = Chain::from_pem(pem.as_bytes()).map_err(|cause| damaged(&self.folder.join(ROTATION), &cause))?;
        Ok(Some((role, chain)))
    }

    /// The key that signs now is about to be erased.
    fn check_next(&self) -> Result<(), Error> {
        let key = self.rotation.next.as_ref().and_then(|next| KeyPair::from_pem(&next.key).ok());
        let is_whole = self.other()?.zip(key).is_some_and(|((_, chain), key)| chain.first.is_for(&key));
        if is_whole { Ok(()) } else { Err(damaged(&self.folder.join(ROTATION), "the next CA's key is not its own")) }
    }

    fn finish_activation(&mut self) -> Result<(), Error> {
        let Some(next) = self.rotation.next.take() else { return Ok(()) };
        write_atomically(&self.folder.join(KEY), next.key.as_bytes())?;
        write_atomically(&self.folder.join(CERTIFICATE), next.certificate.as_bytes())?;
        self.save()
    }

    fn save(&mut self) -> Result<(), Error> {
        self.rotation.version = VERSION;
        let json = Zeroizing::new(serde_json::to_vec(&self.rotation).map_err(Error::crypto)?);
        write_atomically(&self.folder.join(ROTATION), &json)
    }

    fn end_rotation(&self) -> Result<(), Error> {
        let path = self.folder.join(ROTATION);
        match fs::remove_file(&path).and_then(|()| File::open(&self.folder)?.sync_all()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(Error::file("remove", &path)),
        }
    }
}

fn read_rotation(path: &Path) -> Result<Rotation, Error> {
    let Some(text) = read(path)? else { return Ok(Rotation::default()) };
    // serde's own message could quote the key.
    let unreadable = |_: serde_json::Error| damaged(path, "it is damaged");
    let json: Value = serde_json::from_str(&text).map_err(unreadable)?;
    if json.get("version").and_then(Value::as_u64).is_some_and(|version| version != VERSION) {
        return Err(Error::State { path: path.into(), cause: "its format is unknown".into(), remedy: UPGRADE });
    }
    serde_json::from_value(json).map_err(unreadable)
}

fn signer_in(folder: &Path, renewal: &'static str) -> Result<Signer, Error> {
    let (file, key) = (folder.join(CERTIFICATE), key_at(&folder.join(KEY))?);
    let chain = Chain::from_pem(required(&file)?.as_bytes()).map_err(|cause| damaged(&file, &cause))?;
    if !chain.first.is_for(&key) {
        return Err(damaged(&file, "it is not the certificate of key.pem"));
    }
    Ok(Signer { chain: chain.into(), key, file, renewal })
}

fn key_at(path: &Path) -> Result<KeyPair, Error> {
    KeyPair::from_pem(&required(path)?).map_err(|_| damaged(path, "it is not a private key"))
}

fn self_signed(key: &KeyPair) -> Result<String, Error> {
    // The name follows from the key, so that it tells one CA from another.
    let name = format!("Tollkeep CA {}", hex(&sha256(key.public_key_raw())[..6]));
    let mut params = valid_for(CA_LIFE);
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params.self_signed(key).map_err(Error::crypto)?.pem())
}

fn required(path: &Path) -> Result<Zeroizing<String>, Error> {
    read(path)?.ok_or_else(|| damaged(path, "it is missing"))
}

fn read(path: &Path) -> Result<Option<Zeroizing<String>>, Error> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(|text| Some(text.into())).map_err(Error::file("read", path)),
    }
}

fn damaged(path: &Path, cause: &str) -> Error {
    Error::State {
        path: path.into(),
        cause: cause.into(),
        remedy: "Restore the `ca` folder, or remove it to get a new CA, which sandboxes must then trust",
    }
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::pem::PemObject;

    use super::*;

    fn certificate(state: &StateDir) -> Result<CertificateDer<'static>, Error> {
        load(state).map(|(signer, _)| signer.chain.root().clone())
    }

    #[test]
    fn a_shared_ca_is_used_where_it_is_and_never_made() {
        let [own, shared] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let state = StateDir::open(own.path()).unwrap().with_ca(shared.path());
        assert!(certificate(&state).unwrap_err().to_string().contains("shared CA"));
        let (pem, key) = new_ca().unwrap();
        fs::write(shared.path().join("ca.pem"), &pem).unwrap();
        fs::write(shared.path().join("key.pem"), key).unwrap();
        assert_eq!(certificate(&state).unwrap(), CertificateDer::from_pem_slice(pem.as_bytes()).unwrap());
        assert!(!own.path().join("ca").exists());
    }

    #[test]
    fn a_ca_is_kept_and_never_replaced_silently() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [state, other] = folders.each_ref().map(|folder| StateDir::open(folder.path()).unwrap());
        assert_eq!(certificate(&state).unwrap(), certificate(&state).unwrap());
        assert_ne!(certificate(&state).unwrap(), certificate(&other).unwrap());

        fs::copy(other.path().join("ca/key.pem"), state.path().join("ca/key.pem")).unwrap();
        assert!(certificate(&state).unwrap_err().to_string().contains("ca.pem"));
        fs::remove_file(state.path().join("ca/key.pem")).unwrap();
        assert!(certificate(&state).unwrap_err().to_string().contains("missing"));
    }
}
