//! The variables that open a secret store. A command under `run` gets none of them, whether or not that store is used.

use std::{
    env,
    ffi::{OsStr, OsString},
};

use tollkeep_gateway::{Gateway, Location};

const VARIABLES: [&str; 19] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SECRET_KEY",
    "AWS_SECURITY_TOKEN",
    "AWS_SESSION_TOKEN",
    "BAO_TOKEN",
    "BWS_ACCESS_TOKEN",
    "BW_SESSION",
    "DOPPLER_TOKEN",
    "INFISICAL_TOKEN",
    "OP_CONNECT_TOKEN",
    "OP_SERVICE_ACCOUNT_TOKEN",
    "TOLLKEEP_ADMIN_TOKEN",
    "VAULT_DEV_ROOT_TOKEN_ID",
    "VAULT_MFA",
    "VAULT_ROLE_ID",
    "VAULT_SECRET_ID",
    "VAULT_TOKEN",
];
/// `gh auth token` prints whichever of these is set.
const GH_VARIABLES: [&str; 4] = ["GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"];
/// 1Password adds the account's name.
const PREFIX: &str = "OP_SESSION";
/// A shorter value, such as a development server's `root`, turns up in other variables by chance.
const MIN_VALUE_BYTES: usize = 12;

/// The variables that are set and hold a store's credential, or that a source reads.
pub(crate) struct Withheld(Vec<(OsString, OsString)>);

impl Withheld {
    pub(crate) fn find(gateway: &Gateway) -> Self {
        let locations = gateway.secret_locations();
        let is_credential = |name: &str| {
            let is_read = |from: &Location| matches!(from, Location::Env(source) if name == source);
            let is_read_by_gh = |from: &Location| GH_VARIABLES.contains(&name) && runs_gh(from);
            locations.iter().any(is_read_by_gh)
                || VARIABLES.contains(&name)
                || name.starts_with(PREFIX)
                || locations.iter().any(is_read)
        };
        Self(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_credential)).collect())
    }

    /// Whether a variable is one of them, or holds the value of one.
    pub(crate) fn covers(&self, name: &OsStr, value: &OsStr) -> bool {
        let holds = |credential: &[u8]| {
            credential.len() >= MIN_VALUE_BYTES
                && value.as_encoded_bytes().windows(credential.len()).any(|part| part == credential)
        };
        self.0.iter().any(|(own, credential)| own == name || holds(credential.as_encoded_bytes()))
    }
}

fn runs_gh(location: &Location) -> bool {
    matches!(location, Location::Exec(helper) if helper.files().first().is_some_and(|program| program.ends_with("gh")))
}
