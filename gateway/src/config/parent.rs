//! `network.parent_proxy`: the proxy that every flow goes through.

use serde_json::{Value, json};
use tollkeep_matchers::{
    Endpoint, Host, HostPattern,
    document::{
        Node, Problem,
        schema::{fields, items, text, word},
    },
};
use tollkeep_vault_adapters::{Location, Origin};

use super::{loader::File, network::is_loopback, secrets::location};

const KEYS: [&str; 4] = ["url", "credentials", "no_proxy", "resolve"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ParentProxy {
    pub(crate) address: Endpoint,
    pub(crate) login: Option<Login>,
    no_proxy: Vec<HostPattern>,
    /// The parent is asked for names, and not for addresses that we vetted.
    pub(crate) resolves: bool,
}

/// `USER:PASSWORD` for the parent.
#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Login {
    At(Location),
    /// Written in the URL, which makes its file a secret too.
    Written {
        pair: Vec<u8>,
        file: Option<Location>,
    },
}

impl ParentProxy {
    /// Nobody means the parent's own loopback.
    pub(crate) fn carries(&self, host: &Host) -> bool {
        !is_loopback(host) && !self.no_proxy.iter().any(|pattern| pattern.matches(host))
    }

    /// Where its password is, from which a sandbox must be kept.
    pub(crate) fn location(&self) -> Option<&Location> {
        match self.login.as_ref()? {
            Login::At(location) => Some(location),
            Login::Written { file, .. } => file.as_ref(),
        }
    }
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Login")
    }
}

pub(super) fn read(node: &Node, file: &File) -> Result<ParentProxy, Problem> {
    if !node.is_mapping() {
        return from_url(node, file);
    }
    let fields = node.fields("`parent_proxy`", &KEYS)?;
    let mut parent = from_url(fields.require("url", "http://proxy.corp.example:3128")?, file)?;
    if let Some(node) = fields.get("credentials") {
        let location = location(node, &file.folder)?;
        if parent.login.is_some() || !Origin::Stored(location.clone()).is_local() {
            return Err(node
                .problem("the parent has one login")
                .help("give USER:PASSWORD at an env: or file: location"));
        }
        parent.login = Some(Login::At(location));
    }
    parent.no_proxy = fields
        .get("no_proxy")
        .map(Node::items)
        .unwrap_or_default()
        .iter()
        .map(Node::host_pattern)
        .collect::<Result<_, _>>()?;
    parent.resolves = fields.read("resolve", |node| node.word(&[("local", false), ("parent", true)]))?.unwrap_or(false);
    Ok(parent)
}

fn from_url(node: &Node, file: &File) -> Result<ParentProxy, Problem> {
    let problem = || node.problem("this is not a proxy's URL").help("write it like http://proxy.corp.example:3128");
    let authority = node.text()?.trim().strip_prefix("http://").ok_or_else(problem)?.trim_end_matches('/');
    let (pair, authority) = authority.rsplit_once('@').map_or((None, authority), |(pair, rest)| (Some(pair), rest));
    let login = pair.map(|pair| Login::Written {
        pair: percent_encoding::percent_decode_str(pair).collect(),
        file: file.own_path.clone().map(|path| Location::File { path, pointer: None }),
    });
    let address = Endpoint::parse(authority, Some(80)).map_err(|_| problem())?;
    Ok(ParentProxy { address, login, no_proxy: Vec::new(), resolves: false })
}

/// Hides a password before any report can show its line.
pub(super) fn conceal(root: &Node) {
    let Some(parent) = root.get("network").and_then(|network| network.get("parent_proxy")) else { return };
    let values = parent.entries().unwrap_or_default().iter().map(|(_, value)| value).chain([parent]);
    values.filter(|value| value.text().is_ok_and(|text| text.contains('@'))).for_each(Node::conceal);
    parent.get("credentials").filter(|node| location(node, "/".as_ref()).is_err()).into_iter().for_each(Node::conceal);
}

pub(super) fn schema() -> Value {
    let keys = [
        ("url", "http://HOST:PORT.", text()),
        ("credentials", "env:NAME or file:PATH that holds USER:PASSWORD.", text()),
        ("no_proxy", "Hosts that are dialled directly.", items(text())),
        (
            "resolve",
            "`parent` leaves names, and so the vetting of their addresses, to the parent.",
            word(&["local", "parent"]),
        ),
    ];
    json!({"anyOf": [text(), fields(&["url"], keys)]})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a2_debug_output_shows_no_login() {
        let login = Login::Written { pair: b"user:hidden".to_vec(), file: None };
        assert_eq!(format!("{login:?} {login:#?}"), "Login Login");
    }
}
