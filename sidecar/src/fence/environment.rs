//! The command's environment: the caller's, less what points out of the sandbox, plus the trust variables.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::trust::{self, JAVA_OPTIONS};
use crate::view::{View, service_socket};

/// Set to 1, it lets the command make mount namespaces, at the cost that `init::privileges` explains.
const NESTED_MOUNTS: &str = "TOLLKEEP_NESTED_MOUNTS";

/// Capture is transparent, and the host's proxy is out of reach. Letter case is ignored.
const PROXIES: &[&str] = &[
    "all_proxy",
    "cargo_http_proxy",
    "ftp_proxy",
    "grpc_proxy",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "npm_config_https_proxy",
    "npm_config_proxy",
    "pip_proxy",
];

/// Variables that go with a service's socket, each with the variable that names the socket.
const COMPANIONS: &[(&str, &str)] =
    &[("SSH_AGENT_PID", "SSH_AUTH_SOCK"), ("TMUX_PANE", "TMUX"), ("XAUTHORITY", "DISPLAY")];

pub(super) struct Environment(Vec<(OsString, OsString)>);

impl From<Vec<(OsString, OsString)>> for Environment {
    fn from(variables: Vec<(OsString, OsString)>) -> Self {
        Environment(variables)
    }
}

impl Environment {
    pub(super) fn allows_nested_mounts(&self) -> bool {
        self.get(NESTED_MOUNTS).is_some_and(|value| value == "1")
    }

    pub(super) fn for_command(&self, view: &View) -> Vec<(OsString, OsString)> {
        let trusted = trust::variables(&view.trust_folder);
        let kept = self.0.iter().filter(|(name, _)| {
            let mut replaced = PROXIES.iter().copied().chain(trusted.iter().map(|(name, _)| name.as_str()));
            !replaced.any(|other| name.eq_ignore_ascii_case(other)) && !self.names_hidden_service(name, view)
        });
        let mut variables: Vec<_> = kept.cloned().collect();
        for (name, value) in trusted {
            // The last setting of a property wins, so the user's options go first.
            let value = match self.get(JAVA_OPTIONS).filter(|_| name == JAVA_OPTIONS) {
                Some(theirs) => [theirs, value.as_ref()].join(OsStr::new(" ")),
                None => value.into(),
            };
            variables.push((name.into(), value));
        }
        variables
    }

    fn names_hidden_service(&self, name: &OsStr, view: &View) -> bool {
        let Some(name) = name.to_str() else { return false };
        let name = COMPANIONS.iter().find(|(companion, _)| *companion == name).map_or(name, |(_, leader)| leader);
        let runtime = self.get("XDG_RUNTIME_DIR").map(Path::new);
        self.get(name).and_then(|value| service_socket(name, value, runtime)).is_some_and(|path| !view.shares(&path))
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_os_str())
    }
}
