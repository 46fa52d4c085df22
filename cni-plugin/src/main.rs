//! `tollkeep-cni`: a chained CNI plugin that fences enrolled pods, and leaves all others as they are.

mod commands;
mod failure;
mod input;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use serde_json::{Value, json};
use tollkeep_sidecar::pod::CNI_VERSIONS;

use crate::failure::{Code, Failure};
use crate::input::{Attachment, Config};

const NEWEST: &str = {
    let [.., newest] = CNI_VERSIONS;
    newest
};

fn main() -> ExitCode {
    let command = input::variable("CNI_COMMAND");
    if command.is_err() && io::stdin().is_terminal() {
        let (release, versions) = (env!("CARGO_PKG_VERSION"), CNI_VERSIONS.join(", "));
        commands::note(format_args!("{release}, a plugin that container runtimes call, for CNI {versions}"));
        return ExitCode::SUCCESS;
    }
    let input = input::read();
    let version = input.as_ref().ok().and_then(|input| input.get("cniVersion")?.as_str()).unwrap_or(NEWEST).to_owned();
    let (output, status) = match command.and_then(|command| run(&command, input, &version)) {
        Ok(output) => (output, ExitCode::SUCCESS),
        Err(failure) => (Some(failure.report(&version)), ExitCode::FAILURE),
    };
    match output.map(|output| writeln!(io::stdout(), "{output}")) {
        Some(Err(_)) => ExitCode::FAILURE,
        _ => status,
    }
}

fn run(command: &str, input: Result<Value, Failure>, version: &str) -> Result<Option<Value>, Failure> {
    // Each command needs the version that brought it.
    let config = |since| Config::parse(input?, command, since);
    match command {
        "VERSION" => Ok(Some(json!({"cniVersion": version, "supportedVersions": CNI_VERSIONS}))),
        "ADD" => commands::add(&config("0.3.0")?, &Attachment::from_environment()?).map(Some),
        "DEL" => commands::del(&config("0.3.0")?, &Attachment::from_environment()?).map(|()| None),
        "CHECK" => commands::check(&config("0.4.0")?, &Attachment::from_environment()?).map(|()| None),
        "GC" => commands::gc(&config("1.1.0")?).map(|()| None),
        "STATUS" => config("1.1.0").map(|config| commands::status(&config)).map(|()| None),
        _ => Err(Code::Environment.because(format!("CNI_COMMAND {command:?} is not a command of CNI {NEWEST}"))),
    }
}
