//! `tollkeep audit`: reads, searches and verifies a log. It needs no gateway.

mod args;
mod line;
mod search;
mod summary;
mod verify;

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

pub(crate) use self::args::Args;
use self::args::Command;
use crate::setup::{Failure, StateArgs, is_broken_pipe, say};

const UNREADABLE: u8 = 2;
const OUTPUT_BYTES: usize = 64 * 1024;

pub(crate) fn main(args: &Args, state: &StateArgs) -> ExitCode {
    let mut out = BufWriter::with_capacity(OUTPUT_BYTES, io::stdout().lock());
    let outcome = match &args.command {
        Command::Tail(args) => search::tail(args, state, &mut out).map(|()| ExitCode::SUCCESS),
        Command::Search(args) => search::search(args, state, &mut out).map(|()| ExitCode::SUCCESS),
        Command::Verify(args) => verify::main(args, state),
        Command::Key { config } => verify::print_key(config.as_deref(), state, &mut out).map(|()| ExitCode::SUCCESS),
    };
    match outcome.and_then(|code| Ok(out.flush().map(|()| code)?)) {
        Ok(code) => code,
        Err(failure) if is_broken_pipe(&failure) => ExitCode::SUCCESS,
        Err(failure) => {
            say(failure);
            ExitCode::from(UNREADABLE)
        }
    }
}

/// The file that was named, or else the default log that was written last.
fn log_or_default(file: Option<&PathBuf>, state: &StateArgs) -> Result<PathBuf, Failure> {
    if let Some(file) = file {
        return Ok(file.clone());
    }
    let state = state.path()?;
    let runs = fs::read_dir(state.join("runs")).into_iter().flatten().flatten().map(|run| run.path());
    let logs = runs.chain([state.clone()]).map(|folder| folder.join("audit.jsonl"));
    let newest = logs.filter_map(|log| Some((log.metadata().ok()?.modified().ok()?, log))).max();
    let (_, log) = newest.ok_or_else(|| format!("there is no audit log in {}. Name the file.", state.display()))?;
    say(format!("reading {}", log.display()));
    Ok(log)
}
