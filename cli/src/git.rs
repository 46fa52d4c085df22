//! Fits the git settings of a sandbox in with the caller's own, as both are numbered `GIT_CONFIG_*` variables.

use std::{collections::BTreeMap, env, ffi::OsString};

const COUNT: &str = "GIT_CONFIG_COUNT";
const PREFIXES: [&str; 2] = ["GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"];

/// Renumbers the settings in `variables` to follow those in our own environment.
pub(crate) fn number_after_ours(variables: &mut BTreeMap<String, String>) {
    let Some(added) = variables.get(COUNT).and_then(|count| count.parse::<usize>().ok()) else { return };
    let own = own_count();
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

/// How many whole settings our own environment has.
fn own_count() -> usize {
    let stated = env::var(COUNT).ok().and_then(|count| count.trim().parse().ok()).unwrap_or(0);
    let is_whole = |index: &usize| PREFIXES.iter().all(|prefix| env::var_os(format!("{prefix}{index}")).is_some());
    (0..stated).take_while(is_whole).count()
}
