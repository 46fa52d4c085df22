//! Pieces of JSON Schema, one for each way in which a [`Node`](super::Node) is read.
//!
//! A schema accepts every document that the loader does. It cannot find all that the loader finds.

use serde_json::{Value, json};

/// A whole schema, from its root object and its definitions.
pub fn document(title: &str, mut root: Value, definitions: Value) -> Value {
    if let Some(root) = root.as_object_mut() {
        root.insert("$schema".into(), "https://json-schema.org/draft/2020-12/schema".into());
        root.insert("title".into(), title.into());
        root.insert("type".into(), "object".into());
        root.insert("$defs".into(), definitions);
    }
    root
}

/// A mapping with these keys, descriptions and values, and no others.
pub fn fields(required: &[&str], keys: impl IntoIterator<Item = (&'static str, &'static str, Value)>) -> Value {
    let described = keys.into_iter().map(|(key, description, mut value)| {
        value.as_object_mut().map(|value| value.insert("description".into(), description.into()));
        (key.to_owned(), value)
    });
    let kind = if required.is_empty() { json!(["object", "null"]) } else { json!("object") };
    json!({"type": kind, "properties": Value::Object(described.collect()), "required": required, "additionalProperties": false})
}

/// A mapping whose keys are the author's own.
pub fn entries(value: Value) -> Value {
    json!({"type": ["object", "null"], "additionalProperties": value})
}

/// One value, or a list of at least one.
pub fn choices(item: Value) -> Value {
    json!({"anyOf": [item, {"type": "array", "items": item, "minItems": 1}]})
}

/// One value, a list, or nothing.
pub fn items(item: Value) -> Value {
    json!({"anyOf": [{"type": "array", "items": item}, item, {"type": "null"}]})
}

/// Text, which YAML may take for a number or a Boolean.
pub fn text() -> Value {
    json!({"type": ["string", "number", "boolean"]})
}

/// The name of a rule, a secret or a sandbox.
pub fn name() -> Value {
    json!({"type": ["string", "number", "boolean"], "pattern": r"^\s*[A-Za-z0-9][A-Za-z0-9._-]{0,62}\s*$"})
}

/// One of a few words, in any letter case.
pub fn word(words: &[&str]) -> Value {
    let any_case = |word: &&str| word.chars().map(|c| format!("[{c}{}]", c.to_ascii_uppercase())).collect::<String>();
    let pattern = format!(r"^\s*({})\s*$", words.iter().map(any_case).collect::<Vec<_>>().join("|"));
    json!({"anyOf": [{"enum": words}, {"type": "string", "pattern": pattern}]})
}

/// A whole number, quoted or not.
pub fn integer(min: usize, max: usize) -> Value {
    json!({"type": ["integer", "string"], "minimum": min, "maximum": max, "pattern": r"^\s*\+?[0-9]+(\.0)?\s*$"})
}

/// A duration.
pub fn duration() -> Value {
    json!({"type": "string", "pattern": r"^\s*([0-9.]+\s*[A-Za-z]+\s*)+$", "examples": ["30s", "2h"]})
}

/// A condition on a value, as a grant's schema defines it.
pub(crate) fn condition() -> Value {
    json!({"$ref": "#/$defs/condition"})
}
