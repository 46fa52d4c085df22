//! Makes the gateway stand in for its command: signals go in, stops and the exit status come out.
//!
//! The command gets a process group of its own, and the terminal with it, unless the gateway shares a terminal's job
//! with other processes (a script, a pipeline). Those must keep the terminal and hear Ctrl-C too, so then the command
//! joins their group. Init always stays in the gateway's group, which is how it knows who else got a signal.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, killpg, raise, sigaction};
use nix::unistd::{getpgrp, getpid, tcgetpgrp, tcsetpgrp};

use super::spawn::Init;
use crate::channel::{Order, Report, retry};
use crate::init::RELAYED;

/// Where the handler writes each signal's number. It is never closed.
static CAUGHT: AtomicI32 = AtomicI32::new(-1);

pub(super) fn run(mut init: Init) -> io::Result<ExitStatus> {
    let terminal = Terminal(File::open("/dev/tty").ok());
    let alone = getpgrp() == getpid() && io::stdin().is_terminal() && io::stdout().is_terminal();
    let own_group = terminal.0.is_none() || alone;
    let caught = catch_signals()?;
    init.channel.send(&Order::Start { own_group, take_terminal: own_group && terminal.is_ours() })?;
    let status = relay(&init, &caught, &terminal);
    init.end();
    terminal.reclaim();
    handle(Signal::SIGTSTP, SigHandler::SigDfl)?;
    status
}

fn relay(init: &Init, mut caught: &UnixStream, terminal: &Terminal) -> io::Result<ExitStatus> {
    let resume = || Order::Resume { take_terminal: terminal.is_ours() };
    // If init has gone, its last report or the end of the channel says how.
    let order = |order: Order| drop(init.channel.send(&order));
    loop {
        let mut ready = [init.channel.as_fd(), caught.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        retry(|| poll(&mut ready, PollTimeout::NONE))?;
        let [reported, signalled] = ready.map(|fd| fd.any() != Some(false));
        if signalled {
            let mut signal = [0];
            caught.read_exact(&mut signal)?;
            let [signal] = signal.map(i32::from);
            order(if signal == libc::SIGCONT { resume() } else { Order::Signal(signal) });
        } else if reported {
            match init.channel.receive()? {
                Report::Ended { wait_status } => return Ok(ExitStatus::from_raw(wait_status)),
                Report::Stopped { signal } => {
                    if follow_stop(Signal::try_from(signal)?, terminal)? {
                        order(resume());
                    }
                }
                _ => return Err(io::Error::other("it answered out of turn")),
            }
        }
    }
}

/// Stops this process as the command was stopped, so that the shell sees it. A later SIGCONT is relayed like any other.
/// Returns true if the command should go on at once instead.
fn follow_stop(signal: Signal, terminal: &Terminal) -> io::Result<bool> {
    match signal {
        // A shell's `fg` sends no signal to a job that is running, so this is how we learn of it.
        Signal::SIGTTIN | Signal::SIGTTOU if terminal.is_ours() => return Ok(true),
        // There is no job control, and whoever stopped the command will continue the command, not us.
        Signal::SIGSTOP if terminal.0.is_none() => {}
        Signal::SIGSTOP => raise(signal)?,
        _ => {
            let previous = handle(signal, SigHandler::SigDfl)?;
            raise(signal)?;
            handle(signal, previous)?;
        }
    }
    Ok(false)
}

fn catch_signals() -> io::Result<UnixStream> {
    let (caught, sender) = UnixStream::pair()?;
    sender.set_nonblocking(true)?;
    CAUGHT.store(sender.into_raw_fd(), Ordering::SeqCst);
    for &signal in RELAYED {
        handle(signal, SigHandler::Handler(note))?;
    }
    // The gateway must be able to print, and to take the terminal back, while the command has it.
    handle(Signal::SIGTTOU, SigHandler::SigIgn)?;
    handle(Signal::SIGTTIN, SigHandler::SigIgn)?;
    Ok(caught)
}

fn handle(signal: Signal, handler: SigHandler) -> io::Result<SigHandler> {
    // SAFETY: the only handler ever passed is `note`, which is safe in a signal's context.
    Ok(unsafe { sigaction(signal, &SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty())) }?.handler())
}

extern "C" fn note(signal: libc::c_int) {
    let errno = Errno::last_raw();
    // SAFETY: send is async-signal-safe, and reads one byte of a live array.
    unsafe { libc::send(CAUGHT.load(Ordering::SeqCst), [signal as u8].as_ptr().cast(), 1, libc::MSG_NOSIGNAL) };
    Errno::set_raw(errno);
}

/// The controlling terminal, if there is one.
struct Terminal(Option<File>);

impl Terminal {
    fn is_ours(&self) -> bool {
        self.0.as_ref().is_some_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()))
    }

    /// Takes the terminal back from a group that died with the sandbox, and from no other.
    fn reclaim(&self) {
        if let Some(terminal) = &self.0
            && tcgetpgrp(terminal).is_ok_and(|group| killpg(group, None) == Err(Errno::ESRCH))
        {
            let _ = tcsetpgrp(terminal, getpgrp());
        }
    }
}
