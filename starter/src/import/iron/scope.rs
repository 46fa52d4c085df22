//! The `rules` that iron-proxy's allowlists, secrets and MCP servers share.

use ipnet::IpNet;
use tollkeep_matchers::{
    HostPattern,
    document::{Node, Problem},
};

use crate::import::{
    Change::{Narrower, Wider},
    given, glob, items,
    note::quote,
    scope::{Scope, Set},
    sheet::Sheet,
};

/// `name` is the host in the first releases' `hosts`.
const HOSTS: [&str; 3] = ["host", "cidr", "name"];

pub(super) struct Reading {
    /// What the rule surely matches.
    pub(super) scope: Scope,
    /// All that it might match, if that is more.
    pub(super) around: Option<Scope>,
    pub(super) has_unknown: bool,
}

pub(super) fn read(rule: &Node, sheet: &mut Sheet) -> Result<Reading, Problem> {
    let known = ["methods", "paths", "source_ip"];
    let has_unknown = sheet.note_unknown(rule, &[&HOSTS, &known], (Narrower, "so this rule allows nothing"))?;
    sheet.note_keys(rule, &["source_ip"], Wider, "is left out, so this holds for any sandbox with this grant");
    let [host] = HOSTS.iter().filter_map(|key| given(rule, key)).collect::<Vec<_>>()[..] else {
        return Err(rule.problem("a rule needs either `host` or `cidr`"));
    };
    let methods = items(rule, "methods").iter().map(|method| Ok(method.text()?.to_ascii_uppercase()));
    let methods = Some(methods.collect::<Result<Vec<_>, Problem>>()?).filter(|all| !all.is_empty() && all != &["*"]);
    let globs = items(rule, "paths").iter().map(Node::text).collect::<Result<Vec<_>, _>>()?;
    let said: Vec<_> =
        items(rule, "paths").iter().zip(&globs).filter_map(|(node, glob)| path(node, glob, sheet)).collect();
    let (hosts, is_whole) = (hosts(host, sheet)?, said.len() == globs.len());
    let scope = Scope { hosts, methods, paths: (!globs.is_empty() && !globs.contains(&"/*")).then_some(said) };
    let around = (has_unknown || !is_whole || scope.is_empty()).then(|| Scope {
        hosts: scope.hosts.clone().filter(|hosts| !hosts.is_empty()).or_else(|| glob::hosts_around(host.text().ok()?)),
        methods: None,
        paths: scope.paths.as_ref().map(|_| globs.iter().flat_map(|one| glob::paths_around(one)).collect()),
    });
    Ok(Reading { scope, around, has_unknown })
}

/// A star crosses dots, and a leading `*.` takes in the domain itself.
pub(super) fn hosts(node: &Node, sheet: &mut Sheet) -> Result<Set<HostPattern>, Problem> {
    let text = node.text()?;
    let patterns = match (text.strip_prefix("*."), text.parse::<IpNet>()) {
        _ if text == "*" => return Ok(None),
        (_, Ok(range)) => {
            let text = "a range matches only a client that dials an address, and a private one needs `network.private`";
            sheet.note(node, Narrower, text);
            vec![range.trunc().to_string()]
        }
        // The rest is compared as text, so a star in it matched nothing.
        (Some(domain), _) if domain.contains('*') => {
            sheet.note(node, Narrower, format!("the host {} is left out, as it never matched", quote(text)));
            Vec::new()
        }
        (Some(domain), _) => vec![domain.into(), format!("**.{domain}")],
        _ => vec![text.split('.').map(|label| if label == "*" { "**" } else { label }).collect::<Vec<_>>().join(".")],
    };
    let line = sheet.line(node);
    Ok(Some(patterns.iter().map(|pattern| sheet.host(line, pattern)).collect::<Option<_>>().unwrap_or_default()))
}

/// A final `/*` covers its folder and all under it, and makes the rest plain text. Other stars stay in their segment.
fn path(node: &Node, glob: &str, sheet: &mut Sheet) -> Option<String> {
    let why = match glob.strip_suffix("/*") {
        Some(folder) if folder.contains('*') => "before a final `/*`, iron-proxy takes a star literally",
        _ if !glob::is_plain(glob) || !glob.starts_with('/') => "no pattern says it",
        Some(folder) => return Some(format!("{}/**", glob::escaped(folder))),
        None => return Some(glob::single_stars(&glob::escaped(glob))),
    };
    sheet.note(node, Narrower, format!("the path {} is left out: {why}", quote(glob)));
    None
}
