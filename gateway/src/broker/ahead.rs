//! Placeholders that are known ahead of any gateway, for sandboxes whose variables are settled before they have one.

use std::collections::BTreeMap;

use super::{aws, git, likeness, placeholder};
use crate::{config::Config, hash::sha256};

impl Config {
    /// Gives each secret that has no `placeholder` one that follows from its name and terms. No secret is read, so every
    /// process with this configuration comes to the same ones.
    pub fn fix_placeholders(&mut self) {
        for secret in self.secrets.iter_mut().filter(|secret| secret.placeholder.is_none()) {
            let likeness = if aws::keys_of(secret).is_some() { "AKIA".into() } else { likeness::guess(secret) };
            secret.placeholder =
                placeholder::filled(likeness.as_bytes(), |length| Ok(filler(&secret.name, length))).ok();
        }
    }

    /// The fixed placeholders of the secrets that are open to `tenant`, and settings that make git send them. Where
    /// secrets share a variable, the first has it.
    pub fn variables_for(&self, tenant: &str) -> BTreeMap<String, String> {
        let open: Vec<_> = self.secrets_of(Some(tenant)).collect();
        let own = open.iter().rev().filter_map(|secret| secret.env.clone().zip(secret.placeholder.clone()));
        let signs = open.iter().any(|secret| aws::keys_of(secret).is_some());
        let secret_key = signs.then_some(aws::SECRET_KEY_VARIABLE).map(|(name, value)| (name.into(), value.into()));
        own.chain(secret_key).chain(git::variables_by_host(&open)).collect()
    }
}

/// Lower-case letters and digits.
fn filler(seed: &str, length: usize) -> String {
    let blocks = (0..).flat_map(|block: u32| sha256(format!("{block} {seed}").as_bytes()));
    blocks.filter_map(|byte| char::from_digit(u32::from(byte % 32), 32)).take(length).collect()
}
