//! `tollkeep kubernetes node`: one gateway for all the enrolled pods of a node.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use tokio::{
    runtime::Handle,
    signal::unix::{SignalKind, signal},
};
use tollkeep_gateway::{Gateway, Peers, Server, StateDir, attach::Attach, config::Config};
use tollkeep_kubernetes::{Keeper, PodId};
use tollkeep_sidecar::pod::{self, Pod};

use super::{Metrics, fences::Fences};
use crate::{
    attend::{self, OnSignal, Stop, attend},
    keeper::Purpose,
    serve::log_of,
    setup::{Failure, StateArgs},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The configuration. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// This node's name in the cluster
    #[arg(long, env = "NODE_NAME", value_name = "NAME")]
    node: String,
    /// The folder with ca.pem and key.pem of the CA that all nodes share
    #[arg(long, value_name = "DIR")]
    ca: PathBuf,
    /// Where to answer /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDR")]
    health: Option<SocketAddr>,
    #[command(flatten)]
    metrics: Metrics,
    /// The folder that is shared with the CNI plugin
    #[arg(long, value_name = "DIR", default_value = pod::RUN_FOLDER)]
    run_dir: PathBuf,
}

pub(super) async fn serve(args: &Args, state: &StateArgs) -> Result<(), Failure> {
    let (hang_up, stop) = (signal(SignalKind::hangup())?, Stop::new()?);
    let (config, state) = (load(&args.config)?, state.open(Purpose::Serve)?.with_ca(&args.ca));
    state.claim()?;
    let monitor = attend::monitor(args.health.into_iter().chain(args.metrics.address()), Peers::Any).await?;
    tollkeep_kubernetes::enable_secret_source();
    let client = tollkeep_kubernetes::connect().await?;
    let gateway = Gateway::start(&state, &config, &log_of(&config, &state)).await?;
    monitor.hide_from(&gateway);
    let server = Server::start(gateway, &config, Arc::new(Fences::in_folder(&args.run_dir).await?), Vec::new()).await?;
    let keeper = Arc::new(Keeper::for_node(&server, client, &args.node).await?);
    // The plugin could not say so while the gateway was down.
    let has_fence = |attach: &Attach| !matches!(attach, Attach::Netns(path) if !path.exists());
    keeper.retain(|_, attach| has_fence(attach)).await?;
    pod::serve(&args.run_dir, Arc::new(Plugin { keeper: keeper.clone(), runtime: Handle::current() }))?;
    let watched = keeper.clone();
    monitor.watch(&server, move || watched.readiness().map_err(|error| error.to_string()));
    let mut reloads = OnSignal(hang_up, async |server: &Server| take_new_config(server, args, &state).await);
    attend((server, &config), &monitor, &mut reloads, stop, None).await
}

fn load(path: &Path) -> Result<Config, Failure> {
    let mut config = Config::load(path)?;
    config.fix_placeholders();
    Ok(config)
}

async fn take_new_config(server: &Server, args: &Args, state: &StateDir) -> Result<Config, Failure> {
    let config = load(&args.config)?;
    server.reload(&config, &log_of(&config, state)).await?;
    Ok(config)
}

/// Answers the CNI plugin, whose calls arrive on threads of their own.
struct Plugin {
    keeper: Arc<Keeper>,
    runtime: Handle,
}

impl Plugin {
    fn wait(&self, call: impl Future<Output = Result<(), tollkeep_kubernetes::Error>>) -> Result<(), String> {
        self.runtime.block_on(call).map_err(|error| error.to_string())
    }
}

impl pod::Node for Plugin {
    fn add(&self, Pod { namespace, name, uid, container, fence }: &Pod) -> Result<(), String> {
        let pod = PodId { namespace: namespace.clone(), name: name.clone(), uid: uid.clone() };
        self.wait(self.keeper.add(pod, container, Attach::Netns(fence.clone())))
    }

    fn del(&self, container: &str) -> Result<(), String> {
        self.wait(self.keeper.retain(|other, _| other != container))
    }

    fn check(&self, container: &str) -> Result<(), String> {
        self.wait(self.keeper.check(container))
    }

    fn gc(&self, keep: &[String]) -> Result<(), String> {
        self.wait(self.keeper.retain(|container, _| keep.iter().any(|kept| kept == container)))
    }

    fn status(&self) -> Result<(), String> {
        self.keeper.readiness().map_err(|error| error.to_string())
    }
}
