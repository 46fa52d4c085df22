//! Our entry in a CNI configuration, as JSON.

use serde_json::{Value, json};

use super::{CNI_VERSIONS, PLUGIN};

/// A network as a list of plugins.
#[derive(Clone, PartialEq)]
pub(super) struct Chain(Value);

impl Chain {
    /// `None` if a runtime would not load this file. One that is not a list holds a single plugin.
    pub(super) fn parse(text: &[u8], is_list: bool) -> Option<Chain> {
        let file: Value = serde_json::from_slice(text).ok()?;
        if is_list {
            // Without the key, libcni takes the plugins from a folder with the network's name.
            let has_plugins = file.get("plugins").is_none_or(|list| list.as_array().is_some_and(|all| !all.is_empty()));
            return (has_plugins && file.get("name")?.is_string()).then_some(Chain(file));
        }
        file.get("type")?.as_str()?;
        Some(Chain(json!({"cniVersion": file.get("cniVersion"), "name": file.get("name"), "plugins": [file]})))
    }

    pub(super) fn text(&self) -> Vec<u8> {
        format!("{:#}\n", self.0).into()
    }

    /// Whether the plugin can join it. Ahead of the primary, or in a chain of another version, it would fail every pod.
    pub(super) fn check(&self) -> Result<(), String> {
        if self.0.get("plugins").is_none() {
            return Err("it has no `plugins`, so ours would run ahead of those in its folder. List them in it.".into());
        }
        match self.version() {
            Value::String(version) if CNI_VERSIONS.contains(&version.as_str()) => Ok(()),
            other => Err(format!("its cniVersion is {other}. Set one of {}.", CNI_VERSIONS.join(", "))),
        }
    }

    /// As libcni picks it: the highest of `cniVersions` and `cniVersion` that is no later than its own, which is our last.
    fn version(&self) -> &Value {
        let single = self.0.get("cniVersion").unwrap_or(&Value::Null);
        let listed = self.0.get("cniVersions").and_then(Value::as_array).into_iter().flatten();
        let latest = CNI_VERSIONS.last().copied().and_then(numbers);
        let rank = |version: &Value| version.as_str().and_then(numbers);
        let known = listed.chain([single]).filter(|&version| rank(version).is_some() && rank(version) <= latest);
        known.max_by_key(|&version| rank(version)).unwrap_or(single)
    }

    /// Adds `entry` at the end. An earlier one is replaced where it stands, since other installers want to be last too.
    pub(super) fn with(mut self, entry: Value) -> Chain {
        if let Some(Value::Array(plugins)) = self.0.get_mut("plugins") {
            let place = plugins.iter().position(is_ours).unwrap_or(plugins.len());
            plugins.retain(|plugin| !is_ours(plugin));
            plugins.insert(place, entry);
        }
        self
    }

    pub(super) fn without(mut self) -> Chain {
        if let Some(Value::Array(plugins)) = self.0.get_mut("plugins") {
            plugins.retain(|plugin| !is_ours(plugin));
        }
        self
    }
}

fn is_ours(plugin: &Value) -> bool {
    plugin.get("type").is_some_and(|kind| kind == PLUGIN)
}

fn numbers(version: &str) -> Option<Vec<u32>> {
    version.split('.').map(|part| part.parse::<u32>().ok()).collect()
}
