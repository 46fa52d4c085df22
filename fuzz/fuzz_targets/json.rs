//! In an allowed JSON or form body, other parsers find only values that the rule allows.
#![no_main]

use std::sync::LazyLock;

use http::header::CONTENT_TYPE;
use serde_json::Value;
use tollkeep_fuzz::{
    decision::{form_values, grant, judge, member},
    holds,
    stream::pieces,
};
use tollkeep_matchers::{Grant, MessageSlot, SlottedMessage};

static GRANT: LazyLock<Grant> = LazyLock::new(|| {
    grant(
        "
allow:
  - {host: api.test, methods: POST, path: /json, body: {$.model: small-*, $.tokens: {max: 100}, '$.tools[*].kind': {optional: own}}}
  - {host: api.test, methods: POST, path: /form, body: {$.model: small-*, $.tokens: {max: 100}}}
deny: [{host: api.test, path: /json, body: {$..url: {if_found: 'file:*'}}}]",
    )
});
static SLOT: LazyLock<MessageSlot> = LazyLock::new(|| MessageSlot::parse("$.model").ok().unwrap());

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(allowed) = judge(&GRANT, input) else { return };
    let (request, body) = (allowed.head.request(), allowed.body);
    if holds(&request.headers()[CONTENT_TYPE].as_bytes().to_ascii_lowercase(), b"urlencoded") {
        assert!(serde_json::from_slice::<Value>(body).is_err(), "a form is JSON too");
        let (models, tokens) = (form_values(body, "model"), form_values(body, "tokens"));
        assert!(!models.is_empty() && models.iter().all(|model| model.starts_with("small-")));
        assert!(!tokens.is_empty() && tokens.iter().all(|count| count.parse::<f64>().unwrap() <= 100.0));
        let watch = |pieces: &[&[u8]]| {
            let mut watch = GRANT.form_watch(&request).unwrap();
            pieces.iter().any(|piece| watch.finds_override(piece))
        };
        assert_eq!(watch(&pieces(body)), watch(&[body]));
        assert!(watch(&[body]) || form_values(body, "_method").iter().all(String::is_empty));
        return;
    }
    let json: Value = serde_json::from_slice(body).unwrap();
    assert!(member(&json, "model").as_str().unwrap().starts_with("small-"));
    assert!(member(&json, "tokens").as_f64().unwrap() <= 100.0);
    if allowed.permit.rule().as_str() == "allow[0]" {
        for tool in member(&json, "tools").as_array().into_iter().flatten() {
            assert!(member(tool, "kind").is_null() || tool["kind"] == "own", "{tool}");
        }
        assert!(!has_file_url(&json));
    }
    let message = SlottedMessage::parse(body).unwrap().unwrap();
    for occupant in message.occupants(&SLOT).unwrap() {
        assert_eq!(json["model"], occupant.text);
        assert!(
            occupant.place.is_none_or(|place| serde_json::from_slice::<Value>(&body[place]).unwrap() == json["model"])
        );
    }
});

fn has_file_url(json: &Value) -> bool {
    match json {
        Value::Array(items) => items.iter().any(has_file_url),
        Value::Object(members) => {
            member(json, "url").as_str().is_some_and(|url| url.starts_with("file:"))
                || members.values().any(has_file_url)
        }
        _ => false,
    }
}
