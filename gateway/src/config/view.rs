//! What a program that starts a gateway needs to know of its configuration.

use std::path::{Path, PathBuf};

use super::{AdminPort, Config, SecretConfig, submitted_grant};

impl Config {
    /// `monitoring.listen`.
    pub fn monitoring(&self) -> Option<std::net::SocketAddr> {
        self.monitoring
    }

    /// The log that `audit.file` names.
    pub fn audit_file(&self) -> Option<&Path> {
        self.audit.file.as_deref()
    }

    /// The key that `audit.signing_key` names, which a sandbox must not be able to read.
    pub fn audit_key_file(&self) -> Option<&Path> {
        self.audit.signing_key.as_deref()
    }

    /// The key that `ca.key` names, which a sandbox must not be able to read.
    pub fn ca_key_file(&self) -> Option<&Path> {
        self.ca.own.as_ref().map(|own| own.key.as_path())
    }

    /// Every private key that is named by its path, and not as a secret's location. A sandbox must not read them.
    pub fn key_files(&self) -> Vec<&Path> {
        // No `..`: whoever adds a section must decide here whether it names a key.
        let Self {
            audit: _,
            ca: _,
            tenancy,
            secrets: _,
            network: _,
            vault: _,
            limits: _,
            monitoring: _,
            approvals: _,
            sinks: _,
            sandboxes: _,
            files: _,
            warnings: _,
        } = self;
        let admin = tenancy.port.as_ref().map(|AdminPort { key, address: _, certificate: _ }| key.as_path());
        [self.audit_key_file(), self.ca_key_file(), admin].into_iter().flatten().collect()
    }

    /// [`Config::files`], and those that it names but that only a gateway reads. A sandbox must not change them.
    pub fn public_files(&self) -> Vec<&Path> {
        let admin = self.tenancy.port.iter().map(|port| &port.certificate);
        self.files.iter().chain(admin).map(PathBuf::as_path).collect()
    }

    /// The files that this was read from, which a sandbox must not be able to change.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Each is worded for a terminal, and starts with `warning: `.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Judges a grant's text as the admin API would for `tenant`, or for the operator. Yields its warnings, or its errors.
    pub fn check_grant(&self, tenant: Option<&str>, text: &str) -> Result<Vec<String>, String> {
        submitted_grant(text, self.secrets_of(tenant)).map(|(_, warnings)| warnings)
    }

    /// Those that are open to `tenant`. The operator has them all.
    pub(crate) fn secrets_of(&self, tenant: Option<&str>) -> impl Iterator<Item = &SecretConfig> {
        let is_open = move |name: &String| {
            tenant.is_none_or(|tenant| self.tenancy.secrets.get(name).is_some_and(|it| it.audience.includes(tenant)))
        };
        self.secrets.iter().filter(move |secret| secret.rule_names().iter().all(is_open))
    }
}
