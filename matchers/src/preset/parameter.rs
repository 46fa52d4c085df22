//! A preset's parameters, and the arguments that one use gives them.

use super::{
    Preset,
    argument::{Argument, Type},
    sentence,
};
use crate::document::{Node, Problem};

/// Longer lists are better served by a wildcard.
const MAX_LIST: usize = 256;

#[derive(Debug, Clone)]
pub(super) struct Parameter {
    pub(super) name: String,
    pub(super) description: String,
    pub(super) kind: Type,
    pub(super) is_list: bool,
    /// `None` if an argument is required. An optional parameter's default is empty.
    pub(super) default: Option<Vec<Argument>>,
}

/// The values of each of a preset's parameters, in their order.
pub(super) type Arguments = Vec<Vec<Argument>>;

impl Parameter {
    pub(super) fn read(key: &Node, node: &Node) -> Result<Self, Problem> {
        let name = key.name().ok().filter(|name| !name.contains('.')).ok_or_else(|| {
            key.problem("this is not a parameter's name").help("use letters, digits, _ and -, starting with a letter")
        })?;
        let fields = node.fields("a parameter", &["type", "description", "list", "optional", "default"])?;
        let switch = |key| Ok(fields.read(key, |node| node.word(&[("true", true), ("false", false)]))? == Some(true));
        let mut parameter = Self {
            name: name.into(),
            description: fields.read("description", sentence)?.unwrap_or_default(),
            kind: fields.require("type", "name")?.word(&Type::ALL)?,
            is_list: switch("list")?,
            default: switch("optional")?.then(Vec::new),
        };
        if parameter.is_list && parameter.kind == Type::Boolean {
            return Err(key.problem("a Boolean cannot be a list").help("remove `list`"));
        }
        if let Some(default) = fields.get("default") {
            parameter.default = Some(parameter.values(default)?);
        }
        Ok(parameter)
    }

    fn values(&self, node: &Node) -> Result<Vec<Argument>, Problem> {
        let values = node.choices()?;
        match values.get(if self.is_list { MAX_LIST } else { 1 }) {
            None => values.iter().map(|value| self.kind.read(value)).collect(),
            Some(extra) if self.is_list => Err(extra
                .problem(format!("`{}` takes at most {MAX_LIST} values", self.name))
                .help("use the preset once more for the rest")),
            Some(extra) => Err(extra
                .problem(format!("`{}` takes one value", self.name))
                .help("use the preset once for each of them")),
        }
    }
}

/// `place` is where the preset is named, and `spell` shows how a parameter is given its argument there.
pub(super) fn bind(
    preset: &Preset,
    place: &Node,
    with: Option<&Node>,
    spell: fn(&str, &str) -> String,
) -> Result<Arguments, Problem> {
    let names: Vec<&str> = preset.parameters.iter().map(|parameter| parameter.name.as_str()).collect();
    if let Some(with) = with.filter(|with| names.is_empty() && !with.entries().is_ok_and(<[_]>::is_empty)) {
        return Err(with.problem(format!("the preset {} has no parameters", preset.name)).help("remove `with`"));
    }
    let given = with.map(|with| with.fields("the preset's parameters", &names)).transpose()?;
    let bind = |parameter: &Parameter| match (given.and_then(|given| given.get(&parameter.name)), &parameter.default) {
        (Some(node), _) => parameter.values(node),
        (None, Some(default)) => Ok(default.iter().map(|it| Argument { place: place.clone(), ..it.clone() }).collect()),
        (None, None) => {
            let name = &parameter.name;
            let form = spell(name, parameter.kind.example());
            let help = format!("add it, as in `{form}`. {}", parameter.description);
            Err(place.problem(format!("the preset {} needs `{name}`", preset.name)).help(help.trim_end()))
        }
    };
    preset.parameters.iter().map(bind).collect()
}
