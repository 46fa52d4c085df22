use std::time::Duration;

use super::*;
use crate::{policy::Policy, rig::Rig};

async fn rig(from: &str) -> Rig {
    Rig::new(&format!("secrets: {{key: {{from: '{from}', hosts: [api.test]}}}}")).await
}

async fn read(policy: &Policy) -> Result<(), Denial> {
    policy.bindings.read_unread(&policy.settings.secrets, &Host::parse("api.test").unwrap()).await
}

#[tokio::test]
async fn a_first_read_is_due_only_of_a_secret_that_is_not_local() {
    for (from, is_due) in [("file:key", false), ("exec:/bin/false", true)] {
        let policy = rig(from).await.policy("allow: [{host: api.test}]");
        assert_eq!(FirstRead::of(&policy.settings.secrets[0].config.origin).is_due.load(SeqCst), is_due, "{from}");
    }
}

#[tokio::test]
async fn read_unread_refuses_each_time_for_a_broken_secret_that_the_grant_names() {
    let rig = rig("exec:/bin/false").await;
    let policy = rig.policy("allow: [{host: api.test, secret: key}]");
    for _ in 0..2 {
        assert!(matches!(read(&policy).await, Err(Denial::SecretUnavailable { .. })));
    }
}

#[tokio::test]
async fn read_unread_waits_once_for_a_broken_unnamed_secret_and_then_retries_in_the_background() {
    let rig = rig("exec:/bin/false").await;
    let policy = rig.policy("allow: [{host: api.test}]");
    let first = policy.settings.secrets[0].first_read();
    read(&policy).await.unwrap();
    assert!(first.has_failed.load(SeqCst) && !first.is_retrying.load(SeqCst));
    read(&policy).await.unwrap();
    assert!(first.is_retrying.load(SeqCst));
    let retried = async {
        while first.is_retrying.load(SeqCst) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(5), retried).await.unwrap();
}
