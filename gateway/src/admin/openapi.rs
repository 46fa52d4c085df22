//! The API's description: what is derived from the routes and their types, and what all routes have in common.

use serde_json::{Value, json};
use utoipa::OpenApi;

use super::{problem::MEDIA_TYPE, routes::Described};

/// The admin API, in OpenAPI 3.1.
pub fn admin_openapi() -> Value {
    let parts = [super::approvals::Described::openapi(), super::activity::Described::openapi()];
    let described = parts.into_iter().fold(Described::openapi(), |whole, part| whole.merge_from(part));
    // Serialising strings and numbers cannot fail.
    let mut document = serde_json::to_value(described).unwrap_or_default();
    let about = "Creates and changes the sandboxes of one gateway. Every call is safe to repeat.";
    set(&mut document, "", "info", json!({"title": "Tollkeep admin API", "version": "1", "description": about}));
    set(&mut document, "", "security", json!([{"token": []}, {}]));
    let token = json!({"type": "http", "scheme": "bearer", "description": "The Unix socket's owner needs none."});
    set(&mut document, "/components", "securitySchemes", json!({"token": token}));
    let grant = json!({
        "type": ["object", "string"],
        "description": "A grant as an object, or its text in YAML or JSON. `tollkeep schema grant` describes it.",
        "examples": [{"ttl": "1h", "allow": [{"host": "example.com", "methods": ["GET"]}]}],
    });
    set(&mut document, "/components/schemas", "Grant", grant);

    let ways = ["proxy", "transparent", "netns", "vsock_uds", "vsock_cid"];
    let given = |way: &str| json!({"required": [way], "properties": {way: {"not": {"type": "null"}}}});
    set(&mut document, "/components/schemas/Attach", "oneOf", ways.map(given).into());

    let paths = document.get_mut("paths").and_then(Value::as_object_mut);
    for (path, operations) in paths.into_iter().flatten() {
        for operation in operations.as_object_mut().into_iter().flat_map(|operations| operations.values_mut()) {
            let is_about_approvals = path.starts_with("/v1/approvals") || path == "/v1/webhook";
            set(operation, "", "tags", json!([if is_about_approvals { "approvals" } else { "sandboxes" }]));
            set(operation, "/responses", "4XX", problem("The call is at fault, and changed nothing."));
            set(operation, "/responses", "503", problem("The gateway is stopping, or cannot store the change."));
            if path.contains("{sandbox}") {
                set(operation, "", "parameters", handle());
            }
        }
    }
    document
}

fn problem(description: &str) -> Value {
    json!({"description": description, "content": {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}})
}

fn handle() -> Value {
    let whose = "Whose name it is. The operator can leave it out for a sandbox that it made.";
    json!([
        {"name": "sandbox", "in": "path", "required": true, "schema": {"type": "string"}, "description": "An id or a name."},
        {"name": "tenant", "in": "query", "required": false, "schema": {"type": "string"}, "description": whose},
    ])
}

fn set(document: &mut Value, object: &str, key: &str, value: Value) {
    document.pointer_mut(object).and_then(Value::as_object_mut).map(|object| object.insert(key.into(), value));
}
