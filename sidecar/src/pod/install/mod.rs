//! Puts the plugin on a node, and takes it off. Every file changes by a rename, so a runtime never reads half of one.
//!
//! A runtime takes the first file of its folder. If it cannot load that one, containerd sets up no pod, and others go on
//! to the next, so the first that loads is the only one that can be in use. If that is a list, our entry is added to it.
//! A single plugin's file cannot hold a chain, so it is left alone, and gets a list of ours that sorts just ahead of it.

mod chain;

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use self::chain::Chain;
use super::PodFence;
use crate::error::{Step, unless_gone};

/// The versions of CNI that the plugin speaks.
pub const CNI_VERSIONS: [&str; 5] = ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];
const PLUGIN: &str = "tollkeep-cni";
/// Takes the place of a file's extension. A hyphen sorts ahead of a dot.
const OWN_LIST: &str = "-tollkeep.conflist";
/// Configurations are a few kilobytes.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A node's folders, under the paths that the node knows them by.
pub struct Installer {
    /// Holds CNI plugins.
    pub bin_folder: PathBuf,
    /// Holds CNI configurations.
    pub conf_folder: PathBuf,
    /// See [`RUN_FOLDER`](super::RUN_FOLDER).
    pub run_folder: PathBuf,
}

/// How far [`Installer::unchain`] got.
#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    /// No configuration names the plugin.
    Done,
    /// This many pods still have fences, which hold their addresses. The plugin removes itself after the last.
    Deferred(usize),
}

/// A change to one file: what it holds now, and what it should hold.
struct Edit {
    path: PathBuf,
    old: Option<Vec<u8>>,
    new: Option<Vec<u8>>,
}

impl Installer {
    /// Lets the runtime load a new configuration, and finish the calls that it began under the old one.
    pub const RELOAD: std::time::Duration = std::time::Duration::from_secs(2);

    /// Where the plugin goes.
    pub fn plugin(&self) -> PathBuf {
        self.bin_folder.join(PLUGIN)
    }

    /// Copies the plugin from `source`. Call it before [`Self::chain`].
    pub fn copy_plugin(&self, source: &Path) -> io::Result<()> {
        let program = fs::read(source).step(format_args!("reading {}", source.display()))?;
        replace(&self.plugin(), &program, Permissions::from_mode(0o755), || Ok(true))
    }

    /// Makes the configuration that the runtime picks call the plugin, and no other. Returns the files that changed.
    pub fn chain(&self) -> io::Result<Vec<PathBuf>> {
        apply(self.plan(Some(self.entry(false)))?)
    }

    /// Succeeds if the plugin is there, and the runtime will call it.
    pub fn check(&self) -> io::Result<()> {
        fs::metadata(self.plugin()).step(self.plugin().display())?;
        match self.plan(Some(self.entry(false)))?.first() {
            Some(Edit { path, .. }) => Err(io::Error::other(format!("{} is not as it should be", path.display()))),
            None => Ok(()),
        }
    }

    /// Takes the plugin out of every configuration, or has it do so later.
    pub fn unchain(&self) -> io::Result<Removal> {
        match PodFence::all(&self.run_folder)?.len() {
            0 => apply(self.plan(None)?).map(|_| Removal::Done),
            fences => apply(self.plan(Some(self.entry(true)))?).map(|_| Removal::Deferred(fences)),
        }
    }

    /// Deletes the plugin. Call it after [`Removal::Done`].
    pub fn delete_plugin(&self) -> io::Result<()> {
        unless_gone(fs::remove_file(self.plugin())).step(format_args!("deleting {}", self.plugin().display()))
    }

    fn entry(&self, is_leaving: bool) -> Value {
        let capabilities = json!({"io.kubernetes.cri.pod-annotations": true});
        let mut entry = json!({"type": PLUGIN, "capabilities": capabilities, "runDir": self.run_folder});
        if let (true, Some(entry)) = (is_leaving, entry.as_object_mut()) {
            entry.insert("leaving".into(), json!({"binDir": self.bin_folder, "confDir": self.conf_folder}));
        }
        entry
    }

    /// The edit that adds `entry` comes first, so that the runtime is never without it.
    fn plan(&self, mut entry: Option<Value>) -> io::Result<Vec<Edit>> {
        let (own, others): (Vec<_>, Vec<_>) = self.files()?.into_iter().partition(|name| name.ends_with(OWN_LIST));
        let (mut edits, mut kept) = (Vec::new(), None);
        for name in others {
            let (path, is_list) = (self.conf_folder.join(&name), name.ends_with(".conflist"));
            let Some(text) = read(&path)? else { continue };
            let Some(chain) = Chain::parse(&text, is_list) else { continue };
            let wanted = match entry.take() {
                Some(entry) => {
                    chain.check().map_err(io::Error::other).step(path.display())?;
                    chain.clone().with(entry)
                }
                None => chain.clone().without(),
            };
            if wanted != chain && is_list {
                edits.push(Edit { path, old: Some(text), new: Some(wanted.text()) });
            } else if wanted != chain {
                let name = format!("{}{OWN_LIST}", name.rsplit_once('.').unwrap_or_default().0);
                let path = self.conf_folder.join(kept.insert(name));
                let old = read(&path)?;
                if old.as_deref().and_then(|old| Chain::parse(old, true)).as_ref() != Some(&wanted) {
                    edits.push(Edit { path, old, new: Some(wanted.text()) });
                }
            }
        }
        let stale = own.iter().filter(|name| kept.as_ref() != Some(name));
        edits.extend(stale.map(|name| Edit { path: self.conf_folder.join(name), old: None, new: None }));
        if entry.is_some() && edits.is_empty() {
            let text = format!("{} has no configuration yet. Is the primary CNI running?", self.conf_folder.display());
            return Err(io::Error::new(ErrorKind::NotFound, text));
        }
        Ok(edits)
    }

    /// The names that a runtime considers, in its order.
    fn files(&self) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for file in fs::read_dir(&self.conf_folder).step(format_args!("listing {}", self.conf_folder.display()))? {
            let file = file?;
            let name = file.file_name().to_string_lossy().into_owned();
            if [".conf", ".conflist", ".json"].iter().any(|end| name.ends_with(end)) && !file.path().is_dir() {
                names.push(name);
            }
        }
        names.sort();
        Ok(names)
    }
}

fn apply(edits: Vec<Edit>) -> io::Result<Vec<PathBuf>> {
    for Edit { path, old, new } in &edits {
        let permissions = fs::metadata(path).map_or(Permissions::from_mode(0o600), |file| file.permissions());
        match new {
            Some(new) => replace(path, new, permissions, || Ok(read(path)? == *old))?,
            None => unless_gone(fs::remove_file(path)).step(format_args!("deleting {}", path.display()))?,
        }
    }
    Ok(edits.into_iter().map(|edit| edit.path).collect())
}

/// `None` if the file is gone. A link to a file that only the node can see is an error, since the runtime would pick it.
fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut text = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text)) {
        Ok(length) if length as u64 <= MAX_FILE_BYTES => Ok(Some(text)),
        Ok(_) => Err(io::Error::other(format!("{} is over {MAX_FILE_BYTES} bytes", path.display()))),
        Err(error) if error.kind() == ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        Err(error) => Err(error).step(format_args!("reading {}", path.display())),
    }
}

/// `is_current` is asked at the last moment, so that the primary CNI's own rewrite is not lost.
fn replace(
    path: &Path,
    contents: &[u8],
    permissions: Permissions,
    is_current: impl FnOnce() -> io::Result<bool>,
) -> io::Result<()> {
    let write = || {
        let mut file = tempfile::Builder::new().prefix(".tollkeep-").tempfile_in(path.parent().unwrap_or(path))?;
        file.write_all(contents)?;
        file.as_file().set_permissions(permissions)?;
        file.as_file().sync_all()?;
        if !is_current()? {
            return Err(io::Error::new(ErrorKind::Interrupted, "it changed meanwhile"));
        }
        file.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().step(format_args!("writing {}", path.display()))
}
