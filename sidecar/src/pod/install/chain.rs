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
            let has_plugins = !file.get("plugins")?.as_array()?.is_empty();
            return (has_plugins && file.get("name")?.is_string()).then_some(Chain(file));
        }
        file.get("type")?.as_str()?;
        Some(Chain(json!({"cniVersion": file.get("cniVersion"), "name": file.get("name"), "plugins": [file]})))
    }

    pub(super) fn text(&self) -> Vec<u8> {
        format!("{:#}\n", self.0).into()
    }

    /// In a chain of another version, the plugin would fail every pod.
    pub(super) fn check_version(&self) -> Result<(), String> {
        match self.0.get("cniVersion").unwrap_or(&Value::Null) {
            Value::String(version) if CNI_VERSIONS.contains(&version.as_str()) => Ok(()),
            other => Err(format!("its cniVersion is {other}. Set one of {}.", CNI_VERSIONS.join(", "))),
        }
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
