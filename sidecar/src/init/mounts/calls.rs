//! The few mount operations that a view is made of.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::NixPath;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};

pub(super) const NONE: Option<&str> = None;

/// A place in the file system that stays within reach after it is covered. A symbolic link is not followed.
pub(super) struct Handle(File);

impl Handle {
    pub(super) fn open(path: &Path) -> io::Result<Handle> {
        File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path).map(Handle)
    }

    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        self.0.metadata()
    }

    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}

/// Mounts `source` on `target` itself, even if that is a symbolic link.
pub(super) fn bind(source: &Path, target: &Path) -> io::Result<()> {
    Ok(mount(Some(source), &Handle::open(target)?.path(), NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

pub(super) fn mount_tmpfs(path: &Path, mode: u32) -> io::Result<()> {
    let options = format!("mode={mode:o}");
    Ok(mount(Some("tollkeep"), path, Some("tmpfs"), MsFlags::MS_NOSUID | MsFlags::MS_NODEV, Some(options.as_str()))?)
}

pub(super) fn set_read_only(path: &Path, flags: libc::c_int) -> io::Result<()> {
    change_attributes(path, flags, libc::MOUNT_ATTR_RDONLY, 0)
}

/// Lets no device be opened on any mount that is there now, or on one that is later bound from those.
pub(super) fn bar_devices() -> io::Result<()> {
    change_attributes(Path::new("/"), libc::AT_RECURSIVE, libc::MOUNT_ATTR_NODEV, 0)
}

/// Undoes [`bar_devices`] for the mount at `path` and those below it. What the host itself has barred stays so.
pub(super) fn allow_devices(path: &Path) -> io::Result<()> {
    for flags in [libc::AT_RECURSIVE, 0] {
        match change_attributes(path, flags, 0, libc::MOUNT_ATTR_NODEV) {
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => {}
            outcome => return outcome,
        }
    }
    Ok(())
}

fn change_attributes(path: &Path, flags: libc::c_int, set: u64, clear: u64) -> io::Result<()> {
    // `mount_attr`: the flags to set, those to clear, the propagation and a user namespace.
    let change: [u64; 4] = [set, clear, 0, 0];
    let flags = flags | libc::AT_SYMLINK_NOFOLLOW;
    // SAFETY: the path ends with NUL, and the pointer and size are those of a live array.
    let result = path.with_nix_path(|path| unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            change.as_ptr(),
            size_of_val(&change),
        )
    })?;
    Ok(Errno::result(result).map(drop)?)
}
