//! Keeps a command from writing in another user's state directory, where that user could not read what it left.

use std::{os::unix::fs::MetadataExt, path::Path};

use crate::setup::{Failure, shown};

/// The first file that a gateway writes. Its owner keeps the folder, whoever owns the volume.
pub(crate) const MARKER: &str = "format";
const ROOT: u32 = 0;

/// What a command opens the state directory for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Purpose {
    /// To be its gateway, on whatever volume it was given.
    Serve,
    /// To run a gateway for a while.
    Visit,
    /// To change what a gateway keeps there.
    Change,
    /// To show this file, which is made if it is missing.
    Show(&'static str),
}

impl Purpose {
    pub(crate) fn check(self, folder: &Path) -> Result<(), Failure> {
        let owner_of = |name: &str| folder.join(name).metadata().ok().map(|found| found.uid());
        let Some(user) = self.wronged(nix::unistd::geteuid().as_raw(), owner_of) else { return Ok(()) };
        let remedy = "Run this as that user, with `sudo -u`, or choose another folder with --state-dir";
        Err(format!("cannot write in {}: it belongs to the user {user}. {remedy}.", shown(folder)).into())
    }

    /// The user who keeps the folder, if `caller` must leave it to them.
    fn wronged(self, caller: u32, owner_of: impl Fn(&str) -> Option<u32>) -> Option<u32> {
        let keeper = match self {
            Self::Serve => None,
            Self::Show(file) if owner_of(file).is_some() => None,
            // File modes stop everyone else, and some volumes show one owner for all files.
            Self::Visit => owner_of(MARKER).filter(|_| caller == ROOT),
            // A folder that no gateway has used yet waits for its owner's.
            Self::Change | Self::Show(_) => owner_of(MARKER).or_else(|| owner_of(".").filter(|_| caller == ROOT)),
        };
        keeper.filter(|&keeper| keeper != caller)
    }
}

#[cfg(test)]
mod tests {
    use super::{Purpose::*, *};

    #[test]
    fn only_a_gateway_or_a_reader_gets_into_another_users_folder() {
        // The caller, the owners of the folder and of its files, and who is wronged by each purpose.
        let (free, theirs) = (None, Some(7));
        for (caller, folder, files, expected) in [
            (ROOT, 7, Some(7), [free, theirs, theirs, free, theirs]),
            (ROOT, 7, None, [free, free, theirs, theirs, theirs]),
            (ROOT, 7, Some(ROOT), [free; 5]),
            (7, 7, Some(7), [free; 5]),
            (7, ROOT, Some(7), [free; 5]),
            (7, ROOT, None, [free; 5]),
            (8, 7, Some(7), [free, free, theirs, free, theirs]),
        ] {
            let owner_of = |name: &str| match name {
                "." => Some(folder),
                "missing" => None,
                _ => files,
            };
            let purposes = [Serve, Visit, Change, Show("made"), Show("missing")];
            assert_eq!(purposes.map(|it| it.wronged(caller, owner_of)), expected, "{caller} in {folder}, {files:?}");
        }
    }

    #[test]
    fn the_marker_is_the_gateways_and_a_refusal_names_the_remedy() {
        let folder = tempfile::tempdir().unwrap();
        tollkeep_gateway::StateDir::open(folder.path()).unwrap();
        Change.check(folder.path()).unwrap();
        let marker = folder.path().join(MARKER);
        // Only root can give a file away, and to anyone else `/` is another's.
        if std::os::unix::fs::chown(&marker, Some(54_321), None).is_err() {
            std::fs::remove_file(&marker).unwrap();
            std::os::unix::fs::symlink("/", &marker).unwrap();
        }
        assert!(Change.check(folder.path()).unwrap_err().to_string().contains("sudo -u"));
    }
}
