//! Two bars that only newer kernels offer, on top of the masks.
//!
//! With Landlock ABI 6 the command cannot signal a process outside, though it may share a process group with one. With
//! ABI 9 it cannot connect to a Unix socket that was made outside, however late, unless that is shared.

use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{io, ptr};

use nix::errno::Errno;

use crate::view::HostPath;

const ASK_VERSION: u32 = 1;
const RULE_PATH_BENEATH: u32 = 1;
const SCOPE_SIGNAL: u64 = 1 << 1;
const SCOPE_SIGNAL_ABI: libc::c_long = 6;
/// Moving a file between folders, which any rule on files forbids unless it is granted.
const REFER: u64 = 1 << 13;
const RESOLVE_UNIX: u64 = 1 << 16;
const RESOLVE_UNIX_ABI: libc::c_long = 9;

#[repr(C, packed)]
struct PathBeneath {
    allowed: u64,
    parent: RawFd,
}

pub(super) struct Ruleset(OwnedFd);

impl Ruleset {
    /// `None` if this kernel has neither bar. A rule on files forbids all mounting, so `nested_mounts` forgoes it.
    pub(super) fn new(shared: &[HostPath], nested_mounts: bool) -> io::Result<Option<Ruleset>> {
        // SAFETY: with this flag the call reads no memory.
        let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, ASK_VERSION) };
        if abi < SCOPE_SIGNAL_ABI {
            return Ok(None);
        }
        let sockets = abi >= RESOLVE_UNIX_ABI && !nested_mounts;
        // The accesses handled for files and for the network, then the scopes.
        let handled = [if sockets { REFER | RESOLVE_UNIX } else { 0 }, 0, SCOPE_SIGNAL];
        // SAFETY: the pointer and size are those of a live array with the layout of `landlock_ruleset_attr`.
        let raw =
            unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, handled.as_ptr(), size_of_val(&handled), 0) };
        // SAFETY: the call has just made this descriptor.
        let ruleset = Ruleset(unsafe { OwnedFd::from_raw_fd(Errno::result(raw)? as RawFd) });
        if sockets {
            ruleset.allow(Path::new("/"), REFER)?;
            shared.iter().filter(|path| path.exists()).try_for_each(|path| ruleset.allow(path, RESOLVE_UNIX))?;
        }
        Ok(Some(ruleset))
    }

    pub(super) fn enforce(&self) -> nix::Result<()> {
        // SAFETY: the call takes no pointer.
        Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.0.as_raw_fd(), 0) }).map(drop)
    }

    fn allow(&self, path: &Path, allowed: u64) -> io::Result<()> {
        let parent = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
        let rule = PathBeneath { allowed, parent: parent.as_raw_fd() };
        let ruleset = self.0.as_raw_fd();
        // SAFETY: the pointer is to a live value with the layout of `landlock_path_beneath_attr`.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, ruleset, RULE_PATH_BENEATH, &raw const rule, 0)
        })?;
        Ok(())
    }
}
