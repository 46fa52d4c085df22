//! `tollkeep serve`: a long-running gateway for the sandboxes of a configuration and of its admin API.

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use tokio::signal::unix::{SignalKind, signal};
use tollkeep_gateway::{Gateway, Server, StateDir, config::Config};

use crate::{
    platform::Native,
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
    crate::logging::conclude(outcome)
}

async fn serve(args: &Args, state: &StateArgs) -> Result<(), Failure> {
    let mut reload = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let config = Config::load(&args.config)?;
    let state = state.open()?;
    let gateway = Gateway::start(&state, &config, &log_of(&config, &state)).await?;
    let trust = setup::write_trust(&gateway, &state)?;
    let server = Server::start(gateway, &config, Arc::new(Native), trust).await?;
    server.admin_address().iter().for_each(|address| say(format!("the admin API is at https://{address}")));
    announce(&server, &config, "ready").await;
    loop {
        tokio::select! {
            _ = reload.recv() => match take_new_config(&server, args, &state).await {
                Ok(config) => announce(&server, &config, "reloaded").await,
                Err(failure) => say(format!("reload refused, so the old configuration stays in force:\n{failure}")),
            },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    say("draining");
    match server.drain(None).await.lost_events {
        0 => Ok(()),
        lost => Err(format!("{lost} events could not be written to the audit log").into()),
    }
}

async fn take_new_config(server: &Server, args: &Args, state: &StateDir) -> Result<Config, Failure> {
    let config = Config::load(&args.config).inspect_err(|_| server.note_invalid_reload())?;
    server.reload(&config, &log_of(&config, state)).await?;
    if let Err(failure) = setup::write_trust(server.gateway(), state) {
        say(format!("warning: {failure}"));
    }
    Ok(config)
}

pub(crate) fn log_of(config: &Config, state: &StateDir) -> PathBuf {
    config.audit_file().map_or_else(|| state.path().join("audit.jsonl"), Into::into)
}

pub(crate) async fn announce(server: &Server, config: &Config, outcome: &str) {
    config.warnings().iter().for_each(say);
    server.notices().await.iter().for_each(say);
    say(outcome);
}
