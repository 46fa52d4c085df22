//! The `tollkeep` command: argument parsing, wiring and printing.
#![cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "shared modules have parts for `run` and `guest`"))]

mod admin;
mod approvals;
mod attend;
mod audit;
mod ca;
mod check;
mod console;
mod demo;
mod diff;
mod doctor;
#[cfg(not(target_os = "linux"))]
mod elsewhere;
mod explain;
mod git;
#[cfg(target_os = "linux")]
mod guest;
mod hook;
mod import;
mod init;
mod keeper;
#[cfg(all(feature = "kubernetes", target_os = "linux"))]
mod kubernetes;
mod learn;
mod logging;
mod manual;
mod platform;
mod presets;
mod prove;
#[cfg(target_os = "linux")]
mod run;
mod sandbox;
mod schema;
mod serve;
mod setup;
mod test;
#[cfg(target_os = "linux")]
mod withheld;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
#[cfg(all(feature = "kubernetes", not(target_os = "linux")))]
use elsewhere as kubernetes;
#[cfg(not(target_os = "linux"))]
use {elsewhere as guest, elsewhere as run};

/// The only way out of a sandbox: grants, brokered secrets and an audit log.
#[derive(Parser)]
#[command(name = "tollkeep", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    state: setup::StateArgs,
    #[command(flatten)]
    logging: logging::Args,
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
    /// See the requests and proposed rules that wait for a person, and decide on them
    Approvals(approvals::Args),
    /// Follow, search and verify an audit log
    Audit(audit::Args),
    /// Show the CA that sandboxes trust, or replace it with an overlap
    Ca(ca::Args),
    /// Print a link that signs in to the web console of a running gateway
    Console(console::Args),
    /// Relay the network of a microVM to the gateway on its host
    Guest(guest::Args),
    /// Give a container a sandbox while it runs, as an OCI hook
    Hook(hook::Args),
    /// The parts that the Helm chart runs in a cluster
    #[cfg(feature = "kubernetes")]
    Kubernetes(kubernetes::Args),
    /// Write a first grant for the project in this folder
    Init(init::Args),
    /// Print another tool's policy as a grant
    Import(import::Args),
    /// Validate grants, configurations and presets
    Check(check::Args),
    /// Say what a grant decides about one request, and why
    Explain(explain::Args),
    /// Prove that a grant allows nothing beyond another, or show a request that does
    Prove(prove::Args),
    /// Write the smallest grant that allows what an audit log shows, or extend one
    Learn(learn::Args),
    /// Check a grant against a file of requests and expected decisions
    Test(test::Args),
    /// List the decisions of an audit log that another grant would change
    Replay(learn::ReplayArgs),
    /// List the presets, or print what one expands to
    Presets(presets::Args),
    /// Print the JSON Schema of a grant or a configuration, or the admin API's OpenAPI document
    Schema(schema::Args),
    /// Check that this machine can run sandboxes, or that a configuration's secrets can be fetched
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions(manual::CompletionsArgs),
    /// Write a man page for each command
    Man(manual::ManArgs),
}

fn main() -> ExitCode {
    // Decided here, since a static build compiles only this crate with the feature.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if cfg!(target_feature = "crt-static") {
        tollkeep_sidecar::use_builtin_name_services();
    }
    tollkeep_sidecar::init_if_requested();
    let Cli { command, state, logging } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && runs_a_command() => {
            error.print().ok();
            return ExitCode::from(setup::FAILED);
        }
        Err(error) => error.exit(),
    };
    logging.apply();
    // A sidecar reads them from its volume instead.
    #[cfg(feature = "kubernetes")]
    if !matches!(command, Command::Kubernetes(_)) {
        tollkeep_kubernetes::enable_secret_source();
    }
    match command {
        Command::Demo(args) => demo::main(&args),
        #[cfg(target_os = "linux")]
        Command::Run(args) => run::main(&args, &state),
        Command::Serve(args) => serve::main(&args, &state),
        Command::Sandbox(args) => sandbox::main(&args, &state),
        Command::Approvals(args) => approvals::main(&args, &state),
        Command::Ca(args) => ca::main(&args, &state),
        Command::Console(args) => console::main(&args, &state),
        #[cfg(target_os = "linux")]
        Command::Guest(args) => guest::main(&args),
        #[cfg(not(target_os = "linux"))]
        Command::Run(_) | Command::Guest(_) => elsewhere::refuse(),
        Command::Audit(args) => audit::main(&args, &state),
        Command::Hook(args) => hook::main(&args, &state),
        #[cfg(all(feature = "kubernetes", target_os = "linux"))]
        Command::Kubernetes(args) => kubernetes::main(&args, &state),
        #[cfg(all(feature = "kubernetes", not(target_os = "linux")))]
        Command::Kubernetes(_) => elsewhere::refuse(),
        Command::Init(args) => init::main(&args),
        Command::Import(args) => import::main(&args),
        Command::Check(args) => check::main(&args),
        Command::Explain(args) => explain::main(&args),
        Command::Prove(args) => prove::main(&args),
        Command::Learn(args) => learn::main(&args),
        Command::Test(args) => test::main(&args),
        Command::Replay(args) => learn::replay_main(&args),
        Command::Presets(args) => presets::main(&args),
        Command::Schema(args) => schema::main(&args),
        Command::Doctor(args) => doctor::main(&args, &state),
        Command::Completions(args) => manual::completions(&args, Cli::command()),
        Command::Man(args) => manual::man(&args, Cli::command()),
    }
}

/// A wrong call of `run` or `guest` must not pass for its command's exit status.
fn runs_a_command() -> bool {
    let matches = Cli::command().ignore_errors(true).try_get_matches();
    matches.is_ok_and(|matches| matches!(matches.subcommand_name(), Some("run" | "guest")))
}
