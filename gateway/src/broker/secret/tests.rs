use std::fs;

use super::*;
use crate::rig::Rig;

#[tokio::test]
async fn a_files_new_value_is_masked_before_any_request_uses_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    fs::write(&path, "the-first-value").unwrap();
    let rig = Rig::new(&format!("secrets: {{key: {{from: 'file:{}', hosts: [api.test]}}}}", path.display())).await;
    let policy = rig.policy("allow: [{host: api.test}]");
    let first = policy.settings.secrets[0].store.secret.known().unwrap();
    fs::write(&path, "the-value-that-follows").unwrap();
    let polled = async {
        while !policy.screen_for_all().finds(b"the-value-that-follows") {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(15), polled).await.unwrap();
    assert!(!policy.settings.secrets[0].is_current(&first));
}

#[tokio::test]
async fn a_sandbox_takes_over_only_its_own_earlier_secret_of_that_name() {
    let app = "{hosts: [api.test], github_app: {api: 'https://api.test', app_id: 1, private_key: 'file:key',
        repositories: [acme/app], permissions: {issues: read}}}";
    let rig = Rig::new(&format!("secrets: {{a: {app}, b: {app}, c: {{from: 'file:key', hosts: [api.test]}}}}")).await;
    let [a, b, shared] =
        <[_; 3]>::try_from(rig.policy("allow: [{host: api.test}]").settings.secrets.clone()).ok().unwrap();
    let [own, other] = [&a, &b].map(|secret| secret.for_sandbox("sandbox", &[]));
    assert_eq!([&own, &a, &shared].map(|secret| secret.is_one_sandboxs()), [true, false, false]);
    assert!(Arc::ptr_eq(&a.for_sandbox("sandbox", &[other, a.clone(), own.clone()]).store, &own.store));
}

#[tokio::test]
async fn the_drop_of_a_store_starts_the_release_of_its_secret() {
    let rig = Rig::new("secrets: {key: {from: 'file:key', hosts: [api.test]}}").await;
    let model = rig.policy("allow: [{host: api.test}]").settings.secrets[0].clone();
    let own = Brokered::new(model.config.clone(), (&model.context, &model.store.releases), None, None);
    let secret = own.store.secret.clone();
    assert!(secret.get().await.is_ok());
    drop(own);
    let released = async {
        while secret.get().await.is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(5), released).await.unwrap();
}
