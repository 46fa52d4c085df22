//! The types of parameters, and the values that each admits. Every type has a closed alphabet.

use crate::{
    Endpoint, Host, Scheme,
    document::{Node, Problem},
    path,
};

/// Longer than any real name, ref or registry URL.
const MAX_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Boolean,
    Branch,
    Host,
    Integer,
    Name,
    Path,
    Pattern,
    Project,
    Ref,
    Repository,
    Url,
}

/// One value that fits its type.
#[derive(Debug, Clone)]
pub(super) struct Argument {
    pub(super) text: String,
    pub(super) url: Option<Url>,
    pub(super) place: Node,
}

#[derive(Debug, Clone)]
pub(super) struct Url {
    pub(super) scheme: Scheme,
    pub(super) endpoint: Endpoint,
    /// Empty, or with a first slash and no final one.
    pub(super) path: String,
}

impl Type {
    pub(super) const ALL: [(&str, Self); 11] = [
        ("boolean", Self::Boolean),
        ("branch", Self::Branch),
        ("host", Self::Host),
        ("integer", Self::Integer),
        ("name", Self::Name),
        ("path", Self::Path),
        ("pattern", Self::Pattern),
        ("project", Self::Project),
        ("ref", Self::Ref),
        ("repository", Self::Repository),
        ("url", Self::Url),
    ];

    pub(super) fn name(self) -> &'static str {
        Self::ALL.iter().find(|(_, each)| *each == self).map_or("", |(name, _)| name)
    }

    pub(super) fn example(self) -> &'static str {
        match self {
            Self::Boolean => "true",
            Self::Branch => "agent/**",
            Self::Host => "api.example.com",
            Self::Integer => "100",
            Self::Name => "app",
            Self::Path => "acme/*",
            Self::Pattern => "small-*",
            Self::Project | Self::Repository => "acme/app",
            Self::Ref => "refs/heads/agent/**",
            Self::Url => "https://registry.example.com/path",
        }
    }

    /// What may follow the dot in `${name.part}`.
    pub(super) fn parts(self) -> &'static [&'static str] {
        match self {
            Self::Project | Self::Repository => &["owner", "name", "encoded"],
            Self::Url => &["host", "path"],
            _ => &[],
        }
    }

    /// Whether a list of them repeats the rule, so that the parts of one value are never mixed with another's.
    pub(super) fn repeats_rule(self) -> bool {
        !self.parts().is_empty()
    }

    pub(super) fn has_wildcards(self) -> bool {
        matches!(self, Self::Branch | Self::Path | Self::Pattern | Self::Ref)
    }

    pub(super) fn read(self, node: &Node) -> Result<Argument, Problem> {
        let given = node.text()?.trim();
        if self == Self::Url && given.contains(['@', '?']) {
            node.conceal();
        }
        let url = (self == Self::Url).then(|| Url::parse(given)).flatten();
        let text = match self {
            Self::Boolean => given.to_ascii_lowercase().parse::<bool>().ok().map(|value| value.to_string()),
            Self::Integer => given.parse::<u64>().ok().map(|value| value.to_string()).filter(|text| text == given),
            Self::Host => host(given).map(|host| host.to_string()),
            Self::Url => url.as_ref().map(|_| given.trim_end_matches('/').into()),
            Self::Name => is_name(given).then(|| given.into()),
            Self::Repository => (is_project(given) && given.split('/').count() == 2).then(|| given.into()),
            Self::Project => is_project(given).then(|| given.into()),
            Self::Branch => (is_path(given) && !given.starts_with("refs/")).then(|| given.into()),
            Self::Ref => (is_path(given) && given.starts_with("refs/")).then(|| given.into()),
            Self::Path => is_path(given).then(|| given.into()),
            Self::Pattern => is_made_of(given, "._-:@/+*").then(|| given.into()),
        };
        match text.filter(|_| given.len() <= MAX_BYTES) {
            Some(text) => Ok(Argument { text, url, place: node.clone() }),
            None => Err(node.problem(format!("this is not a valid {}", self.name())).help(self.help())),
        }
    }

    fn help(self) -> String {
        let form = match self {
            Self::Boolean => return "write true or false".into(),
            Self::Branch => "a name without refs/heads/, where * stays in a segment and ** is a whole one",
            Self::Host => "one name or address, with no wildcard, scheme or port",
            Self::Integer => "digits alone",
            Self::Name => "one word of A-Z a-z 0-9 . _ -, with no wildcard",
            Self::Path => "segments with / between them, where * stays in a segment and ** is a whole one",
            Self::Pattern => "A-Z a-z 0-9 . _ - : @ / + and the wildcard *",
            Self::Project => "its full path, with no wildcard, host or .git",
            Self::Ref => "the full name, where * stays in a segment and ** is a whole one",
            Self::Repository => "OWNER/NAME, with no wildcard, host or .git",
            Self::Url => "http:// or https://, a host and perhaps a path, with no wildcard, credentials or query",
        };
        format!("write {form}, as in {}", self.example())
    }
}

impl Argument {
    /// `part` is one of its type's, or none for all of it.
    pub(super) fn part(&self, part: Option<&str>) -> String {
        let (owner, name) = self.text.rsplit_once('/').unwrap_or_default();
        match (part, &self.url) {
            (Some("host"), Some(url)) => url.endpoint.host.to_string(),
            (Some("path"), Some(url)) => url.path.clone(),
            (Some("owner"), _) => owner.into(),
            (Some("name"), _) => name.into(),
            (Some("encoded"), _) => self.text.replace('/', "%2F"),
            _ => self.text.clone(),
        }
    }
}

impl Url {
    fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let scheme = [Scheme::Https, Scheme::Http].into_iter().find(|it| it.as_str().eq_ignore_ascii_case(scheme))?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let path = path.strip_suffix('/').unwrap_or(path);
        let endpoint = Endpoint::parse(authority, Some(scheme.default_port())).ok()?;
        let is_plain = is_made_of(authority, "._-:[]")
            && path.split('/').skip(1).all(|segment| is_made_of(segment, "._-~@+=:%"))
            && path::check(path.as_bytes()).is_ok();
        is_plain.then(|| Self { scheme, endpoint, path: path.into() })
    }
}

fn host(text: &str) -> Option<Host> {
    text.parse::<crate::HostPattern>().ok().filter(|_| !text.contains('/'))?.exact()
}

fn is_name(text: &str) -> bool {
    is_made_of(text, "._-") && !text.contains("..") && text != "."
}

fn is_project(text: &str) -> bool {
    text.contains('/')
        && text.split('/').all(|segment| is_name(segment) && segment != "-")
        && !text.to_ascii_lowercase().ends_with(".git")
}

fn is_path(text: &str) -> bool {
    let is_segment = |segment: &str| {
        !segment.is_empty()
            && !segment.starts_with('.')
            && !segment.contains("..")
            && (segment == "**" || !segment.contains("**"))
            && segment.chars().all(|c| c.is_alphanumeric() || "._-+@=*".contains(c))
    };
    text.split('/').all(is_segment)
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}
