//! A root field's arguments as one JSON object, with its variables filled in as the server will fill them in.

use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
};

use async_graphql_value::{Name, Value};

use super::{Allowance, document::Operation, spend, tokens::INVALID};
use crate::{Denial, json::Json, text::fold_case};

const UNDECLARED: Denial =
    Denial::ambiguous("its query uses a variable that it does not declare", "Declare it after the operation's name.");
const LOOKALIKE: Denial = Denial::ambiguous(
    "it has a variable whose name differs from a declared one in letter case alone",
    "Spell each variable as the query does.",
);

/// The variables that came with a query.
pub(super) struct Variables<'a> {
    sent: HashMap<&'a str, &'a Json<'a>>,
    folded: OnceCell<HashSet<Vec<u8>>>,
}

/// What each variable of one operation stands for.
pub(super) struct Bound<'a>(HashMap<&'a str, Binding<'a>>);

enum Binding<'a> {
    Sent(&'a Json<'a>),
    Default(&'a Value),
    Absent,
}

impl<'a> Variables<'a> {
    pub(super) fn new(sent: Option<&'a Json<'a>>) -> Self {
        let members = if let Some(Json::Object(members)) = sent { members.as_slice() } else { &[] };
        Self { sent: members.iter().map(|(name, value)| (&**name, value)).collect(), folded: OnceCell::new() }
    }

    pub(super) fn bind(&self, operation: &'a Operation) -> Result<Bound<'a>, Denial> {
        let bind = |(name, default): &'a (Name, Option<Value>)| {
            let binding = match self.sent.get(name.as_str()) {
                Some(value) => Binding::Sent(value),
                None if self.has_lookalike(name) => return Err(LOOKALIKE),
                None => default.as_ref().map_or(Binding::Absent, Binding::Default),
            };
            Ok((name.as_str(), binding))
        };
        operation.variables.iter().map(bind).collect::<Result<_, _>>().map(Bound)
    }

    fn has_lookalike(&self, name: &str) -> bool {
        let fold = |name: &str| {
            let mut folded = Vec::new();
            fold_case(name.as_bytes(), &mut folded);
            folded
        };
        self.folded.get_or_init(|| self.sent.keys().map(|name| fold(name)).collect()).contains(&fold(name))
    }
}

impl Bound<'_> {
    pub(super) fn fill(&self, arguments: &[(Name, Value)], left: &mut Allowance) -> Result<Json<'static>, Denial> {
        self.object(arguments.iter().map(|(name, value)| (name, value)), left)
    }

    /// A key whose variable has no value is left out.
    fn object<'v>(
        &self,
        members: impl Iterator<Item = (&'v Name, &'v Value)>,
        left: &mut Allowance,
    ) -> Result<Json<'static>, Denial> {
        let mut filled = Vec::new();
        for (name, value) in members {
            if let Some(value) = self.value(value, left)? {
                filled.push((text(name, left)?.into(), value));
            }
        }
        Ok(Json::Object(filled))
    }

    fn value(&self, value: &Value, left: &mut Allowance) -> Result<Option<Json<'static>>, Denial> {
        count(left)?;
        Ok(Some(match value {
            Value::Variable(name) => match self.0.get(name.as_str()).ok_or(UNDECLARED)? {
                Binding::Sent(value) => copy(value, left)?,
                Binding::Default(value) => return self.value(value, left),
                Binding::Absent => return Ok(None),
            },
            Value::Null => Json::Null,
            Value::Boolean(value) => Json::Boolean(*value),
            Value::Number(number) => Json::Number(number.clone()),
            Value::String(value) => Json::String(text(value, left)?.into()),
            Value::Enum(name) => Json::String(text(name, left)?.into()),
            Value::List(items) => {
                let item = |item| Ok(self.value(item, left)?.unwrap_or(Json::Null));
                Json::Array(items.iter().map(item).collect::<Result<_, Denial>>()?)
            }
            Value::Object(members) => self.object(members.iter(), left)?,
            Value::Binary(_) => return Err(INVALID),
        }))
    }
}

/// A copy that borrows nothing.
pub(super) fn copy(value: &Json<'_>, left: &mut Allowance) -> Result<Json<'static>, Denial> {
    count(left)?;
    Ok(match value {
        Json::Null => Json::Null,
        Json::Boolean(value) => Json::Boolean(*value),
        Json::Number(number) => Json::Number(number.clone()),
        Json::String(value) => Json::String(text(value, left)?.into()),
        Json::Array(items) => Json::Array(items.iter().map(|item| copy(item, left)).collect::<Result<_, _>>()?),
        Json::Object(members) => {
            let members = members.iter().map(|(name, value)| Ok((text(name, left)?.into(), copy(value, left)?)));
            Json::Object(members.collect::<Result<_, Denial>>()?)
        }
    })
}

fn count(left: &mut Allowance) -> Result<(), Denial> {
    spend(&mut left.values, 1, "GraphQL arguments hold more than 500,000 values")
}

fn text(text: &str, left: &mut Allowance) -> Result<String, Denial> {
    spend(&mut left.value_bytes, text.len(), "GraphQL arguments repeat large values too often")?;
    Ok(text.into())
}
