//! Puts a test in namespaces of its own. When their first process ends, the kernel ends everything the test started.

use std::{
    env,
    ffi::{OsStr, OsString},
    fmt::Display,
    fs, io,
    os::unix::process::CommandExt,
    process::{self, Command, ExitCode},
    thread,
    time::Duration,
};

use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, setns, unshare},
    sys::{
        prctl::set_pdeathsig,
        resource::{Resource, getrlimit, setrlimit},
        signal::Signal,
        wait::{WaitStatus, wait},
    },
    unistd::{getegid, geteuid},
};

use crate::routes;

/// For one whole test. Most take under a second; the rest of this is for a machine that is busy with other work.
const DEADLINE: Duration = Duration::from_secs(120);
const ORDINARY_USER: u32 = 1000;

pub(crate) fn isolate(program: &OsStr, arguments: &[OsString]) -> io::Result<ExitCode> {
    become_user(0, CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID).map_err(barred)?;
    set_pdeathsig(Signal::SIGKILL)?;
    routes::install().map_err(barred)?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files.min(8192), most_files)?;
    let status = Command::new(env::current_exe()?).arg("init").arg(program).args(arguments).status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The first process of the PID namespace: it reaps orphans and keeps the deadline.
pub(crate) fn init(program: &OsStr, arguments: &[OsString]) -> io::Result<ExitCode> {
    if process::id() != 1 {
        return Err(io::Error::other("`init` is started by `isolate` only"));
    }
    set_pdeathsig(Signal::SIGKILL)?;
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>).map_err(barred)?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some("proc"), "/proc", Some("proc"), flags, None::<&str>).map_err(barred)?;
    let test = Command::new(program).args(arguments).spawn()?.id();
    thread::spawn(|| {
        thread::sleep(DEADLINE);
        eprintln!("testbed: the test did not end within {DEADLINE:?}");
        process::exit(1);
    });
    loop {
        let status = wait()?;
        if status.pid().is_some_and(|pid| pid.as_raw().cast_unsigned() == test) {
            return Ok(if matches!(status, WaitStatus::Exited(_, 0)) { ExitCode::SUCCESS } else { ExitCode::FAILURE });
        }
    }
}

pub(crate) fn unprivileged(program: &OsStr, arguments: &[OsString]) -> io::Result<ExitCode> {
    become_user(ORDINARY_USER, CloneFlags::empty()).map_err(barred)?;
    Err(Command::new(program).args(arguments).exec())
}

pub(crate) fn unmapped(program: &OsStr, arguments: &[OsString]) -> io::Result<ExitCode> {
    unshare(CloneFlags::CLONE_NEWUSER).map_err(barred)?;
    Err(Command::new(program).args(arguments).exec())
}

pub(crate) fn vm(program: &OsStr, arguments: &[OsString]) -> io::Result<ExitCode> {
    unshare(CloneFlags::CLONE_NEWNET).map_err(barred)?;
    Err(Command::new(program).args(arguments).exec())
}

fn become_user(id: u32, other_namespaces: CloneFlags) -> io::Result<()> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER | other_namespaces)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{id} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{id} {group} 1"))
}

pub(crate) fn hold() -> io::Result<ExitCode> {
    println!("holding");
    thread::sleep(DEADLINE);
    Ok(ExitCode::SUCCESS)
}

pub(crate) fn join(process: &OsStr, program: &OsStr, arguments: &[OsString]) -> io::Result<ExitCode> {
    setns(fs::File::open(format!("/proc/{}/ns/user", process.display()))?, CloneFlags::CLONE_NEWUSER)?;
    Err(Command::new(program).args(arguments).exec())
}

pub(crate) fn contain() -> io::Result<()> {
    become_user(0, CloneFlags::CLONE_NEWNET).map_err(barred)
}

fn barred(cause: impl Display) -> io::Error {
    io::Error::other(format!(
        "cannot set up the test's namespaces: {cause}.\n\
         The suite needs user namespaces. To allow them:\n  \
         Ubuntu 24.04 and later: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0\n  \
         elsewhere: sudo sysctl user.max_user_namespaces=15000 (and kernel.unprivileged_userns_clone=1 if it exists)\n  \
         in Docker: --security-opt seccomp=unconfined --security-opt apparmor=unconfined \
         --security-opt systempaths=unconfined"
    ))
}
