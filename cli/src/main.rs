//! The `tollkeep` command: argument parsing, wiring and printing.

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
enum Command {}

fn main() -> ExitCode {
    Cli::try_parse().map_or_else(|error| error.exit(), |cli| match cli.command {})
}
