//! The sandbox that a container's annotations ask for.

use std::{fs, path::Path, process, time::UNIX_EPOCH};

use serde_json::{Value, json};

use super::{CONTAINER, annotation};
use crate::setup::Failure;

pub(super) struct Request {
    /// Its text.
    pub(super) grant: String,
    /// Tells this call from every other, so that the API never takes it for a repeat.
    pub(super) nonce: String,
    name: Option<String>,
    tenant: Option<String>,
    task: Option<String>,
}

impl Request {
    /// A grant is chosen by name and never by path, as annotations may come with an image.
    pub(super) fn read(input: &Value, grants: &Path) -> Result<Self, Failure> {
        let is_name = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        let name = annotation(input, "tollkeep.grant").filter(is_name).ok_or_else(|| {
            format!("the annotation tollkeep.grant must be the NAME of a file NAME.yaml in {}.", grants.display())
        })?;
        let path = grants.join(format!("{name}.yaml"));
        let grant = fs::read_to_string(&path).map_err(|error| {
            format!("cannot read {}: {error}. Put the grant there, or change tollkeep.grant.", path.display())
        })?;
        let nonce = format!("{:x}-{:x}", UNIX_EPOCH.elapsed().unwrap_or_default().as_micros(), process::id());
        let [name, tenant, task] =
            ["tollkeep.name", "tollkeep.tenant", "tollkeep.task"].map(|key| annotation(input, key).map(Into::into));
        Ok(Self { grant, nonce, name, tenant, task })
    }

    /// The body of the call that creates it.
    pub(super) fn body(&self, container: &str, attach: Value, grant: Option<&str>) -> Value {
        let name = self.name.clone().unwrap_or_else(|| format!("oci-{}", self.nonce));
        let labels = json!({CONTAINER: container});
        json!({"name": name, "tenant": self.tenant, "task": self.task, "labels": labels, "attach": attach, "grant": grant})
    }
}
