use super::*;
use crate::{policy::Policy, rig::Rig, sandbox::Shared};

const KEY: &[u8] = b"a-secret-of-some-length";

/// A sandbox with no secret for the host, and a policy that has one.
async fn setting() -> (Arc<Shared>, Arc<Policy>, Host, [Rig; 2]) {
    let config = |host| format!("secrets: {{key: {{from: 'file:key', hosts: [{host}], placeholder: a-holder}}}}");
    let (before, after) = (Rig::new(&config("b.test")).await, Rig::new(&config("api.test")).await);
    let grant = "allow: [{host: api.test}]";
    let (sandbox, newer) = (before.sandbox(before.policy(grant)), Arc::new(after.policy(grant)));
    (sandbox, newer, Host::parse("api.test").unwrap(), [before, after])
}

#[tokio::test]
async fn a_screen_takes_on_each_new_secret_once_and_keeps_it_but_not_its_policy() {
    let (sandbox, newer, host, _rigs) = setting().await;
    let first = sandbox.policy();
    let mut live = sandbox.live_screen(&first, &host);
    assert!(live.current().is_empty());
    for policy in [&newer, &newer, &first] {
        sandbox.update(policy.clone());
        assert_eq!(live.current().count(), 1);
        assert!(live.last().finds(KEY));
    }
    assert_eq!((live.seen, Arc::strong_count(&newer)), (3, 1));
}

#[tokio::test]
async fn a_screen_starts_with_the_secrets_of_its_requests_policy_and_of_a_newer_one() {
    let (sandbox, newer, host, _rigs) = setting().await;
    let first = sandbox.policy();
    assert!(sandbox.live_screen(&first, &host).last().is_empty());
    assert!(sandbox.live_screen(&newer, &host).last().finds(KEY));
    sandbox.update(newer);
    assert!(sandbox.live_screen(&first, &host).last().finds(KEY));
}

#[tokio::test]
async fn a_screen_is_made_anew_until_a_change_has_ended_and_not_after() {
    let (sandbox, newer, host, _rigs) = setting().await;
    sandbox.update(newer);
    let mut live = sandbox.live_screen(&sandbox.policy(), &host);
    let mut is_made_anew = || {
        live.screen = Screen::default();
        live.current().finds(KEY)
    };
    assert!(!is_made_anew());
    sandbox.changes().make(|| assert_eq!([is_made_anew(), is_made_anew()], [true, true]));
    assert_eq!([is_made_anew(), is_made_anew()], [true, false]);
}

#[tokio::test]
async fn a_screen_stops_growing_at_its_limit() {
    let (sandbox, newer, host, _rigs) = setting().await;
    let mut live = sandbox.live_screen(&sandbox.policy(), &host);
    for _ in 0..1024 {
        assert!(!live.is_full());
        live.current().watch(&Arc::default());
    }
    sandbox.update(newer);
    assert_eq!(live.current().count(), 1024);
    assert!(live.is_full());
}
