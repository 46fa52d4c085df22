//! `tollkeep kubernetes controller`: the webhook, the status of grants, and the sidecars' feed.

use std::path::PathBuf;

use tollkeep_kubernetes::{TRUST_FOLDER, run_controller};
use tollkeep_sidecar::Trust;

use crate::{attend::Stop, setup::Failure};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The gateways' configuration. No secret that it names is read
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// How to inject pods, as the Helm chart writes it
    #[arg(long, value_name = "FILE")]
    injection: PathBuf,
}

pub(super) async fn serve(args: &Args) -> Result<(), Failure> {
    let mut stop = Stop::new()?;
    tokio::select! {
        Err(error) = run_controller(&args.config, &args.injection, Trust::variables(TRUST_FOLDER)) => Err(error.into()),
        () = stop.asked() => Ok(()),
    }
}
