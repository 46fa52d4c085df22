//! What the SDKs of AWS and Kubernetes read and run without being told. They do so at first use, when a sandbox has
//! started, so it must not be able to create, replace or edit any of it.

use std::{env, path::PathBuf};

use crate::{Location, Origin, aws, exec, kubernetes};

/// Programs that read AWS's profiles, and so run what those name.
const AWS_PROGRAMS: [&str; 3] = ["aws", "aws-iam-authenticator", "aws-vault"];

/// The paths that sources depend on though no configuration names them. Any of them may be missing.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Ambient {
    /// Folders of settings and credentials, such as `~/.aws`.
    pub stores: Vec<PathBuf>,
    /// Files that may hold credentials.
    pub secrets: Vec<PathBuf>,
    /// Programs, certificates and the folders of `PATH`.
    pub public: Vec<PathBuf>,
    /// Whether an SDK may run a program, which starts in this process's working folder.
    pub runs_program: bool,
    reads_aws: bool,
}

impl Ambient {
    /// For these secrets, and every location that is read. The error says why a sandbox cannot be kept from it.
    pub fn find(origins: &[&Origin], locations: &[Location]) -> Result<Self, String> {
        let runs = |name: &str| {
            locations.iter().any(|location| {
                matches!(location, Location::Exec(helper) if helper.program().is_ok_and(|path| path.ends_with(name)))
            })
        };
        let mut found = Self::default();
        let reads_cluster = runs("kubectl") || locations.iter().any(|it| matches!(it, Location::Kubernetes(_)));
        if reads_cluster && let Ok(api) = kubernetes::api() {
            api.note_ambient(&mut found);
        }
        let needs_sdk =
            |origin: &&Origin| matches!(origin, Origin::Aws(keys) if keys.given.is_none() || keys.role.is_some());
        if found.reads_aws
            || origins.iter().any(needs_sdk)
            || locations.iter().any(aws::is_secrets_manager)
            || AWS_PROGRAMS.into_iter().any(runs)
        {
            aws::note_ambient(&mut found);
        }
        if found.runs_program {
            found.note_search_path()?;
            if let Some(file) = found.secrets.iter().find(|file| file.is_relative()) {
                return Err(format!(
                    "an AWS profile or a kubeconfig names a program, so the gateway leaves the working folder, and \
                     would not find {file:?}. Set HOME, and name that file by an absolute path"
                ));
            }
        }
        Ok(found)
    }

    /// Takes in a command that an SDK runs: each file that a word names, and the interpreter of each script.
    pub fn note_command(&mut self, words: &[String]) {
        self.runs_program = true;
        self.public.extend(words.first().filter(|program| program.contains('/')).map(PathBuf::from));
        let search = exec::search_path();
        for word in words.iter().map(|word| exec::option(word).1) {
            let places = search.iter().map(|folder| folder.join(word)).chain([PathBuf::from(word)]);
            for file in places.filter(|place| place.is_file()) {
                self.reads_aws |= AWS_PROGRAMS.into_iter().any(|name| file.ends_with(name));
                self.public.extend(exec::interpreters(&file, &search));
                self.public.push(file);
            }
        }
    }

    /// An SDK searches the whole of our `PATH`, even for `sh`, so no folder can be left out as it is for a helper.
    fn note_search_path(&mut self) -> Result<(), String> {
        let (Some(path), sound) = (env::var_os("PATH"), exec::search_path()) else { return Ok(()) };
        for folder in env::split_paths(&path) {
            if folder.is_relative() || (folder.is_dir() && !sound.contains(&folder)) {
                return Err(format!(
                    "an AWS profile or a kubeconfig names a program, which runs outside the sandbox, and PATH has \
                     \"{}\", which is relative or in the working folder. Take it out of PATH, and set it inside: \
                     -- env PATH=... CMD",
                    folder.to_string_lossy().escape_debug()
                ));
            }
            self.public.push(folder);
        }
        Ok(())
    }
}
