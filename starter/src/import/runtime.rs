//! The settings of sandbox-runtime: hosts with an optional port, where `*.` is any depth and a denial comes first.

use tollkeep_matchers::document::{Node, Problem, Yaml};

use super::{
    Change::{Narrower, Skipped, Wider},
    domains::split_port,
    given, glob, items, key_of,
    note::quote,
    rule::{Rule, Way},
    scope::Scope,
    sheet::Sheet,
    text,
};
use crate::is_variable;

const PROXIES: &[&str] = &["mitmProxy", "httpProxyPort", "socksProxyPort", "filterRequest"];
const LOCAL: &[&str] = &["allowUnixSockets", "allowAllUnixSockets", "allowLocalBinding", "allowMachLookup"];
const NETWORK: &[&str] =
    &["allowedDomains", "deniedDomains", "deniedDomainReasons", "strictAllowlist", "tlsTerminate", "parentProxy"];
/// `run` gives a command none of these.
const AWS_KEYS: &[&str] = &["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
const HIDING: &str = "is not enforced, as a grant covers only the network; `run --hide` hides a path";

pub(super) fn read(root: &Node, sheet: &mut Sheet) -> Result<(), Problem> {
    let settings = given(root, "sandbox").unwrap_or(root);
    if given(root, "sandbox").is_some() {
        sheet.note_keys(root, &["network", "credentials"], Wider, "is left out, as only that under `sandbox` is read");
    }
    sheet.note_keys(settings, &["filesystem"], Skipped, HIDING);
    sheet.note_unknown(
        settings,
        &[&["network", "filesystem", "credentials", "enabled"]],
        (Skipped, "and is left out"),
    )?;
    if let Some(network) = given(settings, "network") {
        self::network(network, sheet)?;
    }
    if let Some(credentials) = given(settings, "credentials") {
        self::credentials(credentials, sheet)?;
    }
    given(root, "permissions").map_or(Ok(()), |permissions| self::permissions((root, permissions), sheet))
}

fn network(network: &Node, sheet: &mut Sheet) -> Result<(), Problem> {
    sheet.note_keys(network, PROXIES, Wider, "is left out, with whatever it refuses");
    sheet.note_keys(network, LOCAL, Skipped, "is no part of a grant; see `run --share` and `run --publish`");
    sheet.note_keys(network, &["parentProxy"], Skipped, "is left out; set `network.parent_proxy`");
    sheet.note_unknown(network, &[NETWORK, PROXIES, LOCAL], (Wider, "so whatever it refuses may pass"))?;
    let unread = given(network, "tlsTerminate").map(|tls| items(tls, "excludeDomains")).unwrap_or_default();
    let unread = scopes(unread, sheet)?;
    for entry in items(network, "allowedDomains") {
        let (line, (host, port)) = (sheet.line(entry), split_port(entry.text()?));
        let scope = scope(line, host, sheet);
        let mut way = port.map_or(Way::WEB, Way::anything_at);
        if port.is_none() && !scope.is_empty() {
            sheet.note_line(line, Narrower, "this allows ports 443 and 80, not every port");
        }
        for (unread_line, unread) in unread.iter().filter(|_| port.is_none_or(|port| port == 443)) {
            let common = sheet.meet(line, &scope, unread)?;
            if common.scope == scope {
                way = Way::Tunnel("tls", 443);
            } else if common.may_exist() {
                let text = format!("TLS is ended for this host, as the wildcard of line {line} has it too");
                sheet.note_line(*unread_line, Narrower, text);
            }
        }
        sheet.allow(Rule::whole(line, scope, way))?;
    }
    items(network, "deniedDomains").iter().try_for_each(|entry| deny(entry, entry.text()?, sheet))
}

fn deny(node: &Node, entry: &str, sheet: &mut Sheet) -> Result<(), Problem> {
    let (host, port) = split_port(entry);
    let hosts = glob::hosts_around(host).or_else(|| host.parse().ok().map(|address| vec![address]));
    if hosts.is_none() && host != "*" {
        return Err(node.problem("this is not a host, so what it denies is unclear").help("correct it, or remove it"));
    }
    sheet.deny(Rule::new(sheet.line(node), Scope::of_hosts(hosts), Way::Any(port)))
}

fn scope(line: usize, host: &str, sheet: &mut Sheet) -> Scope {
    let pattern = host.strip_prefix("*.").map_or_else(|| host.into(), |domain| format!("**.{domain}"));
    Scope::of_hosts(Some(sheet.host(line, &pattern).into_iter().collect()))
}

fn scopes(hosts: &[Node], sheet: &mut Sheet) -> Result<Vec<(usize, Scope)>, Problem> {
    hosts.iter().map(|host| Ok((sheet.line(host), scope(sheet.line(host), host.text()?, sheet)))).collect()
}

fn credentials(credentials: &Node, sheet: &mut Sheet) -> Result<(), Problem> {
    sheet.note_keys(credentials, &["files"], Skipped, HIDING);
    sheet.note_unknown(credentials, &[&["files", "envVars"]], (Skipped, "and is left out"))?;
    for variable in items(credentials, "envVars") {
        let name = text(variable, "name")?.filter(|name| is_variable(name));
        let name = name.ok_or_else(|| variable.problem("this needs the `name` of a variable"))?;
        let is_whole = ["extract", "decode"].iter().all(|key| key_of(variable, key).is_none());
        let line = sheet.line(variable);
        if AWS_KEYS.contains(&name) {
            sheet.note_line(line, Narrower, "keys of AWS are left out; they need an `aws` secret and `aws` rules");
            continue;
        }
        let known = ["name", "mode", "injectHosts", "extract", "decode"];
        sheet.note_unknown(variable, &[&known], (Wider, "so whatever it limits is left open"))?;
        if text(variable, "mode")? == Some("mask") && is_whole {
            let scopes = match given(variable, "injectHosts") {
                Some(hosts) => scopes(hosts.items(), sheet)?,
                None => vec![(line, Scope::default())],
            };
            if sheet.attach((line, name), Yaml::map().with("from", format!("env:{name}")), &scopes)? {
                continue;
            }
        }
        sheet.note_line(line, Wider, format!("the command would see the variable {}; unset it first", quote(name)));
    }
    Ok(())
}

/// Claude Code's own rules name hosts too. Only those that deny are taken.
fn permissions((root, permissions): (&Node, &Node), sheet: &mut Sheet) -> Result<(), Problem> {
    sheet.note_keys(root, &["permissions"], Skipped, "is left out, but for the domains that it denies");
    for rule in items(permissions, "deny") {
        if let Some(host) = rule.text()?.strip_prefix("WebFetch(domain:").and_then(|rest| rest.strip_suffix(')')) {
            deny(rule, host, sheet)?;
        }
    }
    Ok(())
}
