//! `tollkeep serve`: a long-running gateway for the fixed sandboxes of a configuration.

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use tokio::signal::unix::{SignalKind, signal};
use tollkeep_gateway::{Gateway, Server, StateDir, config::Config};

use crate::{
    platform::Linux,
    setup::{self, Failure, StateArgs, say},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The configuration. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub(crate) fn main(args: &Args, state: &StateArgs) -> ExitCode {
    let outcome = tollkeep_sidecar::protect_process().and_then(|()| setup::runtime(usize::MAX)).map_err(Failure::from);
    let outcome = outcome.and_then(|runtime| {
        let outcome = runtime.block_on(serve(args, state));
        runtime.shutdown_background();
        outcome
    });
    outcome.map_err(say).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn serve(args: &Args, state: &StateArgs) -> Result<(), Failure> {
    let mut reload = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let config = Config::load(&args.config)?;
    let state = state.open()?;
    let gateway = Gateway::start(&state, &config, &log_of(&config, &state)).await?;
    let trust = setup::write_trust(&gateway, &state)?;
    let mut server = Server::start(gateway, &config, Arc::new(Linux), trust)?;
    announce(&server, &config, "ready");
    loop {
        tokio::select! {
            _ = reload.recv() => match take_new_config(&mut server, args, &state).await {
                Ok(config) => announce(&server, &config, "reloaded"),
                Err(failure) => say(format!("reload refused, so the old configuration stays in force:\n{failure}")),
            },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    say("draining");
    match server.drain().await.lost_events {
        0 => Ok(()),
        lost => Err(format!("{lost} events could not be written to the audit log").into()),
    }
}

async fn take_new_config(server: &mut Server, args: &Args, state: &StateDir) -> Result<Config, Failure> {
    let config = Config::load(&args.config)?;
    server.reload(&config, &log_of(&config, state)).await?;
    if let Err(failure) = setup::write_trust(server.gateway(), state) {
        say(format!("warning: {failure}"));
    }
    Ok(config)
}

pub(crate) fn log_of(config: &Config, state: &StateDir) -> PathBuf {
    config.audit_file().map_or_else(|| state.path().join("audit.jsonl"), Into::into)
}

fn announce(server: &Server, config: &Config, outcome: &str) {
    config.warnings().iter().for_each(say);
    server.secret_problems().iter().for_each(|problem| say(format!("warning: {problem}")));
    if server.addresses().next().is_none() {
        say("warning: the configuration has no `sandboxes`, so nothing is being served");
    }
    server.addresses().for_each(|(name, address)| say(format!("sandbox {name} is attached to {address}")));
    say(outcome);
}
