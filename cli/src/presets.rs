//! `tollkeep presets`: lists the presets, and prints what one expands to.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use tollkeep_gateway::config;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the built-in presets and their parameters (the default)
    List,
    /// Print the grant that a preset expands to
    Show {
        /// A built-in preset, or the path of a preset's file
        name: String,
        /// An argument; repeat a key to give a list
        #[arg(long, value_name = "KEY=VALUE")]
        with: Vec<String>,
        /// The name of the secret, for the rules that take one
        #[arg(long, value_name = "NAME")]
        secret: Option<String>,
    },
}

pub(crate) fn main(args: &Args) -> ExitCode {
    let text = match &args.command {
        None | Some(Command::List) => config::list_presets(),
        Some(Command::Show { name, with, secret }) => config::show_preset(name, with, secret.as_deref()),
    };
    let failure = match text.map(|text| io::stdout().write_all(text.as_bytes())) {
        Err(error) => error.to_string(),
        Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => format!("error: cannot write: {error}"),
        Ok(_) => return ExitCode::SUCCESS,
    };
    let _ = writeln!(io::stderr(), "{failure}");
    ExitCode::from(2)
}
