//! `tollkeep import`: prints another tool's policy as a grant.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use tollkeep_gateway::config;
use tollkeep_starter::import::{self, Change};

use crate::setup::{read_document, shown};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The policy, or - for standard input
    #[arg(value_name = "FILE")]
    file: PathBuf,
    /// Its format [default: told by its keys]
    #[arg(long, value_name = "FORMAT")]
    from: Option<Format>,
    /// Print no grant, and exit with 1, if it would allow anything that the policy did not
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Openshell,
    IronProxy,
    SandboxRuntime,
    Domains,
}

pub(crate) fn main(args: &Args) -> ExitCode {
    convert(args).unwrap_or_else(|report| {
        writeln!(io::stderr(), "{report}").ok();
        ExitCode::from(2)
    })
}

fn convert(args: &Args) -> Result<ExitCode, String> {
    let name = shown(&args.file);
    let bytes = read(&args.file).map_err(|error| format!("error: cannot read {name}: {error}"))?;
    let format = args.from.map(|format| match format {
        Format::Openshell => import::Format::OpenShell,
        Format::IronProxy => import::Format::IronProxy,
        Format::SandboxRuntime => import::Format::SandboxRuntime,
        Format::Domains => import::Format::Domains,
    });
    let imported = import::convert(&name, &bytes, format)?;
    config::check_text(&imported.grant).map_err(|error| format!("error: {name} gives no valid grant:\n{error}"))?;
    for note in &imported.notes {
        writeln!(io::stderr(), "{name}:{}: {note}", note.line).ok();
    }
    if args.strict && imported.notes.iter().any(|note| note.change == Change::Wider) {
        writeln!(io::stderr(), "error: the grant would be wider than {name}. Without --strict it is printed.").ok();
        return Ok(ExitCode::FAILURE);
    }
    io::stdout().write_all(imported.grant.as_bytes()).map_err(|error| format!("error: cannot write: {error}"))?;
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    if path == Path::new("-") { read_document(io::stdin()) } else { read_document(File::open(path)?) }
}
