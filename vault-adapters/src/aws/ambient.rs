//! What AWS's SDKs find credentials by, without being told.

use std::{path::PathBuf, sync::LazyLock};

use crate::{Location, Origin};

/// These hold credentials, or choose some.
const VARIABLES: [&str; 14] = [
    "AWS_ACCESS_KEY",
    "AWS_ACCESS_KEY_ID",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CREDENTIAL_EXPIRATION",
    "AWS_DEFAULT_PROFILE",
    "AWS_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SECRET_KEY",
    "AWS_SECURITY_TOKEN",
    "AWS_SESSION_TOKEN",
];
/// These name a file that may hold credentials.
const FILE_VARIABLES: [&str; 4] = [
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
];

static LOCATIONS: LazyLock<Vec<Location>> = LazyLock::new(|| {
    let named = FILE_VARIABLES.into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    let files = named.filter(|path| path.is_file()).filter_map(|path| std::path::absolute(path).ok());
    let variables = VARIABLES.into_iter().chain(FILE_VARIABLES).map(|name| Location::Env(name.into()));
    variables.chain(files.map(|path| Location::File { path, pointer: None })).collect()
});

impl Origin {
    /// If it has to do with AWS, the places where an SDK would find real credentials. A sandbox must be kept from them.
    pub fn ambient_aws_locations(&self) -> &'static [Location] {
        let reads_aws = |location: &Location| location.to_string().starts_with("aws-sm:");
        if matches!(self, Self::Aws(_)) || self.locations().into_iter().any(reads_aws) { &LOCATIONS } else { &[] }
    }
}
