//! Writes a first grant: [`init`] from a look at a project, and [`import`] from another tool's policy.
//!
//! Neither runs a program, opens a connection or writes a file. It serves the `tollkeep` command, and is not a stable
//! interface.

pub mod import;
pub mod init;

use tollkeep_matchers::{Grant, document::Yaml};

/// What is wrong with `rule` under `allow` or `deny`, in one line, as the gateway's own reader sees it.
fn fault(list: &str, rule: &Yaml) -> Option<String> {
    let report = Grant::parse("rule", format!("{list}: [{rule}]").as_bytes()).err()?.to_string();
    Some(report.lines().next()?.trim_start_matches("error: ").into())
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !tollkeep_matchers::document::looks_like_a_token(name)
}
