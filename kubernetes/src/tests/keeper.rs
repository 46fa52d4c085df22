//! A keeper over a real gateway, whose attachments have no sockets.

use std::{io, path::Path, sync::Arc, time::Duration};

use http::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tollkeep_gateway::{
    Gateway, Server, StateDir,
    attach::{Attach, Captured, Namespace, Platform},
};

use super::{ceiling, config, grant, plan};
use crate::{Keeper, Notice, Plan, PodId};

const PATIENCE: Duration = Duration::from_mins(1);
const SANDBOX: &str = "/v1/sandboxes/uid-pod?tenant=team-a";

/// Any file is a namespace, and its text is its identity.
struct Files;
struct Opened(String);

impl Platform for Files {
    fn namespace(&self, path: &Path) -> io::Result<Box<dyn Namespace>> {
        Ok(Box::new(Opened(std::fs::read_to_string(path)?)))
    }
}

impl Namespace for Opened {
    fn identity(&self) -> String {
        self.0.clone()
    }

    fn capture(self: Box<Self>) -> io::Result<Captured> {
        Ok(Captured { listeners: Vec::new(), dns: Vec::new() })
    }
}

async fn server(folder: &Path) -> Server {
    let (state, config) = (StateDir::open(folder).unwrap(), config());
    let gateway = Gateway::start(&state, &config, &folder.join("audit.jsonl")).await.unwrap();
    Server::start(gateway, &config, Arc::new(Files), Vec::new()).await.unwrap()
}

async fn add(keeper: &Keeper, folder: &Path, container: &str) {
    std::fs::write(folder.join("fence"), container).unwrap();
    let pod = PodId { namespace: "team-a".into(), name: "agent".into(), uid: "uid-pod".into() };
    keeper.add(pod, container, Attach::Netns(folder.join("fence"))).await.unwrap();
}

async fn show(server: &Server) -> Value {
    server.call(Method::GET, SANDBOX, &Value::Null).await.1
}

async fn until(server: &Server, holds: impl Fn(&Value) -> bool) {
    let waiting = async {
        while !holds(&show(server).await) {
            sleep(Duration::from_millis(10)).await;
        }
    };
    assert!(timeout(PATIENCE, waiting).await.is_ok(), "{}", show(server).await);
}

fn timed(ttl: &str) -> Plan {
    plan(&[grant("a", &format!("{{podSelector: {{}}, ttl: {ttl}, allow: [{{host: a.example}}]}}"))], &[])
}

#[tokio::test]
async fn a_deadline_outlasts_a_restart_with_no_cluster_and_a_new_attachment() {
    let folder = tempfile::tempdir().unwrap();
    let first = server(folder.path()).await;
    let (keeper, _) = Keeper::for_sidecar(&first, watch::channel(Some(timed("1h"))).1).await.unwrap();
    add(&keeper, folder.path(), "one").await;
    let before = show(&first).await;
    assert_eq!((&before["state"], &before["labels"]), (&json!("active"), &json!({"pod": "agent"})));
    assert!(before["expires"].is_string());
    assert_eq!(first.call(Method::PATCH, SANDBOX, &json!({"grant": {}})).await.0, StatusCode::CONFLICT);
    drop(keeper);
    first.drain(None).await;

    let second = server(folder.path()).await;
    assert_eq!(show(&second).await["state"], "detached");
    let (keeper, _) = Keeper::for_sidecar(&second, watch::channel(None).1).await.unwrap();
    assert!(keeper.readiness().is_err());
    let essentials = |report: Value| ["id", "state", "expires", "revision"].map(|key| report[key].clone());
    assert_eq!(essentials(show(&second).await), essentials(before.clone()));

    keeper.retain(|container, _| container != "one").await.unwrap();
    assert_eq!(show(&second).await["state"], "detached");
    assert!(keeper.check("one").await.is_err());
    add(&keeper, folder.path(), "two").await;
    add(&keeper, folder.path(), "three").await;
    keeper.check("three").await.unwrap();
    assert_eq!(essentials(show(&second).await)[..3], essentials(before)[..3]);
}

#[tokio::test]
async fn a_pod_follows_its_plan_and_hears_why_it_is_shut() {
    let folder = tempfile::tempdir().unwrap();
    let (server, (plans, receiver)) = (server(folder.path()).await, watch::channel(Some(Plan::default())));
    let (keeper, mut notices) = Keeper::for_sidecar(&server, receiver).await.unwrap();
    add(&keeper, folder.path(), "one").await;
    assert_eq!(show(&server).await["state"], "warm");

    let brief = grant("brief", "{podSelector: {}, ttl: 1s, allow: [{host: b.example}]}");
    let lasting = grant("lasting", "{podSelector: {}, allow: [{host: a.example}]}");
    plans.send_replace(Some(plan(&[brief, lasting.clone()], &[])));
    until(&server, |it| it["revision"] == 2 && it["state"] == "active" && it["expires"].is_null()).await;

    plans.send_replace(Some(plan(&[lasting], &[ceiling("top", "{allow: [{hots: a.example}]}")])));
    let why = "the EgressCeiling top is invalid. Its status tells the cluster's operator why.";
    assert_eq!(timeout(PATIENCE, notices.recv()).await.unwrap(), Some(Notice::shut(why)));
    assert_eq!(show(&server).await["state"], "warm");

    plans.send_replace(Some(timed("1ms")));
    until(&server, |it| it["state"] == "expired").await;
}
