//! `tollkeep doctor`: builds a real fence to learn whether `run` can work here, and prints the remedy if not.
//! Given a file, it tries the sources of that file's secrets instead.

use std::{path::PathBuf, process::ExitCode};

use tollkeep_gateway::{
    check_sources,
    config::{Config, RunOptions},
};
use tollkeep_sidecar::{Error, Need};

use crate::{
    keeper::Purpose,
    setup::{self, Failure, StateArgs, say},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Try the source of each secret in this configuration
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Try the source of each secret in this grant
    #[arg(long, value_name = "FILE")]
    grant: Option<PathBuf>,
}

pub(crate) fn main(args: &Args, state: &StateArgs) -> ExitCode {
    if args.config.is_none() && args.grant.is_none() {
        return machine();
    }
    sources(args, state).map_err(say).unwrap_or(ExitCode::FAILURE)
}

fn sources(args: &Args, state: &StateArgs) -> Result<ExitCode, Failure> {
    tollkeep_sidecar::protect_process()?;
    let config = match (args.config.as_deref(), args.grant.as_deref()) {
        (Some(config), None) => Config::load(config)?,
        (config, grant) => Config::for_run(&RunOptions { config, grant, ..RunOptions::default() })?.0,
    };
    config.warnings().iter().for_each(say);
    let checks = setup::runtime(1)?.block_on(check_sources(&state.open(Purpose::Visit)?, &config))?;
    for check in &checks {
        let source = check.source.replace(char::is_control, "\u{fffd}");
        match &check.failure {
            None => println!("ok       {} ({source})", check.secret),
            Some(cause) => println!("FAILED   {} ({source}): {cause}", check.secret),
        }
    }
    let failed = checks.iter().filter(|check| check.failure.is_some()).count();
    println!("\n{} of {} sources work.", checks.len() - failed, checks.len());
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn machine() -> ExitCode {
    match tollkeep_sidecar::probe() {
        Ok(()) => {
            Need::ALL.iter().for_each(|need| println!("ok       {need}"));
            println!("\n`tollkeep run` works on this machine.");
            return ExitCode::SUCCESS;
        }
        Err(Error::Unavailable { need: lacking, cause, remedy }) => {
            for &need in Need::ALL {
                match need.cmp(&lacking) {
                    std::cmp::Ordering::Less => println!("ok       {need}"),
                    std::cmp::Ordering::Equal => println!("FAILED   {need}: {cause}"),
                    std::cmp::Ordering::Greater => println!("untried  {need}"),
                }
            }
            println!(
                "\n`tollkeep run` cannot work until that is mended. `tollkeep serve` does not need it.\n\n{remedy}"
            );
        }
        Err(error) => println!("FAILED   {error}"),
    }
    ExitCode::FAILURE
}
