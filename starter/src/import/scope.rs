//! Sets of requests, and what two have in common. Other tools make a request pass several lists, where a grant has one.

use tollkeep_matchers::HostPattern;

/// `None` is everything, and an empty list nothing. So a list that loses its last item never comes to mean "any".
pub(super) type Set<T> = Option<Vec<T>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Scope {
    pub(super) hosts: Set<HostPattern>,
    pub(super) methods: Set<String>,
    /// In a grant's syntax.
    pub(super) paths: Set<String>,
}

/// What two scopes have in common: at least `scope`, and no more if `is_exact`.
pub(super) struct Common {
    pub(super) scope: Scope,
    pub(super) is_exact: bool,
}

#[derive(Debug, PartialEq)]
enum Overlap<T> {
    Is(T),
    Nothing,
    /// There may be one, which no single pattern says.
    Unsaid,
}

impl Scope {
    pub(super) fn of_hosts(hosts: Set<HostPattern>) -> Self {
        Self { hosts, ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        size(&self.hosts) == 0 || size(&self.methods) == 0 || size(&self.paths) == 0
    }

    /// How many comparisons [`Self::meet`] makes at most.
    pub(super) fn cost(&self, other: &Self) -> usize {
        size(&self.hosts) * size(&other.hosts)
            + size(&self.methods) * size(&other.methods)
            + size(&self.paths) * size(&other.paths)
    }

    pub(super) fn meet(&self, other: &Self) -> Common {
        let (hosts, exact_hosts) = meet(&self.hosts, &other.hosts, hosts);
        let same = |a: &String, b: &String| if a == b { Overlap::Is(a.clone()) } else { Overlap::Nothing };
        let (methods, _) = meet(&self.methods, &other.methods, same);
        let (paths, exact_paths) = meet(&self.paths, &other.paths, |a, b| paths(a, b));
        let is_apart = exact_hosts && size(&hosts) == 0 || size(&methods) == 0 || exact_paths && size(&paths) == 0;
        Common { scope: Self { hosts, methods, paths }, is_exact: is_apart || exact_hosts && exact_paths }
    }
}

impl Common {
    pub(super) fn may_exist(&self) -> bool {
        !self.is_exact || !self.scope.is_empty()
    }
}

fn size<T>(set: &Set<T>) -> usize {
    set.as_ref().map_or(1, Vec::len)
}

fn meet<T: Clone + PartialEq>(a: &Set<T>, b: &Set<T>, overlap: impl Fn(&T, &T) -> Overlap<T>) -> (Set<T>, bool) {
    let (Some(a), Some(b)) = (a, b) else { return (a.clone().or_else(|| b.clone()), true) };
    let (mut common, mut is_exact) = (Vec::new(), true);
    for (a, b) in a.iter().flat_map(|a| b.iter().map(move |b| (a, b))) {
        match overlap(a, b) {
            Overlap::Is(item) if common.last() != Some(&item) => common.push(item),
            Overlap::Unsaid => is_exact = false,
            _ => {}
        }
    }
    (Some(common), is_exact)
}

fn hosts(a: &HostPattern, b: &HostPattern) -> Overlap<HostPattern> {
    if b.covers(a) {
        Overlap::Is(a.clone())
    } else if a.covers(b) {
        Overlap::Is(b.clone())
    } else if a.overlaps(b) {
        Overlap::Unsaid
    } else {
        Overlap::Nothing
    }
}

fn paths(a: &str, b: &str) -> Overlap<String> {
    let (a, b): (Vec<_>, Vec<_>) = (a.split('/').collect(), b.split('/').collect());
    let (mut a, mut b, mut common, mut is_said) = (&a[..], &b[..], Vec::new(), true);
    let rest = loop {
        match (a, b) {
            (["**"], rest) | (rest, ["**"]) => break rest,
            _ if a == b => break a,
            (["**", ..], _) | (_, ["**", ..]) => return Overlap::Unsaid,
            ([x, after_x @ ..], [y, after_y @ ..]) => {
                match segments(x, y) {
                    Overlap::Is(segment) => common.push(segment),
                    Overlap::Nothing => return Overlap::Nothing,
                    Overlap::Unsaid => is_said = false,
                }
                (a, b) = (after_x, after_y);
            }
            _ => return Overlap::Nothing,
        }
    };
    if is_said { Overlap::Is([&common, rest].concat().join("/")) } else { Overlap::Unsaid }
}

fn segments<'a>(a: &'a str, b: &'a str) -> Overlap<&'a str> {
    match (a, b) {
        _ if a == b => Overlap::Is(a),
        ("", _) | (_, "") => Overlap::Nothing,
        _ if !a.contains('*') && !b.contains(['*', '%']) && !a.contains('%') => Overlap::Nothing,
        // A star stops at an encoded slash, and one character can have two spellings.
        _ if a.contains(['%', ';']) || b.contains(['%', ';']) => Overlap::Unsaid,
        ("*", other) | (other, "*") => Overlap::Is(other),
        (glob, text) | (text, glob) if !text.contains('*') => {
            if fits(glob, text) {
                Overlap::Is(text)
            } else {
                Overlap::Nothing
            }
        }
        _ => Overlap::Unsaid,
    }
}

fn fits(glob: &str, text: &str) -> bool {
    let mut pieces = glob.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tollkeep_matchers::{Arrival, Body, Facts, Grant, Request, Scheme, Verdict};

    use super::*;

    fn spellings(segments: &[&str], most: usize) -> Vec<String> {
        let longer = |paths: &Vec<String>| {
            Some(paths.iter().flat_map(|path| segments.iter().map(move |last| format!("{path}/{last}"))).collect())
        };
        std::iter::successors(Some(vec![String::new()]), longer).skip(1).take(most).flatten().collect()
    }

    fn allowed(pattern: &str, paths: &[String]) -> Vec<bool> {
        let grant = Grant::parse("grant", format!("allow: [{{host: a.test, path: '{pattern}'}}]").as_bytes()).unwrap();
        let allows = |path| {
            let (mut head, ()) = http::Request::get(format!("https://a.test{path}")).body(()).unwrap().into_parts();
            let arrival = Arrival { scheme: Scheme::Https, host: None, port: None };
            let request = Request::canonicalise(&mut head, arrival).unwrap();
            let decision = grant.decide(&request, Body::Whole(b""), &Facts::default(), Duration::ZERO);
            matches!(decision.verdict, Verdict::Allowed(_))
        };
        paths.iter().map(allows).collect()
    }

    #[test]
    fn what_two_paths_have_in_common_is_what_the_gateway_lets_through_both() {
        let requests = [spellings(&["a", "ab", "b"], 3), vec!["/".into(), "/a/".into(), "/a%2Fb".into()]].concat();
        let patterns =
            [spellings(&["a", "ab", "*", "a*", "*b", "**"], 2), vec!["/a/".into(), "/a%2Fb".into()]].concat();
        let sets: Vec<_> = patterns.iter().map(|pattern| (pattern, allowed(pattern, &requests))).collect();
        let mut said = 0;
        for ((a, in_a), (b, in_b)) in sets.iter().flat_map(|a| sets.iter().map(move |b| (a, b))) {
            let both: Vec<_> = in_a.iter().zip(in_b).map(|(a, b)| *a && *b).collect();
            match paths(a, b) {
                Overlap::Is(common) => assert_eq!(allowed(&common, &requests), both, "{a} and {b}: {common}"),
                Overlap::Nothing => assert!(!both.contains(&true), "{a} and {b}"),
                Overlap::Unsaid => continue,
            }
            said += 1;
        }
        assert!(2 * said > sets.len().pow(2), "{said}");
    }
}
