//! An OpenShell policy: named groups of endpoints, each tied to the programs that may use it.

mod endpoint;
mod matcher;
mod path;
mod protocol;

use std::collections::HashMap;

use tollkeep_matchers::document::{Node, Problem};

use self::endpoint::Endpoint;
use super::{
    Change::{Narrower, Skipped, Wider},
    given, glob, items, key_of,
    note::quote,
    rule::Rule,
    scope::Scope,
    sheet::Sheet,
    text,
};

const CONFINEMENT: &[&str] = &["filesystem_policy", "landlock", "process"];
const COMMENTED_OUT: (super::Change, &str) = (Narrower, "so what this allows is commented out");
const MAX_PROGRAMS_NAMED: usize = 8;

pub(super) fn read(root: &Node, sheet: &mut Sheet) -> Result<(), Problem> {
    if let Some(version) = given(root, "version").filter(|version| version.integer(1..=1).is_err()) {
        return Err(version.problem("only version 1 of OpenShell's policy can be imported"));
    }
    sheet.note_keys(root, CONFINEMENT, Skipped, "is not enforced, as a grant covers only the network");
    sheet.note_keys(root, &["network_middlewares"], Wider, "is left out, with whatever it refuses or redacts");
    let known = ["version", "network_policies", "network_middlewares"];
    sheet.note_unknown(root, &[&known, CONFINEMENT], (Wider, "so whatever it refuses may pass"))?;
    let (mut blind_ports, mut unclaimed) = (HashMap::new(), Vec::new());
    for (key, policy) in given(root, "network_policies").map(Node::entries).transpose()?.unwrap_or_default() {
        let has_unknown = sheet.note_unknown(policy, &[&["name", "endpoints", "binaries"]], COMMENTED_OUT)?;
        let is_off = !has_programs(key, policy, sheet)? || has_unknown;
        let heading = text(policy, "name")?.unwrap_or(key.text()?);
        for endpoint in items(policy, "endpoints") {
            let first = sheet.allow.len();
            let blind = Endpoint::read(endpoint, is_off, sheet)?;
            unclaimed.extend(unclaimed_place(endpoint)?.map(|place| (sheet.line(endpoint), place)));
            for (rule, at) in sheet.allow.iter_mut().zip(0..).skip(first) {
                rule.heading = Some(heading.into());
                let port = blind.iter().find(|port| rule.way.has_port(**port));
                blind_ports.extend(port.map(|port| (at, *port)));
            }
        }
    }
    note_openings(&unclaimed, sheet)?;
    // OpenShell inspects a connection if any of its endpoints asks for that.
    sheet.yield_to_inspection(|at, _| blind_ports.get(&at).copied())
}

/// OpenShell lets no REST rule allow a request at another protocol's `path`. A claim does the same, but a WebSocket has
/// none, and a star in that path crosses `/` where a claim's does not.
fn unclaimed_place(endpoint: &Node) -> Result<Option<Scope>, Problem> {
    let is_unclaimed = match text(endpoint, "protocol")?.map(str::to_ascii_lowercase).as_deref() {
        Some("websocket") => true,
        Some("graphql" | "mcp" | "json-rpc") => {
            text(endpoint, "path")?.is_some_and(|path| path.trim_end_matches("/**").contains(['*', '?', '[']))
        }
        _ => false,
    };
    let (hosts, paths) = (glob::hosts_around(text(endpoint, "host")?.unwrap_or("*")), path::denied(endpoint)?);
    Ok((is_unclaimed && paths.is_some()).then_some(Scope { hosts, methods: None, paths }))
}

fn note_openings(places: &[(usize, Scope)], sheet: &mut Sheet) -> Result<(), Problem> {
    let is_rest =
        |rule: &&Rule| !rule.is_off && !rule.way.is_tunnel() && rule.keys.iter().all(|(key, _)| *key == "query");
    let rest: Vec<_> = sheet.allow.iter().filter(is_rest).map(|rule| (rule.line, rule.scope.clone())).collect();
    for (line, place) in places {
        for (other, scope) in &rest {
            if sheet.meet(*line, place, scope)?.may_exist() {
                sheet.note_line(
                    *line,
                    Wider,
                    format!("the rule of line {other} may now allow requests at this `path`"),
                );
                break;
            }
        }
    }
    Ok(())
}

/// Notes that the policy is no longer tied to its programs, and says whether any could use it.
fn has_programs(name: &Node, policy: &Node, sheet: &mut Sheet) -> Result<bool, Problem> {
    let Some(key) = key_of(policy, "binaries") else {
        let is_empty = policy.get("binaries").is_some();
        match is_empty {
            true => sheet.note(name, Skipped, "with empty `binaries` this allows nothing, so it is commented out"),
            false => sheet.note(name, Wider, "this names no `binaries`, and now any program in the sandbox may use it"),
        }
        return Ok(!is_empty);
    };
    let mut programs = Vec::new();
    for program in items(policy, "binaries") {
        match given(program, "path").unwrap_or(program).text()? {
            "/**" | "**" => return Ok(true),
            path => programs.push(format!("{} (line {})", quote(path), sheet.line(program))),
        }
    }
    if programs.len() > MAX_PROGRAMS_NAMED {
        let more = programs.split_off(MAX_PROGRAMS_NAMED).len();
        programs.push(format!("{more} more"));
    }
    let (name, programs) = (quote(name.text()?), programs.join(", "));
    sheet.note(key, Wider, format!("any program in the sandbox may use {name}, not only its `binaries`: {programs}"));
    Ok(true)
}
