//! Gives one of the pod's own containers its placeholders and trust files, and takes what could undo a sidecar's fence.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    Mode, Plan, at, flag, items, list_at, name_of,
    parts::{TRUST, TRUST_FOLDER},
    text,
};

/// The JVM takes many options in this one variable, so ours is added to the container's.
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
/// For clients that heed no variable: the bundle of Debian and Alpine, and that of Red Hat.
const SYSTEM_BUNDLES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
/// A runtime gives these unasked. One sends raw frames past the fence, and the other takes the sidecar's user.
pub(super) const DROPPED: [&str; 2] = ["NET_RAW", "SETUID"];

pub(super) fn equip(container: &mut Value, plan: &Plan<'_>, warnings: &mut Vec<String>) {
    set_variables(container, plan, warnings);
    let mounts = list_at(container, &["volumeMounts"]);
    mounts.retain(|mount| name_of(mount) != TRUST);
    mounts.push(json!({"name": TRUST, "mountPath": TRUST_FOLDER, "readOnly": true}));
    if plan.mode == Mode::Sidecar {
        harden(container);
    }
}

/// Not for an ephemeral container, which cannot mount a single file.
pub(super) fn cover_system_roots(container: &mut Value) {
    let mounts = list_at(container, &["volumeMounts"]);
    for bundle in SYSTEM_BUNDLES {
        if !mounts.iter().any(|mount| Path::new(bundle).starts_with(text(mount, "/mountPath"))) {
            mounts.push(json!({"name": TRUST, "mountPath": bundle, "subPath": "bundle.pem", "readOnly": true}));
        }
    }
}

/// Ours go first, so that the container's can refer to them as `$(NAME)`.
fn set_variables(container: &mut Value, plan: &Plan<'_>, warnings: &mut Vec<String>) {
    let owner = name_of(container).to_owned();
    let variables = list_at(container, &["env"]);
    let mut ours = Vec::new();
    for (name, value) in &plan.variables {
        let theirs = variables.iter_mut().rfind(|variable| name_of(variable) == name);
        match theirs {
            Some(theirs) if name == JAVA_OPTIONS && text(theirs, "/value") != value => {
                if theirs.get("valueFrom").is_some() {
                    warnings
                        .push(format!("Add {value} to {name} of container {owner}, or Java will not trust Tollkeep."));
                } else if !text(theirs, "/value").contains(value) {
                    *at(theirs, &["value"]) = json!(format!("{} {value}", text(theirs, "/value")));
                }
                continue;
            }
            Some(theirs) if text(theirs, "/value") != value => {
                warnings.push(format!("Tollkeep has replaced the variable {name} of container {owner}."));
            }
            _ => {}
        }
        variables.retain(|variable| name_of(variable) != name);
        ours.push(json!({"name": name, "value": value}));
    }
    variables.splice(..0, ours);
}

/// What the author asked for outright is left, to be refused with its reason.
fn harden(container: &mut Value) {
    // A program with the set-user-id bit would take the sidecar's user, and root can make one.
    if flag(container, "/securityContext/allowPrivilegeEscalation").is_none() {
        *at(container, &["securityContext", "allowPrivilegeEscalation"]) = json!(false);
    }
    for capability in DROPPED {
        if !drops(container, capability) {
            list_at(container, &["securityContext", "capabilities", "drop"]).push(json!(capability));
        }
    }
}

pub(super) fn drops(container: &Value, capability: &str) -> bool {
    items(container, "/securityContext/capabilities/drop").any(|name| name == capability || name == "ALL")
}
