//! Writes YAML for people to read and edit. Any text reads back as itself, and no text can leave its comment.

use std::fmt::{self, Write};

use super::build::{needs_no_quotes, quoted};
use crate::text::is_invisible;

/// A value that would pass this column is spread over several lines, and a comment is wrapped at it.
const WIDTH: usize = 110;

/// A value to write. Text is never read back as a number, a Boolean or more YAML. What it means as a pattern, such as
/// a `*`, is the caller's to escape: see [`Self::exactly`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Yaml {
    Text(String),
    Number(i64),
    Bool(bool),
    List(Vec<Yaml>),
    /// Keys keep their order.
    Map(Vec<(String, Yaml)>),
}

impl Yaml {
    /// A mapping with no keys yet.
    pub fn map() -> Self {
        Self::Map(Vec::new())
    }

    /// Sets a key of a mapping.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Self>) -> Self {
        if let Self::Map(entries) = &mut self {
            match entries.iter_mut().find(|(earlier, _)| earlier == key) {
                Some((_, earlier)) => *earlier = value.into(),
                None => entries.push((key.into(), value.into())),
            }
        }
        self
    }

    /// Sets a key of a mapping, if there is a value.
    #[must_use]
    pub fn with_some(self, key: &str, value: Option<impl Into<Self>>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// A list, however short.
    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// One item by itself, or a list of several. `None` if there is none.
    pub fn any_of(items: impl IntoIterator<Item = impl Into<Self>>) -> Option<Self> {
        let mut items: Vec<Self> = items.into_iter().map(Into::into).collect();
        if items.len() > 1 { Some(Self::List(items)) } else { items.pop() }
    }

    /// The condition, for `query`, `headers`, `body`, `args` or `params`, that only this text fits.
    pub fn exactly(text: &str) -> Self {
        if text.contains('*') || text.is_empty() { Self::map().with("equals", text) } else { text.into() }
    }

    pub(super) fn to_json(&self) -> String {
        let as_text = |text: &str| serde_json::Value::from(text).to_string();
        match self {
            Self::Text(text) => as_text(text),
            Self::Number(_) | Self::Bool(_) => self.to_string(),
            Self::List(items) => format!("[{}]", items.iter().map(Self::to_json).collect::<Vec<_>>().join(", ")),
            Self::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| format!("{}: {}", as_text(key), value.to_json()));
                format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
            }
        }
    }

    /// `lead` starts the first line, and sets the indent of the others.
    fn spread(&self, lead: &str, out: &mut String) {
        let (line, indent) = (format!("{lead}{self}"), " ".repeat(lead.len()));
        let leads = || std::iter::once(lead).chain(std::iter::repeat(&*indent));
        match self {
            Self::Map(entries) if line.len() > WIDTH && !entries.is_empty() => {
                leads().zip(entries).for_each(|(lead, (key, value))| value.under(key, lead, out));
            }
            Self::List(items) if line.len() > WIDTH && !items.is_empty() => {
                leads().zip(items).for_each(|(lead, item)| item.spread(&format!("{lead}- "), out));
            }
            _ => out.extend([&line, "\n"]),
        }
    }

    fn under(&self, key: &str, lead: &str, out: &mut String) {
        let key = Self::from(key);
        let line = format!("{lead}{key}: {self}\n");
        if line.len() <= WIDTH + 1 || !matches!(self, Self::Map(_) | Self::List(_)) {
            return out.push_str(&line);
        }
        writeln!(out, "{lead}{key}:").ok();
        self.spread(&" ".repeat(lead.len() + 2), out);
    }
}

/// On one line.
impl fmt::Display for Yaml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) if needs_no_quotes(text, false) && !is_old_boolean(text) => f.write_str(text),
            Self::Text(text) => f.write_str(&quoted(text)),
            Self::Number(number) => number.fmt(f),
            Self::Bool(value) => value.fmt(f),
            Self::List(items) => write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")),
            Self::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| format!("{}: {value}", Self::from(&**key)));
                write!(f, "{{{}}}", entries.collect::<Vec<_>>().join(", "))
            }
        }
    }
}

/// YAML 1.1, which kubectl and many editors read, takes these for Booleans.
fn is_old_boolean(text: &str) -> bool {
    ["y", "n", "yes", "no", "on", "off"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

impl From<&str> for Yaml {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Yaml {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&String> for Yaml {
    fn from(text: &String) -> Self {
        Self::Text(text.clone())
    }
}

impl From<u16> for Yaml {
    fn from(number: u16) -> Self {
        Self::Number(number.into())
    }
}

impl From<bool> for Yaml {
    fn from(value: bool) -> Self {
        Self::Bool(value)
    }
}

/// A file in the writing, from top to bottom. `Display` gives its text.
#[derive(Debug, Clone, Default)]
pub struct YamlFile {
    text: String,
    /// Of what is written next.
    indent: String,
}

impl YamlFile {
    /// Lines to put into a list that exists, whose dashes stand `indent` columns in.
    pub(super) fn continuing(indent: usize) -> Self {
        Self { text: String::new(), indent: " ".repeat(indent) }
    }

    /// A comment. A line feed starts another line of it, and long lines are wrapped.
    pub fn comment(&mut self, text: &str) -> &mut Self {
        for paragraph in text.split('\n') {
            let shown = |c: char| if is_invisible(c) || is_not_yaml(c) { char::REPLACEMENT_CHARACTER } else { c };
            let mut line = format!("{}#", self.indent);
            let start = line.len();
            for word in paragraph.split(' ') {
                if line.len() > start && line.len() + 1 + word.len() > WIDTH {
                    writeln!(self.text, "{}", line.trim_end()).ok();
                    line.truncate(start);
                }
                line.push(' ');
                line.extend(word.chars().map(shown));
            }
            writeln!(self.text, "{}", line.trim_end()).ok();
        }
        self
    }

    /// Starts a key at the top level, whose items or entries follow.
    pub fn section(&mut self, key: &str) -> &mut Self {
        writeln!(self.text, "{}:", Yaml::from(key)).ok();
        self.indent = "  ".into();
        self
    }

    /// Goes back to the top level.
    pub fn end_section(&mut self) -> &mut Self {
        self.indent.clear();
        self
    }

    /// A key and its value, in the open section or else at the top level.
    pub fn entry(&mut self, key: &str, value: impl Into<Yaml>) -> &mut Self {
        value.into().under(key, &self.indent, &mut self.text);
        self
    }

    /// An item of the open section, such as a rule.
    pub fn item(&mut self, value: &Yaml) -> &mut Self {
        value.spread(&format!("{}- ", self.indent), &mut self.text);
        self
    }

    /// An item that is commented out, for the reader to switch on.
    pub fn disabled_item(&mut self, value: &Yaml) -> &mut Self {
        let mut lines = String::new();
        value.spread("- ", &mut lines);
        for line in lines.lines() {
            writeln!(self.text, "{}# {line}", self.indent).ok();
        }
        self
    }
}

fn is_not_yaml(c: char) -> bool {
    matches!(c, '\u{FFFE}' | '\u{FFFF}')
}

impl fmt::Display for YamlFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::document::Node;

    const PIECES: [&str; 32] = [
        "a",
        "*",
        "&",
        "!",
        "#",
        " #",
        ": ",
        ":",
        "- ",
        "\n",
        "\r",
        "\t",
        "\"",
        "'",
        "\\",
        "{",
        "]",
        ",",
        " ",
        "true",
        "null",
        "1",
        "~",
        "<<",
        "---",
        "%",
        "\u{85}",
        "\u{2028}",
        "\0",
        "“",
        "\u{FFFF}",
        "a-rather-long-run-of-words/",
    ];

    fn text(random: &mut fastrand::Rng) -> String {
        (0..random.usize(..7)).filter_map(|_| random.choice(PIECES)).collect()
    }

    fn value(random: &mut fastrand::Rng, depth: u8) -> Yaml {
        match random.u8(if depth == 0 { 0..3 } else { 0..7 }) {
            0 => Yaml::Number(random.i64(-9..99)),
            1 | 2 => text(random).into(),
            3 | 4 => Yaml::list((0..random.u8(..5)).map(|_| value(random, depth - 1))),
            _ => (0..random.u8(..5)).fold(Yaml::map(), |map, _| map.with(&text(random), value(random, depth - 1))),
        }
    }

    fn read(node: &Node) -> Yaml {
        if node.is_list() {
            return Yaml::list(node.items().iter().map(read));
        }
        if node.is_mapping() {
            let entries = node.entries().unwrap().iter();
            return Yaml::Map(entries.map(|(key, value)| (key.text().unwrap().into(), read(value))).collect());
        }
        node.unquoted().and_then(|text| text.parse().ok()).map_or_else(|| node.text().unwrap().into(), Yaml::Number)
    }

    #[test]
    fn any_value_reads_back_and_no_comment_adds_one() {
        let random = &mut fastrand::Rng::with_seed(8);
        for _ in 0..1500 {
            let [top, first, second, unused] = [(); 4].map(|()| value(random, 3));
            let mut file = YamlFile::default();
            file.comment(&text(random).repeat(9)).entry("top", top.clone()).section("allow");
            file.comment(&text(random)).item(&first).disabled_item(&unused).item(&second).end_section();
            let text = file.entry("last", true).to_string();
            let node = Node::parse("file", text.as_bytes()).unwrap_or_else(|problem| panic!("{text}\n{problem:?}"));
            let all = Yaml::map().with("top", top).with("allow", Yaml::list([first, second])).with("last", "true");
            assert_eq!(read(&node), all, "{text}");
        }
    }

    #[test]
    fn a_short_rule_takes_one_line_and_a_long_one_a_line_for_each_key() {
        let rule = Yaml::map().with("host", "*.example.com").with("port", 8443).with("query", Yaml::exactly("a*"));
        let long = "/segment".repeat(8);
        let mut file = YamlFile::default();
        file.section("allow").comment("Why").item(&rule).item(&rule.clone().with("path", &long));
        let expected = format!(
            "allow:\n  # Why\n  - {{host: \"*.example.com\", port: 8443, query: {{equals: a*}}}}\n  \
             - host: \"*.example.com\"\n    port: 8443\n    query: {{equals: a*}}\n    path: {long}\n"
        );
        assert_eq!(file.to_string(), expected);
    }
}
