//! A list of hosts. It has no specification, so a line that could mean something else, such as `!host`, is an error.

use std::collections::HashSet;

use tollkeep_matchers::{HostPattern, document::Problem};

use super::{
    Change,
    rule::{Rule, Way},
    scope::Scope,
    sheet::Sheet,
};

const HELP: &str = "write HOST, HOST:PORT, *.HOST, .HOST or http://HOST; start a comment with #";

pub(super) fn read(text: &str, sheet: &mut Sheet) -> Result<(), Problem> {
    let mut seen = HashSet::new();
    for (content, line) in text.lines().zip(1..) {
        let content = content.split('#').next().unwrap_or_default().trim();
        let entries = without_list_marks(content).split(',').map(|entry| entry.trim().trim_matches(['"', '\'']));
        for entry in entries.filter(|entry| !entry.is_empty() && seen.insert(entry.to_lowercase())) {
            self::entry(line, entry, sheet)?;
        }
    }
    if seen.is_empty() { Err(sheet.problem(1, "the file lists no host").help(HELP)) } else { Ok(()) }
}

/// A list is often saved as YAML or JSON.
fn without_list_marks(line: &str) -> &str {
    let line = line.strip_prefix("- ").unwrap_or(line);
    match line {
        "---" => "",
        // `[2001:db8::1]` is an address.
        _ if line.starts_with('[') && line.contains(':') && !line.contains(['"', '\'', '.']) => line,
        _ => line.trim_start_matches('[').trim_end_matches(']'),
    }
}

fn entry(line: usize, entry: &str, sheet: &mut Sheet) -> Result<(), Problem> {
    let (scheme, rest) = entry.split_once("://").map_or((None, entry), |(scheme, rest)| (Some(scheme), rest));
    let (host, port) = split_port(rest.strip_suffix('/').unwrap_or(rest));
    let is_legal = |c: char| c.is_alphanumeric() || "*.-_".contains(c);
    let is_name = host.contains(['.', '*']) && host.chars().all(is_legal) && !host.starts_with('-');
    let is_address = host.contains([':', '/']) && host.parse::<HostPattern>().is_ok();
    let way = match scheme.map(str::to_ascii_lowercase).as_deref() {
        _ if !is_name && !is_address && host != "localhost" => None,
        None | Some("https") => Some(Way::with_scheme(scheme.is_some() || port != Some(80), port)),
        Some("http") => Some(Way::with_scheme(false, port)),
        Some(_) => None,
    };
    let way = way.ok_or_else(|| sheet.problem(line, "this line is not a host").help(HELP))?;
    if scheme.is_none() && port.is_some_and(|port| port != 80 && port != 443) {
        sheet.note_line(line, Change::Narrower, "this allows HTTPS; another protocol needs `tunnel: tcp`");
    }
    if host.starts_with("*.") {
        sheet.note_line(line, Change::Narrower, "`*` is one label; write `**` for names of any depth");
    }
    let patterns = match host.strip_prefix('.') {
        Some(domain) => vec![domain.into(), format!("**.{domain}")],
        None => vec![host.to_owned()],
    };
    let hosts = patterns.iter().map(|pattern| sheet.host(line, pattern)).collect::<Option<_>>().unwrap_or_default();
    sheet.allow(Rule::whole(line, Scope::of_hosts(Some(hosts)), way))
}

/// An IPv6 address needs brackets to have a port. What is no port stays in the host, which then does not parse.
pub(super) fn split_port(entry: &str) -> (&str, Option<u16>) {
    let split = entry.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
    let split = split.and_then(|(host, port)| Some((host, port.parse().ok().filter(|port| *port != 0)?)));
    split.map_or((entry, None), |(host, port)| (host, Some(port)))
}
