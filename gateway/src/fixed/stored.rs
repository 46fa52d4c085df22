//! What the state directory remembers of a fixed sandbox, in `sandboxes/NAME.json`.

use std::{collections::BTreeMap, fs, io, net::SocketAddr, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    Error, LoginCopy, StateDir,
    broker::Placeholders,
    state::{UPGRADE, write_atomically},
};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize, Default)]
pub(super) struct Stored {
    version: u32,
    /// How often the sandbox has been attached. With the revision, it tells one grant from another in the log.
    pub(super) generation: u64,
    pub(super) placeholders: Placeholders,
    /// Where its proxy listens, or last did.
    pub(super) proxy: Option<SocketAddr>,
    pub(super) password: Option<String>,
    /// The variables that hold placeholders or name trust files.
    pub(super) variables: BTreeMap<String, String>,
    /// Each with its folder.
    #[serde(skip)]
    logins: Vec<(PathBuf, LoginCopy)>,
}

impl Stored {
    pub(super) fn read(state: &StateDir, name: &str) -> Result<Option<Self>, Error> {
        let path = path(state, name)?;
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(Error::file("read", &path))?,
        };
        match serde_json::from_slice::<Self>(&text) {
            Ok(stored) if stored.version == VERSION => Ok(Some(stored)),
            Ok(_) => Err(Error::State { path, cause: "its version is unknown".into(), remedy: UPGRADE }),
            Err(error) => {
                let remedy = "Restore it, or remove it to give the sandbox new placeholders";
                Err(Error::State { path, cause: error.to_string(), remedy })
            }
        }
    }

    /// Gives each copy a folder of its own, which its variable names.
    pub(super) fn add_logins(&mut self, state: &StateDir, name: &str, copies: Vec<LoginCopy>) -> Result<(), Error> {
        for copy in copies {
            let folder = state.folder(&format!("sandboxes/{name}.files/{}.login", copy.secret))?;
            self.variables.extend(copy.env.clone().map(|variable| (variable, folder.display().to_string())));
            self.logins.push((folder, copy));
        }
        Ok(())
    }

    pub(super) fn write(&mut self, state: &StateDir, name: &str) -> Result<(), Error> {
        self.version = VERSION;
        self.logins.iter().try_for_each(|(folder, copy)| copy.write_into(folder))?;
        let path = path(state, name)?;
        let text = serde_json::to_vec_pretty(self).map_err(io::Error::other).map_err(Error::file("write", &path))?;
        write_atomically(&path, &text)
    }

    pub(super) fn remove(state: &StateDir, name: &str) -> Result<(), Error> {
        let path = path(state, name)?;
        // Most sandboxes have no such folder.
        fs::remove_dir_all(path.with_extension("files")).ok();
        fs::remove_file(&path).map_err(Error::file("remove", &path))
    }

    /// Everything that the sandbox needs in its environment.
    pub(super) fn environment(self) -> BTreeMap<String, String> {
        let mut variables = self.variables;
        if let Some(mut proxy) = self.proxy {
            if proxy.ip().is_unspecified() {
                proxy.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
            }
            let login = self.password.map(|password| format!("sandbox:{password}@")).unwrap_or_default();
            let url = format!("http://{login}{proxy}");
            for (name, value) in [("HTTP_PROXY", &*url), ("HTTPS_PROXY", &url), ("NO_PROXY", "localhost,127.0.0.1,::1")]
            {
                variables.extend([(name.into(), value.into()), (name.to_lowercase(), value.into())]);
            }
            variables.insert("NODE_USE_ENV_PROXY".into(), "1".into());
        }
        variables
    }
}

fn path(state: &StateDir, name: &str) -> Result<PathBuf, Error> {
    if name.contains(['/', '\0']) {
        return Err(Error::UnknownSandbox(name.into()));
    }
    Ok(state.folder("sandboxes")?.join(format!("{name}.json")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::open(folder.path()).unwrap();
        let text = r#"{"version": 1, "generation": 3, "placeholders": {"github": "ghp_tollkeep0"},
            "proxy": "0.0.0.0:3128", "variables": {"GH_TOKEN": "ghp_tollkeep0"}}"#;
        fs::write(path(&state, "ci").unwrap(), text).unwrap();
        let stored = Stored::read(&state, "ci").unwrap().unwrap();
        assert_eq!((stored.generation, &*stored.placeholders["github"]), (3, "ghp_tollkeep0"));
        let environment = stored.environment();
        assert_eq!([&environment["GH_TOKEN"], &environment["https_proxy"]], ["ghp_tollkeep0", "http://127.0.0.1:3128"]);
    }
}
