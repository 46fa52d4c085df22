//! Gives the sandbox pseudo-terminals of its own. Of the host's, it sees only the one that it was started on.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};
use nix::unistd::ttyname;

use super::calls::{Handle, allow_devices, bind};

/// The highest terminal number that is worth counting up to. The kernel allows 4096 terminals by default.
const MAX_TERMINAL_NUMBER: usize = 512;

/// The terminal on the standard descriptors, and its name on the host.
pub(super) struct Terminal {
    name: PathBuf,
    device: Handle,
}

impl Terminal {
    /// Call it while the host's `/dev` is still in view.
    pub(super) fn find() -> Option<Terminal> {
        let (input, output, errors) = (io::stdin(), io::stdout(), io::stderr());
        let name = [input.as_fd(), output.as_fd(), errors.as_fd()].into_iter().find_map(|fd| ttyname(fd).ok())?;
        Some(Terminal { device: Handle::open(&name).ok()?, name })
    }
}

/// Mounts `/dev/pts`. The terminal keeps its name for as long as the returned file is open.
pub(super) fn mount_own(terminal: Option<Terminal>) -> io::Result<Option<File>> {
    fs::create_dir_all("/dev/pts")?;
    let options = Some("newinstance,ptmxmode=0666,mode=0600");
    mount(Some("devpts"), "/dev/pts", Some("devpts"), MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC, options)?;
    let Some(Terminal { name, device }) = terminal else { return Ok(None) };

    let held = reserve(&name);
    // Under any other name in /dev, `ttyname` still finds it by searching.
    let name = if held.is_some() { name } else { PathBuf::from("/dev/console") };
    if !name.exists() {
        fs::write(&name, "")?;
    }
    bind(&device.path(), &name)?;
    allow_devices(&name)?;
    Ok(held)
}

/// Makes `/dev/pts/N` exist. The only way is to open terminals until the kernel hands out that number.
fn reserve(name: &Path) -> Option<File> {
    let number: usize = name.strip_prefix("/dev/pts").ok()?.to_str()?.parse().ok()?;
    if number > MAX_TERMINAL_NUMBER {
        return None;
    }
    let open = |_| File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/pts/ptmx");
    (0..=number).map(open).collect::<io::Result<Vec<_>>>().ok()?.pop()
}
