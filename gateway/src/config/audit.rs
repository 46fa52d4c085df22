//! The `audit` section: where the log goes, and how it is kept.

use std::path::PathBuf;

use serde_json::Value;
use tollkeep_matchers::document::{
    Node, Problem,
    schema::{fields, text},
};

use super::loader::File;

const KEYS: &[&str] = &["file"];

#[derive(Debug, Clone, Default)]
pub(crate) struct AuditConfig {
    /// `-` is standard output.
    pub(crate) file: Option<PathBuf>,
}

pub(super) fn read(node: &Node, file: &File) -> Result<AuditConfig, Problem> {
    let fields = node.fields("`audit`", KEYS)?;
    Ok(AuditConfig { file: fields.read("file", |path| file.path(path))? })
}

pub(super) fn schema() -> Value {
    let keys = [("file", "The file that events are appended to.", text())];
    fields(&[], keys)
}
