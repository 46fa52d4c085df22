//! The model's API, with a key from the environment or else the agent's own login.

use std::path::PathBuf;

use serde_json::Value;
use tollkeep_matchers::document::Yaml;

use super::{
    Start, Surroundings,
    plan::{Plan, preset},
    surroundings::read,
    url::Url,
};

struct Provider {
    preset: &'static str,
    comment: &'static str,
    host: &'static str,
    base_url: &'static str,
    /// The first is the usual one.
    keys: &'static [&'static str],
}

const ANTHROPIC: Provider = Provider {
    preset: "anthropic",
    comment: "Anthropic's models. Claude Code's WebSearch also needs `with: {web_search: true}`.",
    host: "api.anthropic.com",
    base_url: "ANTHROPIC_BASE_URL",
    keys: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
};
const OPENAI: Provider = Provider {
    preset: "openai",
    comment: "OpenAI's models. Live search also needs `with: {web_search: true}`.",
    host: "api.openai.com",
    base_url: "OPENAI_BASE_URL",
    keys: &["OPENAI_API_KEY", "CODEX_API_KEY"],
};
const CLAUDE_TOKEN: &str = "/claudeAiOauth/accessToken";
const CODEX_TOKEN: &str = "/tokens/access_token";
const REFRESH: &str = "Refreshing the login.";

pub(super) fn add(start: Option<Start>, around: &Surroundings, plan: &mut Plan) {
    let has_key = |provider: &Provider| around.first_set(provider.keys).is_some();
    let login = |provider, (variable, folder), file, pointer| {
        let path = around.place(variable, folder)?.join::<&str>(file);
        (!has_key(provider)).then(|| login(path, pointer, around)).flatten()
    };
    match start {
        Some(Start::Claude) => {
            match login(&ANTHROPIC, ("CLAUDE_CONFIG_DIR", ".claude"), ".credentials.json", CLAUDE_TOKEN) {
                Some(from) => claude_login(&from, plan),
                None => with_key(&ANTHROPIC, around, plan),
            }
        }
        Some(Start::Codex) => match login(&OPENAI, ("CODEX_HOME", ".codex"), "auth.json", CODEX_TOKEN) {
            Some(from) => codex_login(&from, plan),
            None => with_key(&OPENAI, around, plan),
        },
        Some(Start::Ci) => {}
        None => [ANTHROPIC, OPENAI].into_iter().filter(has_key).for_each(|provider| with_key(&provider, around, plan)),
    }
}

/// The `from` of the token, if the file has one.
fn login(path: PathBuf, pointer: &str, around: &Surroundings) -> Option<String> {
    serde_json::from_str::<Value>(&read(&path)?).ok()?.pointer(pointer)?.as_str()?;
    Some(format!("file:{}#{pointer}", around.spell(&path)))
}

fn with_key(provider: &Provider, around: &Surroundings, plan: &mut Plan) {
    let base = around.variable(provider.base_url).map(|text| Url::parse(text, around).map(Url::guarded));
    let Some(base) = base.map_or(Some(None), |url| url.map(Some)) else {
        return plan.advise(format!("{} is not a URL, so its model is left out.", provider.base_url));
    };
    let Some(variable) = around.first_set(provider.keys).or(provider.keys.first().copied()) else { return };
    if around.variable(variable).is_none() {
        plan.advise(format!("Set {variable} before you run."));
    }
    base.iter().for_each(|base| plan.advise_on(base));
    let secret = base.as_ref().is_none_or(|base| base.is_tls).then(|| {
        let keys = plan.variable(variable);
        plan.secret(provider.preset, keys, &[base.as_ref().map_or(provider.host, |base| &base.host)])
    });
    let arguments = Yaml::map().with_some("api", base.map(|base| base.to_string()));
    plan.allow(provider.comment, preset(provider.preset, arguments, secret));
}

fn claude_login(from: &str, plan: &mut Plan) {
    let field = |name| format!("/claudeAiOauth/{name}");
    let file = (Yaml::map().with("env", "CLAUDE_CONFIG_DIR").with("refresh_token", field("refreshToken")))
        .with("expires_at", field("expiresAt"))
        .with("scopes", field("scopes"))
        .with("keep", Yaml::list(["subscriptionType", "rateLimitTier"].map(field)));
    let secret = add_login(("claude", from, file), ANTHROPIC.host, ("platform.claude.com", "/v1/oauth/token"), plan);
    plan.allow(ANTHROPIC.comment, preset(ANTHROPIC.preset, Yaml::map(), Some(secret)));
}

fn codex_login(from: &str, plan: &mut Plan) {
    let file = (Yaml::map().with("env", "CODEX_HOME").with("refresh_token", "/tokens/refresh_token"))
        .with("id_token", "/tokens/id_token")
        .with("refreshed_at", "/last_refresh")
        .with("keep", Yaml::list(["/tokens/account_id", "/auth_mode"]));
    let host = "chatgpt.com";
    let secret = add_login(("codex", from, file), host, ("auth.openai.com", "/oauth/token"), plan);
    let rule = Yaml::map().with("host", host).with("path", "/backend-api/codex/**").with("websocket", "allow");
    plan.allow(
        "Codex, on your ChatGPT login. Unlike the `openai` preset, this allows hosted tools.",
        rule.with("secret", secret),
    );
}

fn add_login((name, from, file): (&str, &str, Yaml), api: &str, (host, path): (&str, &str), plan: &mut Plan) -> String {
    let keys = Yaml::map().with("from", from).with("token_endpoint", format!("https://{host}{path}"));
    let secret = plan.secret(name, keys.with("files", Yaml::list([file])), &[api, host]);
    plan.allow(
        REFRESH,
        Yaml::map().with("host", host).with("methods", "POST").with("path", path).with("secret", &secret),
    );
    secret
}
