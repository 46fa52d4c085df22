//! A gateway that listens as the real one does, and leaves its sockets to the test.

use std::collections::HashMap;
use std::sync::Mutex;

use tollkeep_sidecar::Sockets;
use tollkeep_sidecar::pod::{LentFence, Node, Pod};

/// A pod of this name is refused.
pub(crate) const UNWANTED: &str = "unwanted";

#[derive(Default)]
pub(crate) struct Gateway {
    pub(crate) pods: Mutex<HashMap<String, (Pod, Sockets)>>,
}

impl Gateway {
    pub(crate) fn known(&self) -> Vec<String> {
        let mut known: Vec<_> = self.pods.lock().unwrap().keys().cloned().collect();
        known.sort();
        known
    }
}

impl Node for Gateway {
    fn add(&self, pod: &Pod) -> Result<(), String> {
        if pod.name == UNWANTED {
            return Err("no room".into());
        }
        let fence = LentFence::open(pod.fence.ancestors().nth(2).unwrap(), &pod.fence);
        let sockets = fence.and_then(LentFence::listen).map_err(|error| error.to_string())?;
        self.pods.lock().unwrap().insert(pod.container.clone(), (pod.clone(), sockets));
        Ok(())
    }

    fn del(&self, container: &str) -> Result<(), String> {
        self.pods.lock().unwrap().remove(container);
        Ok(())
    }

    fn check(&self, container: &str) -> Result<(), String> {
        self.pods.lock().unwrap().get(container).map(drop).ok_or("no such pod".into())
    }

    fn gc(&self, keep: &[String]) -> Result<(), String> {
        self.pods.lock().unwrap().retain(|container, _| keep.contains(container));
        Ok(())
    }

    fn status(&self) -> Result<(), String> {
        Ok(())
    }
}
