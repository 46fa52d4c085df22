//! Adds a sandbox's placeholders and trust files to a container's OCI configuration.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};

use crate::setup::Failure;

/// Where the files are in the container.
const INSIDE: &str = "/.tollkeep";
/// Its value is a list, to which ours is added.
const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

/// `environment` is the admin API's.
pub(super) fn furnish(config: &mut Value, environment: &Value) -> Result<(), Failure> {
    let mut variables: BTreeMap<String, String> =
        serde_json::from_value(environment.get("variables").cloned().unwrap_or_default())?;
    let trust = variables.get("SSL_CERT_FILE").and_then(|bundle| Path::new(bundle).parent()?.to_str());
    let mut folders = vec![(trust.ok_or("the gateway names no trust files")?.to_owned(), format!("{INSIDE}/trust"))];
    for secret in environment.get("logins").and_then(Value::as_object).into_iter().flat_map(|logins| logins.keys()) {
        let end = format!("/{secret}.login");
        let folder = variables.values().find(|value| value.ends_with(&end));
        folders.extend(folder.map(|folder| (folder.clone(), format!("{INSIDE}{end}"))));
    }

    let mounts = list(Some(config), "mounts")?;
    for (outside, inside) in &folders {
        variables.values_mut().for_each(|value| *value = value.replace(outside, inside));
        let options = ["bind", "ro", "nosuid", "nodev", "noexec"];
        mounts.push(json!({"type": "bind", "source": outside, "destination": inside, "options": options}));
    }

    let env = list(config.get_mut("process"), "env")?;
    let pair = |entry: &Value| entry.as_str()?.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    let own: BTreeMap<_, _> = env.iter().filter_map(pair).collect();
    if let (Some(theirs), Some(ours)) = (own.get(JAVA_OPTIONS), variables.get_mut(JAVA_OPTIONS)) {
        *ours = format!("{theirs} {ours}");
    }
    crate::git::number_after_those_in(&own, &mut variables);
    env.retain(|entry| pair(entry).is_none_or(|(name, _)| !variables.contains_key(&name)));
    env.extend(variables.iter().map(|(name, value)| format!("{name}={value}").into()));
    Ok(())
}

fn list<'a>(parent: Option<&'a mut Value>, key: &str) -> Result<&'a mut Vec<Value>, Failure> {
    let list = parent.and_then(Value::as_object_mut).map(|parent| parent.entry(key).or_insert(json!([])));
    Ok(list.and_then(Value::as_array_mut).ok_or_else(|| format!("the container's `{key}` is not a list"))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_containers_own_settings_are_kept_where_they_can_be() {
        let own = [
            "A=1",
            "TOKEN=stale",
            "JAVA_TOOL_OPTIONS=-Xmx1g",
            "GIT_CONFIG_COUNT=1",
            "GIT_CONFIG_KEY_0=k",
            "GIT_CONFIG_VALUE_0=v",
        ];
        let mut config = json!({"process": {"env": own}});
        let variables = json!({
            "SSL_CERT_FILE": "/state/trust/bundle.pem", "JAVA_TOOL_OPTIONS": "-Dstore=/state/trust/store.p12",
            "TOKEN": "placeholder", "APP_HOME": "/state/sandboxes/1/app.login",
            "GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "ours", "GIT_CONFIG_VALUE_0": "too",
        });
        furnish(&mut config, &json!({"variables": variables, "logins": {"app": "{}"}})).unwrap();
        let env = [
            "A=1",
            "GIT_CONFIG_KEY_0=k",
            "GIT_CONFIG_VALUE_0=v",
            "APP_HOME=/.tollkeep/app.login",
            "GIT_CONFIG_COUNT=2",
            "GIT_CONFIG_KEY_1=ours",
            "GIT_CONFIG_VALUE_1=too",
            "JAVA_TOOL_OPTIONS=-Xmx1g -Dstore=/.tollkeep/trust/store.p12",
            "SSL_CERT_FILE=/.tollkeep/trust/bundle.pem",
            "TOKEN=placeholder",
        ];
        assert_eq!(config["process"]["env"], json!(env));
        let sources: Vec<_> = config["mounts"].as_array().unwrap().iter().map(|mount| &mount["source"]).collect();
        assert_eq!(sources, ["/state/trust", "/state/sandboxes/1/app.login"]);
    }
}
