//! The life of a long-running gateway once it has started: it reloads when told to, and drains at a signal.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::sleep,
};
use tollkeep_gateway::{Monitor, Peers, Server, config::Config};
use tollkeep_logging as log;

use crate::setup::Failure;

/// How often a warning about the CA is repeated.
const REMINDER: Duration = Duration::from_hours(6);

/// SIGTERM and SIGINT. Make it first, so that neither kills a gateway that is starting.
pub(crate) struct Stop(Signal, Signal);

/// Where new configurations come from.
pub(crate) trait Reloads {
    /// Waits until there may be one.
    async fn wanted(&mut self);

    /// On an error the old one stays in force.
    async fn take(&mut self, server: &Server) -> Result<Config, Failure>;
}

/// Reloads with the function at each of those signals.
pub(crate) struct OnSignal<F>(pub(crate) Signal, pub(crate) F);

impl Stop {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?))
    }

    pub(crate) async fn asked(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

impl<F: AsyncFnMut(&Server) -> Result<Config, Failure>> Reloads for OnSignal<F> {
    async fn wanted(&mut self) {
        self.0.recv().await;
    }

    async fn take(&mut self, server: &Server) -> Result<Config, Failure> {
        self.1(server).await
    }
}

pub(crate) async fn monitor(addresses: impl IntoIterator<Item = SocketAddr>, peers: Peers) -> Result<Monitor, Failure> {
    let mut monitor = Monitor::default();
    for address in addresses {
        let address = monitor.listen(address, peers).await?;
        log::info("monitor_listening", format!("the metrics are at http://{address}/metrics")).with("address", address);
    }
    Ok(monitor)
}

/// `grace` is for the requests in flight at the end. By default it is `limits.drain`.
pub(crate) async fn attend(
    (server, config): (Server, &Config),
    monitor: &Monitor,
    reloads: &mut impl Reloads,
    mut stop: Stop,
    grace: Option<Duration>,
) -> Result<(), Failure> {
    announce(&server, config, "ready").await;
    notify("READY=1\nSTATUS=Serving");
    loop {
        tokio::select! {
            () = reloads.wanted() => {}
            () = stop.asked() => break,
            () = sleep(REMINDER) => {
                warn_about_ca(&server);
                continue;
            }
        }
        notify("RELOADING=1");
        let outcome = reloads.take(&server).await;
        monitor.note_reload(outcome.is_ok());
        match outcome {
            Ok(config) => {
                announce(&server, &config, "reloaded").await;
                notify("READY=1\nSTATUS=Serving");
            }
            Err(failure) => {
                let message = format!("reload refused, so the old configuration stays in force:\n{failure}");
                log::error("reload_refused", message);
                notify("READY=1\nSTATUS=Serving the old configuration, as the last reload was refused");
            }
        }
    }
    notify("STOPPING=1\nSTATUS=Draining");
    log::info("draining", "draining");
    match server.drain(grace).await.lost_events {
        0 => Ok(()),
        lost => Err(format!("{lost} events could not be written to the audit log").into()),
    }
}

async fn announce(server: &Server, config: &Config, outcome: &'static str) {
    for warning in config.warnings() {
        log::warn("config_warning", warning);
    }
    for notice in server.notices().await {
        match notice.strip_prefix("warning: ") {
            Some(warning) => log::warn("sandbox_warning", warning),
            None => log::info("sandbox_attached", notice),
        };
    }
    warn_about_ca(server);
    log::info(outcome, outcome);
}

fn warn_about_ca(server: &Server) {
    if let Some(warning) = server.gateway().ca_warning() {
        log::warn("ca_warning", warning);
    }
}

fn notify(state: &str) {
    if let Err(error) = tollkeep_sidecar::notify_service_manager(state) {
        log::warn("notify_failed", format!("cannot write to NOTIFY_SOCKET: {error}. Correct it, or unset it."));
    }
}
