//! The flags that shape the log on standard error.

use std::process::ExitCode;

use clap::ValueEnum;
use tollkeep_logging as log;

use crate::setup::Failure;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// How a gateway writes its own log on standard error
    #[arg(long, global = true, env = "TOLLKEEP_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// The least level that it logs
    #[arg(long, global = true, env = "TOLLKEEP_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Debug,
    Info,
    #[value(alias = "warning")]
    Warn,
    Error,
}

impl Args {
    pub(crate) fn apply(&self) {
        let format = match self.log_format {
            Format::Text => log::Format::Text,
            Format::Json => log::Format::Json,
        };
        let least = match self.log_level {
            Level::Debug => log::Level::Debug,
            Level::Info => log::Level::Info,
            Level::Warn => log::Level::Warn,
            Level::Error => log::Level::Error,
        };
        log::configure(format, least);
    }
}

/// The end of a long-running command.
pub(crate) fn conclude(outcome: Result<(), Failure>) -> ExitCode {
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    log::error("failed", failure);
    ExitCode::FAILURE
}
