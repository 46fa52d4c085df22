//! Keeps the status of grants and ceilings. No gateway reads it: each comes to the same plan from the same resources.

mod finding;
mod survey;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{StreamExt, stream};
use kube::{
    Client,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{sleep, timeout};
use tollkeep_gateway::config::Config;
use tollkeep_logging as log;

use self::survey::{Surveyor, Update};
use crate::{
    EgressCeiling, EgressGrant,
    cluster::{Cluster, api},
    webhook::Operator,
};

/// Changes are gathered for this long, and for as long again as the last survey took.
const MIN_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_secs(2);
const MAX_PATCHING: usize = 8;
const PATCH_DEADLINE: Duration = Duration::from_secs(10);

pub(crate) async fn report_status(cluster: &Cluster, config: Arc<Config>, operator: Arc<Operator>) {
    let (client, running) = (&cluster.client, cluster.follow_running());
    let (mut changes, mut surveyor, mut was_failing) = (cluster.changes(), Surveyor::new(config, operator), false);
    loop {
        let now = SystemTime::now();
        let (updates, due) = surveyor.survey(cluster, &running, now).await.unwrap_or_default();
        let took = now.elapsed().unwrap_or_default().min(MAX_PAUSE);
        let patches = stream::iter(updates).map(|update| patch(client.clone(), update)).buffer_unordered(MAX_PATCHING);
        let failure = patches.collect::<Vec<_>>().await.into_iter().find_map(Result::err);
        if let Some(why) = failure.as_ref().filter(|_| !was_failing) {
            log::warn("status_failing", format!("cannot write a status: {why}"));
        }
        was_failing = failure.is_some();
        let left = due.map_or(MAX_PAUSE, |due| due.duration_since(SystemTime::now()).unwrap_or_default());
        timeout(left.min(if was_failing { RETRY } else { MAX_PAUSE }), changes.changed()).await.ok();
        sleep(MIN_PAUSE + took).await;
        changes.mark_unchanged();
    }
}

async fn patch(client: Client, Update { namespace, name, uid, status }: Update) -> Result<(), String> {
    let kind = match namespace {
        Some(_) => ApiResource::erase::<EgressGrant>(&()),
        None => ApiResource::erase::<EgressCeiling>(&()),
    };
    // The UID keeps it off a later resource of the same name.
    let patch = Patch::Merge(json!({"metadata": {"uid": uid}, "status": status}));
    let api = api::<DynamicObject>(&client, namespace.as_deref(), &kind);
    match timeout(PATCH_DEADLINE, api.patch_status(&name, &PatchParams::default(), &patch)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => Ok(()),
        Ok(Err(error)) => Err(error.to_string()),
        Err(late) => Err(late.to_string()),
    }
}
