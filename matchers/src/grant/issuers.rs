//! The operations that are known to return new credentials. docs/sources.md lists the same ones.
//!
//! Most of these services can be hosted under any name, so the paths count on every host. They are read as a deny
//! rule's are, and with any format such as `.json` at the end, since Rails and Grape route that to the same operation.

use std::sync::LazyLock;

use http::Method;

use super::rule::{Head, Rule};
use crate::{
    Permit, Request,
    effect::Effect,
    path::{PathPattern, Reading},
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum When {
    Always,
    Post,
    /// Without a query, `GET /token` asks a package registry for the package of that name. It takes no format, as
    /// `GET /token.js?v=2` asks for a file.
    PostOrQuery,
}

impl When {
    pub(crate) fn takes_format(self) -> bool {
        self != Self::PostOrQuery
    }
}

const ISSUERS: &[(&str, When, &[&str])] = &[
    (
        "an OAuth token endpoint",
        When::Post,
        &[
            "/**/oauth/token",
            "/**/oauth2/token",
            "/**/oauth2/*/token",
            "/**/oauth2/*/v1/token",
            "/**/oauth/access_token",
            "/**/openid-connect/token",
            "/connect/token",
            "/v1/token",
        ],
    ),
    (
        "an OAuth token endpoint",
        When::Always,
        &["/oauth/token", "/oauth2/token", "/oauth2/exchange", "/login/oauth/access_token", "/api/oauth.v2.*"],
    ),
    ("a registry's token endpoint", When::PostOrQuery, &["/token"]),
    ("a registry's token endpoint", When::Post, &["/token"]),
    (
        "a registry's token endpoint",
        When::Always,
        &[
            "/v2/token",
            "/v2/auth",
            "/v2/auth/token",
            "/v2/users/login",
            "/jwt/auth",
            "/service/token",
            "/artifactory/api/docker/*/v2/token",
            "/-/user/org.couchdb.user:*",
        ],
    ),
    ("a registry's token endpoint", When::Post, &["/-/npm/v1/tokens", "/v2/access-tokens", "/access/api/v1/tokens"]),
    (
        "a GitHub operation",
        When::Post,
        &[
            "/**/app/installations/*/access_tokens",
            "/**/app-manifests/*/conversions",
            "/**/applications/*/token/scoped",
            "/**/actions/runners/registration-token",
            "/**/actions/runners/remove-token",
            "/**/actions/runners/generate-jitconfig",
            "/api/v3/**/authorizations",
        ],
    ),
    (
        "a GitHub operation",
        When::Always,
        &["/applications/*/token", "/api/v3/applications/*/token", "/copilot_internal/**/token"],
    ),
    (
        "a GitLab operation",
        When::Post,
        &[
            "/**/api/v4/**/*access_tokens",
            "/**/api/v4/**/*access_tokens/*/rotate",
            "/**/api/v4/**/impersonation_tokens",
            "/**/api/v4/**/deploy_tokens",
            "/**/api/v4/**/triggers",
            "/**/api/v4/**/cluster_agents/*/tokens",
            "/**/api/v4/user/runners",
            "/**/api/v4/**/reset_*_token",
        ],
    ),
    (
        "a Google Cloud operation",
        When::Post,
        &[
            "/*/projects/*/serviceAccounts/*:generate*Token",
            "/*/projects/*/serviceAccounts/*:sign*",
            "/*/projects/*/serviceAccounts/*/keys",
            "/storage/v1/projects/*/hmacKeys",
        ],
    ),
    ("a Google Cloud operation", When::Always, &["/v2/projects/*/locations/*/keys/*/keyString"]),
    ("an Anthropic operation", When::Post, &["/api/oauth/*/create_api_key"]),
    (
        "an OpenAI operation",
        When::Post,
        &[
            "/v1/organization/admin_api_keys",
            "/v1/organization/projects/*/service_accounts",
            "/v1/realtime/client_secrets",
            "/v1/realtime/*sessions",
        ],
    ),
    (
        "a Vault operation",
        When::Always,
        &["/v1/auth/token/create*/**", "/v1/auth/*/login/**", "/v1/auth/*/role/*/secret-id"],
    ),
    ("a Kubernetes operation", When::Post, &["/api/v1/namespaces/*/serviceaccounts/*/token"]),
];

pub(crate) struct Issuer {
    what: &'static str,
    pub(crate) when: When,
    pub(crate) pattern: PathPattern,
    /// How the key of every match starts, which rules out nearly every path at a glance.
    prefix: Reading,
}

pub(crate) static PATTERNS: LazyLock<Vec<Issuer>> = LazyLock::new(|| {
    let each = ISSUERS.iter().flat_map(|&(what, when, paths)| paths.iter().map(move |path| (what, when, path)));
    let parsed = each.filter_map(|(what, when, path)| Some((what, when, PathPattern::parse(path, Effect::Deny).ok()?)));
    let issuers = parsed.map(|(what, when, pattern)| {
        let prefix = pattern.prefix();
        Issuer { what, when, prefix, pattern: if when.takes_format() { pattern.with_any_format() } else { pattern } }
    });
    issuers.collect()
});

impl Permit {
    /// Whether `request`, which this permits, is known to return new credentials, or its rule expects some.
    pub fn returns_credentials(&self, request: &Request<'_>) -> bool {
        let is_listed = || self.aws().is_none() && unnamed(&Head::new(request), std::iter::empty()).is_some();
        self.is_aws_issuer || self.capture().is_some() || is_listed()
    }
}

/// What the request is, if it is on the list and none of `rules` spells out its path.
pub(super) fn unnamed<'a>(head: &Head<'_>, mut rules: impl Iterator<Item = &'a Rule>) -> Option<&'static str> {
    let (is_post, paths) = (head.request.method() == Method::POST, head.paths(Effect::Deny));
    let Issuer { what, pattern: listed, .. } = PATTERNS.iter().find(|Issuer { when, pattern, prefix, .. }| {
        let applies = match when {
            When::Always => true,
            When::Post => is_post,
            When::PostOrQuery => is_post || head.request.query().is_some(),
        };
        applies && paths.iter().any(|path| path.key().starts_with(prefix.key()) && pattern.matches(path))
    })?;
    let names_it = |pattern: &PathPattern| {
        (!pattern.as_str().contains('*') || pattern.as_str() == listed.as_str())
            && head.paths(Effect::Allow).iter().any(|path| pattern.matches_url(path))
    };
    let is_named = rules.any(|rule| !rule.secrets.is_empty() && !rule.captures() && rule.paths.iter().any(names_it));
    (!is_named).then_some(what)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_is_valid_and_documented() {
        let paths: Vec<_> = ISSUERS.iter().flat_map(|(.., paths)| *paths).collect();
        assert_eq!(PATTERNS.len(), paths.len());
        let page = include_str!("../../../docs/sources.md");
        for path in paths {
            assert!(page.contains(&format!("`{path}`")), "{path}");
            // It would have a form that the prover does not read.
            assert!(!path.contains('%'), "{path}");
        }
    }
}
