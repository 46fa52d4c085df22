//! The origins that mint tokens: `oauth2`, `gcp` and `github_app`.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tollkeep_matchers::document::{
    Fields, Node, Problem,
    schema::{choices, fields, integer, text, word},
};
use tollkeep_vault_adapters::{
    Location, Origin,
    mint::{Access, BadEndpoint, ClientAuth, Endpoint, GitHubApp, Identifier, Minter, OAuth2, ServiceAccount},
};

use crate::config::{loader::File, secrets::location};

const GITHUB_API: &str = "https://api.github.com";
/// GitHub's own limit for one token.
const MAX_REPOSITORIES: usize = 500;

pub(super) fn oauth2(node: &Node, file: &File) -> Result<Origin, Problem> {
    let keys = ["token_url", "client_id", "client_secret", "client_auth", "refresh_token", "scopes", "audience"];
    let fields = node.fields("`oauth2`", &keys)?;
    let client_auth = |node: &Node| node.word(&[("basic", ClientAuth::Basic), ("body", ClientAuth::Body)]);
    let terms = OAuth2 {
        token_url: endpoint(fields.require("token_url", "https://login.example.com/oauth/token")?)?,
        client_id: identifier(fields.require("client_id", "my-client")?, file)?,
        client_secret: fields.read("client_secret", |node| key(node, file))?,
        client_auth: fields.read("client_auth", client_auth)?.unwrap_or(ClientAuth::Basic),
        refresh_token: fields.read("refresh_token", |node| key(node, file))?,
        scopes: scopes(fields)?,
        audience: fields.read("audience", line)?,
    };
    if terms.client_secret.is_none() && terms.refresh_token.is_none() {
        let problem = node.problem("`oauth2` needs `client_secret`, `refresh_token` or both");
        return Err(problem.help("add one, as in `client_secret: env:CLIENT_SECRET`"));
    }
    Ok(minted(Minter::OAuth2(terms)))
}

pub(super) fn gcp(node: &Node, file: &File) -> Result<Origin, Problem> {
    let fields = node.fields("`gcp`", &["key", "scopes", "subject"])?;
    let key = key(fields.require("key", "file:service-account.json")?, file)?;
    fields.require("scopes", "[https://www.googleapis.com/auth/devstorage.read_only]")?;
    Ok(minted(Minter::Gcp(ServiceAccount { key, scopes: scopes(fields)?, subject: fields.read("subject", line)? })))
}

pub(super) fn github_app(node: &Node, file: &File) -> Result<Origin, Problem> {
    let keys = ["app_id", "private_key", "repositories", "permissions", "installation_id", "api"];
    let fields = node.fields("`github_app`", &keys)?;
    let app_id = identifier(fields.require("app_id", "123456")?, file)?;
    let private_key = key(fields.require("private_key", "file:app.pem")?, file)?;
    let (owner, repositories) = repositories(fields.require("repositories", "[acme/app]")?)?;
    Ok(minted(Minter::GitHubApp(GitHubApp {
        api: endpoint(fields.get("api").unwrap_or(&Node::flag("api", GITHUB_API)))?,
        app_id,
        private_key,
        installation_id: fields.read("installation_id", |node| node.integer(1..=u64::MAX))?,
        owner,
        repositories,
        permissions: permissions(fields.require("permissions", "{contents: read}")?)?,
    })))
}

fn minted(minter: Minter) -> Origin {
    Origin::Minted(Box::new(minter))
}

fn endpoint(node: &Node) -> Result<Endpoint, Problem> {
    let problem = |bad: BadEndpoint| node.problem(bad.to_string()).help("write it like https://HOST/PATH");
    node.text()?.parse().map_err(problem)
}

fn key(node: &Node, file: &File) -> Result<Location, Problem> {
    let help = "say where it is kept, as in env:NAME or file:PATH, with no space after that colon";
    location(node, &file.folder).map_err(|problem| problem.help(help))
}

/// Text that starts like a location must be one, so that a slip in it is not sent as a name.
fn identifier(node: &Node, file: &File) -> Result<Identifier, Problem> {
    let text = line(node)?;
    match key(node, file) {
        Err(_) if !text.starts_with("env:") && !text.starts_with("file:") => Ok(Identifier::Text(text)),
        location => location.map(Identifier::Stored),
    }
}

fn line(node: &Node) -> Result<String, Problem> {
    let text = Some(node.text()?.trim()).filter(|text| !text.is_empty() && !text.contains(char::is_control));
    text.map(Into::into).ok_or_else(|| node.problem("expected one line of text").help("give one, or remove the key"))
}

/// A service's documentation often gives several in one string.
fn scopes(fields: Fields<'_>) -> Result<Vec<String>, Problem> {
    Ok(fields.each("scopes", line)?.iter().flat_map(|line| line.split_whitespace()).map(Into::into).collect())
}

fn repositories(list: &Node) -> Result<(String, Vec<String>), Problem> {
    let is_name = |name: &str| {
        !matches!(name, "" | "." | "..") && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
    };
    let (mut sole_owner, mut names) = (None, Vec::new());
    for node in list.items() {
        let parts = node.text()?.trim().split_once('/').filter(|(owner, name)| is_name(owner) && is_name(name));
        let (owner, name) = parts.ok_or_else(|| {
            node.problem("this is not a repository").help("write OWNER/NAME, as in acme/app, with no wildcard")
        })?;
        if !sole_owner.get_or_insert(owner).eq_ignore_ascii_case(owner) {
            return Err(node.problem("a token covers one owner's repositories").help("make a secret for each owner"));
        }
        names.push(name.strip_suffix(".git").unwrap_or(name).into());
    }
    match sole_owner {
        Some(owner) if names.len() <= MAX_REPOSITORIES => Ok((owner.into(), names)),
        Some(_) => Err(list
            .problem(format!("a token covers at most {MAX_REPOSITORIES} repositories"))
            .help("divide them among several secrets")),
        None => Err(list.problem("with no repository, GitHub would grant all").help("name one, as in [acme/app]")),
    }
}

fn permissions(mapping: &Node) -> Result<BTreeMap<String, Access>, Problem> {
    let permission = |(name, level): &(Node, Node)| {
        // Workflow files write `pull-requests` for the API's `pull_requests`.
        let name = name.name()?.to_ascii_lowercase().replace('-', "_");
        Ok((name, level.word(&[("read", Access::Read), ("write", Access::Write), ("admin", Access::Admin)])?))
    };
    match mapping.entries()? {
        [] => Err(mapping.problem("with no permission, GitHub would grant all").help("name one: {contents: read}")),
        entries => entries.iter().map(permission).collect(),
    }
}

/// The key, description and schema of each of these origins.
pub(in crate::config) fn schemas() -> [(&'static str, &'static str, Value); 3] {
    let location = || json!({"type": "string", "pattern": "^[a-z0-9_-]+:"});
    let oauth2 = [
        ("token_url", "The token endpoint. It needs https, unless it is on loopback.", text()),
        ("client_id", "The client's id, or where it is kept.", text()),
        ("client_secret", "Where the client's secret is kept.", location()),
        ("client_auth", "How the client's secret is sent. By default basic.", word(&["basic", "body"])),
        ("refresh_token", "Where the first refresh token is kept. Without one, client credentials.", location()),
        ("scopes", "The scopes to ask for.", choices(text())),
        ("audience", "The API that tokens are for.", text()),
    ];
    let gcp = [
        ("key", "Where the service account's JSON key is kept.", location()),
        ("scopes", "The scopes to ask for.", choices(text())),
        ("subject", "The user to act as, by domain-wide delegation.", text()),
    ];
    let levels =
        json!({"type": "object", "minProperties": 1, "additionalProperties": word(&["read", "write", "admin"])});
    let github_app = [
        ("app_id", "The app's id or client id, or where it is kept.", text()),
        ("private_key", "Where the app's PEM key is kept.", location()),
        ("repositories", "All that a token reaches, each as OWNER/NAME.", choices(text())),
        ("permissions", "All that a token may do there.", levels),
        ("installation_id", "By default it is found from the first repository.", integer(1, usize::MAX)),
        ("api", "The REST API's root, for GitHub Enterprise.", text()),
    ];
    [
        ("oauth2", "Access tokens from an OAuth2 service.", fields(&["token_url", "client_id"], oauth2)),
        ("gcp", "Access tokens of a Google service account.", fields(&["key", "scopes"], gcp)),
        (
            "github_app",
            "Installation tokens of a GitHub App, for each sandbox its own.",
            fields(&["app_id", "private_key", "repositories", "permissions"], github_app),
        ),
    ]
}

#[cfg(test)]
mod tests {
    use crate::config::Config;

    fn problem(origin: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.yaml");
        std::fs::write(&path, format!("secrets:\n  a:\n    hosts: a.test\n    {origin}\n")).unwrap();
        Config::load(&path).unwrap_err().to_string()
    }

    #[test]
    fn mistakes_are_named_and_pasted_secrets_are_not_shown() {
        let oauth2 = |keys| format!("oauth2: {{client_id: me, {keys}}}");
        let app = |keys| format!("github_app: {{app_id: 1, private_key: 'file:k', {keys}}}");
        for (origin, expected) in [
            (oauth2("token_url: 'https://a.test'"), "`client_secret`, `refresh_token` or both"),
            (oauth2("token_url: 'http://a.test', client_secret: 'env:A'"), "needs https"),
            (oauth2("token_url: 'https://me:hunter2@a.test', client_secret: 'env:A'"), "a password"),
            (oauth2("token_url: 'https://a.test', client_secret: hunter2"), "say where it is kept"),
            (oauth2("token_url: 'https://a.test', refresh_token: hunter2"), "say where it is kept"),
            (oauth2("token_url: 'https://a.test', client_secert: hunter2"), "did you mean `client_secret`"),
            (oauth2("token_url: 'https://a.test', clientSecret: hunter2"), "unknown key"),
            (oauth2("token_url: 'https://a.test', client_secret: [hunter2]"), "found a list"),
            ("gcp: {key: 'file:k'}".into(), "needs `scopes`"),
            ("github_app:\n      app_id: 1\n      private_key: |\n        KEY\n        hunter2".into(), "say where"),
            (app("permissions: {contents: read}"), "needs `repositories`"),
            (app("repositories: a/b"), "needs `permissions`"),
            (app("repositories: [], permissions: {contents: read}"), "would grant all"),
            (app("repositories: a/b, permissions: {}"), "would grant all"),
            (app("repositories: [a/b, c/d], permissions: {contents: read}"), "one owner's"),
            (app("repositories: ['a/*'], permissions: {contents: read}"), "OWNER/NAME"),
            (app("repositories: a/b, permissions: {contents: yes}"), "`read` or `write`"),
        ] {
            let message = problem(&origin);
            assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
        }
    }

    #[test]
    fn the_schemas_have_the_readers_keys() {
        for (kind, _, schema) in super::schemas() {
            let message = problem(&format!("{kind}: {{zzz: 1}}"));
            let mut known: Vec<_> = message.split_once("the keys here are ").unwrap().1.trim().split(", ").collect();
            known.sort_unstable();
            assert_eq!(schema["properties"].as_object().unwrap().keys().collect::<Vec<_>>(), known);
        }
    }
}
