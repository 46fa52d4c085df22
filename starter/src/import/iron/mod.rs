//! The configuration of iron-proxy: a pipeline of transforms, each of which a request must pass.

mod mcp;
mod scope;
mod secrets;

use tollkeep_matchers::document::{Node, Problem};

use super::{
    Change::{Narrower, Skipped, Wider},
    given, is_set, items,
    note::quote,
    rule::{Rule, Way},
    scope::Scope,
    sheet::Sheet,
    text,
};

/// They say where iron-proxy listens and logs, and decide nothing.
const PLUMBING: &[&str] = &["dns", "proxy", "tls", "log", "metrics", "management"];
const MAY_PASS: (super::Change, &str) = (Wider, "so whatever it refuses may pass");

pub(super) fn read(root: &Node, sheet: &mut Sheet) -> Result<(), Problem> {
    note_settings(root, sheet)?;
    let (mut allowed, mut secrets) = (None::<Vec<Rule>>, Vec::new());
    for transform in items(root, "transforms") {
        let name = text(transform, "name")?.ok_or_else(|| transform.problem("a transform needs a `name`"))?;
        match (name, given(transform, "config")) {
            ("allowlist", config) => {
                let rules = config.map(|config| allowlist(config, sheet)).transpose()?.unwrap_or_default();
                allowed = Some(match allowed {
                    Some(earlier) => both(&earlier, &rules, sheet)?,
                    None => rules,
                });
            }
            ("secrets", config) => secrets.extend(config),
            _ => sheet.note(
                transform,
                Wider,
                format!("the transform {} is left out, with whatever it refuses", quote(name)),
            ),
        }
    }
    if allowed.is_none() {
        sheet.note(root, Narrower, "with no `allowlist` iron-proxy allows every host, and this grant none");
    }
    allowed.into_iter().flatten().try_for_each(|rule| sheet.allow(rule))?;
    given(root, "mcp").map_or(Ok(()), |policy| mcp::read(policy, sheet))?;
    secrets::read(&secrets, sheet)
}

fn note_settings(root: &Node, sheet: &mut Sheet) -> Result<(), Problem> {
    sheet.note_unknown(root, &[PLUMBING, &["transforms", "mcp"]], MAY_PASS)?;
    if let Some(dns) = given(root, "dns") {
        sheet.note_keys(dns, &["passthrough"], Narrower, "is left out, as nothing goes around the gateway");
        sheet.note_keys(dns, &["records"], Skipped, "is left out; set `network.hosts`");
        sheet.note_keys(dns, &["upstream_resolver"], Skipped, "is left out; set `network.resolvers`");
    }
    if let Some(proxy) = given(root, "proxy") {
        sheet.note_keys(proxy, &["upstream_proxy"], Skipped, "is left out; set `network.parent_proxy`");
        sheet.note_keys(proxy, &["upstream_deny_cidrs"], Wider, "is left out, so only its non-public ranges stay shut");
    }
    if let Some(tls) = given(root, "tls")
        && text(tls, "mode")? == Some("sni-only")
    {
        sheet.note_keys(
            tls,
            &["mode"],
            Wider,
            "was `sni-only`, under which no method, path or secret matched over TLS",
        );
    }
    Ok(())
}

fn allowlist(config: &Node, sheet: &mut Sheet) -> Result<Vec<Rule>, Problem> {
    sheet.note_unknown(config, &[&["domains", "cidrs", "rules", "warn"]], MAY_PASS)?;
    if is_set(config, "warn")? {
        sheet.note_keys(config, &["warn"], Narrower, "only logged, and these rules are now enforced");
    }
    let mut rules = Vec::new();
    for host in items(config, "domains").iter().chain(items(config, "cidrs")) {
        rules.push(Rule::whole(sheet.line(host), Scope::of_hosts(scope::hosts(host, sheet)?), Way::WEB));
        sheet.check_room(sheet.line(host), rules.len())?;
    }
    for node in items(config, "rules") {
        let reading = scope::read(node, sheet)?;
        let methods = reading.scope.methods.as_deref().unwrap_or_default();
        if methods.contains(&"GET".into()) && !methods.contains(&"HEAD".into()) {
            sheet.note_keys(node, &["methods"], Wider, "has GET, which in a grant covers HEAD");
        }
        rules.push(Rule { is_off: reading.has_unknown, ..Rule::new(sheet.line(node), reading.scope, Way::WEB) });
    }
    Ok(rules)
}

/// What passes two allowlists in a row.
fn both(earlier: &[Rule], later: &[Rule], sheet: &mut Sheet) -> Result<Vec<Rule>, Problem> {
    let mut rules = Vec::new();
    for (first, second) in earlier.iter().flat_map(|first| later.iter().map(move |second| (first, second))) {
        let common = sheet.within(second, (first.line, &first.scope))?;
        rules.extend(common.map(|rule| Rule { is_off: rule.is_off || first.is_off, ..rule }));
        sheet.check_room(second.line, rules.len())?;
    }
    Ok(rules)
}
