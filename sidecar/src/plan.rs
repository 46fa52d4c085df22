//! What a caller asks of a fence.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::Trust;

/// A command, and what it may see.
pub struct Plan {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The whole environment, with no secret left in it. The fence adds trust variables, and drops those that name a
    /// proxy or a hidden service.
    pub env: Vec<(OsString, OsString)>,
    /// What the command's clients should trust.
    pub trust: Trust,
    /// Always hidden.
    pub state_dir: PathBuf,
    /// Unreadable inside, even after the host replaces them. Where that cannot be had, there is a warning.
    pub secret_files: Vec<PathBuf>,
    /// What stands in for some of `secret_files`. The command may rewrite or replace these, and the host sees none of it.
    pub copies: Vec<(PathBuf, Vec<u8>)>,
    /// Files that can be neither opened nor renamed away, and that the host never replaces.
    pub masked: Vec<PathBuf>,
    /// Files that cannot be changed, replaced or renamed away.
    pub read_only: Vec<PathBuf>,
    /// Folders from which the gateway takes settings and credentials during the run. They are hidden whatever is shared,
    /// and made first if they are missing and their path is absolute.
    pub stores: Vec<PathBuf>,
    /// What the gateway reads or runs during the run. The fence is refused if the command could create one.
    pub awaited: Vec<PathBuf>,
    /// Hidden, beside what is hidden by default.
    pub hide: Vec<PathBuf>,
    /// Visible, though they would be hidden.
    pub share: Vec<PathBuf>,
    /// Loopback ports at which the gateway listens inside the sandbox.
    pub host_ports: Vec<u16>,
}
