//! The gateway's own process: closing it to others, and ending it as its command ended.

use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::OnceLock;

use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use serde::{Deserialize, Serialize};

/// The soft and hard limits that [`protect_process`] changed, as they were before.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Limits {
    descriptors: (libc::rlim_t, libc::rlim_t),
    core: (libc::rlim_t, libc::rlim_t),
}

static ORIGINAL_LIMITS: OnceLock<Limits> = OnceLock::new();

/// Makes this process fit to hold secrets and many connections: it cannot be traced, its memory and environment cannot
/// be read through `/proc`, it leaves no core file, and it may open as many descriptors as its hard limit allows.
/// A fenced command still gets the original limits.
pub fn protect_process() -> io::Result<()> {
    let Limits { descriptors: (_, descriptors), core: (_, core) } = Limits::original()?;
    prctl::set_dumpable(false)?;
    setrlimit(Resource::RLIMIT_CORE, 0, core)?;
    // This fails only when the hard limit is above fs.nr_open, and then the soft limit has to do.
    let _ = setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors);
    Ok(())
}

/// Ends this process as a command ended: with the same exit code, or by the same signal, so that a shell which waits
/// for it reacts as it would to the command.
pub fn exit_like(status: ExitStatus) -> ! {
    let _ = io::stdout().flush();
    let Some(signal) = status.signal() else { std::process::exit(status.code().unwrap_or(1)) };
    let _ = prctl::set_dumpable(false);
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    let _ = SigSet::all().thread_unblock();
    // SAFETY: raise takes no pointer.
    unsafe { libc::raise(signal) };
    // Process 1 of a container survives its own signals.
    std::process::exit(128 + signal)
}

impl Limits {
    pub(crate) fn original() -> io::Result<Limits> {
        let now = Limits { descriptors: getrlimit(Resource::RLIMIT_NOFILE)?, core: getrlimit(Resource::RLIMIT_CORE)? };
        Ok(*ORIGINAL_LIMITS.get_or_init(|| now))
    }

    pub(crate) fn restore(self) -> io::Result<()> {
        // As in `protect_process`: what could not be raised needs no restoring.
        if getrlimit(Resource::RLIMIT_NOFILE)? != self.descriptors {
            setrlimit(Resource::RLIMIT_NOFILE, self.descriptors.0, self.descriptors.1)?;
        }
        Ok(setrlimit(Resource::RLIMIT_CORE, self.core.0, self.core.1)?)
    }
}
