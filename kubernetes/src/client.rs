//! The way to the API server.

use std::time::Duration;

use kube::{Client, Config};

use crate::Error;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// A client with the credentials of `KUBECONFIG`, or else of the pod's service account. It contacts nothing yet.
pub async fn connect() -> Result<Client, Error> {
    let failed = |cause: &dyn std::error::Error| {
        Error(format!("cannot find the cluster: {cause}. Run in a pod with a service account, or set KUBECONFIG."))
    };
    let mut config = Config::infer().await.map_err(|error| failed(&error))?;
    // HTTPS_PROXY is there for other traffic.
    (config.proxy_url, config.connect_timeout) = (None, Some(CONNECT_DEADLINE));
    Client::try_from(config).map_err(|error| failed(&error))
}
