//! The CA that sandboxes trust. It is made once, kept in the state directory, and signs a leaf for each host.

use std::{
    fs, io,
    path::Path,
    sync::{Arc, OnceLock},
};

use aws_lc_rs::digest::{SHA256, digest};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, SanType,
};
use rustls::{
    crypto::aws_lc_rs::sign::any_ecdsa_type,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{CertifiedKey, SigningKey},
};
use time::{Duration, OffsetDateTime};
use tollkeep_matchers::Host;
use zeroize::Zeroizing;

use crate::{Error, StateDir, random, state::write_atomically};

const CA_LIFE: Duration = Duration::days(3650);
const LEAF_LIFE: Duration = Duration::days(30);
/// A guest that was restored from a snapshot may be days behind.
const BACKDATE: Duration = Duration::days(30);
/// X.509's limit for a common name.
const MAX_COMMON_NAME_BYTES: usize = 64;

pub(crate) struct Authority {
    pub(crate) certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
    leaf_key: OnceLock<Option<LeafKey>>,
}

/// Every leaf has this key, which never leaves memory. A new leaf then costs one signature.
struct LeafKey {
    pair: KeyPair,
    signer: Arc<dyn SigningKey>,
}

/// A CA for several gateways to share: the text of its `ca.pem`, and of its `key.pem`.
pub fn new_ca() -> Result<(String, Zeroizing<String>), Error> {
    let key = KeyPair::generate().map_err(Error::crypto)?;
    Ok((ca_params(&key).self_signed(&key).map_err(Error::crypto)?.pem(), key.serialize_pem().into()))
}

impl Authority {
    pub(crate) fn load_or_create(state: &StateDir) -> Result<Self, Error> {
        let folder = state.shared_ca.clone().map_or_else(|| state.folder("ca"), Ok)?;
        let (key_path, certificate_path) = (folder.join("key.pem"), folder.join("ca.pem"));
        let _lock = state.lock()?;
        let stored = read(&certificate_path)?;
        if state.shared_ca.is_some() && stored.is_none() {
            let remedy = "Start again once the shared CA is there. On Kubernetes the controller makes it";
            return Err(Error::State { path: certificate_path, cause: "it is missing".into(), remedy });
        }
        let key = match read(&key_path)? {
            Some(pem) => KeyPair::from_pem(&pem).map_err(|_| damaged(&key_path, "it is not a private key"))?,
            None if stored.is_some() => return Err(damaged(&key_path, "it is missing")),
            None => {
                let key = KeyPair::generate().map_err(Error::crypto)?;
                write_atomically(&key_path, Zeroizing::new(key.serialize_pem()).as_bytes())?;
                key
            }
        };
        let params = ca_params(&key);
        let certificate = if let Some(pem) = stored {
            let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).ok();
            let ours = certificate.filter(|der| is_for(der, &key));
            ours.ok_or_else(|| damaged(&certificate_path, "it is not the certificate that Tollkeep made for key.pem"))?
        } else {
            let certificate = params.self_signed(&key).map_err(Error::crypto)?;
            write_atomically(&certificate_path, certificate.pem().as_bytes())?;
            certificate.into()
        };
        Ok(Self { certificate, issuer: Issuer::new(params, key), leaf_key: OnceLock::new() })
    }

    /// Makes the leaves' key in the background. A process's first key takes as long as the rest of its start.
    pub(crate) fn prepare(self: Arc<Self>) {
        tokio::task::spawn_blocking(move || self.leaf_key().is_some());
    }

    fn leaf_key(&self) -> Option<&LeafKey> {
        let make = || {
            let pair = KeyPair::generate().ok()?;
            let signer = any_ecdsa_type(&PrivateKeyDer::Pkcs8(pair.serialized_der().into())).ok()?;
            Some(LeafKey { pair, signer })
        };
        self.leaf_key.get_or_init(make).as_ref()
    }

    pub(super) fn mint(&self, host: &Host) -> Result<CertifiedKey, Error> {
        let key = self.leaf_key().ok_or_else(|| Error::crypto("no key could be made"))?;
        let mut params = valid_for(LEAF_LIFE);
        params.subject_alt_names = vec![match host {
            Host::Name(name) => SanType::DnsName(name.as_str().try_into().map_err(Error::crypto)?),
            Host::Address(address) => SanType::IpAddress(*address),
        }];
        if let Some(name) = Some(host.to_string()).filter(|name| name.len() <= MAX_COMMON_NAME_BYTES) {
            params.distinguished_name.push(DnType::CommonName, name);
        }
        // The default serial derives from the key, and NSS refuses two certificates with one serial.
        params.serial_number = Some([&[1], &random::bytes::<16>()?[..]].concat().into());
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let leaf = params.signed_by(&key.pair, &self.issuer).map_err(Error::crypto)?;
        Ok(CertifiedKey::new(vec![leaf.into()], key.signer.clone()))
    }
}

fn ca_params(key: &KeyPair) -> CertificateParams {
    let mut params = valid_for(CA_LIFE);
    params.distinguished_name.push(DnType::CommonName, ca_name(key));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// The name follows from the key, so that it tells one installation's CA from another's and need not be parsed back.
fn ca_name(key: &KeyPair) -> String {
    let hash = digest(&SHA256, key.public_key_raw());
    hash.as_ref().iter().take(6).fold("Tollkeep CA ".into(), |name, byte| format!("{name}{byte:02x}"))
}

fn is_for(certificate: &[u8], key: &KeyPair) -> bool {
    [key.public_key_raw(), ca_name(key).as_bytes()].iter().all(|part| memchr::memmem::find(certificate, part).is_some())
}

fn valid_for(life: Duration) -> CertificateParams {
    let (mut params, now) = (CertificateParams::default(), OffsetDateTime::now_utc());
    (params.not_before, params.not_after) = (now - BACKDATE, now + life);
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Tollkeep");
    params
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
    use super::*;

    #[test]
    fn a_shared_ca_is_used_where_it_is_and_never_made() {
        let [own, shared] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let state = StateDir::open(own.path()).unwrap().with_ca(shared.path());
        assert!(Authority::load_or_create(&state).err().unwrap().to_string().contains("shared CA"));
        let (certificate, key) = new_ca().unwrap();
        fs::write(shared.path().join("ca.pem"), &certificate).unwrap();
        fs::write(shared.path().join("key.pem"), key).unwrap();
        let loaded = Authority::load_or_create(&state).unwrap().certificate;
        assert_eq!(loaded, CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap());
        assert!(!own.path().join("ca").exists());
    }

    #[test]
    fn a_ca_is_kept_and_never_replaced_silently() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [state, other] = folders.each_ref().map(|folder| StateDir::open(folder.path()).unwrap());
        let certificate = |state| Authority::load_or_create(state).map(|authority| authority.certificate);
        assert_eq!(certificate(&state).unwrap(), certificate(&state).unwrap());
        assert_ne!(certificate(&state).unwrap(), certificate(&other).unwrap());

        fs::copy(other.path().join("ca/key.pem"), state.path().join("ca/key.pem")).unwrap();
        assert!(certificate(&state).unwrap_err().to_string().contains("ca.pem"));
        fs::remove_file(state.path().join("ca/key.pem")).unwrap();
        assert!(certificate(&state).unwrap_err().to_string().contains("missing"));
    }
}
