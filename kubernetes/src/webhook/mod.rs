//! The controller: admission, the status of grants, and all that a sidecar may know of the cluster.

mod excerpt;
mod feed;
mod https;
mod identity;
mod review;

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs,
    net::{IpAddr, SocketAddr},
    path::Path,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use tokio::time::{sleep, timeout};
use tollkeep_gateway::config::Config;
use tollkeep_logging as log;

use self::identity::{Current, Identity};
pub(crate) use self::{
    excerpt::{CONFIG_FILE, Files, Operator},
    feed::{NEWS_PATH, NOTICES_PATH, News, WAIT},
    identity::CONTROLLER_NAME,
};
use crate::{Directory, Error, connect, inject::Settings, startup};

/// Of the Service, and of both webhook configurations.
const NAME: &str = "tollkeep";
const WEBHOOK_PORT: u16 = 8443;
/// Apart from the webhook's, so that sidecars cannot use up its connections.
const SIDECARS_PORT: u16 = 8444;
/// How soon a renewal, or a `caBundle` that somebody has reset, is seen to.
const REFRESH: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(1);
/// For one errand to the API server.
const API_DEADLINE: Duration = Duration::from_secs(8);

type Failure = Box<dyn std::error::Error + Send + Sync>;

struct Controller {
    client: Client,
    config: Arc<Config>,
    directory: Directory,
    operator: Arc<Operator>,
    settings: Settings,
    trust_variables: BTreeMap<String, String>,
    identity: Arc<Current>,
    /// Where sidecars reach it. An address, since a pod's resolver may know nothing of the cluster.
    address: SocketAddr,
}

/// Serves until it is dropped. `injection` is the chart's file of that name, and `trust_variables` name the files in
/// [`TRUST_FOLDER`](crate::TRUST_FOLDER).
pub async fn run_controller(
    config: &Path,
    injection: &Path,
    trust_variables: Vec<(String, String)>,
) -> Result<Infallible, Error> {
    run(config, injection, trust_variables.into_iter().collect()).await.map_err(|error| Error(error.to_string()))
}

async fn run(path: &Path, injection: &Path, trust_variables: BTreeMap<String, String>) -> Result<Infallible, Failure> {
    let mut config = Config::load(path)?;
    config.fix_placeholders();
    for warning in config.warnings() {
        log::warn("config_warning", warning);
    }
    let operator = Arc::new(Operator::read(path)?);
    let settings = fs::read(injection).map_err(Failure::from).and_then(|json| Ok(serde_json::from_slice(&json)?));
    let settings = settings.map_err(|error| format!("cannot read {}: {error}", injection.display()))?;

    let client = connect().await?;
    let directory = Directory::follow(client.clone());
    let identity = Arc::new(Current(Arc::new(persist(|| Identity::refresh(&client)).await).into()));
    let address = persist(|| own_address(&client)).await;
    let tls = identity.clone().acceptor()?;
    let controller = Arc::new(Controller {
        client,
        config: config.into(),
        directory,
        operator,
        settings,
        trust_variables,
        identity,
        address,
    });
    let (admitting, feeding) = (controller.clone(), controller.clone());
    let (webhook, sidecars) = (https::bind(WEBHOOK_PORT).await?, https::bind(SIDECARS_PORT).await?);
    log::info("ready", "ready");
    tokio::select! {
        never = https::serve(webhook, tls.clone(), move |request| review::answer(admitting.clone(), request)) => Ok(never),
        never = https::serve(sidecars, tls, move |request| feed::answer(feeding.clone(), request)) => Ok(never),
        never = startup::see_to_new_nodes(&controller.client) => Ok(never),
        never = keep_identity(&controller) => Ok(never),
        () = controller.directory.report_status(controller.config.clone(), controller.operator.clone()) => {
            Err("the status of grants is no longer being kept".into())
        }
    }
}

async fn keep_identity(controller: &Controller) -> Infallible {
    loop {
        sleep(REFRESH).await;
        let identity = persist(|| Identity::refresh(&controller.client)).await;
        *controller.identity.0.write() = identity.into();
    }
}

async fn own_address(client: &Client) -> Result<SocketAddr, Failure> {
    let service = Api::<Service>::default_namespaced(client.clone()).get(NAME).await;
    let service = service.map_err(|error| format!("cannot read the Service {NAME}: {error}"))?;
    let address = service.spec.and_then(|spec| spec.cluster_ip?.parse::<IpAddr>().ok());
    Ok((address.ok_or("the Service has no cluster address")?, SIDECARS_PORT).into())
}

/// Repeats `attempt` until it works, and logs each new cause of failure.
async fn persist<T, F: Future<Output = Result<T, Failure>>>(attempt: impl Fn() -> F) -> T {
    let mut last = String::new();
    loop {
        match timeout(API_DEADLINE, attempt()).await.unwrap_or_else(|_| Err("the API server does not answer".into())) {
            Ok(done) => return done,
            Err(error) if error.to_string() != last => {
                last = error.to_string();
                log::warn("start_delayed", format!("{last}. Trying again."));
            }
            Err(_) => {}
        }
        sleep(RETRY).await;
    }
}
