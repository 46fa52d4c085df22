//! `tollkeep init`: writes a first grant for the project in the working folder.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use tollkeep_gateway::config;
use tollkeep_starter::init::{self, Surroundings, Wishes};

use crate::setup::{Failure, say, shown};

const SCHEMA: &str = "grant.schema.json";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What the grant is for [default: reading the repository, and each model whose key is set]
    #[arg(value_enum, value_name = "FOR")]
    start: Option<Start>,
    /// The file to write, which must not exist, or - for standard output
    #[arg(long, short, value_name = "FILE", default_value = "grant.yaml")]
    output: PathBuf,
    /// The git remote [default: origin, or else the first]
    #[arg(long, value_name = "NAME")]
    remote: Option<String>,
    /// Branches that may be pushed and proposed [default for an agent: agent/**]
    #[arg(long, value_name = "PATTERN")]
    branches: Vec<String>,
    /// Also allow registries that only the project's own files name
    #[arg(long)]
    trust_project: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Start {
    /// Claude Code, which may push and propose some branches
    #[value(alias = "claude-code")]
    Claude,
    /// Codex, which may do the same
    Codex,
    /// A build, which reads the repository and packages
    Ci,
}

pub(crate) fn main(args: &Args) -> ExitCode {
    let Err(failure) = write(args) else { return ExitCode::SUCCESS };
    writeln!(io::stderr(), "error: {failure}").ok();
    ExitCode::from(2)
}

fn write(args: &Args) -> Result<(), Failure> {
    let (start, command) = match args.start {
        Some(Start::Claude) => (Some(init::Start::Claude), "claude"),
        Some(Start::Codex) => (Some(init::Start::Codex), "codex"),
        Some(Start::Ci) => (Some(init::Start::Ci), "COMMAND"),
        None => (None, "COMMAND"),
    };
    let (remote, branches, trusts_project) = (args.remote.as_deref(), &*args.branches, args.trust_project);
    let around = Surroundings::of_process().map_err(|error| format!("cannot find the working folder: {error}"))?;
    let proposal = init::propose(&Wishes { start, remote, branches, trusts_project, schema: SCHEMA }, &around)?;
    config::check_text(&proposal.grant).map_err(|error| format!("your settings give no valid grant:\n{error}"))?;
    if args.output == Path::new("-") {
        proposal.advice.iter().for_each(say);
        return Ok(io::stdout().write_all(proposal.grant.as_bytes())?);
    }
    let name = shown(&args.output);
    create(&args.output, &proposal.grant).map_err(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => format!("{name} exists already. Choose another --output, or - to print it."),
        _ => format!("cannot write {name}: {error}"),
    })?;
    match create(&args.output.with_file_name(SCHEMA), &format!("{:#}\n", config::grant_schema())) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => say(format!("cannot write {SCHEMA}: {error}")),
        _ => {}
    }
    proposal.advice.iter().for_each(say);
    say(format!("wrote {name}. Read it, and then: tollkeep run --grant {name} -- {command}"));
    Ok(())
}

/// Follows no link, replaces nothing, and leaves no half of a file.
fn create(path: &Path, text: &str) -> io::Result<()> {
    File::create_new(path)?.write_all(text.as_bytes()).inspect_err(|_| drop(fs::remove_file(path)))
}
