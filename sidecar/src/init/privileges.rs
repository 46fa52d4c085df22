//! Capabilities: init keeps them, and the command can never have one in the sandbox's user namespace.

use std::{fs, io};

use nix::errno::Errno;

use crate::error::Step;

/// `_LINUX_CAPABILITY_VERSION_3`, and the calling thread.
const HEADER: [u32; 2] = [0x2008_0522, 0];
/// Capability sets are 64 bits wide.
const CAPABILITIES: libc::c_ulong = 64;
/// `SECBIT_NOROOT` and its lock: executing a program as uid 0 grants nothing.
const ROOT_IS_ORDINARY: libc::c_ulong = 0b11;

/// Half of each capability set, as `capget` and `capset` lay them out.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Sets {
    effective: u32,
    permitted: u32,
    inheritable: u32,
}

/// Makes every capability ambient, since `execve` would take them from a user who is not root. It does not allocate.
pub(crate) fn keep_capabilities_across_exec() -> nix::Result<()> {
    let mut sets = [Sets::default(); 2];
    exchange(libc::SYS_capget, &mut sets)?;
    sets.iter_mut().for_each(|half| half.inheritable = half.permitted);
    exchange(libc::SYS_capset, &mut sets)?;
    for_each_capability(|number| prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_RAISE as _, number))
}

/// Gives up every capability for good.
pub(super) fn drop_capabilities() -> nix::Result<()> {
    prctl(libc::PR_SET_SECUREBITS, ROOT_IS_ORDINARY, 0)?;
    for_each_capability(|number| prctl(libc::PR_CAPBSET_DROP, number, 0))?;
    exchange(libc::SYS_capset, &mut [Sets::default(); 2])
}

/// Lets nothing in the sandbox make a mount namespace, even inside a user namespace of its own.
///
/// The kernel refuses to rename or remove a mount point only if it is one in the caller's namespace. A process that made
/// its own could let go of every mount there, and then, through a folder that it had opened before, replace the grant or
/// move the state directory. The limit set here belongs to the sandbox's user namespace, and binds those below it.
pub(super) fn bar_mount_namespaces() -> io::Result<()> {
    fs::write("/proc/sys/user/max_mnt_namespaces", "0").step("barring nested mount namespaces")
}

fn for_each_capability(change: impl Fn(libc::c_ulong) -> nix::Result<()>) -> nix::Result<()> {
    for number in 0..CAPABILITIES {
        match change(number) {
            // Past the last one that this kernel knows.
            Err(Errno::EINVAL) if number > 0 => break,
            result => result?,
        }
    }
    Ok(())
}

fn exchange(call: libc::c_long, sets: &mut [Sets; 2]) -> nix::Result<()> {
    let mut header = HEADER;
    // SAFETY: both pointers are to live, writable values with the layout that version 3 of the interface fixes.
    Errno::result(unsafe { libc::syscall(call, header.as_mut_ptr(), sets.as_mut_ptr()) }).map(drop)
}

fn prctl(option: libc::c_int, first: libc::c_ulong, second: libc::c_ulong) -> nix::Result<()> {
    const UNUSED: libc::c_ulong = 0;
    // SAFETY: the options used in this file take no pointer.
    Errno::result(unsafe { libc::prctl(option, first, second, UNUSED, UNUSED) }).map(drop)
}
