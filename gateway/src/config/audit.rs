//! The `audit` section: where the log goes, and how it is kept.

use std::{path::PathBuf, time::Duration};

use serde_json::{Value, json};
use tollkeep_audit_log::Rotation;
use tollkeep_matchers::document::{
    Fields, Node, Problem,
    schema::{duration, fields, integer, text, word},
};

use super::loader::File;

const KEYS: &[&str] = &[
    "file",
    "rotate_at",
    "rotate_every",
    "keep_files",
    "keep_for",
    "signing_key",
    "checkpoint_every",
    "durable",
    "when_unwritable",
    "sinks",
];
/// A file holds two checkpoints, and should have room for some records.
const MIN_ROTATE_AT: u64 = 4000;
/// Retention removes whole files, so by itself it has them rotated at this size or age.
const ROTATE_AT: u64 = 100 << 20;
const ROTATE_EVERY: Duration = Duration::from_secs(24 * 3600);
const MAX_KEEP_FILES: usize = 100_000;
const CHECKPOINT_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(crate) struct AuditConfig {
    /// `-` is standard output.
    pub(crate) file: Option<PathBuf>,
    pub(crate) rotation: Rotation,
    pub(crate) signing_key: Option<PathBuf>,
    pub(crate) checkpoint_every: Duration,
    /// A request that uses a secret waits until its record is on disk.
    pub(crate) is_durable: bool,
    /// Requests go on while the log cannot be written.
    pub(crate) may_lose: bool,
    /// The sandbox shares the gateway's file system.
    pub(crate) is_for_run: bool,
}

impl Default for AuditConfig {
    fn default() -> Self {
        let (file, rotation, signing_key, is_durable, may_lose, is_for_run) = Default::default();
        Self { file, rotation, signing_key, checkpoint_every: CHECKPOINT_EVERY, is_durable, may_lose, is_for_run }
    }
}

pub(super) fn read(node: &Node, file: &File) -> Result<AuditConfig, Problem> {
    let fields = node.fields("`audit`", KEYS)?;
    let switch = |key, words: [(&str, bool); 2]| Ok(fields.read(key, |node| node.word(&words))?.unwrap_or(false));
    Ok(AuditConfig {
        file: fields.read("file", |path| if path.text()? == "-" { Ok("-".into()) } else { file.path(path) })?,
        rotation: rotation(fields)?,
        signing_key: fields.read("signing_key", |path| file.path(path))?,
        checkpoint_every: fields.read("checkpoint_every", Node::duration)?.unwrap_or(CHECKPOINT_EVERY),
        is_durable: switch("durable", [("true", true), ("false", false)])?,
        may_lose: switch("when_unwritable", [("deny", false), ("continue", true)])?,
        is_for_run: false,
    })
}

fn rotation(fields: Fields<'_>) -> Result<Rotation, Problem> {
    let at = fields.read("rotate_at", |node| match node.size()? {
        ..MIN_ROTATE_AT => Err(node.problem("this is less than 4kB").help("give a size with its unit, such as 100MiB")),
        size => Ok(size),
    })?;
    let every = fields.read("rotate_every", Node::duration)?;
    let keep_files = fields.read("keep_files", |node| node.integer(1..=MAX_KEEP_FILES))?;
    let keep_for = fields.read("keep_for", Node::duration)?;
    Ok(Rotation {
        at: at.or(keep_files.filter(|_| every.is_none()).map(|_| ROTATE_AT)),
        every: every.or(keep_for.map(|keep_for| keep_for.min(ROTATE_EVERY))),
        keep_files,
        keep_for,
    })
}

pub(super) fn schema() -> Value {
    let size = json!({"type": ["integer", "string"], "examples": ["100MiB"]});
    let switch = json!({"anyOf": [{"type": "boolean"}, word(&["true", "false"])]});
    let keys = [
        ("file", "The file that events are appended to, or - for standard output.", text()),
        ("rotate_at", "The size at which the file is rotated.", size),
        ("rotate_every", "The age at which the file is rotated.", duration()),
        ("keep_files", "The most rotated files that are kept.", integer(1, MAX_KEEP_FILES)),
        ("keep_for", "How long a rotated file is kept.", duration()),
        ("signing_key", "A file with the ECDSA P-384 key that signs checkpoints, in PEM.", text()),
        ("checkpoint_every", "The longest that a record stays unsigned.", duration()),
        ("durable", "A request that uses a secret leaves only once its record is on disk.", switch),
        ("when_unwritable", "What becomes of requests while the log cannot be written.", word(&["deny", "continue"])),
        ("sinks", "Where copies of the log are delivered, by name.", super::sinks::schema()),
    ];
    fields(&[], keys)
}
