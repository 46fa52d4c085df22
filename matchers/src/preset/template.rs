//! One value of a preset's rule, with `${name}` or `${name.part}` in it.

use super::{
    argument::{Argument, Type},
    parameter::Parameter,
};
use crate::document::{Node, Problem, closest};

/// How the rule will read a value, which decides what may be put into it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    Host,
    Path,
    Regex,
    Other,
}

pub(super) struct Template<'a> {
    /// Each reference, and the text that follows it.
    references: Vec<(Reference<'a>, &'a str)>,
    start: &'a str,
    reading: Reading,
}

#[derive(Clone, Copy)]
struct Reference<'a> {
    parameter: usize,
    kind: Type,
    part: Option<&'a str>,
}

impl<'a> Template<'a> {
    pub(super) fn parse(node: &'a Node, parameters: &[Parameter], reading: Reading) -> Result<Self, Problem> {
        let mut pieces = node.text()?.split("${");
        let start = pieces.next().unwrap_or_default();
        let reference = |piece: &'a str| {
            let unclosed = || node.problem("`${` is never closed").help("write ${name}");
            let (inside, after) = piece.split_once('}').ok_or_else(unclosed)?;
            let (name, part) = inside.split_once('.').map_or((inside, None), |(name, part)| (name, Some(part)));
            let (parameter, Parameter { kind, .. }) = find(node, name, parameters)?;
            let reference = Reference { parameter, kind: *kind, part };
            reference.check(node, name, reading)?;
            Ok((reference, after))
        };
        Ok(Self { references: pieces.map(reference).collect::<Result<_, _>>()?, start, reading })
    }

    /// The parameters that it refers to, each once.
    pub(super) fn parameters(&self) -> Vec<usize> {
        let mut all: Vec<_> = self.references.iter().map(|(reference, _)| reference.parameter).collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// The type of the one whole parameter that the value consists of, if it does.
    pub(super) fn sole_type(&self) -> Option<Type> {
        match (self.start, &*self.references) {
            ("", [(Reference { kind, part: None, .. }, "")]) => Some(*kind),
            _ => None,
        }
    }

    /// `chosen` has an argument for each of [`Self::parameters`].
    pub(super) fn fill(&self, chosen: &[(usize, &Argument)]) -> String {
        let mut text = self.start.to_owned();
        for (reference, after) in &self.references {
            let argument = chosen.iter().find(|(parameter, _)| *parameter == reference.parameter);
            for c in argument.map(|(_, argument)| argument.part(reference.part)).unwrap_or_default().chars() {
                text.extend((self.reading == Reading::Regex && c.is_ascii_punctuation()).then_some('\\'));
                text.push(c);
            }
            text.push_str(after);
        }
        text
    }
}

impl Reference<'_> {
    fn check(self, node: &Node, name: &str, reading: Reading) -> Result<(), Problem> {
        let parts = self.kind.parts();
        if self.part.is_some_and(|part| !parts.contains(&part)) {
            let help = match parts {
                [] => format!("write ${{{name}}}"),
                _ => format!("its parts are {}", parts.join(", ")),
            };
            return Err(node.problem(format!("`{name}` has no such part")).help(help));
        }
        let (fits, place) = match reading {
            Reading::Host => (matches!(self.kind, Type::Host | Type::Name) || self.part == Some("host"), "a host"),
            Reading::Path => (self.kind != Type::Pattern && (self.kind != Type::Url || self.part.is_some()), "a path"),
            Reading::Regex => (!self.kind.has_wildcards(), "a regular expression"),
            Reading::Other => (true, ""),
        };
        if fits {
            return Ok(());
        }
        let message = format!("`{name}` is of the type {}, which cannot stand in {place}", self.kind.name());
        Err(node.problem(message).help("give it a narrower type, or use one of its parts"))
    }
}

/// The parameter that `node` calls `name`, and its position.
pub(super) fn find<'a>(
    node: &Node,
    name: &str,
    parameters: &'a [Parameter],
) -> Result<(usize, &'a Parameter), Problem> {
    parameters.iter().enumerate().find(|(_, parameter)| parameter.name == name).ok_or_else(|| {
        let help = match closest(name, parameters.iter().map(|parameter| parameter.name.as_str())) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "declare it under `parameters`".into(),
        };
        node.problem(format!("the preset has no parameter `{name}`")).help(help)
    })
}
