//! Other tools' patterns in a grant's syntax. An allow rule's never matches more, and a deny rule's never less.

use tollkeep_matchers::{HostPattern, document::Yaml};

use super::scope::Set;

/// How many patterns one may be spelt out as.
const MAX_FORMS: usize = 64;
/// What a glob can have, and a grant's path cannot.
const EXOTIC: [char; 4] = ['?', '[', '{', '\\'];

pub(super) fn is_plain(glob: &str) -> bool {
    !glob.contains(EXOTIC)
}

/// Each choice of `{a,b}`. A glob with too many, or with nested ones, stays as it is.
pub(super) fn choices(glob: &str) -> Vec<String> {
    let (mut forms, mut rest) = (vec![String::new()], glob);
    while let Some((before, (inside, after))) = rest.split_once('{').and_then(|(a, b)| Some((a, b.split_once('}')?))) {
        if inside.contains('{') || glob.contains('\\') || forms.len() * inside.split(',').count() > MAX_FORMS {
            return vec![glob.into()];
        }
        forms =
            forms.iter().flat_map(|form| inside.split(',').map(move |one| format!("{form}{before}{one}"))).collect();
        rest = after;
    }
    forms.into_iter().map(|form| form + rest).collect()
}

/// These tools match a decoded path, in which only `%2F` stays encoded.
pub(super) fn escaped(path: &str) -> String {
    let path = path.replace('%', "%25").replace("%252F", "%2F").replace("%252f", "%2F");
    path.replace('#', "%23").replace(' ', "%20").replace('}', "%7D")
}

/// With each run of stars as one, and so within one segment.
pub(super) fn single_stars(glob: &str) -> String {
    let mut chars: Vec<_> = glob.chars().collect();
    chars.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    chars.into_iter().collect()
}

/// All that a path's glob might match, even if its stars cross `/`.
pub(super) fn paths_around(glob: &str) -> Vec<String> {
    let (known, is_cut) = glob.split_once(EXOTIC).map_or((glob, false), |(known, _)| (known, true));
    let known = single_stars(&format!("{}{}", escaped(known), if is_cut { "*" } else { "" }));
    let mut forms = vec![String::new()];
    for segment in known.strip_prefix('/').unwrap_or(&known).split('/') {
        let (head, tail) = (segment.split('*').next(), segment.rsplit_once('*').map(|(_, tail)| tail));
        let spellings = match (head.unwrap_or_default(), tail) {
            (_, None) => vec![segment.to_owned()],
            ("", Some("")) => vec!["**".into()],
            (head, Some("")) => vec![format!("{head}*/**")],
            ("", Some(tail)) => vec![format!("**/*{tail}")],
            (head, Some(tail)) => vec![segment.into(), format!("{head}*/**/*{tail}")],
        };
        if forms.len() * spellings.len() > MAX_FORMS {
            return forms.into_iter().map(|form| form + "/**").collect();
        }
        forms = forms.iter().flat_map(|form| spellings.iter().map(move |last| format!("{form}/{last}"))).collect();
    }
    forms
}

/// All that a host's glob might match: each label with a wildcard in it becomes `**`.
pub(super) fn hosts_around(glob: &str) -> Set<HostPattern> {
    let labels = glob.split('.').map(|label| if label.contains('*') || !is_plain(label) { "**" } else { label });
    labels.collect::<Vec<_>>().join(".").parse().ok().map(|host| vec![host])
}

/// A condition that fits what the glob does. In OpenShell's policy engine, only a `**` that stands alone between dots
/// crosses them.
pub(super) fn value(glob: &str, stops_at_dots: bool) -> Yaml {
    let parts =
        glob.split('.').map(|part| if stops_at_dots && part != "**" { single_stars(part) } else { part.into() });
    let glob = parts.collect::<Vec<String>>().join(".");
    let glob = glob.as_str();
    if glob.is_empty() {
        return Yaml::exactly(glob);
    }
    if is_plain(glob) && !(stops_at_dots && glob.replace("**", "").contains('*')) {
        return single_stars(glob).into();
    }
    let one = if stops_at_dots { "[^.]" } else { "." };
    let (mut regex, mut chars, mut braces, mut in_class) = (String::new(), glob.chars().peekable(), 0, false);
    while let Some(c) = chars.next() {
        match c {
            '\\' => regex.extend(chars.next().map(literal)),
            ']' if in_class => {
                in_class = false;
                regex.push(c);
            }
            '-' if in_class => regex.push(c),
            _ if in_class => regex += &literal(c),
            '[' => {
                in_class = true;
                regex += if chars.next_if_eq(&'!').is_some() { "[^" } else { "[" };
            }
            '*' if chars.next_if_eq(&'*').is_some() => regex += ".*",
            '*' => regex.extend([one, "*"]),
            '?' => regex += one,
            '{' => {
                braces += 1;
                regex += "(?:";
            }
            ',' if braces > 0 => regex.push('|'),
            '}' if braces > 0 => {
                braces -= 1;
                regex.push(')');
            }
            _ => regex += &literal(c),
        }
    }
    Yaml::map().with("regex", regex)
}

fn literal(c: char) -> String {
    if r"\.+*?()|[]{}^$&~".contains(c) { format!("\\{c}") } else { c.into() }
}
