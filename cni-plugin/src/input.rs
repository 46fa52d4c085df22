//! What the runtime gives a plugin: a configuration on standard input, and variables.

use std::collections::HashMap;
use std::env;
use std::io::{self, Read};
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use tollkeep_sidecar::pod::{self, CNI_VERSIONS, MODE_ANNOTATION, Namespace, SIDECAR_UID_ANNOTATION};

use crate::failure::{Code, Failure};

/// Kubernetes allows 256 KiB of annotations, which JSON can make six times as long.
const MAX_INPUT_BYTES: u64 = 4 << 20;
/// An id becomes the name of a file.
const MAX_ID_BYTES: usize = 255;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Config {
    pub(crate) name: String,
    #[serde(default = "default_run_dir")]
    pub(crate) run_dir: PathBuf,
    /// Set once Tollkeep has been uninstalled.
    pub(crate) leaving: Option<Leaving>,
    pub(crate) prev_result: Option<Value>,
    runtime_config: Option<RuntimeConfig>,
    /// libcni writes an empty list as `null`.
    #[serde(rename = "cni.dev/valid-attachments")]
    pub(crate) valid_attachments: Option<Vec<Valid>>,
    /// The name under which its first releases send the list.
    #[serde(rename = "cni.dev/attachments")]
    pub(crate) attachments: Option<Vec<Valid>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Leaving {
    pub(crate) bin_dir: PathBuf,
    pub(crate) conf_dir: PathBuf,
}

#[derive(Deserialize)]
struct RuntimeConfig {
    #[serde(rename = "io.kubernetes.cri.pod-annotations")]
    annotations: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
pub(crate) struct Valid {
    #[serde(rename = "containerID")]
    pub(crate) container: String,
}

pub(crate) enum Enrolment {
    Node,
    Sidecar { uid: u32 },
}

/// What a call is about.
pub(crate) struct Attachment {
    pub(crate) container: String,
    pub(crate) link: String,
}

pub(crate) fn read() -> Result<Value, Failure> {
    let mut text = Vec::new();
    if io::stdin().take(MAX_INPUT_BYTES + 1).read_to_end(&mut text)? as u64 > MAX_INPUT_BYTES {
        return Err(Code::Decoding.because(format!("the configuration is over {MAX_INPUT_BYTES} bytes")));
    }
    serde_json::from_slice(&text).map_err(|error| Code::Decoding.because(format!("the input is not JSON: {error}")))
}

impl Config {
    pub(crate) fn parse(input: Value, command: &str, since: &str) -> Result<Config, Failure> {
        let version = input.get("cniVersion").unwrap_or(&Value::Null);
        let fit: Vec<_> = CNI_VERSIONS.into_iter().skip_while(|known| *known != since).collect();
        if !fit.iter().any(|fit| version == fit) {
            return Err(Code::Version.because(format!("cniVersion is {version}; {command} needs {}", fit.join(", "))));
        }
        serde_json::from_value(input)
            .map_err(|error| Code::Configuration.because(format!("bad configuration: {error}")))
    }

    pub(crate) fn enrolment(&self) -> Result<Option<Enrolment>, Failure> {
        let annotation = |name| Some(self.runtime_config.as_ref()?.annotations.as_ref()?.get(name)?.as_str());
        let bad = |name, wanted| Code::Configuration.because(format!("the annotation {name} must be {wanted}"));
        match annotation(MODE_ANNOTATION) {
            None => Ok(None),
            Some("node") => Ok(Some(Enrolment::Node)),
            Some("sidecar") => match annotation(SIDECAR_UID_ANNOTATION).map(str::parse) {
                Some(Ok(uid @ 1..)) => Ok(Some(Enrolment::Sidecar { uid })),
                _ => Err(bad(SIDECAR_UID_ANNOTATION, "the number of a user other than root")),
            },
            Some(_) => Err(bad(MODE_ANNOTATION, "node or sidecar")),
        }
    }
}

impl Attachment {
    pub(crate) fn from_environment() -> Result<Attachment, Failure> {
        let container = variable("CNI_CONTAINERID")?;
        let is_fit = container.starts_with(|first: char| first.is_ascii_alphanumeric())
            && container.chars().all(|next| next.is_ascii_alphanumeric() || "_.-".contains(next))
            && container.len() <= MAX_ID_BYTES;
        if !is_fit {
            return Err(Code::Environment.because(format!(
                "CNI_CONTAINERID must be a letter or digit, then those or _.-, up to {MAX_ID_BYTES} in all"
            )));
        }
        Ok(Attachment { container, link: variable("CNI_IFNAME")? })
    }
}

/// The pod's namespace, and its path.
pub(crate) fn namespace() -> Result<(Namespace, PathBuf), Failure> {
    let path = PathBuf::from(variable("CNI_NETNS")?);
    match Namespace::open(&path) {
        Ok(namespace) => Ok((namespace, path)),
        Err(error) => Err(Code::Namespace.because(format!("CNI_NETNS {path:?}: {error}"))),
    }
}

/// One value of `CNI_ARGS`.
pub(crate) fn argument(name: &str) -> Result<String, Failure> {
    let arguments = variable("CNI_ARGS")?;
    let found = arguments.split(';').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let missing = || Code::Environment.because(format!("CNI_ARGS lacks {name}, which node mode needs of the runtime"));
    found.filter(|value| !value.is_empty()).map(str::to_owned).ok_or_else(missing)
}

pub(crate) fn variable(name: &str) -> Result<String, Failure> {
    let missing = || Code::Environment.because(format!("{name} is not set"));
    env::var(name).ok().filter(|value| !value.is_empty()).ok_or_else(missing)
}

fn default_run_dir() -> PathBuf {
    pod::RUN_FOLDER.into()
}
