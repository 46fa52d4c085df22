//! The state directory. Any number of processes may share one, and no brokered secret is written to it in the clear.

use std::{
    env, fmt,
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use time::OffsetDateTime;

use crate::{Error, random};

/// The layout that this release writes, as the file `format` holds it.
const FORMAT: &str = "1";
const ADMIN_SOCKET: &str = "admin.sock";
/// The remedy for any stored format that this release does not know.
pub(crate) const UPGRADE: &str = "Use the newer Tollkeep that wrote it, or choose another folder with --state-dir";

/// The folder that holds the CA, the stored sandboxes and the default audit logs.
#[derive(Debug, Clone)]
pub struct StateDir {
    path: PathBuf,
    /// Where the CA is, if it is not this folder's own.
    pub(crate) shared_ca: Option<PathBuf>,
    /// From [`StateDir::claim`], until a server takes it.
    claim: Arc<Mutex<Option<File>>>,
}

impl StateDir {
    /// `tollkeep` in `$XDG_STATE_HOME`, or in `~/.local/state`.
    pub fn default_path() -> Result<PathBuf, Error> {
        let base = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        Ok(base.or_else(|| Some(env::home_dir()?.join(".local/state"))).ok_or(Error::NoStateDir)?.join("tollkeep"))
    }

    /// Opens the folder, making it if need be.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let made = create_private(path).and_then(|()| path.canonicalize());
        let path = made.map_err(|error| Error::State {
            path: path.into(),
            cause: error.to_string(),
            remedy: "Choose a folder that you can write to with --state-dir or TOLLKEEP_STATE_DIR",
        })?;
        let state = Self { path, shared_ca: None, claim: Arc::default() };
        let marker = state.path.join("format");
        let _lock = state.lock()?;
        match fs::read_to_string(&marker) {
            Ok(format) if format.trim() == FORMAT => {}
            Ok(_) => return Err(Error::State { path: marker, cause: "its format is unknown".into(), remedy: UPGRADE }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                write_atomically(&marker, format!("{FORMAT}\n").as_bytes())?;
            }
            Err(error) => return Err(Error::file("read", &marker)(error)),
        }
        Ok(state)
    }

    /// Uses the `ca.pem` and `key.pem` in `folder`, from [`new_ca`](crate::new_ca). They are never made or copied.
    #[must_use]
    pub fn with_ca(self, folder: &Path) -> Self {
        Self { shared_ca: Some(folder.into()), ..self }
    }

    /// The folder's absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The default place for the log of a run, in a folder of its own.
    pub fn run_log(&self, id: &RunId) -> Result<PathBuf, Error> {
        Ok(self.folder(&format!("runs/{id}"))?.join("audit.jsonl"))
    }

    pub(crate) fn folder(&self, name: &str) -> Result<PathBuf, Error> {
        let path = self.path.join(name);
        create_private(&path).map_err(Error::file("create", &path))?;
        Ok(path)
    }

    /// Held, for moments, around any change that starts by reading. Dropping the file unlocks it.
    pub(crate) fn lock(&self) -> Result<File, Error> {
        let path = self.path.join("lock");
        open_private(&path).and_then(|file| file.lock().map(|()| file)).map_err(Error::file("lock", &path))
    }

    /// Reserves the folder for the [`Server::start`](crate::Server::start) that follows. Call it before anything is
    /// written, so that a start that is refused leaves the running gateway's log and trust files alone.
    pub fn claim(&self) -> Result<(), Error> {
        let claim = self.take_claim()?;
        *self.claim.lock().unwrap_or_else(PoisonError::into_inner) = Some(claim);
        Ok(())
    }

    /// Whether a gateway serves from the folder, or has begun to start there.
    pub fn is_claimed(&self) -> Result<bool, Error> {
        // Under the lock, so that the look refuses nobody.
        let _lock = self.lock()?;
        let is_claimed = self.claim_for_serving()?.is_none();
        Ok(is_claimed)
    }

    /// The claim that was made ahead, or else a new one.
    pub(crate) fn take_claim(&self) -> Result<File, Error> {
        let ahead = self.claim.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(claim) = ahead {
            return Ok(claim);
        }
        // Under the lock, so that `provision` in another process is waited for.
        let _lock = self.lock()?;
        self.claim_for_serving()?.ok_or_else(|| Error::State {
            path: self.path.clone(),
            cause: "another `tollkeep serve` is using it".into(),
            remedy: "Stop that one, or give this one its own --state-dir",
        })
    }

    /// Held for the life of the one process that owns the stored sandboxes. `None` if another has it.
    pub(crate) fn claim_for_serving(&self) -> Result<Option<File>, Error> {
        let path = self.path.join("serve.lock");
        let file = open_private(&path).map_err(Error::file("lock", &path))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::Error(error)) => Err(Error::file("lock", &path)(error)),
            Err(TryLockError::WouldBlock) => Ok(None),
        }
    }

    pub(crate) fn admin_socket(&self) -> PathBuf {
        self.path.join(ADMIN_SOCKET)
    }

    pub(crate) fn run_socket(&self, id: &RunId) -> Result<PathBuf, Error> {
        Ok(self.folder(&format!("runs/{id}"))?.join(ADMIN_SOCKET))
    }
}

/// Tells one run from every other, on any machine. As text, it sorts by time.
#[derive(Debug)]
pub struct RunId(String);

impl RunId {
    /// The id of a run that starts now.
    pub fn generate() -> Result<Self, Error> {
        let now = OffsetDateTime::now_utc();
        let (hour, minute, second) = now.to_hms();
        Ok(Self(format!("{}T{hour:02}{minute:02}{second:02}Z-{}", now.date(), random::text(8)?)))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Replaces a file so that a crash leaves the old or the new one. The caller holds the state's lock.
pub(crate) fn write_atomically(path: &Path, content: &[u8]) -> Result<(), Error> {
    let write = || {
        let draft = path.with_added_extension("new");
        let mut file = open_private(&draft)?;
        file.set_len(0)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    write().map_err(Error::file("write", path))
}

pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_that_was_made_ahead_goes_to_one_server() {
        let folder = tempfile::tempdir().unwrap();
        let [state, rival] = [(); 2].map(|()| StateDir::open(folder.path()).unwrap());
        state.claim().unwrap();
        assert!(rival.is_claimed().unwrap() && rival.claim().is_err());
        let _claim = state.take_claim().unwrap();
        assert!(state.take_claim().unwrap_err().to_string().contains("is using it"));
    }

    #[test]
    fn a_later_format_is_refused_and_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        StateDir::open(folder.path()).unwrap();
        let marker = folder.path().join("format");
        assert_eq!(fs::read_to_string(&marker).unwrap(), "1\n");
        fs::write(&marker, "2\n").unwrap();
        assert!(StateDir::open(folder.path()).unwrap_err().to_string().contains("newer Tollkeep"));
        assert_eq!(fs::read_to_string(&marker).unwrap(), "2\n");
    }
}
