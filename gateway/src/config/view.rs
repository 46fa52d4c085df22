//! What a program that starts a gateway needs to know of its configuration.

use std::path::{Path, PathBuf};

use super::Config;

impl Config {
    /// The log that `audit.file` names.
    pub fn audit_file(&self) -> Option<&Path> {
        self.audit_file.as_deref()
    }

    /// The files that this was read from, which a sandbox must not be able to change.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Each is worded for a terminal, and starts with `warning: `.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
