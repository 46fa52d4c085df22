//! The definitions of the resources.
//!
//! The API server drops a key that a schema does not list, and a dropped `deny` or `matchLabels` would widen a grant. So
//! every mapping keeps unknown keys, for admission and the gateways to refuse.

use std::borrow::Cow;

use kube::CustomResourceExt;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};
use tollkeep_matchers::Draft;

use super::{EgressCeiling, EgressGrant, Rule};
use crate::Error;

const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// Both definitions, in YAML.
pub fn crds() -> Result<String, Error> {
    let expires = json!({"name": "Expires", "type": "string", "jsonPath": ".status.expires", "priority": 1});
    let namespaces = json!({"name": "Namespaces", "type": "string", "jsonPath": ".spec.namespaces"});
    let mut documents = Vec::new();
    for (crd, column) in [(EgressGrant::crd(), expires), (EgressCeiling::crd(), namespaces)] {
        let mut crd = json!(crd);
        if let Some(version) = crd.pointer_mut("/spec/versions/0").and_then(Value::as_object_mut) {
            version.insert("additionalPrinterColumns".into(), columns(column));
        }
        crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema").into_iter().for_each(keep_unknown_keys);
        documents.push(serde_saphyr::to_string(&crd).map_err(|error| Error(error.to_string()))?);
    }
    Ok(format!("# Written by `tollkeep kubernetes crds`.\n{}", documents.join("---\n")))
}

fn columns(own: Value) -> Value {
    let condition = |kind: &str, key: &str| format!(".status.conditions[?(@.type==\"{kind}\")].{key}");
    json!([
        {"name": "Valid", "type": "string", "jsonPath": condition("Valid", "status")},
        {"name": "In-Force", "type": "string", "jsonPath": condition("InForce", "status")},
        {"name": "Reason", "type": "string", "jsonPath": condition("InForce", "reason")},
        {"name": "Pods", "type": "integer", "jsonPath": ".status.pods"},
        {"name": "TTL", "type": "string", "jsonPath": ".spec.ttl"},
        own,
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ])
}

fn keep_unknown_keys(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.get_mut("items").into_iter().for_each(keep_unknown_keys);
    let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) else { return };
    properties.iter_mut().filter(|(key, _)| *key != "status").for_each(|(_, inner)| keep_unknown_keys(inner));
    schema.remove("additionalProperties");
    schema.insert(KEEP_UNKNOWN.into(), true.into());
}

/// A structural schema cannot say "one value or a list", so this has the grant language's keys without their types.
impl JsonSchema for Rule {
    fn schema_name() -> Cow<'static, str> {
        "Rule".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let language = Draft::schema([]);
        let forms = ["/$defs/allow/anyOf/1/properties", "/$defs/allow/anyOf/0/properties"];
        let keys = forms.into_iter().filter_map(|form| language.pointer(form)?.as_object()).flatten();
        let untyped = |(key, schema): (&String, &Value)| {
            (key.clone(), json!({"description": schema.get("description"), "nullable": true, KEEP_UNKNOWN: true}))
        };
        json_schema!({"type": "object", "properties": keys.map(untyped).collect::<Map<_, _>>()})
    }
}
