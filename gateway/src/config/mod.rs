//! The operator's configuration, and the grants that go with it, from files and flags.
//!
//! Loading is all or nothing. It reports as many errors as it can find, and never reads a secret.

mod approvals;
mod attach;
mod audit;
mod ca;
mod flags;
mod loader;
mod model;
mod network;
mod origin;
mod parent;
mod places;
mod presets;
mod sandboxes;
mod schema;
mod secrets;
mod sinks;
mod submitted;
mod tenancy;
#[cfg(test)]
mod tests;
mod tokens;
mod vault;
mod view;

use std::path::Path;

pub(crate) use self::{
    approvals::{ApprovalTerms, WebhookTerms},
    audit::AuditConfig,
    ca::{CaTerms, OwnCa},
    loader::bindings,
    places::Places,
    secrets::default_slots,
    sinks::{Api, Outlet, Peer, Service, SinkConfig, Syslog},
    submitted::submitted_grant,
    tenancy::{AdminPort, Privilege, Tenancy, Tenant, TokenHash},
    tokens::{Captured, LoginFile, Part, Role, TokenEndpoint, Tokens},
};
use loader::Loader;
pub use model::Config;
pub(crate) use model::*;
pub(crate) use parent::{Login, ParentProxy};
pub use presets::{list_presets, show_preset};
pub use schema::{config_schema, grant_schema};
use thiserror::Error;
use tollkeep_matchers::{Draft, Grant, Preset};

/// Why a configuration or a grant was refused. `Display` gives each error with its place, snippet and likely fix.
#[derive(Debug, Clone, Error)]
#[error("{report}")]
pub struct Error {
    report: String,
    is_unreadable: bool,
}

impl Error {
    /// Whether a file that the caller named could not be read at all.
    pub fn is_unreadable(&self) -> bool {
        self.is_unreadable
    }
}

/// The files and flags of `tollkeep run`.
#[derive(Clone, Copy, Default)]
pub struct RunOptions<'a> {
    /// A grant, which may hold `secrets` and `network` too.
    pub grant: Option<&'a Path>,
    /// A configuration. Its sandboxes are checked but not started.
    pub config: Option<&'a Path>,
    /// Each `--allow`.
    pub allow: &'a [String],
    /// Each `--secret`.
    pub secrets: &'a [String],
}

impl Config {
    /// Loads a configuration and the grant of each of its sandboxes.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let mut loader = Loader::default();
        if let Some(file) = loader.open(path) {
            loader.configuration(&file);
        }
        loader.finish(Some(())).map(|(config, ())| config)
    }

    /// Puts together the configuration and the one grant of a run.
    pub fn for_run(options: &RunOptions<'_>) -> Result<(Self, Grant), Error> {
        let mut loader = Loader::default();
        if let Some(file) = options.config.and_then(|path| loader.open(path)) {
            loader.configuration(&file);
            loader.config.sandboxes.clear();
        }
        loader.config.audit.is_for_run = true;
        let file = options.grant.and_then(|path| loader.open(path));
        let mut draft = file.map(|file| loader.operators_grant(&file)).unwrap_or_default();
        let flagged = loader.flags(options, &mut draft);
        let grant = loader.compile(draft);
        if let Some(grant) = &grant {
            loader.warn_about_secrets(&flagged, grant);
        }
        loader.finish(grant)
    }
}

/// Validates the text of a grant as `run --grant` would its file.
pub fn check_text(grant: &str) -> Result<(), Error> {
    let mut loader = Loader::default();
    let file = loader.parse(Path::new("grant"), grant.as_bytes());
    let draft = file.map(|file| loader.operators_grant(&file)).unwrap_or_default();
    let grant = loader.compile(draft);
    loader.finish(grant).map(drop)
}

/// What [`check`] found in a valid file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Checked {
    /// The grant, if the file is one.
    pub grant: Option<Grant>,
    /// What the file is: `grant`, `configuration` or `preset`.
    pub kind: &'static str,
    /// Each is worded for a terminal, and starts with `warning: `.
    pub warnings: Vec<String>,
    /// The operator's settings that the file holds.
    pub config: Config,
}

/// Validates a grant, a configuration or a preset, telling them apart by their keys.
///
/// The secrets that a grant names are checked only if it defines some itself.
pub fn check(path: &Path) -> Result<Checked, Error> {
    check_with(Loader::default(), path)
}

/// Like [`check`], and also proves which rules do nothing. That can take seconds in a large grant.
pub fn check_thoroughly(path: &Path) -> Result<Checked, Error> {
    let mut loader = Loader::default();
    loader.is_thorough = true;
    check_with(loader, path)
}

fn check_with(mut loader: Loader, path: &Path) -> Result<Checked, Error> {
    let mut other_kind = "configuration";
    let grant = loader.open(path).and_then(|file| {
        let has_any = |keys: &[&str]| keys.iter().any(|&key| key != "version" && file.root.get(key).is_some());
        if has_any(&["preset", "parameters"]) {
            other_kind = "preset";
            loader.report.keep(Preset::read(&file.root)).map(|_| None)
        } else if has_any(&Draft::KEYS) {
            let draft = loader.operators_grant(&file);
            let grant = if has_any(&["secrets"]) { loader.compile(draft) } else { draft.finish(&mut loader.report) };
            grant.map(Some)
        } else if has_any(&loader::KEYS) {
            loader.configuration(&file);
            Some(None)
        } else {
            let keys = [&Draft::KEYS[..], loader::KEYS.split_at(1).1].concat();
            let fields = loader.report.keep(file.root.fields("a grant or a configuration", &keys))?;
            loader.draft(fields, &file).finish(&mut loader.report).map(Some)
        }
    });
    let (config, grant) = loader.finish(grant)?;
    Ok(Checked {
        kind: if grant.is_some() { "grant" } else { other_kind },
        grant,
        warnings: config.warnings.clone(),
        config,
    })
}
