//! `tollkeep sandbox`: the sandboxes of a long-running gateway.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
};

use tollkeep_gateway::{Gateway, StateDir, config::Config};

use crate::{
    serve,
    setup::{self, Failure, StateArgs, say},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print NAME=value lines for a sandbox: placeholders, trust files and proxy settings
    Env {
        /// The sandbox's name in the configuration
        name: String,
        /// The configuration, for use before `tollkeep serve` has started with it
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

pub(crate) fn main(args: &Args, state: &StateArgs) -> ExitCode {
    let Command::Env { name, config } = &args.command;
    print_environment(name, config.as_deref(), state).map_err(say).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn print_environment(name: &str, config: Option<&Path>, state: &StateArgs) -> Result<(), Failure> {
    let state = state.open()?;
    if let Some(path) = config {
        tollkeep_sidecar::protect_process()?;
        let config = Config::load(path)?;
        let gateway = setup::runtime(1)?.block_on(Gateway::start(&state, &config, &serve::log_of(&config, &state)))?;
        gateway.provision(&config, name, &setup::write_trust(&gateway, &state)?)?;
    }
    let mut variables = state.environment(name)?;
    crate::git::number_after_ours(&mut variables);
    add_java_proxy(&mut variables, &state)?;
    let lines: String = variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect();
    Ok(io::stdout().write_all(lines.as_bytes())?)
}

/// Java ignores the proxy variables. Its options go in a file, since a value with spaces would break `env $(...)`.
fn add_java_proxy(variables: &mut BTreeMap<String, String>, state: &StateDir) -> io::Result<()> {
    let proxy = variables.get("HTTPS_PROXY").and_then(|url| url.strip_prefix("http://")?.parse::<SocketAddr>().ok());
    let Some((host, port)) = proxy.map(|proxy| (proxy.ip(), proxy.port())) else { return Ok(()) };
    let options = ["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost={host}\n-D{scheme}.proxyPort={port}\n"));
    let file = setup::trust_folder(state).join(format!("java-proxy-{host}-{port}"));
    if fs::read_to_string(&file).ok() != Some(options.concat()) {
        fs::write(&file, options.concat())?;
    }
    variables.insert("JDK_JAVA_OPTIONS".into(), format!("@{}", file.display()));
    Ok(())
}
