//! A JSON path to the credentials in a token request or its reply.

use std::fmt;

use serde_json::Value;

use super::path::JsonPath;
use crate::Flaw;

/// A JSON path whose values can be replaced.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FieldPath {
    text: Box<str>,
    path: JsonPath,
}

impl FieldPath {
    /// Reads a path such as `$.data.key`.
    pub fn parse(text: &str) -> Result<Self, Flaw> {
        Ok(Self { path: JsonPath::parse(text)?, text: text.into() })
    }

    /// The values that it leads to.
    pub fn values<'a>(&self, root: &'a mut Value) -> Vec<&'a mut Value> {
        self.path.select_mut(root)
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
