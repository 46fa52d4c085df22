//! Trees that no file spells out, such as a preset's rules, and their spelling as YAML.

use super::{Node, node::Value};

impl Node {
    /// Text that stands at this value's place. It is never taken for a number, a Boolean or more YAML.
    pub(crate) fn with_text(&self, text: &str) -> Self {
        self.with(Value::Scalar { text: text.into(), is_plain: false })
    }

    /// Like [`Self::with_text`], as if written without quotes.
    pub(crate) fn with_unquoted(&self, text: &str) -> Self {
        self.with(Value::Scalar { text: text.into(), is_plain: true })
    }

    pub(crate) fn with_items(&self, items: Vec<Self>) -> Self {
        self.with(Value::List(items.into()))
    }

    pub(crate) fn with_entries(&self, entries: Vec<(Self, Self)>) -> Self {
        self.with(Value::Mapping(entries.into()))
    }

    /// `other`'s value at this one's place.
    pub(crate) fn with_value_of(&self, other: &Self) -> Self {
        self.with(other.value.clone())
    }

    fn with(&self, value: Value) -> Self {
        Self { place: self.place.clone(), value }
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self.value, Value::List(_))
    }

    /// The same tree as JSON. What YAML takes for a number or a Boolean stays one.
    pub fn to_json(&self) -> String {
        let is_typed =
            |text| serde_json::from_str(text).is_ok_and(|it: serde_json::Value| it.is_number() || it.is_boolean());
        let as_text = |text: &str| serde_json::Value::from(text).to_string();
        match &self.value {
            Value::Null => "null".into(),
            Value::Scalar { text, is_plain: true } if is_typed(text) => text.to_string(),
            Value::Scalar { text, .. } => as_text(text),
            Value::List(items) => format!("[{}]", items.iter().map(Self::to_json).collect::<Vec<_>>().join(",")),
            Value::Mapping(entries) => {
                let entry = |(key, value): &(Self, Self)| {
                    format!("{}:{}", as_text(key.text().unwrap_or_default()), value.to_json())
                };
                format!("{{{}}}", entries.iter().map(entry).collect::<Vec<_>>().join(","))
            }
        }
    }

    /// One line of YAML that reads back as the same tree.
    pub(crate) fn to_yaml(&self) -> String {
        match &self.value {
            Value::Null => "null".into(),
            Value::Scalar { text, is_plain } if needs_no_quotes(text, *is_plain) => text.to_string(),
            Value::Scalar { text, .. } => quoted(text),
            Value::List(items) => format!("[{}]", items.iter().map(Self::to_yaml).collect::<Vec<_>>().join(", ")),
            Value::Mapping(entries) => {
                let entries = entries.iter().map(|(key, value)| format!("{}: {}", key.to_yaml(), value.to_yaml()));
                format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
            }
        }
    }
}

pub(super) fn needs_no_quotes(text: &str, was_unquoted: bool) -> bool {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || matches!(c, '/' | '$'))
        && !["true", "false", "null"].iter().any(|word| word.eq_ignore_ascii_case(text));
    let is_typed = was_unquoted && !text.starts_with(['*', '%']) && text != "-";
    (is_word || is_typed) && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-+/*%$".contains(&b))
}

pub(super) fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ => format!("\\U{:08X}", u32::from(c)),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
