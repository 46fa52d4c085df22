//! `tollkeep schema`: prints JSON Schema for editors.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use tollkeep_gateway::config;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to describe
    #[arg(value_enum, default_value_t = Kind::Grant)]
    kind: Kind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Grant,
    Config,
    Admin,
}

pub(crate) fn main(args: &Args) -> ExitCode {
    let schema = match args.kind {
        Kind::Grant => config::grant_schema(),
        Kind::Config => config::config_schema(),
        Kind::Admin => tollkeep_gateway::admin_openapi(),
    };
    match writeln!(io::stdout(), "{schema:#}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            eprintln!("error: cannot write the schema: {error}");
            ExitCode::from(2)
        }
        _ => ExitCode::SUCCESS,
    }
}
