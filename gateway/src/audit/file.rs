//! Opens the log as the configuration asks, with the key that signs it.

use std::{
    fs, io,
    path::{Component, Path},
};

use tollkeep_audit_log::{Log, Options, SigningKey, is_stream};
use tollkeep_matchers::document::text_of;
use zeroize::Zeroizing;

use crate::{Error, StateDir, config::Config, state::write_atomically};

/// In the state directory, which no sandbox can see.
const FOLDER: &str = "audit";
const KEY: &str = "key.pem";

pub(crate) struct LogFile {
    pub(super) log: Log,
    pub(super) terms: Terms,
}

/// What requests owe the log.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) is_durable: bool,
    pub(super) may_lose: bool,
}

impl LogFile {
    pub(crate) fn open(path: &Path, state: &StateDir, config: &Config) -> Result<Self, Error> {
        let audit = &config.audit;
        if audit.is_durable && is_stream(path) {
            let cause = "`audit.durable` needs a log that can be synced".into();
            return Err(Error::State { path: path.into(), cause, remedy: "Give a file, or turn that setting off" });
        }
        let is_in = |folder: &Path| path.starts_with(folder) && path.components().all(|it| it != Component::ParentDir);
        let options = Options {
            checkpoint_every: audit.checkpoint_every,
            rotation: audit.rotation,
            // A run's own log is never opened again.
            private_folder: (!is_in(&state.path().join("runs"))).then(|| state.folder(FOLDER)).transpose()?,
            is_in_sight: audit.is_for_run && !is_in(state.path()),
        };
        let log = Log::open(path, signing_key(state, config)?, &options).map_err(|error| match error {
            tollkeep_audit_log::Error::File { doing, path, source } => Error::File { doing, path, source },
            other => Error::io("open the audit log")(io::Error::other(other)),
        })?;
        Ok(Self { log, terms: Terms { is_durable: audit.is_durable, may_lose: audit.may_lose } })
    }
}

/// The key that checks the checkpoints of a gateway with this state and configuration, in PEM.
pub fn audit_public_key(state: &StateDir, config: &Config) -> Result<String, Error> {
    Ok(signing_key(state, config)?.public().to_pem())
}

fn signing_key(state: &StateDir, config: &Config) -> Result<SigningKey, Error> {
    if let Some(path) = config.audit_key_file() {
        return read_key(path, "Make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384`");
    }
    let path = state.folder(FOLDER)?.join(KEY);
    if !path.exists() {
        let _lock = state.lock()?;
        if !path.exists() {
            let pem = SigningKey::generate_pem().ok_or_else(|| Error::crypto("cannot make the audit log's key"))?;
            write_atomically(&path, Zeroizing::new(pem).as_bytes())?;
        }
    }
    read_key(&path, "Restore it, or remove it to get a new key")
}

fn read_key(path: &Path, remedy: &'static str) -> Result<SigningKey, Error> {
    let bytes = Zeroizing::new(fs::read(path).map_err(Error::file("read the audit log's key", path))?);
    text_of("", &bytes).ok().map(Zeroizing::new).and_then(|pem| SigningKey::from_pem(&pem)).ok_or_else(|| {
        Error::State { path: path.into(), cause: "it is not an unencrypted P-384 private key in PEM".into(), remedy }
    })
}
