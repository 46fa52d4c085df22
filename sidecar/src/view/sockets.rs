//! Finds the host's live Unix sockets, without connecting to any.
//!
//! The kernel lists the name that each was bound to, which may be relative or since have changed. Not every socket file
//! is taken for live: a masked one cannot be removed, and servers start by removing the one that they last left.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::host::lines;

/// Listing this many entries of a folder takes about 50 ms.
const MAX_ENTRIES: usize = 100_000;
/// The columns of `/proc/net/unix` that come before the name.
const COLUMNS: usize = 7;

/// The paths at which a socket of our network namespace is, or is likely to be.
pub(super) fn live(working_folder: &Path) -> BTreeSet<PathBuf> {
    let table = fs::read("/proc/self/net/unix").unwrap_or_default();
    let names: BTreeSet<_> = lines(&table).skip(1).filter_map(bound_name).collect();
    let mut found: BTreeSet<_> = names.iter().map(|name| working_folder.join(name)).collect();

    // OpenSSH, for one, binds a temporary name, links the real one beside it, and removes the first.
    let moved = found.iter().filter(|path| links_of_socket(path) != Some(1));
    let folders: BTreeSet<_> = moved.filter_map(|path| path.parent()).map(Path::to_owned).collect();
    found.extend(folders.iter().flat_map(|folder| sockets_in(folder)));

    // A name may be relative to a folder that we do not know.
    let unplaced = names.iter().filter(|name| links_of_socket(&working_folder.join(name)).is_none());
    let last_names: BTreeSet<_> = unplaced.map(|name| name.file_name()).collect();
    let is_likely = |path: &PathBuf| last_names.contains(&path.file_name()) || links_of_socket(path) > Some(1);
    found.extend(sockets_in(working_folder).filter(is_likely));
    found
}

/// `None` for a socket with no name, or an abstract one.
fn bound_name(line: &[u8]) -> Option<&Path> {
    let name = (0..COLUMNS).try_fold(line, |rest, _| rest.trim_ascii_start().splitn(2, |&byte| byte == b' ').nth(1))?;
    (*name.first()? != b'@').then(|| Path::new(OsStr::from_bytes(name)))
}

fn links_of_socket(path: &Path) -> Option<u64> {
    path.metadata().ok().filter(|found| found.file_type().is_socket()).map(|found| found.nlink())
}

fn sockets_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().take(MAX_ENTRIES).flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket())).map(|entry| entry.path())
}
