//! The gateway's own process: closing it to others, and ending it as its command ended.

use std::io;
use std::sync::OnceLock;

#[cfg(target_os = "linux")]
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

/// The soft and hard limits that [`protect_process`] changed, as they were before.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Limits {
    descriptors: (libc::rlim_t, libc::rlim_t),
    core: (libc::rlim_t, libc::rlim_t),
}

/// What macOS allows a process whose hard limit is "unlimited".
const OPEN_MAX: libc::rlim_t = 10_240;

static ORIGINAL_LIMITS: OnceLock<Limits> = OnceLock::new();

/// Makes this process fit to hold secrets and many connections: it cannot be traced, its memory and environment cannot
/// be read through `/proc`, it leaves no core file, and it may open as many descriptors as its hard limit allows.
/// A fenced command still gets the original limits. Outside Linux, only the last two hold.
pub fn protect_process() -> io::Result<()> {
    let Limits { descriptors: (soft, descriptors), core: (_, core) } = Limits::original()?;
    #[cfg(target_os = "linux")]
    prctl::set_dumpable(false)?;
    setrlimit(Resource::RLIMIT_CORE, 0, core)?;
    // The hard limit may be above what the kernel gives a process. If the second try fails too, the soft limit has to do.
    let raise = |soft| setrlimit(Resource::RLIMIT_NOFILE, soft, descriptors);
    let _ = raise(descriptors).or_else(|_| raise(soft.max(OPEN_MAX)));
    Ok(())
}

/// Sets this process's `PATH`, and returns what it was. It fails once a second thread has started.
#[cfg(target_os = "linux")]
pub fn replace_path(path: &std::ffi::OsStr) -> io::Result<Option<std::ffi::OsString>> {
    let threads = std::fs::read_dir("/proc/self/task")
        .map_err(|error| io::Error::new(error.kind(), format!("cannot read /proc/self/task: {error}. Mount /proc.")))?;
    if threads.count() != 1 {
        return Err(io::Error::other(
            "cannot set PATH, since a second thread has started. If LD_PRELOAD names a library, unset it.",
        ));
    }
    let original = std::env::var_os("PATH");
    // SAFETY: this is the only thread, so nothing else reads the environment or starts a thread meanwhile.
    unsafe { std::env::set_var("PATH", path) };
    Ok(original)
}

/// Ends this process as a command ended: with the same exit code, or by the same signal, so that a shell which waits
/// for it reacts as it would to the command.
#[cfg(target_os = "linux")]
pub fn exit_like(status: std::process::ExitStatus) -> ! {
    use std::os::unix::process::ExitStatusExt;

    let Some(signal) = status.signal() else { std::process::exit(status.code().unwrap_or(1)) };
    let _ = prctl::set_dumpable(false);
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
    let _ = nix::sys::signal::SigSet::all().thread_unblock();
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn path_is_not_set_beside_another_thread() {
        let refused = std::thread::spawn(|| super::replace_path("/nowhere".as_ref())).join().unwrap();
        assert!(refused.unwrap_err().to_string().contains("second thread"));
    }
}
