//! The file that holds the newest descendant of one of the operator's refresh tokens.
//!
//! Its name and its key are derived from that original, so nothing in the state directory can open it, and another
//! original gets another file.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey},
    error::Unspecified,
    hkdf::{HKDF_SHA256, Salt},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::json;
use zeroize::Zeroizing;

use super::{Hidden, refused};
use crate::FetchError;

const VERSION: u64 = 1;
/// The same in every version, so that an older release finds a newer one's file and leaves the spent original alone.
const SALT: &[u8] = b"tollkeep refresh token";
/// How often a lock that another gateway holds is tried. The caller's deadline bounds the wait.
const LOCK_POLL: Duration = Duration::from_millis(20);
/// Two tokens of the largest size in use take a twentieth of this.
const MAX_FILE_BYTES: u64 = 1024 * 1024;

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) refresh_token: Hidden,
    pub(super) access: Option<AccessToken>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct AccessToken {
    pub(super) token: Hidden,
    /// In seconds since 1970.
    pub(super) expires_at: u64,
    /// What it was asked for.
    pub(super) purpose: String,
}

/// The sole right to one such file, among all processes, until it is dropped.
pub(super) struct Ledger {
    key: RandomizedNonceKey,
    /// A write outlives a caller that gives up. It keeps the lock meanwhile, and the next write waits for it.
    file: Arc<Mutex<Locked>>,
}

struct Locked {
    path: PathBuf,
    _lock: File,
}

impl Ledger {
    pub(super) async fn lock(folder: &Path, original: &Hidden) -> Result<Self, FetchError> {
        let (name, key) = derive(original).map_err(|_| refused("no key can be derived from its refresh token"))?;
        let folder = folder.join("refresh");
        let path = folder.join(name).with_extension("json");
        let lock_path = path.with_extension("lock");
        let lock = on_disk(move || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            create_private(&lock_path)
        });
        let lock = lock.await?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { key, file: Arc::new(Locked { path, _lock: lock }.into()) }),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(TryLockError::Error(error)) => return Err(disk_failure(&error)),
            }
        }
    }

    pub(super) async fn read(&self) -> Result<Option<Record>, FetchError> {
        let Some(content) = self.with_file(read_if_present).await? else { return Ok(None) };
        let damaged = || refused("its stored refresh token is damaged: supply a new `refresh_token`");
        let envelope: serde_json::Value = serde_json::from_slice(&content).map_err(|_| damaged())?;
        if envelope.get("version").ok_or_else(damaged)? != VERSION {
            return Err(refused(
                "its stored refresh token has an unknown format: use the newer Tollkeep that wrote it",
            ));
        }
        self.unseal(&envelope).map(Some).ok_or_else(damaged)
    }

    /// Once this returns, the record survives a crash.
    pub(super) async fn write(&self, record: &Record) -> Result<(), FetchError> {
        let content = self.seal(record).ok_or_else(|| refused("its refresh token cannot be encrypted"))?;
        self.with_file(move |path| replace(path, &content)).await
    }

    fn seal(&self, record: &Record) -> Option<String> {
        let mut bytes = Zeroizing::new(serde_json::to_vec(record).ok()?);
        let (nonce, tag) = self.key.seal_in_place_separate_tag(Aad::empty(), &mut bytes).ok()?;
        let sealed = STANDARD.encode([bytes.as_slice(), tag.as_ref()].concat());
        Some(format!("{}\n", json!({"version": VERSION, "nonce": STANDARD.encode(nonce.as_ref()), "sealed": sealed})))
    }

    fn unseal(&self, envelope: &serde_json::Value) -> Option<Record> {
        let field = |name| STANDARD.decode(envelope.get(name)?.as_str()?).ok();
        let nonce = Nonce::try_assume_unique_for_key(&field("nonce")?).ok()?;
        let mut bytes = Zeroizing::new(field("sealed")?);
        serde_json::from_slice(self.key.open_in_place(nonce, Aad::empty(), &mut bytes).ok()?).ok()
    }

    async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, FetchError> {
        let file = self.file.clone();
        on_disk(move || work(&file.lock().map_err(|_| io::ErrorKind::Interrupted)?.path)).await
    }
}

fn derive(original: &Hidden) -> Result<(String, RandomizedNonceKey), Unspecified> {
    let root = Salt::new(HKDF_SHA256, SALT).extract(original.text().as_bytes());
    let (mut name, mut key) = ([0; 32], Zeroizing::new([0; 32]));
    root.expand(&[b"name"], HKDF_SHA256)?.fill(&mut name)?;
    root.expand(&[b"key 1"], HKDF_SHA256)?.fill(key.as_mut())?;
    let name = name.iter().take(16).map(|byte| format!("{byte:02x}")).collect();
    Ok((name, RandomizedNonceKey::new(&AES_256_GCM, key.as_ref())?))
}

fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut content = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => file?.take(MAX_FILE_BYTES).read_to_end(&mut content).map(|_| Some(content)),
    }
}

fn replace(path: &Path, content: &str) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = create_private(&draft)?;
    file.write_all(content.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    // The folders up to the state directory may be new too.
    path.ancestors().skip(1).take(3).try_for_each(|folder| File::open(folder)?.sync_all())
}

fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)
}

async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, FetchError> {
    let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(io::ErrorKind::Interrupted.into()));
    outcome.map_err(|error| disk_failure(&error))
}

fn disk_failure(error: &io::Error) -> FetchError {
    FetchError::Down(format!("its refresh token cannot be kept in the state directory ({})", error.kind()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A file of version 1, for the original token `first-refresh-token`.
    const NAME: &str = "refresh/ee4c51c3e6cdec69b463274c4f2fc265.json";
    const FIXTURE: &str = include_str!("ledger-1.json");

    async fn ledger(folder: &Path, original: &str) -> Ledger {
        Ledger::lock(folder, &original.to_owned().into()).await.unwrap()
    }

    #[tokio::test]
    async fn version_1_stays_readable_with_its_original_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (ours, other) = (ledger(folder.path(), "first-refresh-token").await, ledger(folder.path(), "other").await);
        fs::write(folder.path().join(NAME), FIXTURE).unwrap();
        let record = ours.read().await.unwrap().unwrap();
        assert_eq!(record.refresh_token.text(), "second-refresh-token");
        let access = record.access.unwrap();
        assert_eq!((access.token.text(), access.expires_at), ("an-access-token", 1_800_000_000));
        assert!(other.read().await.unwrap().is_none());
        assert!(other.unseal(&serde_json::from_str(FIXTURE).unwrap()).is_none());
    }

    #[tokio::test]
    async fn a_later_or_damaged_file_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = ledger(folder.path(), "first-refresh-token").await;
        for (content, expected) in [
            (r#"{"version": 2}"#.to_owned(), "newer Tollkeep"),
            (FIXTURE.replace(r#""sealed":""#, r#""sealed":"AAAA"#), "damaged"),
            (String::new(), "damaged"),
        ] {
            fs::write(folder.path().join(NAME), content).unwrap();
            assert!(ledger.read().await.err().unwrap().to_string().contains(expected));
        }
    }
}
