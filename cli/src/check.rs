//! `tollkeep check`: validates grants, configurations and presets.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use tollkeep_gateway::config;

use crate::setup::shown;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Grants, configurations or presets, in YAML or JSON
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

/// Checks every file, and exits with the worst status among them.
pub(crate) fn main(args: &Args) -> ExitCode {
    args.files.iter().map(|path| check(path)).max().unwrap_or(0).into()
}

/// The status stands even if nobody reads the output, so errors in writing it are ignored.
fn check(path: &Path) -> u8 {
    match config::check_thoroughly(path) {
        Ok(checked) => {
            for warning in &checked.warnings {
                let _ = writeln!(io::stderr(), "{warning}\n");
            }
            let kind = checked.kind;
            let caveat = if checked.warnings.is_empty() { "" } else { ", with warnings" };
            let _ = writeln!(io::stdout(), "{}: valid {kind}{caveat}", shown(path));
            0
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "{error}\n");
            if error.is_unreadable() { 2 } else { 1 }
        }
    }
}
