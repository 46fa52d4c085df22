//! iron-proxy's `mcp`, which limits the tools at places that the allowlist has opened.

use tollkeep_matchers::document::{Node, Problem, Yaml};

use super::{MAY_PASS, scope};
use crate::import::{
    Change::{Narrower, Wider},
    given, items,
    rule::{Rule, Way},
    scope::Scope,
    sheet::Sheet,
    text,
};

pub(super) fn read(policy: &Node, sheet: &mut Sheet) -> Result<(), Problem> {
    sheet.note_unknown(policy, &[&["error", "servers"]], MAY_PASS)?;
    let plain: Vec<_> = sheet.allow.iter().filter(|rule| !rule.is_off).cloned().collect();
    let mut earlier = Vec::new();
    for server in items(policy, "servers") {
        sheet.note_unknown(server, &[&["name", "rules", "tools"]], MAY_PASS)?;
        let selectors = selectors(server, sheet)?;
        let mut own = Vec::new();
        for node in items(server, "rules") {
            let (line, reading) = (sheet.line(node), scope::read(node, sheet)?);
            note_overlap((line, &reading.scope), &earlier, sheet)?;
            if reading.scope.paths.is_none() {
                sheet.note(node, Narrower, "with no `paths`, only MCP passes to this host");
            }
            let mut is_exact = true;
            for rule in &plain {
                let common = sheet.meet(line, &rule.scope, &reading.scope)?;
                is_exact &= common.is_exact;
                if common.scope == rule.scope {
                    sheet.allow.retain(|other| {
                        (other.line, &other.scope, &other.keys) != (rule.line, &rule.scope, &rule.keys)
                    });
                }
                let first = sheet.allow.len();
                sheet.allow(Rule::new(line, common.scope, rule.way).with("mcp", selectors.clone()))?;
                // A rule that is commented out claims nothing.
                is_exact &= sheet.allow.get(first).is_none_or(|added| !added.is_off);
            }
            // Only a claim keeps the plain rules from letting every tool through.
            if let Some(unclaimed) = reading.around.or_else(|| (!is_exact).then(|| reading.scope.clone())) {
                sheet.note(node, Narrower, "this server is denied, as no pattern says exactly where it is allowed");
                sheet.deny(Rule::new(line, unclaimed, Way::Any(None)))?;
            }
            own.push((line, reading.scope));
        }
        earlier.append(&mut own);
    }
    Ok(())
}

fn note_overlap((line, scope): (usize, &Scope), earlier: &[(usize, Scope)], sheet: &mut Sheet) -> Result<(), Problem> {
    for (other_line, other) in earlier {
        if sheet.meet(line, scope, other)?.may_exist() {
            let text = format!("where this meets the server of line {other_line}, the tools of both are allowed");
            sheet.note_line(line, Wider, text);
        }
    }
    Ok(())
}

/// iron-proxy limits only tools.
fn selectors(server: &Node, sheet: &mut Sheet) -> Result<Yaml, Problem> {
    let mut selectors = Vec::new();
    for tool in items(server, "tools") {
        let name = text(tool, "name")?.ok_or_else(|| tool.problem("a tool needs a `name`"))?;
        if sheet.note_unknown(tool, &[&["name", "when"]], (Narrower, "so this tool is left out"))? {
            continue;
        }
        let selector = arguments(items(tool, "when"))?.map(|args| {
            Yaml::map()
                .with("tool", Yaml::exactly(name))
                .with_some("args", (!args.is_empty()).then_some(Yaml::Map(args)))
        });
        let is_valid = |selector: &Yaml| {
            crate::fault("allow", &Yaml::map().with("host", "example.com").with("mcp", selector.clone())).is_none()
        };
        match selector.filter(is_valid) {
            Some(selector) => selectors.push(selector),
            None => sheet.note(tool, Narrower, "this tool is left out, as no condition says its `when`"),
        }
    }
    selectors.extend(["resource", "prompt"].map(|key| Yaml::map().with(key, "*")));
    Ok(Yaml::List(selectors))
}

/// `None` if a clause cannot be said, or two are about one argument.
fn arguments(clauses: &[Node]) -> Result<Option<Vec<(String, Yaml)>>, Problem> {
    let mut arguments = std::collections::BTreeMap::new();
    for clause in clauses {
        let path = text(clause, "path")?.ok_or_else(|| clause.problem("a clause needs a `path`"))?;
        let condition = match (given(clause, "equals"), given(clause, "in"), text(clause, "matches")?) {
            _ if clause.entries()?.len() != 2 => None,
            (Some(value), None, None) => scalar(value),
            (None, Some(list), None) => {
                list.items().iter().map(scalar).collect::<Option<Vec<_>>>().and_then(Yaml::any_of)
            }
            (None, None, Some(regex)) => Some(Yaml::map().with("regex", anywhere(regex))),
            _ => None,
        };
        let Some((path, condition)) = json_path(path).zip(condition) else { return Ok(None) };
        if arguments.insert(path, condition).is_some() {
            return Ok(None);
        }
    }
    Ok(Some(arguments.into_iter().collect()))
}

fn json_path(dotted: &str) -> Option<String> {
    dotted.split('.').try_fold(String::from("$"), |path, step| match step.parse::<usize>() {
        Ok(index) => Some(format!("{path}[{index}]")),
        Err(_) if crate::is_variable(step) => Some(format!("{path}.{step}")),
        Err(_) => (!step.contains(['\'', '\\'])).then(|| format!("{path}['{step}']")),
    })
}

fn scalar(node: &Node) -> Option<Yaml> {
    let Some(bare) = node.unquoted() else { return node.text().ok().map(Yaml::exactly) };
    match (bare.to_ascii_lowercase().parse(), bare.parse::<i64>()) {
        (Ok(flag), _) => Some(Yaml::Bool(flag)),
        (_, Ok(number)) if number.to_string() == bare => Some(Yaml::Number(number)),
        _ if bare.parse::<f64>().is_ok() || bare.starts_with("0x") => None,
        _ => Some(Yaml::exactly(bare)),
    }
}

/// Go's expressions match anywhere, their `.` is no line feed, and their classes are ASCII.
fn anywhere(regex: &str) -> String {
    let (mut ascii, mut chars) = (String::new(), regex.chars());
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            Some('d') => ascii += "[0-9]",
            Some('w') => ascii += "[0-9A-Za-z_]",
            Some('s') => ascii += r"[\t\n\f\r ]",
            escaped => ascii.extend(std::iter::once(c).chain(escaped)),
        }
    }
    format!(".*(?-s:{ascii}).*")
}
