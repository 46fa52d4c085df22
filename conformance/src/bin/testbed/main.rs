//! The parts of the harness that need a process of their own.
//!
//! - `testbed isolate CMD...` runs CMD in new user, network, mount and PID namespaces, under a deadline.
//! - `testbed unprivileged CMD...` becomes CMD, as an ordinary user with no capability.
//! - `testbed unmapped CMD...` becomes CMD, as a user with no id, who may create no user namespace.
//! - `testbed vm CMD...` becomes CMD, as root of an empty network namespace.
//! - `testbed lend` runs inside a sandbox, and lends its sockets to the test outside.
//! - `testbed hold` keeps its user namespace alive, and `testbed join PID CMD...` becomes CMD in that of PID.
//! - `testbed container` lends from an empty network namespace, and `testbed alter NETNS HOW` changes one.

mod alter;
mod lend;
mod namespaces;
mod routes;

use std::{env, ffi::OsString, io, process::ExitCode};

use tokio::signal::unix::{SignalKind, signal};

fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let outcome = match arguments.as_slice() {
        [mode, program, rest @ ..] if mode == "isolate" => namespaces::isolate(program, rest),
        [mode, program, rest @ ..] if mode == "init" => heed_signals().and_then(|()| namespaces::init(program, rest)),
        [mode, program, rest @ ..] if mode == "unprivileged" => namespaces::unprivileged(program, rest),
        [mode, program, rest @ ..] if mode == "unmapped" => namespaces::unmapped(program, rest),
        [mode, program, rest @ ..] if mode == "vm" => namespaces::vm(program, rest),
        [mode] if mode == "lend" => lend::lend().map(|()| ExitCode::SUCCESS),
        [mode] if mode == "hold" => namespaces::hold(),
        [mode, process, program, rest @ ..] if mode == "join" => namespaces::join(process, program, rest),
        [mode] if mode == "container" => namespaces::contain().and_then(|()| lend::lend()).map(|()| ExitCode::SUCCESS),
        [mode, netns, how] if mode == "alter" => alter::alter(netns, how).map(|()| ExitCode::SUCCESS),
        _ => Err(io::Error::other("this program is a part of `cargo test --workspace`, and has no other use")),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("testbed: {error}");
        ExitCode::FAILURE
    })
}

/// A background job or `nohup` starts with some signals ignored, and children inherit that. One that is caught here is
/// back to its default in them.
fn heed_signals() -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _context = runtime.enter();
    [SignalKind::interrupt(), SignalKind::quit(), SignalKind::hangup()]
        .into_iter()
        .try_for_each(|kind| signal(kind).map(drop))
}
