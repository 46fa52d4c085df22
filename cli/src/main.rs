//! The `tollkeep` command: argument parsing, wiring and printing.

mod admin;
mod check;
mod demo;
mod doctor;
mod explain;
mod git;
#[cfg(feature = "kubernetes")]
mod kubernetes;
mod platform;
mod presets;
mod run;
mod sandbox;
mod schema;
mod serve;
mod setup;
mod withheld;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// The only way out of a sandbox: grants, brokered secrets and an audit log.
#[derive(Parser)]
#[command(name = "tollkeep", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    state: setup::StateArgs,
}

#[derive(Subcommand)]
enum Command {
    /// See Tollkeep at work on a built-in API, with no network and no set-up
    Demo(demo::Args),
    /// Run a command whose only way out is the gateway
    Run(run::Args),
    /// Run a gateway for many sandboxes, with an admin API
    Serve(serve::Args),
    /// Create, change and end the sandboxes of a running gateway
    Sandbox(sandbox::Args),
    /// The parts that the Helm chart runs in a cluster
    #[cfg(feature = "kubernetes")]
    Kubernetes(kubernetes::Args),
    /// Validate grants, configurations and presets
    Check(check::Args),
    /// Say what a grant decides about one request, and why
    Explain(explain::Args),
    /// List the presets, or print what one expands to
    Presets(presets::Args),
    /// Print the JSON Schema of a grant or a configuration, or the admin API's OpenAPI document
    Schema(schema::Args),
    /// Check that this machine can run sandboxes, or that a configuration's secrets can be fetched
    Doctor(doctor::Args),
}

fn main() -> ExitCode {
    tollkeep_sidecar::init_if_requested();
    let Cli { command, state } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && is_run() => {
            error.print().ok();
            return ExitCode::from(run::FAILED);
        }
        Err(error) => error.exit(),
    };
    // A sidecar reads them from its volume instead.
    #[cfg(feature = "kubernetes")]
    if !matches!(command, Command::Kubernetes(_)) {
        tollkeep_kubernetes::enable_secret_source();
    }
    match command {
        Command::Demo(args) => demo::main(&args),
        Command::Run(args) => run::main(&args, &state),
        Command::Serve(args) => serve::main(&args, &state),
        Command::Sandbox(args) => sandbox::main(&args, &state),
        #[cfg(feature = "kubernetes")]
        Command::Kubernetes(args) => kubernetes::main(&args, &state),
        Command::Check(args) => check::main(&args),
        Command::Explain(args) => explain::main(&args),
        Command::Presets(args) => presets::main(&args),
        Command::Schema(args) => schema::main(&args),
        Command::Doctor(args) => doctor::main(&args, &state),
    }
}

/// A wrong call of `run` must not pass for its command's exit status.
fn is_run() -> bool {
    Cli::command().ignore_errors(true).try_get_matches().is_ok_and(|matches| matches.subcommand_name() == Some("run"))
}
