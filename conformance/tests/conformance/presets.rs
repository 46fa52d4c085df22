//! Presets, through `run`, `serve` and the commands that read them.

use serde_json::json;
use tollkeep_conformance::{
    Expect::{Allowed, Denied},
    case, isolated, request,
};

use crate::common::{REAL, get};

const WIKI: &str = "
preset: wiki
description: Read one space.
parameters: {space: {type: name}}
allow: [{id: read, host: api.example.com, methods: GET, path: '/${space}/**', secret: true}]
deny: [{id: drafts, host: api.example.com, path: '/${space}/drafts/**'}]";
const USES_WIKI: &str = "allow: [{preset: own/wiki.yaml, with: {space: team}, secret: github}]";

#[test]
fn a_model_preset_keeps_the_provider_from_fetching() {
    let grant = "allow: [{preset: anthropic, with: {api: 'https://api.example.com'}, secret: github}]";
    let post = |path: &str, body: serde_json::Value, expect| {
        let head = request(&format!("POST https://api.example.com{path}")).header("content-type: application/json");
        case(head.with_token().body(&body.to_string()), expect)
    };
    let image = |kind: &str| json!({"messages": [{"content": "Hi"}, {"content": [{"source": {"type": kind}}]}]});
    let cases = [
        post("/v1/messages", image("base64"), Allowed).forwards(REAL),
        post("/v1/messages", image("url"), Denied("no_rule")),
        post("/v1/messages", json!({"tools": [{"name": "web_fetch"}]}), Allowed),
        post("/v1/messages", json!({"tools": [{"type": "web_fetch_20250910"}]}), Denied("denied_by_rule")),
        post("/v1/files", json!({}), Denied("no_rule")),
    ];
    isolated(|world| world.table(grant, &cases));
}

#[test]
fn a_registry_preset_sends_its_secret_to_the_index_alone() {
    let grant = "
        allow:
          - preset: pip
            with: {index: 'https://api.example.com/simple', downloads: 'https://h2.example.com'}
            secret: github";
    let cases = [
        case(get("https://api.example.com", "/simple/a/"), Allowed).forwards(REAL),
        case("GET https://h2.example.com/a.whl", Allowed),
        case(get("https://h2.example.com", "/a.whl"), Denied("secret_not_granted")),
        case(request("POST https://api.example.com/simple/").with_token(), Denied("no_rule")),
    ];
    isolated(|world| world.table(grant, &cases));
}

#[test]
fn a_presets_file_is_found_by_every_command_and_names_its_rules() {
    isolated(|world| {
        let file = world.write("etc/own/wiki.yaml", WIKI);
        let mut gateway = world.serve(USES_WIKI);
        let sandbox = gateway.sandbox();
        let refusal = sandbox.send(get("api.example.com", "/team/drafts/a"));
        assert_eq!(refusal.json()["detail"], "The rule wiki.drafts denies GET api.example.com/team/drafts/a.");
        world.assert_nothing_left();
        sandbox.send(get("api.example.com", "/team/a")).ok();
        gateway.audit.find(&[("firewall_rule.name", "wiki.read")]);

        world.write("etc/own/wiki.yaml", WIKI.replace("GET", "POST"));
        assert!(gateway.hang_up());
        sandbox.send(get("api.example.com", "/team/a")).denied("no_rule");

        let (file, grant) = (file.to_str().unwrap(), world.path("etc/grant.yaml"));
        let checked = world.tollkeep(&["check", file, grant.to_str().unwrap()]).exits(0);
        assert!(checked.stdout.contains("wiki.yaml: valid preset"), "{checked:?}");
        let shown = world.tollkeep(&["presets", "show", file, "--with", "space=team"]).exits(0);
        for grant in [grant, world.write("etc/shown.yaml", shown.stdout)] {
            let answer =
                world.tollkeep(&["explain", "--grant", grant.to_str().unwrap(), "POST", "api.example.com/team"]);
            assert!(answer.exits(0).stdout.contains("wiki.read"));
        }
    });
}

#[test]
fn i9_a_presets_file_cannot_be_changed_or_swapped() {
    isolated(|world| {
        world.write("work/own/wiki.yaml", WIKI);
        world.write("work/own/notes", "");
        let script = "echo forged > new; echo forged >> own/wiki.yaml; mv -f new own/wiki.yaml; rm own/wiki.yaml
            mv own old; echo free >> own/notes; cat own/wiki.yaml own/notes";
        let grant = USES_WIKI.replace("own/", "../work/own/");
        assert_eq!(world.run(&*grant).by_root().shell(script).exits(0).stdout, format!("{WIKI}free\n"));
    });
}

#[test]
fn no_preset_is_picked_up_unasked() {
    isolated(|world| {
        for folder in ["work", "work/presets", "etc", "etc/presets"] {
            world.write(&format!("{folder}/wiki.yaml"), WIKI);
        }
        let named = |name: &str| world.run(&*USES_WIKI.replace("own/wiki.yaml", name)).shell("true");
        named("wiki").exits(125).says("no built-in preset has this name");
        named("wiki.yaml").exits(0);
    });
}
