//! What grants depend on, of a pod and of the agent-sandbox Sandbox that owns it. Only metadata is ever fetched.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use crate::{MODE_ANNOTATION, inject::Mode};

pub(crate) const SANDBOX_GROUP: &str = "agents.x-k8s.io";
const EXTENSIONS_GROUP: &str = "extensions.agents.x-k8s.io";
/// On a pooled Sandbox and its pod.
const WARM_LABEL: &str = "agents.x-k8s.io/warm-pool-sandbox";

pub(crate) type Labels = BTreeMap<String, String>;

/// A pod.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodId {
    /// Its tenant.
    pub namespace: String,
    /// For people. It may be used again.
    pub name: String,
    /// Its identity.
    pub uid: String,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Pod {
    pub(crate) namespace: String,
    pub(crate) uid: String,
    pub(crate) labels: Labels,
    pub(crate) is_enrolled: bool,
    pub(crate) has_sidecar: bool,
    pub(crate) owner: Owner,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Owner {
    Sandbox {
        name: String,
        uid: String,
    },
    /// Early releases pool bare pods.
    WarmPool,
    Other,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Sandbox {
    pub(crate) labels: Labels,
    pub(crate) claim: Option<String>,
    pub(crate) is_warm: bool,
}

impl Pod {
    pub(crate) fn read(meta: ObjectMeta) -> Self {
        let owner = match controller(&meta, SANDBOX_GROUP, "Sandbox") {
            Some(owner) => Owner::Sandbox { name: owner.name.clone(), uid: owner.uid.clone() },
            None if is_pooled(&meta) => Owner::WarmPool,
            None => Owner::Other,
        };
        let mode = meta.annotations.as_ref().and_then(|annotations| annotations.get(MODE_ANNOTATION));
        let (is_enrolled, has_sidecar) = (mode.is_some(), mode.is_some_and(|mode| mode == Mode::Sidecar.as_str()));
        let (namespace, uid) = (meta.namespace.unwrap_or_default(), meta.uid.unwrap_or_default());
        Self { namespace, uid, labels: meta.labels.unwrap_or_default(), is_enrolled, has_sidecar, owner }
    }
}

impl Sandbox {
    pub(crate) fn read(meta: ObjectMeta) -> Self {
        let claim = controller(&meta, EXTENSIONS_GROUP, "SandboxClaim").map(|claim| claim.name.clone());
        Self { is_warm: claim.is_none() && is_pooled(&meta), claim, labels: meta.labels.unwrap_or_default() }
    }
}

/// The label alone is left when a pool is deleted without its members.
fn is_pooled(meta: &ObjectMeta) -> bool {
    controller(meta, EXTENSIONS_GROUP, "SandboxWarmPool").is_some()
        || meta.labels.as_ref().is_some_and(|labels| labels.contains_key(WARM_LABEL))
}

/// The object's controller, if it is of this kind.
fn controller<'a>(meta: &'a ObjectMeta, group: &str, kind: &str) -> Option<&'a OwnerReference> {
    let owner = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
    (owner.api_version.split_once('/')?.0 == group && owner.kind == kind).then_some(owner)
}
