//! Stands in for the commands that only Linux can run.

use std::{ffi::OsString, process::ExitCode};

use crate::setup::{FAILED, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(hide = true, trailing_var_arg = true, allow_hyphen_values = true)]
    ignored: Vec<OsString>,
}

pub(crate) fn refuse() -> ExitCode {
    say("this command needs Linux. Run `tollkeep serve` here, with `vsock_uds`, and `tollkeep guest` in a Linux VM.");
    ExitCode::from(FAILED)
}
