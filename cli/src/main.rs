//! The `tollkeep` command: argument parsing, wiring and printing.

mod doctor;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// The only way out of a sandbox: grants, brokered secrets and an audit log.
#[derive(Parser)]
#[command(name = "tollkeep", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check that this machine can run sandboxes, and say what to change if not
    Doctor(doctor::Args),
}

fn main() -> ExitCode {
    tollkeep_sidecar::init_if_requested();
    match Cli::parse().command {
        Command::Doctor(args) => doctor::main(&args),
    }
}
