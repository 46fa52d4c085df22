//! What `init` may look at.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use tollkeep_matchers::document::{MAX_BYTES, text_of};

/// A value under this length turns up in a URL by chance.
const MIN_KEY_BYTES: usize = 8;
const KEY_WORDS: [&str; 4] = ["TOKEN", "KEY", "SECRET", "PASS"];

/// The working folder and the environment.
pub struct Surroundings {
    folder: PathBuf,
    variables: BTreeMap<String, String>,
}

impl Surroundings {
    /// Those of this process. A variable that is empty counts as unset.
    pub fn of_process() -> io::Result<Self> {
        let variables = env::vars_os().filter(|(_, value)| !value.is_empty());
        let variables = variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Ok(Self { folder: env::current_dir()?, variables: variables.collect() })
    }

    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub(super) fn variable_names(&self) -> impl Iterator<Item = &str> {
        self.variables.keys().map(String::as_str)
    }

    pub(super) fn first_set<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        names.iter().copied().find(|name| self.variables.contains_key(*name))
    }

    /// Whether `text` holds the value of a variable that is named like a credential.
    pub(super) fn holds_a_key(&self, text: &str) -> bool {
        let mut keys = self.variables.iter().filter(|(name, _)| KEY_WORDS.iter().any(|word| name.contains(word)));
        keys.any(|(_, value)| value.len() >= MIN_KEY_BYTES && text.contains(value))
    }

    pub(super) fn in_home(&self, path: &str) -> Option<PathBuf> {
        self.variable("HOME").map(|home| Path::new(home).join(path))
    }

    /// The path in that variable, or else this one in the home folder.
    pub(super) fn place(&self, variable: &str, in_home: &str) -> Option<PathBuf> {
        self.variable(variable).map(|path| self.folder.join(path)).or_else(|| self.in_home(in_home))
    }

    pub(super) fn in_config(&self, path: &str) -> Option<PathBuf> {
        Some(self.place("XDG_CONFIG_HOME", ".config")?.join(path))
    }

    /// With `~` for the home folder, so that the grant serves other users too.
    pub(super) fn spell(&self, path: &Path) -> String {
        let in_home = self.variable("HOME").and_then(|home| path.strip_prefix(home).ok());
        in_home.map_or_else(|| path.display().to_string(), |rest| format!("~/{}", rest.display()))
    }

    pub(super) fn has_program(&self, name: &str) -> bool {
        let mut folders = env::split_paths(self.variable("PATH").unwrap_or_default());
        folders.any(|folder| folder.is_absolute() && !folder.starts_with(&self.folder) && folder.join(name).is_file())
    }

    pub(super) fn checkout(&self) -> Option<&Path> {
        self.folder.ancestors().find(|folder| folder.join(".git").exists())
    }

    /// The files of these names that there are, from the working folder up to the top of its checkout.
    pub(super) fn project_files(&self, names: &[&'static str]) -> Vec<(&'static str, String)> {
        let top = self.checkout().unwrap_or(&self.folder);
        let folders = self.folder.ancestors().take_while(|folder| folder.starts_with(top));
        folders.flat_map(|folder| names.iter().filter_map(|name| Some((*name, read(&folder.join(name))?)))).collect()
    }
}

/// The first 16 MiB of a regular file, so that a link to a pipe or a device holds nothing up.
pub(super) fn read(path: &Path) -> Option<String> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let mut bytes = Vec::new();
    fs::File::open(path).ok()?.take(MAX_BYTES as u64).read_to_end(&mut bytes).ok()?;
    Some(text_of("", &bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()))
}
