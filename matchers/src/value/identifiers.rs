//! The few arguments of a call that say whose resources it concerns. They are recorded only while a run is observed.
//!
//! A value is kept only under a listed key, and only if it has the shape of a name. So free text stays out, and
//! credentials too, unless one is passed as a GraphQL node's id.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    document::{Yaml, looks_like_a_token},
    json::Json,
};

/// In lower case, and without `_`. Each also counts with one of [`ENDINGS`]. docs/learn.md lists the same ones.
const KEYS: [&str; 20] = [
    "account",
    "bucket",
    "channel",
    "cluster",
    "database",
    "fullpath",
    "group",
    "login",
    "namespace",
    "namewithowner",
    "org",
    "organization",
    "owner",
    "project",
    "repo",
    "repository",
    "table",
    "team",
    "tenant",
    "workspace",
];
const ENDINGS: [&str; 6] = ["", "id", "key", "name", "path", "slug"];
/// Real calls have three at most.
const MAX_COUNT: usize = 8;
const MAX_KEY_BYTES: usize = 40;
const MAX_VALUE_BYTES: usize = 200;
/// Stands for those beyond [`MAX_COUNT`].
const MORE: &str = "more";

/// By JSON path. `None` says that the call had a value there which was not fit to keep.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Identifiers(pub(crate) BTreeMap<String, Option<Identifier>>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Identifier {
    Switch(bool),
    Number(i64),
    Text(String),
}

impl Identifiers {
    /// Those of `arguments` and of the objects directly in it. With `has_node_ids`, any id counts, as in GraphQL.
    pub(crate) fn of(arguments: Option<&Json<'_>>, has_node_ids: bool) -> Self {
        let mut found = Self::default();
        match arguments {
            Some(whole @ Json::Object(members)) => {
                found.add("$", whole, has_node_ids);
                for (key, inner) in members.iter().filter(|(key, _)| is_plain_key(key)) {
                    found.add(&format!("$.{key}"), inner, has_node_ids);
                }
            }
            Some(Json::Array(items)) => {
                (0..).zip(items).for_each(|(at, inner)| found.add(&format!("$[{at}]"), inner, has_node_ids));
            }
            _ => {}
        }
        found
    }

    /// One value that is no JSON argument.
    pub(crate) fn one(name: &str, value: Option<&str>) -> Self {
        Self([(name.into(), value.and_then(|value| text(value, false)))].into())
    }

    fn add(&mut self, parent: &str, object: &Json<'_>, has_node_ids: bool) {
        let Json::Object(members) = object else { return };
        // As in `{owner, name}`, and in `project: {id}`.
        let has_owner = members.iter().any(|(key, _)| key == "owner");
        let is_named_object = parent.strip_prefix("$.").is_some_and(Self::always_hold);
        let is_node_id = |key: &str| matches!(key, "id" | "ids") || key.ends_with("Id") && key != "clientMutationId";
        for (key, value) in members.iter().filter(|(key, value)| is_plain_key(key) && *value != Json::Null) {
            let is_node_id = has_node_ids && is_node_id(key);
            let is_own_name = has_owner && key == "name" || is_named_object && ENDINGS.contains(&&**key);
            let kept = match value {
                _ if !(Self::always_hold(key) || is_own_name || is_node_id) => continue,
                Json::String(value) => text(value, is_node_id),
                Json::Number(number) => number.as_i64().map(Identifier::Number),
                Json::Boolean(value) => Some(Identifier::Switch(*value)),
                Json::Object(_) if parent == "$" && Self::has_any(&format!("$.{key}"), value, has_node_ids) => continue,
                _ => None,
            };
            if self.0.len() >= MAX_COUNT {
                self.0.insert(MORE.into(), None);
                return;
            }
            self.0.insert(format!("{parent}.{key}"), kept);
        }
    }

    fn has_any(parent: &str, object: &Json<'_>, has_node_ids: bool) -> bool {
        let mut inside = Self::default();
        inside.add(parent, object, has_node_ids);
        !inside.0.is_empty()
    }

    /// Whether a value under `key` is recorded in every protocol, whatever stands beside it.
    fn always_hold(key: &str) -> bool {
        let key = key.replace('_', "").to_ascii_lowercase();
        KEYS.iter().filter_map(|start| key.strip_prefix(start)).any(|rest| ENDINGS.contains(&rest))
    }

    /// Whether the call had nothing but a null at `path`.
    pub(crate) fn lack(&self, path: &str) -> bool {
        let is_inside =
            |own: &String| own.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        last_key(path).is_some_and(Self::always_hold) && !self.0.contains_key(MORE) && !self.0.keys().any(is_inside)
    }

    /// Whether each has its value, under a path such as a gateway writes.
    pub(crate) fn are_whole(&self) -> bool {
        self.0.iter().all(|(path, value)| value.is_some() && last_key(path).is_some())
    }
}

/// Of a path like `$.key`, `$.parent.key` or `$[0].key`.
fn last_key(path: &str) -> Option<&str> {
    let (parent, key) = path.rsplit_once('.')?;
    let index = parent.strip_prefix("$[").and_then(|rest| rest.strip_suffix(']'));
    let is_index = index.is_some_and(|index| index.parse::<u32>().is_ok_and(|number| number.to_string() == index));
    (is_plain_key(key) && (parent == "$" || is_index || parent.strip_prefix("$.").is_some_and(is_plain_key)))
        .then_some(key)
}

impl Identifier {
    pub(crate) fn to_json(&self) -> Json<'_> {
        match self {
            Self::Switch(value) => Json::Boolean(*value),
            Self::Number(number) => Json::Number((*number).into()),
            Self::Text(text) => Json::String(text.into()),
        }
    }

    /// The condition that only this value fits.
    pub(crate) fn to_yaml(&self) -> Yaml {
        match self {
            Self::Switch(value) => Yaml::Bool(*value),
            Self::Number(number) => Yaml::Number(*number),
            Self::Text(text) => Yaml::exactly(text),
        }
    }
}

/// Whether a JSON path can spell it after a dot.
fn is_plain_key(key: &str) -> bool {
    key.len() <= MAX_KEY_BYTES
        && key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        && !looks_like_a_token(key)
}

/// A node's id is random, and may end as base64 does.
fn text(value: &str, is_node_id: bool) -> Option<Identifier> {
    let is_name = value.len() <= MAX_VALUE_BYTES
        && value
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"._-/#".contains(&b) || is_node_id && b"=+".contains(&b))
        && (is_node_id || !value.split(['/', '.', '#']).any(looks_like_a_token));
    is_name.then(|| Identifier::Text(value.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{Identifier, Identifiers, is_plain_key, last_key, text};
    use crate::json::Json;

    fn identifiers(arguments: &str, has_node_ids: bool) -> Identifiers {
        Identifiers::of(Some(&Json::parse(arguments.as_bytes()).unwrap()), has_node_ids)
    }

    fn recorded(arguments: &str, has_node_ids: bool) -> Value {
        serde_json::to_value(identifiers(arguments, has_node_ids)).unwrap()
    }

    #[test]
    fn every_key_is_documented() {
        let page = include_str!("../../../docs/learn.md").replace('_', "").to_lowercase();
        for key in super::KEYS.iter().chain(&super::ENDINGS[1..]) {
            assert!(page.contains(&format!("`{key}`")), "{key}");
        }
    }

    #[test]
    fn identifiers_add_a_name_beside_an_owner_or_in_a_named_object_exactly() {
        for (arguments, expected) in [
            (r#"{"owner": "a", "name": "b", "title": "c"}"#, json!({"$.owner": "a", "$.name": "b"})),
            (r#"{"name": "b", "title": "c"}"#, json!({})),
            (r#"{"project": {"id": 7, "title": "c"}}"#, json!({"$.project.id": 7})),
            (r#"{"issue": {"id": 7, "name": "b"}}"#, json!({})),
        ] {
            assert_eq!(recorded(arguments, false), expected, "{arguments}");
        }
    }

    #[test]
    fn identifiers_add_node_ids_exactly() {
        let arguments = r#"{"id": "a", "ids": "b", "issueId": "c", "clientMutationId": "d", "title": "e"}"#;
        assert_eq!(recorded(arguments, true), json!({"$.id": "a", "$.ids": "b", "$.issueId": "c"}));
        assert_eq!(recorded(arguments, false), json!({}));
    }

    #[test]
    fn identifiers_add_each_kind_of_value_exactly() {
        let arguments = r#"{"org": true, "team": false, "project": 7, "repo": "a", "group": ["b"], "table": null}"#;
        let expected = json!({"$.org": true, "$.team": false, "$.project": 7, "$.repo": "a", "$.group": null});
        assert_eq!(recorded(arguments, false), expected);
    }

    /// An object whose members go unrecorded must leave a mark, or it would later pass for a missing one.
    #[test]
    fn identifiers_add_an_object_unless_it_has_any_recorded_exactly() {
        for (arguments, expected) in [
            (r#"{"project": {"id": 7}}"#, json!({"$.project.id": 7})),
            (r#"{"project": {"title": "c"}}"#, json!({"$.project": null})),
            (r#"{"input": {"project": {"id": 7}}}"#, json!({"$.input.project": null})),
            (r#"[{"project": {"id": 7}}]"#, json!({"$[0].project": null})),
        ] {
            assert_eq!(recorded(arguments, false), expected, "{arguments}");
        }
    }

    #[test]
    fn identifiers_lack_what_the_call_left_out_exactly() {
        let known = identifiers(r#"{"owner": "a", "project": {"id": 7}, "repository": "b", "team": null}"#, false);
        for path in ["$.repo", "$.team", "$.project.owner"] {
            assert!(known.lack(path), "{path}");
        }
        for path in ["$.owner", "$.project", "$.repository", "$.title"] {
            assert!(!known.lack(path), "{path}");
        }
    }

    #[test]
    fn last_key_reads_the_paths_that_are_recorded_exactly() {
        for path in ["$.repo", "$.input.repo", "$[0].repo"] {
            assert_eq!(last_key(path), Some("repo"), "{path}");
        }
        for path in ["$", "$.*", "$.input.*", "$.a.b.repo", "$.*.repo", "$[*].repo", "$[01].repo", "input.repo"] {
            assert_eq!(last_key(path), None, "{path}");
        }
    }

    #[test]
    fn is_plain_key_takes_short_words_exactly() {
        for key in ["a", "repo_2", "fullPath", "a".repeat(40).as_str()] {
            assert!(is_plain_key(key), "{key}");
        }
        for key in ["", "2a", "_a", "a-b", "a.b", "a1a1a1a1a1a1a1a1a1a1", "a".repeat(41).as_str()] {
            assert!(!is_plain_key(key), "{key}");
        }
    }

    #[test]
    fn text_keeps_names_and_node_ids_exactly() {
        for (value, as_name, as_node_id) in [
            ("a-b/c_d.e#1", true, true),
            ("YQ==", false, true),
            ("a+b", false, true),
            ("a1a1a1a1a1a1a1a1a1a1", false, true),
            ("two words", false, false),
            ("a".repeat(200).as_str(), true, true),
            ("a".repeat(201).as_str(), false, false),
        ] {
            let kept = |is_kept: bool| is_kept.then(|| Identifier::Text(value.into()));
            assert_eq!(text(value, false), kept(as_name), "{value}");
            assert_eq!(text(value, true), kept(as_node_id), "{value}");
        }
    }
}
