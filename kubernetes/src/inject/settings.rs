//! How the operator wants pods injected. The chart writes this.

use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) image: String,
    pub(crate) image_pull_policy: String,
    pub(crate) image_pull_secrets: Vec<Value>,
    /// The first is the default.
    pub(crate) modes: Vec<Mode>,
    pub(crate) capture: Capture,
    pub(crate) init_resources: Value,
    pub(crate) sidecar_resources: Value,
    /// Where a sidecar answers scrapes from outside its pod.
    #[serde(default)]
    pub(crate) sidecar_metrics_port: Option<u16>,
    /// The sidecar's `TOLLKEEP_LOG_` variables.
    #[serde(default)]
    pub(crate) logging: Vec<Value>,
    /// Runtime classes whose pods have a kernel of their own.
    pub(crate) isolated_runtime_classes: Vec<String>,
    /// Runtime classes whose pods use the node's network stack, as the default one must.
    pub(crate) sidecar_runtime_classes: Vec<String>,
}

/// Where a pod's gateway runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    Node,
    Sidecar,
}

/// What sends a pod's traffic to its sidecar.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Capture {
    Cni,
    Init,
}

impl Mode {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Sidecar => "sidecar",
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        [Self::Node, Self::Sidecar].into_iter().find(|mode| mode.as_str() == text)
    }
}
