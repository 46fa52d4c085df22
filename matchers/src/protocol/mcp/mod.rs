//! The parts that this protocol's module must have. Until it is built, its key is refused.

use std::{borrow::Cow, fmt};

use super::{Input, Stop};
use crate::{
    Denial,
    document::{Node, Problem},
    grant::Effect,
    value::{RegexBudget, Trial},
};

#[derive(Debug, Clone)]
pub(crate) struct Selector;
pub(crate) struct Call<'a>(&'a str);

pub(super) fn parse<'a>(_: &'a Input<'_>) -> Result<Vec<Call<'a>>, Stop> {
    Ok(Vec::new())
}

impl Call<'_> {
    pub(super) fn label(&self) -> (&'static str, Cow<'_, str>) {
        ("call", self.0.into())
    }
}
impl Selector {
    pub(super) fn read(node: &Node, _: Effect, _: &mut RegexBudget) -> Result<Self, Problem> {
        Err(node.problem("unknown key"))
    }
    pub(super) fn schema() -> serde_json::Value {
        false.into()
    }
    pub(super) fn matches(&self, _: &Call<'_>, _: &Trial<'_>) -> Result<bool, Denial> {
        Ok(false)
    }
    pub(super) fn is_near(&self, _: &Call<'_>) -> bool {
        false
    }
}
impl fmt::Display for Selector {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ok(())
    }
}
