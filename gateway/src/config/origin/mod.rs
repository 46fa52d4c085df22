//! The key of a secret that says where it comes from. Each secret has exactly one.

pub(super) mod aws;
pub(super) mod client_certificate;
pub(super) mod mint;

use tollkeep_matchers::document::{Fields, Node, Problem, closest, looks_like_a_token};
use tollkeep_vault_adapters::{Location, Origin};

use super::{loader::File, secrets::location};

type Reader = fn(&Node, &File) -> Result<Origin, Problem>;

const KINDS: &[(&str, Reader)] = &[
    ("from", |node, file| location(node, &file.folder).map(Origin::Stored)),
    ("client_certificate", client_certificate::read),
    ("oauth2", mint::oauth2),
    ("gcp", mint::gcp),
    ("github_app", mint::github_app),
    ("aws", aws::read),
];

/// Inside an origin, the keys that take the location of a secret, and so may have a secret pasted into them.
const SENSITIVE: [&str; 8] = ["credentials", "key", "password", "secret", "secret_id", "token", "access_key", "jwt"];

pub(super) fn keys() -> Vec<&'static str> {
    KINDS.iter().map(|(key, _)| *key).collect()
}

pub(super) fn read(fields: Fields<'_>, secret: &Node, file: &File) -> Result<Origin, Problem> {
    let mut given = KINDS.iter().filter_map(|(key, read)| Some((key, read, fields.get(key)?)));
    match (given.next(), given.next()) {
        (Some((_, read, node)), None) => read(node, file),
        (Some((one, ..)), Some((other, ..))) => {
            Err(secret.problem(format!("a secret cannot have both `{one}` and `{other}`")).help("keep one"))
        }
        (None, _) => fields.require("from", "env:GITHUB_TOKEN").and_then(|node| Err(node.problem("it has no source"))),
    }
}

/// Hides the values of an origin that might be secrets themselves, before any report can show their lines.
pub(super) fn conceal(origin: &Node) {
    for (key, value) in origin.entries().unwrap_or_default() {
        for value in value.items() {
            let Ok(text) = value.text() else {
                conceal(value);
                continue;
            };
            let is_location = Location::parse(text, "/".as_ref()).is_ok();
            if !is_location && (key.text().is_ok_and(is_sensitive) || looks_like_a_token(text)) {
                value.conceal();
            }
        }
    }
}

/// A misspelt key counts too: its line is the one that a report will show.
fn is_sensitive(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    SENSITIVE.iter().any(|word| key.contains(word))
        || key.split(['_', '-']).any(|part| closest(part, SENSITIVE).is_some())
}
