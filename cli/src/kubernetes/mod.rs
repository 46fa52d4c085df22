//! `tollkeep kubernetes`: the parts that the Helm chart runs.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use crate::setup::{Failure, StateArgs, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the definitions of EgressGrant and EgressCeiling
    Crds,
}

pub(crate) fn main(args: &Args, _state: &StateArgs) -> ExitCode {
    let outcome = match &args.command {
        Command::Crds => print_crds(),
    };
    outcome.map_err(say).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn print_crds() -> Result<(), Failure> {
    Ok(io::stdout().write_all(tollkeep_kubernetes::crds()?.as_bytes())?)
}
