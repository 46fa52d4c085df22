//! `tollkeep doctor`: builds a real fence to learn whether `run` can work here, and prints the remedy if not.

use std::process::ExitCode;

use tollkeep_sidecar::{Error, Need};

#[derive(clap::Args)]
pub(crate) struct Args {}

pub(crate) fn main(_: &Args) -> ExitCode {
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
