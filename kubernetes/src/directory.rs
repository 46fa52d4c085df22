//! The controller's view of the whole cluster. A sidecar has no right to read it, and asks the controller.

use std::{collections::HashMap, sync::Arc};

use kube::Client;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tollkeep_gateway::config::Config;

use crate::{
    Error, Notice, Plan, PodId,
    cluster::Cluster,
    events::{Allowance, Poster, Reason},
    resource::Ceiling,
    status,
    webhook::Operator,
};

/// Lists and watches all grants, ceilings, pods and Sandboxes. Through an outage it answers from what it last saw.
pub(crate) struct Directory {
    cluster: Cluster,
    poster: Poster,
    /// By the pod's UID and the reason, since a shut pod's denials would crowd out the one notice of why it is shut.
    allowances: Mutex<HashMap<(String, Reason), Allowance>>,
    _posting: AbortOnDropHandle<()>,
}

impl Directory {
    /// Starts to follow the cluster.
    pub(crate) fn follow(client: Client) -> Self {
        let (poster, posting) = Poster::new(client.clone(), None);
        let _posting = AbortOnDropHandle::new(tokio::spawn(posting));
        Self { cluster: Cluster::follow(client, None), poster, allowances: Mutex::default(), _posting }
    }

    /// The plan of the pod with this UID, or `None` if it has heard of no such pod. It fails while it cannot tell.
    pub(crate) fn plan(&self, namespace: &str, uid: &str) -> Result<Option<Plan>, Error> {
        self.cluster.plan(namespace, uid, &mut None).map_err(|unlisted| Error(unlisted.cause))
    }

    /// There are none until they have been listed.
    pub(crate) fn ceilings(&self) -> Vec<Arc<Ceiling>> {
        self.cluster.ceilings.all().unwrap_or_default()
    }

    /// Tells of each moment at which some plan may have changed.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.cluster.changes()
    }

    /// Posts a sidecar's notice as an Event, unless that pod has had its share.
    pub(crate) fn report(&self, pod: &PodId, notice: Notice) {
        let (mut allowances, now) = (self.allowances.lock(), Instant::now());
        if allowances.len() == allowances.capacity() {
            allowances.retain(|_, allowance| !allowance.is_rested(now));
        }
        let allowed = allowances.entry((pod.uid.clone(), notice.reason)).or_default().spend(notice, now);
        allowed.iter().for_each(|notice| self.poster.post(pod, notice));
    }

    /// Patches the `status` of grants and ceilings, for ever. Several processes may do so at once.
    pub(crate) async fn report_status(&self, config: Arc<Config>, operator: Arc<Operator>) {
        status::report_status(&self.cluster, config, operator).await;
    }
}
