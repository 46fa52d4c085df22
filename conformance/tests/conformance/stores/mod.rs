//! Secrets from stores. A stand-in plays Vault.

mod cache;
mod helpers;
mod vault;

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tollkeep_conformance::{Exchange, Process, SECRET, Sandbox, Setup, World, grant, isolated};

use crate::common::{BROKERED, get};

const VAULT_TOKEN: &str = "hvs.Canary7Qm-the-gateways-own";
const READ: &str = "/v1/secret/data/app";
pub(crate) const API: &str = "api.example.com";

/// The usual secret from another place, with Vault's variables set.
pub(crate) fn from(grant_keys: &str, location: &str) -> Setup {
    grant(grant_keys)
        .secrets(&format!("github: {{from: \"{location}\", env: GH_TOKEN, hosts: [{API}, h2.example.com]}}"))
        .env("VAULT_ADDR", "http://127.0.0.1:8443")
        .env("VAULT_TOKEN", VAULT_TOKEN)
}

/// The usual secret from Vault, under a grant with these keys in its `vault` section.
fn from_vault(keys: &str) -> Setup {
    from(&format!("{BROKERED}\n    vault: {{{keys}}}"), "vault:secret/app#token")
}

fn answer(exchange: &mut Exchange, lease: (&str, u32), data: Value) {
    assert_eq!(exchange.request.headers.get("x-vault-token"), Some(VAULT_TOKEN));
    let (id, seconds) = lease;
    let body = json!({"request_id": "1", "lease_id": id, "lease_duration": seconds, "renewable": true, "data": data});
    exchange.reply(200, &[], body.to_string());
}

/// Plays a Vault with KV version 2 at `secret/`. What it returns is the value kept there, or the status to fail with.
fn vault(world: &World) -> Arc<Mutex<Result<&'static str, u16>>> {
    world.upstream.on("/v1/auth/token/lookup-self", |exchange| exchange.reply(403, &[], r#"{"errors": []}"#));
    world.upstream.on("/v1/sys/internal/ui/mounts/secret/app", |exchange| {
        answer(exchange, ("", 0), json!({"path": "secret/", "options": {"version": "2"}}));
    });
    let kept = Arc::new(Mutex::new(Ok(SECRET)));
    let read = kept.clone();
    world.upstream.on(READ, move |exchange| match *read.lock().unwrap() {
        Ok(value) => answer(exchange, ("", 0), json!({"data": {"token": value}})),
        Err(status) => exchange.reply(status, &[], json!({"errors": [SECRET]}).to_string()),
    });
    kept
}

pub(crate) fn calls(world: &World, target: &str) -> usize {
    world.upstream.targets().iter().filter(|seen| *seen == target).count()
}

/// The credential that the upstream gets for the usual placeholder.
pub(crate) fn sent(world: &World, sandbox: &Sandbox) -> String {
    sandbox.send(get(API, "/sent")).ok();
    let seen = world.upstream.requests().into_iter().rfind(|seen| seen.target == "/sent").unwrap();
    seen.headers.get("authorization").unwrap().replace("Bearer ", "")
}

#[test]
fn s4_a_run_does_not_start_without_its_helper_or_its_vaults_address() {
    isolated(|world| {
        let vault = from(BROKERED, "vault:secret/app#token");
        world.run(from(BROKERED, "exec:no-such-helper")).shell("true").exits(125).says("not found");
        world.run(vault.clone().env("VAULT_ADDR", "")).shell("true").exits(125).says("VAULT_ADDR");
        world.run(vault.clone().env("VAULT_TOKEN", "")).shell("true").exits(125).says("VAULT_TOKEN");
        world.run(vault).shell("true").exits(0);
        world.assert_nothing_left();
    });
}

#[test]
fn doctor_says_which_sources_fail_and_revokes_what_it_took() {
    isolated(|world| {
        vault(world);
        world.upstream.on("/v1/db/creds/app", |exchange| answer(exchange, ("db/1", 600), json!({"pass": SECRET})));
        let doctor = |sources: &[&str]| {
            let secrets = sources.iter().enumerate().map(|(n, from)| format!("s{n}: {{from: '{from}', hosts: {API}}}"));
            world.write(
                "etc/doctor.yaml",
                format!("version: 1\nsecrets: {{{}}}", secrets.collect::<Vec<_>>().join(",")),
            );
            let mut command = world.command(false);
            command.env("VAULT_ADDR", "http://127.0.0.1:8443").env("VAULT_TOKEN", VAULT_TOKEN);
            Process::spawn(command.args(["doctor", "--config", "../etc/doctor.yaml"])).wait()
        };
        let sound = doctor(&["file:../secrets/github", "vault:secret/app#token", "vault:db/creds/app#pass"]).exits(0);
        assert!(sound.stdout.contains("3 of 3 sources work"), "{sound:?}");
        assert_eq!(calls(world, "/v1/sys/leases/revoke/db/1"), 1);

        let report = doctor(&["env:ABSENT", "vault:secret/app#other", "exec:false", "vault:secret/app#token"]).exits(1);
        for line in [
            "FAILED   s0 (env:ABSENT): its variable is not set",
            "FAILED   s1 (vault:secret/app#other): what Vault has at its path lacks that key",
            "FAILED   s2 (exec:false): its helper failed (exit status: 1)",
            "ok       s3 (vault:secret/app#token)",
        ] {
            assert!(report.stdout.contains(line), "{report:?}");
        }
    });
}
