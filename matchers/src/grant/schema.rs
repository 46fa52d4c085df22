//! The grant language as JSON Schema, for editors.

use serde_json::{Value, json};

use super::{Draft, Provisos};
use crate::document::schema::{choices, document, duration, entries, fields, integer, items, name, text, word};
use crate::protocol::Protocol;

impl Draft {
    /// The schema of a grant that may also hold `more` keys, each with its description and schema.
    pub fn schema(more: impl IntoIterator<Item = (&'static str, &'static str, Value)>) -> Value {
        let keys = [
            ("version", "The format's version.", integer(1, 1)),
            ("name", "Names the grant in audit records.", text()),
            ("ttl", "How long the grant holds, from the moment it takes effect.", duration()),
            ("allow", "A request needs one of these rules.", items(json!({"$ref": "#/$defs/allow"}))),
            ("deny", "Any one of these rules refuses a request.", items(json!({"$ref": "#/$defs/deny"}))),
        ];
        let definitions = json!({
            "allow": {"anyOf": [fields(&["host"], selectors().chain(permissions()).chain(Provisos::schema())), preset()]},
            "deny": fields(&[], selectors()),
            "condition": condition(),
        });
        document("Tollkeep grant", fields(&[], keys.into_iter().chain(more)), definitions)
    }
}

fn selectors() -> impl Iterator<Item = (&'static str, &'static str, Value)> {
    let conditions = || entries(crate::document::schema::condition());
    let protocols = Protocol::ALL.map(|protocol| {
        let (description, selector) = protocol.schema();
        (protocol.key(), description, choices(selector))
    });
    [
        ("id", "Names the rule in denials, audit records and other rules.", name()),
        ("scheme", "By default https in an allow rule, and any in a deny rule.", choices(word(&["https", "http"]))),
        ("host", "A name, an address or a CIDR range. * is one label, and ** one or more.", choices(text())),
        ("port", "By default the scheme's in an allow rule, and any in a deny rule.", choices(integer(1, 65535))),
        (
            "methods",
            "By default any. GET covers HEAD.",
            choices(json!({"type": "string", "examples": ["GET", "POST"]})),
        ),
        (
            "path",
            "By default any. * stays in a segment, and ** spans segments.",
            choices(json!({"type": "string", "pattern": "^/"})),
        ),
        ("query", "Conditions on query parameters. Other parameters pass.", conditions()),
        ("headers", "Conditions on headers. Other headers pass.", conditions()),
        ("body", "Conditions on a JSON or form body, by JSON path. Other values pass.", conditions()),
    ]
    .into_iter()
    .chain(protocols)
}

fn permissions() -> [(&'static str, &'static str, Value); 6] {
    [
        (
            "websocket",
            "Also allow an upgrade to WebSocket.",
            json!({"anyOf": [{"type": "boolean"}, word(&["allow", "deny"])]}),
        ),
        ("secret", "The secret that matching requests may use.", choices(name())),
        ("tunnel", "Relay the connection unread, with no secret.", word(&["tls", "tcp"])),
        (
            "foreign_credentials",
            "Let the sandbox send credentials of its own to a brokered host.",
            word(&["allow", "deny"]),
        ),
        ("ranges", "Keep Range on a request that carries a secret.", word(&["allow", "deny"])),
        ("capture", "Replace the credentials in the reply with placeholders.", capture()),
    ]
}

fn capture() -> Value {
    let keys = [
        ("hosts", "Where the new placeholders work. By default the host that issued them.", choices(text())),
        ("fields", "JSON paths to credentials, beside the usual fields of a token reply.", choices(text())),
    ];
    json!({"anyOf": [{"type": "boolean"}, word(&["true", "false"]), fields(&[], keys)]})
}

fn preset() -> Value {
    let names: Vec<_> = crate::Preset::names().collect();
    let keys = [
        ("preset", "A built-in preset, or the path of a preset's file.", json!({"type": "string", "examples": names})),
        ("with", "The preset's arguments. `tollkeep presets` lists its parameters.", entries(choices(text()))),
        ("secret", "The secret for those of its rules that take one.", choices(name())),
        ("id", "Starts the ids of its rules. By default the preset's name.", name()),
    ];
    fields(&["preset"], keys.into_iter().chain(Provisos::schema()))
}

fn condition() -> Value {
    let number = || json!({"type": ["number", "string"]});
    let forms = [
        ("equals", "This exact value, with no wildcards.", choices(text())),
        ("regex", "A regular expression that must match the whole value.", choices(text())),
        ("min", "The least number.", number()),
        ("max", "The greatest number.", number()),
        ("path", "A path pattern. Dot segments are refused.", choices(text())),
        ("github_repo", "In GraphQL arguments: the id of a node in this repository.", choices(text())),
        ("optional", "The key is missing, or fits this.", json!({"$ref": "#/$defs/condition"})),
        ("if_found", "Judges only the values that a JSON path finds.", json!({"$ref": "#/$defs/condition"})),
        ("absent", "The key is missing.", json!({"anyOf": [{"const": true}, word(&["true"])]})),
    ];
    choices(json!({"anyOf": [text(), {"allOf": [{"type": "object", "minProperties": 1}, fields(&[], forms)]}]}))
}
