//! Converts another tool's policy. Where it has no equivalent the grant errs towards denying, and every difference is
//! a [`Note`] with its line.

mod domains;
mod glob;
mod iron;
mod note;
mod openshell;
mod rule;
mod runtime;
mod scope;
mod sheet;

use std::fmt;

use tollkeep_matchers::document::{Node, Problem, Report, text_of};

pub use self::note::{Change, Note};
use self::sheet::Sheet;

/// What a policy is written for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A sandbox policy of NVIDIA's OpenShell.
    OpenShell,
    /// The configuration of iron-proxy.
    IronProxy,
    /// The settings of sandbox-runtime, by themselves or under Claude Code's `sandbox`.
    SandboxRuntime,
    /// A host on each line.
    Domains,
}

/// A converted policy.
#[derive(Debug)]
pub struct Imported {
    /// As commented YAML, which repeats the notes.
    pub grant: String,
    /// In the order of their lines.
    pub notes: Vec<Note>,
}

/// Converts the file called `name`. Without a `format`, its keys tell. An error is worded for a terminal.
pub fn convert(name: &str, bytes: &[u8], format: Option<Format>) -> Result<Imported, String> {
    let text = text_of(name, bytes)?;
    let mut report = Report::default();
    report.keep(read(name, &text, format)).ok_or_else(|| report.to_string())
}

fn read(name: &str, text: &str, format: Option<Format>) -> Result<Imported, Problem> {
    let root = Node::parse(name, text.as_bytes());
    let format = match format {
        Some(format) => format,
        None => Format::of(name, text, &root)?,
    };
    let mut sheet = Sheet::new(name, text);
    match format {
        Format::Domains => domains::read(text, &mut sheet),
        Format::OpenShell => openshell::read(&format.confirm(name, root?)?, &mut sheet),
        Format::IronProxy => iron::read(&format.confirm(name, root?)?, &mut sheet),
        Format::SandboxRuntime => runtime::read(&format.confirm(name, root?)?, &mut sheet),
    }?;
    sheet.finish(format)
}

impl Format {
    fn of(name: &str, text: &str, root: &Result<Node, Problem>) -> Result<Self, Problem> {
        let mut lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
        if !lines.any(|line| line.starts_with('{') || line.ends_with(':') || line.contains(": ")) {
            return Ok(Self::Domains);
        }
        let root = root.as_ref().map_err(Clone::clone)?;
        if ["allow", "deny"].iter().any(|key| root.get(key).is_some()) {
            return Err(Problem::in_file(name, "this looks like a grant already").help("try `tollkeep check`"));
        }
        let formats = [Self::OpenShell, Self::IronProxy, Self::SandboxRuntime];
        match formats.into_iter().filter(|format| format.fits(root)).collect::<Vec<_>>()[..] {
            [format] => Ok(format),
            _ => Err(Problem::in_file(name, "cannot tell which format this is")
                .help("name it with --from: openshell, iron-proxy, sandbox-runtime or domains")),
        }
    }

    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::OpenShell => &["network_policies", "filesystem_policy"],
            Self::IronProxy => &["transforms", "dns"],
            Self::SandboxRuntime => &["network", "filesystem", "sandbox"],
            Self::Domains => &[],
        }
    }

    fn fits(self, root: &Node) -> bool {
        self.keys().iter().any(|key| root.get(key).is_some())
    }

    fn confirm(self, name: &str, root: Node) -> Result<Node, Problem> {
        let help = format!("one has `{}` at its top; check --from", self.keys().join("` or `"));
        if self.fits(&root) { Ok(root) } else { Err(Problem::in_file(name, format!("this is not {self}")).help(help)) }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OpenShell => "an OpenShell policy",
            Self::IronProxy => "an iron-proxy configuration",
            Self::SandboxRuntime => "a file of sandbox-runtime settings",
            Self::Domains => "a list of domains",
        })
    }
}

/// The value of a key, unless it is left out or null, which these formats treat alike.
fn given<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    node.get(key).filter(|value| !value.is_null())
}

fn text<'a>(node: &'a Node, key: &str) -> Result<Option<&'a str>, Problem> {
    Ok(given(node, key).map(Node::text).transpose()?.filter(|text| !text.is_empty()))
}

fn items<'a>(node: &'a Node, key: &str) -> &'a [Node] {
    node.get(key).map(Node::items).unwrap_or_default()
}

fn is_set(node: &Node, key: &str) -> Result<bool, Problem> {
    let words = [("true", true), ("false", false), ("yes", true), ("no", false)];
    given(node, key).map_or(Ok(false), |value| value.word(&words))
}

/// The key itself, whose line a note gives, if its value is not null, false or an empty list.
fn key_of<'a>(node: &'a Node, name: &str) -> Option<&'a Node> {
    let (key, value) = node.entries().ok()?.iter().find(|(key, _)| key.text().is_ok_and(|key| key == name))?;
    (!value.items().is_empty() && !value.text().is_ok_and(|text| text == "false")).then_some(key)
}
