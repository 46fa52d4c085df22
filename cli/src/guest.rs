//! `tollkeep guest`: the relay inside a microVM that has no network card.

use std::{
    ffi::OsString,
    path::PathBuf,
    process::{Command, ExitCode},
    time::Duration,
};

use clap::value_parser;
use tollkeep_sidecar::{Guest, GuestPlan, Host};

use crate::setup::{FAILED, Failure, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The host's vsock port
    #[arg(long, value_name = "N", default_value_t = Host::PORT)]
    port: u32,
    /// The host's vsock CID
    #[arg(long, value_name = "N", default_value_t = Host::CID)]
    cid: u32,
    /// Dial the gateway's vsock_uds socket itself, from a network namespace that stands in for a VM
    #[arg(long, value_name = "PATH", conflicts_with_all = ["port", "cid"])]
    unix: Option<PathBuf>,
    /// The folder for the trust files, the login copies and the file `env`
    #[arg(long, value_name = "DIR", default_value = "/run/tollkeep")]
    dir: PathBuf,
    /// How long to wait for the gateway
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    wait: u32,
    /// The most TCP connections at a time. More wait for their turn
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    connections: u32,
    /// Leave the system's own certificate stores as they are
    #[arg(long)]
    no_system_trust: bool,
    /// Use the relay that is running already, and give CMD the sandbox's placeholders as they are now
    #[arg(long, requires = "command", conflicts_with = "connections")]
    join: bool,
    /// A command to run once capture works. Without one, the relay runs until SIGTERM
    #[arg(trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(crate) fn main(args: &Args) -> ExitCode {
    relay(args).map_err(say).map_or(ExitCode::from(FAILED), |()| ExitCode::SUCCESS)
}

fn relay(args: &Args) -> Result<(), Failure> {
    tollkeep_sidecar::protect_process()?;
    let plan = GuestPlan {
        host: args.unix.clone().map_or(Host::Vsock { cid: args.cid, port: args.port }, Host::Unix),
        folder: args.dir.clone(),
        wait: Duration::from_secs(args.wait.into()),
        connections: args.connections.try_into()?,
        system_trust: !args.no_system_trust,
    };
    let guest = if args.join { Guest::join(&plan) } else { Guest::start(&plan) }?;
    let Some((program, arguments)) = args.command.split_first() else {
        say("ready");
        return Ok(guest.serve()?);
    };
    let mut variables = guest.variables();
    crate::git::number_after_ours(&mut variables);
    let mut command = Command::new(program);
    command.args(arguments).envs(variables);
    tollkeep_sidecar::exit_like(guest.run(command)?)
}
