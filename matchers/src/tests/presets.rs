//! Each built-in preset: what it allows, and its near misses.

use serde_json::{Value, json};

use super::*;

fn using(preset: &str, arguments: &str) -> String {
    format!("allow: [{{preset: {preset}, with: {{{arguments}}}, secret: key}}]")
}

/// The preset allows the first requests, and none of the second.
#[track_caller]
fn table(preset: &str, arguments: &str, allowed: &[&str], refused: &[&str]) {
    let grant = grant(&using(preset, arguments));
    for request in allowed {
        assert_eq!(outcome(&grant, request), ALLOWED, "{request}");
    }
    for request in refused {
        assert!([NO_RULE, DENIED].contains(&outcome(&grant, request)), "{request}\n{}", outcome(&grant, request));
    }
}

fn post(url: &str, body: &Value) -> String {
    format!("POST {url}\ncontent-type: application/json\n\n{body}")
}

/// Each body is refused, until the argument beside it is given. No other row's argument lets it through.
#[track_caller]
fn barred(preset: &str, url: &str, rows: &[(&str, Value)]) {
    let mut switches: Vec<_> = rows.iter().map(|(switch, _)| *switch).chain([""]).collect();
    switches.dedup();
    for given in switches {
        let (allowed, refused): (Vec<_>, Vec<_>) = rows.iter().partition(|(switch, _)| *switch == given);
        let requests = |rows: Vec<&(&str, Value)>| rows.iter().map(|(_, body)| post(url, body)).collect::<Vec<_>>();
        let (allowed, refused) = (requests(allowed), requests(refused));
        let [allowed, refused] = [&allowed, &refused].map(|all| all.iter().map(String::as_str).collect::<Vec<_>>());
        table(preset, given, &allowed, &refused);
    }
}

#[test]
fn every_file_is_built_in_and_shows_as_the_same_grant_with_no_warning() {
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/presets")).unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path().file_stem().unwrap().to_owned()).collect();
    files.sort();
    assert_eq!(files, Preset::names().collect::<Vec<_>>());

    for name in Preset::names() {
        let preset = Preset::find(&Node::flag("test", name), &mut Preset::no_files).unwrap();
        let listing = preset.to_string();
        assert!(listing.starts_with(&format!("{name}: ")));
        for is_full in [false, true] {
            let argument = |line: &str| {
                let (key, rest) = line.trim().split_once(" (")?;
                let value = match rest.split([' ', ',']).next()? {
                    "url" => format!("https://{key}.test/base"),
                    "boolean" => "true".into(),
                    "integer" => "7".into(),
                    "repository" | "project" => "acme/app".into(),
                    "ref" => "refs/heads/a".into(),
                    _ => "a.test".into(),
                };
                (rest.contains(", required)") || is_full && !rest.starts_with("url, default"))
                    .then(|| format!("{key}={value}"))
            };
            let with: Vec<String> = listing.lines().skip(1).filter_map(argument).collect();
            let shown = preset.show(&with, Some("key")).unwrap();
            assert_eq!(warnings(&shown), [""; 0], "{shown}");
            let used = using(name, &with.join(", ").replace('=', ": "));
            assert_eq!(grant(&shown).fingerprint(), grant(&used).fingerprint(), "{shown}");
        }
    }
}

#[test]
fn pip_and_cargo_only_download() {
    for preset in ["pip", "cargo"] {
        table(
            preset,
            "index: 'https://api.test/index/', downloads: 'https://files.test:8443/f'",
            &["GET /index/", "GET /index/re/qu/requests", "HEAD https://files.test:8443/f/a/b.whl"],
            &[
                "POST /index/",
                "PUT /index/api/v1/crates/new",
                "DELETE /index/api/v1/crates/a/1.0.0/yank",
                "GET /index-private/a",
                "GET /",
                "GET http://api.test/index/a",
                "GET https://files.test/f/a",
                "PUT https://files.test:8443/f/a",
            ],
        );
    }
}

#[test]
fn npm_only_downloads() {
    let audit = "POST /-/npm/v1/security/advisories/bulk";
    let downloads = [
        "GET /left-pad",
        "GET /left-pad/1.3.0",
        "GET /left-pad/-/left-pad-1.3.0.tgz",
        "GET /@acme%2fwidget",
        "GET /@acme/widget/latest",
        "GET /@acme/widget/-/widget-1.0.0.tgz",
        "GET /@acme/widget/-/@acme/widget-1.0.0.tgz",
    ];
    let others = ["PUT /@acme%2fwidget", "DELETE /a/-rev/1", "GET /-/npm/v1/tokens", "POST /-/v1/login", audit];
    table("npm", "registry: 'https://api.test'", &downloads, &others);
    table("npm", "registry: 'https://api.test', audit: true", &[audit], &["POST /-/npm/v1/tokens"]);
}

#[test]
fn apt_only_downloads() {
    let archive = "archive: ['http://api.test/debian', 'https://security.test']";
    let flat = "GET http://api.test/debian/Packages.gz";
    let downloads = [
        "GET http://api.test/debian/dists/stable/InRelease",
        "GET http://api.test/debian/pool/main/g/g%2b%2b_1%3a14%7e1_amd64.deb",
        "GET https://security.test/dists/stable/main/by-hash/SHA256/ab",
    ];
    let others = [
        flat,
        "PUT http://api.test/debian/pool/a.deb",
        "GET http://api.test/dists/a",
        "GET http://security.test/pool/a",
    ];
    table("apt", archive, &downloads, &others);
    table("apt", &format!("{archive}, flat: true"), &[flat], &["GET http://api.test/other/Packages.gz"]);
}

#[test]
fn container_only_pulls() {
    let arguments = "registry: 'https://api.test', images: [alpine, acme/*], token: 'https://auth.test/token'";
    table(
        "container",
        arguments,
        &[
            "GET /v2/",
            "HEAD /v2/alpine/manifests/3.20",
            "GET /v2/acme/app/blobs/sha256:ab",
            "GET /v2/acme/app/tags/list",
            "GET https://auth.test/token?service=a&scope=repository%3Aacme%2Fapp%3Apull",
        ],
        &[
            "GET /v2/_catalog",
            "GET /v2/other/manifests/latest",
            "GET /v2/acme/app/inner/manifests/latest",
            "PUT /v2/alpine/manifests/3.20",
            "POST /v2/alpine/blobs/uploads/",
            "GET /v2/alpine/blobs/uploads/1",
            "GET https://auth.test/token?scope=repository:alpine:pull,push",
            "GET https://auth.test/token?scope=repository:alpine:push+repository:alpine:pull",
            "GET https://auth.test/token?scope=repository:alpine:pull&scope=registry:catalog:*",
            "GET https://auth.test/token?offline_token=true",
            "POST https://auth.test/token",
        ],
    );
    let pull = |arguments| decide(&grant(&using("container", arguments)), "GET /v2/alpine/manifests/1").unwrap();
    let [issued, direct] = [arguments, "registry: 'https://api.test'"].map(pull);
    assert_eq!((issued.secrets().count(), issued.allows_foreign_credentials()), (1, false));
    let token = decide(&grant(&using("container", arguments)), "GET https://auth.test/token").unwrap();
    assert_eq!(token.capture().unwrap().hosts()[0].to_string(), "api.test");
    assert_eq!((direct.secrets().count(), direct.allows_foreign_credentials()), (1, false));
}

const GITLAB: &str = "site: 'https://api.test', project: acme/sub/app";
const PROJECT: &str = "/api/v4/projects/acme%2Fsub%2Fapp";

fn push(repository: &str, name: &str, new: &str) -> String {
    let command = format!("{} {} {name}\0report-status", "1".repeat(40), new.repeat(40));
    let head = format!("POST /{repository}.git/git-receive-pack\ncontent-type: application/x-git-receive-pack-request");
    format!("{head}\n\n{:04x}{command}0000", command.len() + 4)
}

#[test]
fn gitlab_presets_read_one_project() {
    for (preset, more) in [("gitlab-read", ""), ("gitlab-merge-request", "branches: agent/**")] {
        let get = |rest: &str| format!("GET {PROJECT}{rest}");
        table(
            preset,
            &format!("{GITLAB}, project_id: 7, {more}"),
            &[
                "GET /acme/sub/app.git/info/refs?service=git-upload-pack",
                &get(""),
                &get("/repository/files/src%2Fmain.rs/raw?ref=main"),
                &get("/pipelines/3/jobs"),
                "GET /api/v4/projects/7/merge_requests?state=opened",
                "GET /api/v4/user",
            ],
            &[
                "GET /acme/sub/app2.git/info/refs?service=git-upload-pack",
                "GET /api/v4/projects/acme%2Fsub%2Fapp2",
                "GET /api/v4/projects/70/issues",
                "GET /api/v4/projects",
                "POST /api/graphql",
                &get("/variables"),
                &get("/pipelines/3/variables"),
                &get("/repository/compare?from_project_id=8"),
                &format!("PUT {PROJECT}/merge_requests/1/merge"),
                &format!("POST {PROJECT}/repository/commits"),
                &push("acme/sub/app", "refs/heads/main", "2"),
            ],
        );
    }
    let writes = [&push("acme/sub/app", "refs/heads/agent/a", "2"), &format!("POST {PROJECT}/merge_requests/1/notes")];
    table("gitlab-read", GITLAB, &[], &writes.map(String::as_str));
    let clone = |base| format!("GET {base}/a/b.git/info/refs?service=git-upload-pack");
    table("gitlab-read", "site: 'https://api.test/lab', project: a/b", &[&clone("/lab")], &[&clone("")]);
}

#[test]
fn gitlab_merge_request_pushes_opens_and_comments() {
    let open = |body: Value| post(&format!("{PROJECT}/merge_requests"), &body);
    let note = |text: &str| post(&format!("{PROJECT}/merge_requests/1/notes"), &json!({"body": text}));
    let form = |text: &str| {
        format!("POST {PROJECT}/merge_requests/1/notes\ncontent-type: application/x-www-form-urlencoded\n\n{text}")
    };
    let arguments = format!("{GITLAB}, project_id: 7, branches: agent/**");
    table(
        "gitlab-merge-request",
        &arguments,
        &[
            &push("acme/sub/app", "refs/heads/agent/fix", "2"),
            &open(json!({"source_branch": "agent/fix", "target_branch": "main", "description": null})),
            &open(json!({"source_branch": "agent/fix", "target_project_id": 7, "description": "Read/write."})),
            &note("Do not /merge yet.\n/usr/bin/env is missing\n// and so on"),
            &form("body=Done"),
        ],
        &[
            &push("acme/sub/app", "refs/heads/agent/fix", "0"),
            &push("acme/sub/app", "refs/tags/agent/fix", "2"),
            &push("acme/sub/other", "refs/heads/agent/fix", "2"),
            &open(json!({"source_branch": "main"})),
            &open(json!({"source_branch": "agent/fix", "target_project_id": 8})),
            &open(json!({"source_branch": "agent/fix", "description": "Ready\n/merge"})),
            &note("/approve"),
            &note("Ready\r\n/MERGE\r\nThanks"),
            &note("\r/\rmer\rge"),
            &note("/target_branch release"),
            &form("body=%2Fmerge"),
            &format!("POST {PROJECT}/merge_requests/1/approve"),
            &format!("POST {PROJECT}/issues/1/notes"),
        ],
    );
    let by_query = format!("POST {PROJECT}/merge_requests/1/notes?body=/merge");
    expect(&using("gitlab-merge-request", &arguments), &[(&by_query, AMBIGUOUS)]);
}

#[test]
fn anthropic_passes_an_agents_conversation() {
    let schema = json!({"type": "object", "properties": {"source": {"type": ["string", "null"]}, "url": {}}});
    let image = json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}});
    let body = json!({
        "model": "a-model",
        "system": [{"type": "text", "text": "Help.", "cache_control": {"type": "ephemeral"}}],
        "mcp_servers": [],
        "tools": [{"name": "WebFetch", "input_schema": schema}, {"type": null, "name": "a"}, {"type": "bash_20250124"}],
        "messages": [
            {"role": "user", "content": "Move it."},
            {"role": "assistant", "content": [
                {"type": "tool_use", "name": "move", "input": {"source": "a.txt", "Source": {"type": "url"}}},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "content": "Moved."},
                {"type": "tool_result", "content": [image, {"type": "search_result", "source": "https://a.test"}]},
                image,
            ]},
        ],
    });
    let at = |path: &str| post(&format!("https://api.anthropic.com{path}"), &body);
    table(
        "anthropic",
        "",
        &[&at("/v1/messages?beta=true"), &at("/v1/messages/count_tokens"), "GET https://api.anthropic.com/v1/models"],
        &[&at("/v1/messages/batches"), &at("/v1/files"), &at("/v1/sessions"), "GET https://api.anthropic.com/v1/files"],
    );
    table("anthropic", "uploads: true", &[&at("/v1/files")], &[&at("/v1/skills")]);
}

#[test]
fn anthropic_bars_each_way_out_until_it_is_asked_for() {
    let tool = |kind: &str| json!({"tools": [{"name": "a"}, {"type": kind}]});
    let block = |block: Value| json!({"messages": [{"content": "Hi"}, {"content": [{"type": "text"}, block]}]});
    let linked = json!({"type": "image", "source": {"type": "url", "url": "https://a.test"}});
    let addition = json!({"type": "tool_addition", "tool": {"definition": {"type": "web_fetch_20250910"}}});
    let document = json!({"type": "document", "source": {"type": "content", "content": [linked]}});
    barred(
        "anthropic",
        "https://api.anthropic.com/v1/messages",
        &[
            ("web_fetch: true", tool("web_fetch_20250910")),
            ("web_fetch: true", block(json!({"type": "compaction", "tool_changes": [addition]}))),
            ("web_fetch: true", block(addition)),
            ("web_search: true", tool("web_search_20250305")),
            ("mcp: true", tool("mcp_toolset")),
            ("mcp: true", json!({"mcp_servers": [{"type": "url", "url": "https://a.test"}]})),
            ("tools: code_execution_*", tool("code_execution_20250825")),
            ("urls: true", block(json!({"type": "tool_result", "content": [linked]}))),
            ("urls: true", block(json!({"type": "tool_result", "content": [document]}))),
            ("urls: true", block(document)),
            ("urls: true", block(linked)),
        ],
    );
}

#[test]
fn openai_passes_an_agents_conversation() {
    let function =
        json!({"type": "function", "name": "a", "parameters": {"properties": {"image_url": {}, "tools": {}}}});
    let responses = json!({
        "model": "a-model",
        "tools": [
            function,
            {"type": "custom", "name": "apply_patch"},
            {"type": "namespace", "tools": [function]},
            {"type": "web_search", "external_web_access": false},
        ],
        "input": [
            {"role": "user", "content": "Look."},
            {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AA=="}]},
            {"type": "reasoning", "summary": [], "content": null},
            {"type": "function_call_output", "output": "https://a.test"},
            {"type": "tool_search_output", "tools": [{"type": "namespace", "tools": [function]}]},
        ],
    });
    let parts = json!([{"type": "text"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]);
    let chat = json!({"tools": [function], "messages": [{"content": "Hi"}, {"content": null}, {"content": parts}]});
    let at = |path: &str, body: &Value| post(&format!("https://api.openai.com/v1{path}"), body);
    let plain = json!({"model": "a-model", "input": "Hi"});
    table(
        "openai",
        "",
        &[
            &at("/responses", &responses),
            &at("/responses/compact", &plain),
            &at("/chat/completions", &chat),
            &at("/embeddings", &plain),
        ],
        &["/files", "/uploads", "/batches", "/vector_stores", "/conversations"]
            .map(|path| at(path, &plain))
            .each_ref()
            .map(String::as_str),
    );
    table("openai", "uploads: true", &[&at("/files", &plain)], &["GET https://api.openai.com/v1/files"]);
    let update = json!({"input": [{"type": "configuration_update", "tools": {"add": [{"type": "mcp"}]}}]});
    table("openai", "", &[], &[&at("/responses", &update)]);
}

#[test]
fn openai_bars_each_way_out_until_it_is_asked_for() {
    let tools = |tools: Value| json!({"tools": tools});
    let item = |item: Value| json!({"input": [{"content": "Hi"}, item]});
    let (url, cached) = ("https://a.test", json!({"type": "web_search", "external_web_access": false}));
    barred(
        "openai",
        "https://api.openai.com/v1/responses",
        &[
            ("web_search: true", tools(json!([{"type": "web_search", "external_web_access": true}]))),
            ("web_search: true", tools(json!([{"type": "web_search", "external_web_access": null}]))),
            ("web_search: true", tools(json!([cached, {"type": "web_search"}]))),
            ("web_search: true", tools(json!([{"type": "web_search_preview"}]))),
            ("web_search: true", item(json!({"type": "additional_tools", "tools": [{"type": "web_search"}]}))),
            ("mcp: true", tools(json!([{"type": "mcp", "server_url": url}]))),
            ("mcp: true", item(json!({"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}))),
            ("tools: shell", tools(json!([{"type": "shell", "environment": {"type": "container_auto"}}]))),
            ("urls: true", item(json!({"content": [{"type": "input_image", "image_url": url}]}))),
            ("urls: true", item(json!({"output": [{"type": "input_file", "file_url": url}]}))),
            ("urls: true", item(json!({"output": {"type": "computer_screenshot", "image_url": url}}))),
            ("urls: true", json!({"prompt": {"variables": {"a": {"image_url": url}}}})),
        ],
    );
    let image = |image: Value| json!({"messages": [{"content": [{"type": "image_url", "image_url": image}]}]});
    barred(
        "openai",
        "https://api.openai.com/v1/chat/completions",
        &[
            ("web_search: true", json!({"web_search_options": {}})),
            ("web_search: true", json!({"model": "a-search-preview"})),
            ("urls: true", image(json!({"url": url}))),
            ("urls: true", image(json!(url))),
        ],
    );
}
