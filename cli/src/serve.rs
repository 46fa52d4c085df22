//! `tollkeep serve`: a long-running gateway for the sandboxes of a configuration and of its admin API.

use std::{path::PathBuf, process::ExitCode, sync::Arc};

use tokio::signal::unix::{SignalKind, signal};
use tollkeep_gateway::{Gateway, Peers, Server, StateDir, config::Config};
use tollkeep_logging as log;

use crate::{
    attend::{self, OnSignal, Stop, attend},
    console,
    keeper::Purpose,
    platform::Native,
    setup::{self, Failure, StateArgs},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The configuration. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    #[command(flatten)]
    console: console::Flag,
}

pub(crate) fn main(args: &Args, state: &StateArgs) -> ExitCode {
    crate::logging::conclude(setup::serve(usize::MAX, serve(args, state)))
}

async fn serve(args: &Args, state: &StateArgs) -> Result<(), Failure> {
    let (hang_up, stop) = (signal(SignalKind::hangup())?, Stop::new()?);
    let config = Config::load(&args.config)?;
    let state = state.open(Purpose::Serve)?;
    state.claim()?;
    let monitor = attend::monitor(config.monitoring(), Peers::Any).await?;
    let gateway = Gateway::start(&state, &config, &log_of(&config, &state)).await?;
    monitor.hide_from(&gateway);
    let trust = setup::write_trust(&gateway, &state)?;
    let server = Server::start(gateway, &config, Arc::new(Native), trust).await?;
    if let Some(console) = args.console.open(&server).await? {
        log::info("console_listening", console::whereabouts(&console)).with("address", console.address());
    }
    if let Some(address) = server.admin_address() {
        log::info("admin_listening", format!("the admin API is at https://{address}")).with("address", address);
    }
    monitor.watch(&server, || Ok(()));
    let mut reloads = OnSignal(hang_up, async |server: &Server| take_new_config(server, args, &state, &config).await);
    attend((server, &config), &monitor, &mut reloads, stop, None).await
}

async fn take_new_config(server: &Server, args: &Args, state: &StateDir, first: &Config) -> Result<Config, Failure> {
    let config = Config::load(&args.config).inspect_err(|_| server.note_invalid_reload())?;
    if config.monitoring() != first.monitoring() {
        server.note_invalid_reload();
        return Err("`monitoring.listen` has changed, which takes a restart.".into());
    }
    server.reload(&config, &log_of(&config, state)).await?;
    if let Err(failure) = setup::write_trust(server.gateway(), state) {
        server.gateway().note_trust_unwritten();
        log::warn("trust_not_written", failure);
    }
    Ok(config)
}

pub(crate) fn log_of(config: &Config, state: &StateDir) -> PathBuf {
    config.audit_file().map_or_else(|| state.path().join("audit.jsonl"), Into::into)
}
