//! `tollkeep ca`: shows the CA of the state directory, and replaces it with an overlap.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use tollkeep_gateway::CaStep;

use crate::{
    keeper::Purpose,
    setup::{Failure, StateArgs, say},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the CAs that sandboxes are given
    Status,
    /// Make the next CA, which sandboxes trust before it signs
    Prepare,
    /// Let the next CA sign. The previous one stays trusted
    Activate,
    /// Stop trusting the CA that does not sign
    Retire,
}

pub(crate) fn main(args: &Args, state: &StateArgs) -> ExitCode {
    act(args, state).map_err(say).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn act(args: &Args, state: &StateArgs) -> Result<(), Failure> {
    tollkeep_sidecar::protect_process()?;
    let step = match args.action {
        Action::Status => None,
        Action::Prepare => {
            Some((CaStep::Prepare, " Once its sandboxes have read their trust files, run `tollkeep ca activate`."))
        }
        Action::Activate => Some((CaStep::Activate, " Then run `tollkeep ca retire`.")),
        Action::Retire => Some((CaStep::Retire, "")),
    };
    let state = state.open(if step.is_some() { Purpose::Change } else { Purpose::Show("ca/ca.pem") })?;
    if let Some((step, then)) = step {
        state.rotate_ca(step)?;
        say(format!("done. Reload any `tollkeep serve` that uses this state directory.{then}"));
    }
    for ca in state.cas()? {
        // The step stands even if nobody reads the output.
        writeln!(io::stdout(), "{:<8}  expires {}  sha256 {}", ca.role, ca.expires, ca.fingerprint).ok();
    }
    Ok(())
}
