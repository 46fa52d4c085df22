//! The `tollkeep` command: argument parsing, wiring and printing.

mod check;
mod doctor;
mod explain;
mod schema;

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
    /// Validate grants and configurations
    Check(check::Args),
    /// Say what a grant decides about one request, and why
    Explain(explain::Args),
    /// Print the JSON Schema of a grant or a configuration
    Schema(schema::Args),
    /// Check that this machine can run sandboxes, and say what to change if not
    Doctor(doctor::Args),
}

fn main() -> ExitCode {
    tollkeep_sidecar::init_if_requested();
    match Cli::parse().command {
        Command::Check(args) => check::main(&args),
        Command::Explain(args) => explain::main(&args),
        Command::Schema(args) => schema::main(&args),
        Command::Doctor(args) => doctor::main(&args),
    }
}
