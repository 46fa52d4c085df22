//! Fits the git settings of a sandbox in with the caller's own, as both are numbered `GIT_CONFIG_*` variables.

use std::{collections::BTreeMap, env, ffi::OsString};

const COUNT: &str = "GIT_CONFIG_COUNT";
const PREFIXES: [&str; 2] = ["GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"];

/// Renumbers the settings in `variables` to follow those in our own environment.
pub(crate) fn number_after_ours(variables: &mut BTreeMap<String, String>) {
    number_after(own_count(), variables);
}

/// Renumbers the settings in `variables` to follow those in a container's environment.
pub(crate) fn number_after_those_in(theirs: &BTreeMap<String, String>, variables: &mut BTreeMap<String, String>) {
    number_after(count(|name| theirs.get(name).map(Into::into)), variables);
}

fn number_after(own: usize, variables: &mut BTreeMap<String, String>) {
    let Some(added) = variables.get(COUNT).and_then(|count| count.parse::<usize>().ok()) else { return };
    for (index, prefix) in (0..added).rev().flat_map(|index| PREFIXES.map(|prefix| (index, prefix))) {
        if let Some(text) = variables.remove(&format!("{prefix}{index}")) {
            variables.insert(format!("{prefix}{}", own + index), text);
        }
    }
    variables.insert(COUNT.into(), (own + added).to_string());
}

/// git refuses to start if a setting is missing, so one that was withheld gives way to one that does nothing.
pub(crate) fn fill_gaps(variables: &mut Vec<(OsString, OsString)>) {
    for index in 0..own_count() {
        let names = PREFIXES.map(|prefix| OsString::from(format!("{prefix}{index}")));
        if variables.iter().filter(|(name, _)| names.contains(name)).count() < names.len() {
            variables.retain(|(name, _)| !names.contains(name));
            variables.extend(names.into_iter().zip(["tollkeep.withheld".into(), "true".into()]));
        }
    }
}

fn own_count() -> usize {
    count(|name| env::var_os(name))
}

/// How many whole settings an environment has.
fn count(variable: impl Fn(&str) -> Option<OsString>) -> usize {
    let stated = variable(COUNT).and_then(|count| count.to_str()?.trim().parse().ok()).unwrap_or(0);
    let is_whole = |index: &usize| PREFIXES.iter().all(|prefix| variable(&format!("{prefix}{index}")).is_some());
    (0..stated).take_while(is_whole).count()
}
