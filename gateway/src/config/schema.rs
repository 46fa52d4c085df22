//! The files that the loader reads, as JSON Schema for editors.

use std::ops::RangeInclusive;

use serde_json::{Value, json};
use tollkeep_matchers::{
    Draft,
    document::schema::{choices, document, duration, entries, fields, integer, items, text, word},
};

use super::{Limits, tenancy::Sharing};

/// The schema of a grant, with the `secrets` and `network` that `run --grant` takes.
pub fn grant_schema() -> Value {
    Draft::schema([
        ("secrets", "Only for `run --grant`: where each secret is kept, and where it may go.", secrets()),
        ("network", "Only for `run --grant`: how upstreams are found and trusted.", network()),
        ("vault", "Only for `run --grant`: how to reach Vault or OpenBao, and log in.", super::vault::schema()),
    ])
}

/// The schema of a configuration.
pub fn config_schema() -> Value {
    let keys = [
        ("version", "The format's version.", integer(1, 1)),
        ("secrets", "Where each secret is kept, and where it may go.", secrets()),
        ("network", "How upstreams are found and trusted.", network()),
        ("vault", "How to reach Vault or OpenBao, and log in.", super::vault::schema()),
        ("audit", "The audit log.", super::audit::schema()),
        ("ca", "Your own CA, in place of the one that Tollkeep makes.", super::ca::schema()),
        ("sandboxes", "The sandboxes that `serve` starts with, by name.", sandboxes()),
        ("approvals", "What waits for a person, and who is told of it.", super::approvals::schema()),
        ("limits", "Deadlines and sizes.", limits()),
        (
            "monitoring",
            "Metrics and probes, for `serve`.",
            fields(&["listen"], [("listen", "Where to answer /metrics, /healthz and /readyz.", text())]),
        ),
    ];
    document("Tollkeep configuration", fields(&[], keys.into_iter().chain(super::tenancy::schemas())), json!({}))
}

fn secrets() -> Value {
    let pattern = |pattern: &str| json!({"type": "string", "pattern": pattern});
    let inject = [
        ("header", "The header's name.", text()),
        ("value", "Its value, with {secret} in it.", pattern(r"\{secret\}")),
    ];
    let keys = [
        ("client_certificate", "A certificate and key for mutual TLS.", super::origin::client_certificate::schema()),
        (
            "from",
            "env:NAME, file:PATH[#POINTER], exec:CMD, vault:MOUNT/PATH#KEY, k8s:NS/NAME#KEY or aws-sm:ID[#KEY].",
            pattern("^(env|file|exec|vault|k8s|aws-sm):"),
        ),
        ("aws", "AWS keys to sign requests with, in place of `from`.", super::origin::aws::schema()),
        ("env", "The variable that holds the placeholder inside the sandbox.", text()),
        ("hosts", "The only hosts that the secret is sent to.", choices(text())),
        (
            "slots",
            "Where the placeholder is swapped. By default authorization and x-api-key.",
            choices(pattern("^(header|query|body|path|websocket):")),
        ),
        ("inject", "A header to add for clients that send none.", fields(&["header", "value"], inject)),
        ("placeholder", "A fixed placeholder, for images that are built in advance.", text()),
        ("token_endpoint", "The URL at which body slots count, and a login is refreshed.", text()),
        ("files", "Give sandboxes a copy of the login file, with placeholders.", super::tokens::files_schema()),
        ("plain_http", "Whether the secret may be sent without TLS.", word(&["allow", "deny"])),
    ];
    entries(fields(&["hosts"], keys.into_iter().chain(super::origin::mint::schemas()).chain(Sharing::schemas())))
}

fn network() -> Value {
    let shared = [
        ("ranges", "The addresses.", choices(text())),
        ("tenants", "The tenants that they are open to. \"*\" is all of them.", choices(text())),
    ];
    let private = json!({"anyOf": [choices(text()), fields(&["ranges"], shared)]});
    let keys = [
        ("ca_files", "CA certificates to trust for upstreams, beside the system's.", items(text())),
        ("hosts", "Fixed addresses for names. They are vetted like any other.", entries(choices(text()))),
        ("parent_proxy", "An HTTP proxy that carries every flow.", super::parent::schema()),
        ("resolvers", "DNS servers. By default the system's.", items(text())),
        ("private", "The non-public ranges that each host may resolve to.", entries(private)),
        ("search_domains", "Suffixes that sandboxes' resolvers append to names.", items(text())),
        ("synthetic_range", "Where sandboxes' DNS answers come from. By default 198.18.0.0/15.", text()),
        ("credential_headers", "More headers that count as credentials.", items(text())),
        ("credential_query_keys", "More query keys that count as credentials.", items(text())),
    ];
    fields(&[], keys)
}

fn sandboxes() -> Value {
    let attach = super::attach::schema();
    entries(fields(&["grant", "attach"], [("grant", "The grant's file.", text()), ("attach", "The way in.", attach)]))
}

fn limits() -> Value {
    let within = |range: RangeInclusive<usize>| integer(*range.start(), *range.end());
    let keys = [
        ("handshake", "For a connection's proxy and TLS handshakes.", duration()),
        ("headers", "For one request's headers.", duration()),
        ("idle", "Between the requests of a connection.", duration()),
        ("stall", "Without a byte in either direction.", duration()),
        ("connect", "To resolve, dial and verify an upstream.", duration()),
        ("drain", "For requests in flight after SIGTERM.", duration()),
        ("connections", "Open connections of one sandbox.", within(Limits::CONNECTIONS)),
        ("upstream_connections", "One sandbox's open connections to upstreams.", within(Limits::CONNECTIONS)),
        ("requests", "One sandbox's requests, tunnels and WebSocket messages in a second.", within(Limits::RATE)),
        ("denials", "One sandbox's denials in a second that get an event each.", within(Limits::RATE)),
        ("lookups", "One sandbox's DNS queries in a second.", within(Limits::RATE)),
        ("certificates", "Certificates minted for one sandbox in a second.", within(Limits::RATE)),
        ("streams", "One sandbox's HTTP/2 requests in flight.", within(Limits::CONNECTIONS)),
        ("names", "One sandbox's names that get an address of their own.", within(Limits::NAMES)),
        ("header_bytes", "The size of one request's head.", within(Limits::HEADER_BYTES)),
        ("body_bytes", "The size of one body or message that a rule must read.", within(Limits::BODY_BYTES)),
        (
            "buffer_bytes",
            "The size of all those that one sandbox has in flight.",
            within(*Limits::BODY_BYTES.start()..=usize::MAX / 2),
        ),
    ];
    fields(&[], keys)
}
