//! `tollkeep kubernetes`: the parts that the Helm chart runs.

mod fences;
mod install;
mod node;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use crate::setup::{self, Failure, StateArgs, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the gateway of one node
    Node(node::Args),
    /// Print the definitions of EgressGrant and EgressCeiling
    Crds,
    /// Keep the CNI plugin on a node
    InstallCni(install::Args),
}

pub(crate) fn main(args: &Args, state: &StateArgs) -> ExitCode {
    let outcome = match &args.command {
        Command::Node(args) => run(node::serve(args, state)),
        Command::Crds => print_crds(),
        Command::InstallCni(args) => install::main(args),
    };
    outcome.map_err(say).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(part: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tollkeep_sidecar::protect_process().and_then(|()| setup::runtime(usize::MAX))?;
    let outcome = runtime.block_on(part);
    runtime.shutdown_background();
    outcome
}

fn print_crds() -> Result<(), Failure> {
    Ok(io::stdout().write_all(tollkeep_kubernetes::crds()?.as_bytes())?)
}
