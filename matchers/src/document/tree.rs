//! Builds the tree from the YAML parser's events, within limits that count every alias as the copy it stands for.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use serde_saphyr::granit_parser::{Event, Parser, StrInput, Tag};

use super::{
    Node, Problem,
    node::Value,
    source::{self, Place},
    syntax,
};

/// A grant nests about eight deep.
const MAX_DEPTH: usize = 32;
/// Ten thousand full rules have about 300,000 values.
const MAX_VALUES: usize = 1_000_000;

impl Node {
    /// Reads one YAML or JSON document. `name` is what reports call it.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self, Problem> {
        let file = source::decode(name, bytes)?;
        let parser = Parser::new_from_str(&file.source.text);
        let mut builder = Builder { file: &file, parser, anchors: HashMap::new(), size: Size::default() };
        let mut root = None;
        while let Some((event, place)) = builder.next()? {
            let node = builder.node(event, place, 0)?;
            if !node.is_null() && root.replace(node.clone()).is_some() {
                return Err(node.problem("the file holds a second document").help("remove the `---` above this"));
            }
        }
        root.ok_or_else(|| {
            file.problem("the file is empty").help("start with `version: 1`; `allow: []` denies everything")
        })
    }
}

struct Builder<'a> {
    file: &'a Place,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, (Node, Size)>,
    size: Size,
}

/// How much has been read, with aliases expanded.
#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

impl<'a> Builder<'a> {
    /// The next event that starts a value or ends a collection.
    fn next(&mut self) -> Result<Option<(Event<'a>, Place)>, Problem> {
        for result in &mut self.parser {
            let (event, span) = result.map_err(|error| syntax::explain(&error, self.file))?;
            if event.is_node() || matches!(event, Event::SequenceEnd { .. } | Event::MappingEnd { .. }) {
                return Ok(Some((event, self.file.at(span.byte_range().unwrap_or_default()))));
            }
        }
        Ok(None)
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node, Problem> {
        if depth > MAX_DEPTH {
            return Err(too_deep(&place));
        }
        if event.tag().is_some_and(|tag| !is_text_tag(tag)) {
            return Err(place.problem("YAML tags are not supported").help("quote a value that starts with `!`"));
        }
        let (before, anchor) = (self.size, event.anchor_id());
        let value = match event {
            Event::Alias { anchor_id, .. } => return self.alias(anchor_id, &place, depth),
            Event::Scalar { value, style, tag, .. } => {
                self.size.bytes += value.len();
                let is_plain = style.is_plain() && tag.is_none();
                if is_plain {
                    syntax::check_unquoted(&value, &place)?;
                }
                match &*value {
                    "" | "~" | "null" | "Null" | "NULL" if is_plain => Value::Null,
                    text => Value::Scalar { text: text.into(), is_plain },
                }
            }
            Event::SequenceStart { .. } => Value::List(self.children(depth)?.into()),
            _ => Value::Mapping(entries(self.children(depth)?)?),
        };
        self.grow(Size { values: 1, bytes: 0 }, &place)?;
        let node = Node { place, value };
        if let Some(anchor) = anchor {
            let size = Size { values: self.size.values - before.values, bytes: self.size.bytes - before.bytes };
            self.anchors.insert(anchor, (node.clone(), size));
        }
        Ok(node)
    }

    fn children(&mut self, depth: usize) -> Result<Vec<Node>, Problem> {
        let mut children = Vec::new();
        while let Some((event, place)) = self.next()?.filter(|(event, _)| event.is_node()) {
            children.push(self.node(event, place, depth + 1)?);
        }
        Ok(children)
    }

    fn alias(&mut self, anchor: usize, place: &Place, depth: usize) -> Result<Node, Problem> {
        let unfinished = || place.problem("the alias refers to a value that contains it").help("write the value out");
        let (node, size) = self.anchors.get(&anchor).cloned().ok_or_else(unfinished)?;
        self.grow(size, place)?;
        if depth + height(&node) > MAX_DEPTH { Err(too_deep(place)) } else { Ok(node) }
    }

    fn grow(&mut self, by: Size, place: &Place) -> Result<(), Problem> {
        self.size = Size { values: self.size.values + by.values, bytes: self.size.bytes + by.bytes };
        if self.size.values > MAX_VALUES || self.size.bytes > source::MAX_BYTES {
            let message = "the file is too large: with its aliases expanded, it exceeds 1,000,000 values or 16 MiB";
            return Err(place.problem(message).help("use fewer aliases, or wildcards in place of long lists"));
        }
        Ok(())
    }
}

fn is_text_tag(tag: &Tag) -> bool {
    tag.is_yaml_core_schema_tag("str")
}

fn too_deep(place: &Place) -> Problem {
    place.problem(format!("the file nests deeper than {MAX_DEPTH} levels")).help("check that it is the right file")
}

fn height(node: &Node) -> usize {
    match &node.value {
        Value::List(items) => 1 + items.iter().map(height).max().unwrap_or(0),
        Value::Mapping(entries) => 1 + entries.iter().map(|(_, value)| height(value)).max().unwrap_or(0),
        _ => 0,
    }
}

/// Pairs keys with values, refuses a repeated key, and applies `<<`, whose entries yield to the mapping's own.
fn entries(children: Vec<Node>) -> Result<Rc<[(Node, Node)]>, Problem> {
    let (pairs, _) = children.as_chunks();
    let mut seen = HashSet::new();
    let mut entries = Vec::with_capacity(pairs.len());
    let mut merged = None;
    for [key, value] in pairs {
        let text = key.text().map_err(|_| key.problem("a key must be text").help("put quotes around it"))?;
        if !seen.insert(text) {
            return Err(key
                .problem(format!("duplicate key `{text}`"))
                .help("keep one, with a list for several values; if a new rule starts here, put `- ` before it"));
        }
        match key.unquoted() {
            Some("<<") => merged = Some(value),
            _ => entries.push((key.clone(), value.clone())),
        }
    }
    for base in merged.map(Node::choices).transpose()?.unwrap_or_default() {
        for (key, value) in base.entries()? {
            if seen.insert(key.text()?) {
                entries.push((key.clone(), value.clone()));
            }
        }
    }
    Ok(entries.into())
}
