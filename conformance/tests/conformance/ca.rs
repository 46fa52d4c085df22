//! The CA over its life: rotation, the operator's own CA, and expiry.

use std::{
    collections::BTreeMap,
    fs,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd};
use serde_json::{Value, json};
use tollkeep_conformance::{Output, Process, Roots, Sandbox, Setup, Version, Way, World, eventually, grant, isolated};

use crate::common::OPEN;

type Ca = CertifiedIssuer<'static, KeyPair>;

const HOST: &str = "api.example.com";
const DAY: i64 = 24 * 3600;
const OWN: &str = "ca: {certificate: chain.pem, key: ../secrets/ca.key}";
const ROTATION: &str = "state/ca/rotation.json";

/// Whether a client that trusts only `pem` takes the gateway's certificate.
fn is_accepted(sandbox: &Sandbox, pem: &str) -> bool {
    sandbox.dial(HOST, 443).start_tls(HOST, Roots::from_pem(pem).config(Version::Http1)).is_ok()
}

fn read(world: &World, name: &str) -> String {
    fs::read_to_string(world.path(name)).unwrap()
}

fn ca(world: &World, step: &str) -> Output {
    world.tollkeep(&["ca", step])
}

fn rotation(world: &World) -> Value {
    serde_json::from_str(&read(world, ROTATION)).unwrap()
}

/// Prepares the next CA, and returns its certificate and key.
fn prepare(world: &World) -> [String; 2] {
    ca(world, "prepare").exits(0);
    ["certificate", "key"].map(|part| rotation(world)["next"][part].as_str().unwrap().to_owned())
}

/// A CA since 1975 that ends in that many seconds. Its name repeats an attribute, as a directory's does.
fn params(name: &str, seconds: i64) -> CertificateParams {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let mut params = CertificateParams::default();
    params.not_after = date_time_ymd(1970, 1, 1) + Duration::from_secs(now.strict_add_signed(seconds));
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    params.distinguished_name.push(DnType::OrganizationalUnitName, "Security");
    params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 11]), "Sandboxes");
    params
}

fn root(name: &str) -> Ca {
    Ca::self_signed(params(name, 3000 * DAY), KeyPair::generate().unwrap()).unwrap()
}

/// Writes the files that [`OWN`] names, for a new intermediate under `root`, and returns it.
fn issue(world: &World, root: &Ca, params: CertificateParams) -> Ca {
    let issued = Ca::signed_by(params, KeyPair::generate().unwrap(), root).unwrap();
    world.write("etc/chain.pem", issued.pem() + &root.pem());
    world.write("secrets/ca.key", issued.key().serialize_pem());
    issued
}

fn own() -> Setup {
    grant(OPEN).more(OWN)
}

#[test]
fn a_new_ca_is_trusted_before_it_signs_and_the_old_one_until_it_is_retired() {
    isolated(|world| {
        let mut gateway = world.serve(OPEN);
        let (sandbox, old) = (gateway.sandbox(), read(world, "state/ca/ca.pem"));
        let (open, old_key) = (sandbox.open(HOST), read(world, "state/ca/key.pem"));
        let _guest = gateway.via(Way::Guest);
        let is_given = |cas: &str| {
            assert_eq!(read(world, "state/trust/ca.pem"), cas);
            assert!(read(world, "state/trust/bundle.pem").starts_with(cas));
            assert_eq!(world.admin().get("/v1/sandboxes/proxied/env")["ca"], cas);
            eventually("the guest's trust", || (read(world, "vm/vm/ca.pem") == cas).then_some(()));
        };
        ca(world, "activate").exits(1).says("tollkeep ca prepare");

        let [new, _] = prepare(world);
        assert!(gateway.hang_up());
        is_given(&format!("{old}{new}"));
        assert!(is_accepted(&sandbox, &old) && !is_accepted(&sandbox, &new));

        ca(world, "activate").exits(0).says("previous");
        ca(world, "prepare").exits(1).says("tollkeep ca retire");
        assert!(gateway.hang_up());
        is_given(&format!("{new}{old}"));
        assert!(is_accepted(&sandbox, &new) && !is_accepted(&sandbox, &old));
        assert!(read(world, "state/ca/key.pem") != old_key && !read(world, ROTATION).contains("PRIVATE KEY"));

        assert_eq!(ca(world, "retire").exits(0).stdout.lines().count(), 1);
        assert!(gateway.hang_up());
        is_given(&new);
        open.send("GET api.example.com/").ok();
    });
}

#[test]
fn a_reload_that_brings_an_unknown_root_leaves_the_signing_to_the_next() {
    isolated(|world| {
        let mut gateway = world.serve(OPEN);
        let (sandbox, old) = (gateway.sandbox(), read(world, "state/ca/ca.pem"));
        let [new, _] = prepare(world);
        for step in ["activate", "retire"] {
            ca(world, step).exits(0);
        }
        assert!(gateway.hang_up());
        assert_eq!(read(world, "state/trust/ca.pem"), format!("{old}{new}"));
        assert!(is_accepted(&sandbox, &old));

        assert!(gateway.hang_up());
        assert_eq!(read(world, "state/trust/ca.pem"), new);
        assert!(is_accepted(&sandbox, &new));
        assert_eq!(gateway.stop().stderr.matches("the old one still signs").count(), 1);
    });
}

#[test]
fn a_ca_does_not_sign_until_the_trust_files_have_been_written_with_it() {
    isolated(|world| {
        let mut gateway = world.serve(OPEN);
        let (sandbox, old) = (gateway.sandbox(), read(world, "state/ca/ca.pem"));
        // No file can be renamed over a folder.
        let obstacle = world.path("state/trust/bundle.pem");
        fs::remove_file(&obstacle).unwrap();
        fs::create_dir(&obstacle).unwrap();
        let [new, _] = prepare(world);
        assert!(gateway.hang_up());
        ca(world, "activate").exits(0);
        for _ in 0..2 {
            assert!(gateway.hang_up());
            assert!(is_accepted(&sandbox, &old));
        }

        fs::remove_dir(&obstacle).unwrap();
        assert!(gateway.hang_up());
        assert!(is_accepted(&sandbox, &old) && read(world, "state/trust/bundle.pem").contains(&new));
        assert!(gateway.hang_up());
        assert!(is_accepted(&sandbox, &new));
        gateway.stop().says("could not be given the new CA");
    });
}

#[test]
fn a_chain_that_strict_clients_reject_is_warned_of() {
    isolated(|world| {
        issue(world, &root("Root"), params("Issuing", 4000 * DAY));
        world.run(own()).shell("true").exits(0).says("certificate 1 in").says("lacks a keyUsage");
    });
}

#[test]
fn an_activation_that_crashed_at_any_write_is_finished_by_the_next_start() {
    isolated(|world| {
        world.serve(OPEN).stop();
        for written in 0..=2 {
            let [new, key] = prepare(world);
            let (old, mut begun) = (read(world, "state/ca/ca.pem"), rotation(world));
            begun["previous"] = json!(old);
            world.write(ROTATION, begun.to_string());
            for (file, text) in [("key.pem", &key), ("ca.pem", &new)].into_iter().take(written) {
                world.write(&format!("state/ca/{file}"), text);
            }
            world.write("state/ca/rotation.json.new", "{\"version\":");

            let mut gateway = world.serve(OPEN);
            assert_eq!(read(world, "state/trust/ca.pem"), format!("{new}{old}"));
            assert!(is_accepted(&gateway.sandbox(), &new));
            gateway.stop();
            for step in ["activate", "retire", "retire"] {
                ca(world, step).exits(0);
            }
        }
    });
}

#[test]
fn a_state_directory_without_a_ca_is_named_and_gets_none() {
    isolated(|world| {
        for step in ["status", "prepare", "activate", "retire"] {
            ca(world, step).exits(1).says("/state: it holds no CA").says("--state-dir");
        }
        assert!(!world.path("state/ca").exists());
    });
}

#[test]
fn runs_that_share_the_state_directory_work_through_a_rotation() {
    isolated(|world| {
        let mut runs = vec![world.run(OPEN).start()];
        for step in ["prepare", "activate", "retire"] {
            let mut rivals = [(); 4].map(|()| Process::spawn(world.command(false).args(["ca", step])));
            runs.push(world.run(OPEN).start());
            let listings = rivals.each_mut().map(|rival| rival.wait().exits(0).stdout);
            assert!(listings.iter().all(|listing| *listing == listings[0]), "{listings:?}");
        }
        for run in &runs {
            run.sandbox().send("GET api.example.com/").ok();
        }
    });
}

#[test]
fn a_stored_ca_is_used_unchanged_and_a_later_rotation_is_refused() {
    isolated(|world| {
        let stored = root("Stored");
        world.write("state/format", "1\n");
        world.write("state/ca/ca.pem", stored.pem());
        world.write("state/ca/key.pem", stored.key().serialize_pem());
        assert!(is_accepted(&world.serve(OPEN).sandbox(), &stored.pem()));
        assert_eq!(read(world, "state/ca/ca.pem"), stored.pem());
        assert_eq!(fs::read_dir(world.path("state/ca")).unwrap().count(), 2);

        world.write(ROTATION, r#"{"version": 2, "more": []}"#);
        ca(world, "retire").exits(1).says("newer Tollkeep");
        assert_eq!(rotation(world)["version"], 2);
    });
}

#[test]
fn a_second_serve_is_refused_before_it_touches_the_log_or_the_trust_files() {
    isolated(|world| {
        let mut gateway = world.serve(OPEN);
        // Not the running gateway's log, which may get a checkpoint at any time.
        world.write("state/second.jsonl", "");
        issue(world, &root("Root"), params("Issuing", 400 * DAY));
        let trust = || {
            let files = fs::read_dir(world.path("state/trust")).unwrap().map(|file| file.unwrap().path());
            files.map(|path| (path.clone(), fs::read(path).unwrap())).collect::<BTreeMap<_, _>>()
        };
        let before = trust();
        world.write("etc/second.yaml", format!("version: 1\n{OWN}\naudit: {{file: ../state/second.jsonl}}"));
        world.tollkeep(&["serve", "--config", "../etc/second.yaml"]).exits(1).says("is using it");
        assert!(trust() == before, "the trust files have changed");
        assert_eq!(read(world, "state/second.jsonl"), "");
        gateway.stop();
    });
}

#[test]
fn the_operators_intermediate_signs_and_sandboxes_trust_its_root() {
    isolated(|world| {
        let (first, second) = (root("First root"), root("Second root"));
        issue(world, &first, params("Issuing", 400 * DAY));
        let mut gateway = world.serve(own());
        let sandbox = gateway.sandbox();
        assert_eq!(read(world, "state/trust/ca.pem"), first.pem());
        sandbox.send("GET api.example.com/").ok();
        assert!(!world.path("state/ca").exists());

        world.write("etc/second.pem", second.pem());
        assert!(gateway.reload(grant(OPEN).more(&OWN.replace('}', ", also_trust: [second.pem]}"))));
        assert_eq!(read(world, "state/trust/ca.pem"), first.pem() + &second.pem());
        assert!(is_accepted(&sandbox, &first.pem()) && !is_accepted(&sandbox, &second.pem()));

        issue(world, &second, params("Issuing", 400 * DAY));
        assert!(gateway.reload(own()));
        assert_eq!(read(world, "state/trust/ca.pem"), second.pem());
        assert!(is_accepted(&sandbox, &second.pem()));

        world.write("secrets/ca.key", first.key().serialize_pem());
        assert!(!gateway.hang_up());
        assert!(is_accepted(&sandbox, &second.pem()));
    });
}

#[test]
fn a_ca_that_would_not_work_is_refused_at_load() {
    isolated(|world| {
        world.write_serve_setup(&own());
        let (top, other, twin) = (root("Root"), root("Other"), root("Root"));
        let good = issue(world, &top, params("Issuing", 400 * DAY));
        let (chain, key) = (read(world, "etc/chain.pem"), read(world, "secrets/ca.key"));
        let check = || world.tollkeep(&["check", "../etc/config.yaml"]);
        let serve = || world.tollkeep(&["serve", "--config", "../etc/config.yaml"]);
        let changed = |change: fn(&mut CertificateParams)| {
            let mut params = params("Changed", 400 * DAY);
            change(&mut params);
            params
        };
        let narrow = changed(|it| it.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
        let narrow = Ca::self_signed(narrow, KeyPair::generate().unwrap()).unwrap();
        let no_ca = issue(world, &top, changed(|it| it.is_ca = IsCa::ExplicitNoCa));
        for (text, error) in [
            (String::new(), "no certificate in PEM"),
            (good.pem(), "does not end with a root"),
            (top.pem() + &good.pem(), "certificate 2 is not the issuer"),
            (good.pem() + &other.pem(), "certificate 2 is not the issuer"),
            (no_ca.pem() + &top.pem(), "certificate 1 lacks CA:TRUE"),
            (good.pem() + &narrow.pem(), "the pathlen of certificate 2"),
            (top.pem().repeat(8), "more than 7"),
            (format!("{chain}{key}"), "holds a private key"),
        ] {
            world.write("etc/chain.pem", text);
            check().exits(1).says(error);
        }

        for (text, key, error) in [
            (chain.clone(), "junk".to_owned(), "no private key"),
            (chain, other.key().serialize_pem(), "not the key of the first certificate"),
            (good.pem() + &twin.pem(), key.clone(), "a client would reject"),
        ] {
            world.write("etc/chain.pem", text);
            world.write("secrets/ca.key", key);
            check().exits(0);
            assert!(!serve().says(error).status.success());
        }
        let early = changed(|it| it.not_before = it.not_after - Duration::from_secs(60));
        for (params, error) in [(params("Old", -DAY), "Renew `ca.certificate`"), (early, "not valid before")] {
            issue(world, &top, params);
            assert!(!serve().says(error).status.success());
        }

        world.write("etc/config.yaml", json!({"ca": {"certificate": "chain.pem", "key": key}}).to_string());
        let refusal = check().exits(1).says("this is a key, not a path");
        assert!(!refusal.stderr.contains(key.lines().nth(2).unwrap()), "{refusal:?}");
    });
}

#[test]
fn i9_a_command_can_neither_read_the_operators_ca_key_nor_change_its_chain() {
    isolated(|world| {
        let top = root("Root");
        issue(world, &top, params("Issuing", 400 * DAY));
        let script = "! cat ../secrets/ca.key && ! (echo >>../etc/chain.pem) && cat \"${SSL_CERT_FILE%/*}/ca.pem\"";
        for run in [world.run(own()), world.run(own()).by_root()] {
            assert_eq!(run.shell(script).exits(0).stdout, top.pem());
        }
        world.run(own()).flags(&["--share", "../secrets/ca.key"]).shell("true").exits(125);
        world.run(own()).start().sandbox().send("GET api.example.com/").ok();
    });
}

#[test]
fn a_ca_near_its_end_is_warned_of_and_service_resumes_once_it_is_renewed() {
    isolated(|world| {
        let top = root("Root");
        issue(world, &top, params("Issuing", 10 * DAY));
        world.run(own()).shell("true").exits(0).says("expires at").says("Renew `ca.certificate`");
        let mut gateway = world.serve(own());
        let sandbox = gateway.sandbox();
        sandbox.send("GET api.example.com/").ok();

        issue(world, &top, params("Issuing", 4));
        assert!(gateway.hang_up());
        let is_recorded = || {
            let is_refused = !is_accepted(&sandbox, &top.pem());
            (is_refused && !gateway.audit.matching(&[("status_code", "ca_expired")]).is_empty()).then_some(())
        };
        eventually("the CA to expire", is_recorded);
        // A grant can still be withdrawn.
        assert!(gateway.hang_up());

        issue(world, &top, params("Issuing", 400 * DAY));
        assert!(gateway.hang_up());
        sandbox.send("GET api.example.com/").ok();
        gateway.stop().says("expires at").says("expired at");
    });
}

#[test]
fn an_expired_stored_ca_stops_a_start_with_a_remedy_that_works() {
    isolated(|world| {
        let stored = Ca::self_signed(params("Stored", -DAY), KeyPair::generate().unwrap()).unwrap();
        world.write("state/ca/ca.pem", stored.pem());
        world.write("state/ca/key.pem", stored.key().serialize_pem());
        world.run(OPEN).shell("true").exits(125).says("`tollkeep ca prepare` and `tollkeep ca activate`");
        for step in ["prepare", "activate"] {
            ca(world, step).exits(0);
        }
        world.run(OPEN).start().sandbox().send("GET api.example.com/").ok();
    });
}
