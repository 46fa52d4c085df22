//! What a secret probably looks like. A remote one is not read before a request needs it, but its placeholder is made
//! at the start, and clients check its shape.

use tollkeep_matchers::Host;

use crate::config::SecretConfig;

/// A vendor's variables and hosts, and the prefix and length of its tokens.
const VENDORS: [(&[&str], &[&str], &str, usize); 13] = [
    (&["GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN"], &["api.github.com", "github.com"], "ghp_", 40),
    (&["ANTHROPIC_API_KEY"], &["api.anthropic.com"], "sk-ant-api03-", 108),
    (&["CLAUDE_CODE_OAUTH_TOKEN"], &[], "sk-ant-oat01-", 108),
    (&["OPENAI_API_KEY"], &["api.openai.com"], "sk-proj-", 164),
    (&["OPENROUTER_API_KEY"], &["openrouter.ai"], "sk-or-v1-", 73),
    (&["GEMINI_API_KEY", "GOOGLE_API_KEY"], &["generativelanguage.googleapis.com"], "AIza", 39),
    (&["GITLAB_TOKEN"], &["gitlab.com"], "glpat-", 26),
    (&["HF_TOKEN"], &[], "hf_", 37),
    (&["NPM_TOKEN"], &[], "npm_", 40),
    (&["UV_PUBLISH_TOKEN"], &[], "pypi-", 179),
    (&["SLACK_BOT_TOKEN"], &["slack.com"], "xoxb-", 57),
    (&["SLACK_APP_TOKEN"], &[], "xapp-", 97),
    (&["STRIPE_API_KEY", "STRIPE_SECRET_KEY"], &["api.stripe.com"], "sk_live_", 107),
];

/// Text of the likely shape, by the secret's origin, its variable or else its hosts. Empty if none tells.
pub(super) fn guess(secret: &SecretConfig) -> String {
    if let Some(prefix) = secret.origin.prefix() {
        return prefix.into();
    }
    let is_bound = |name: &&str| Host::parse(name).is_ok_and(|host| secret.hosts.iter().any(|it| it.matches(&host)));
    let by_variable = VENDORS.iter().find(|(names, ..)| secret.env.as_deref().is_some_and(|env| names.contains(&env)));
    let vendor = by_variable.or_else(|| VENDORS.iter().find(|(_, hosts, ..)| hosts.iter().any(is_bound)));
    vendor.map(|(_, _, prefix, length)| format!("{prefix:x<length$}")).unwrap_or_default()
}
