//! Patterns for recorded paths. An id or a hash becomes `*`, unless it stands where an owner or a repository could.
//!
//! Every `*` is put there by this file: one in the path itself is escaped.

use percent_encoding::percent_decode_str;

use crate::{Host, grant::escape_path};

/// What follows one of these says whose resources these are. docs/learn.md lists the same ones.
const BEFORE_AN_OWNER: [&str; 30] = [
    "_git",
    "account",
    "app",
    "b",
    "bucket",
    "channel",
    "confluence",
    "customer",
    "database",
    "drive",
    "enterprise",
    "group",
    "guild",
    "hook",
    "installation",
    "jira",
    "namespace",
    "org",
    "organisation",
    "organization",
    "owner",
    "project",
    "site",
    "subscription",
    "team",
    "tenant",
    "user",
    "webhook",
    "workspace",
    "zone",
];
/// An owner and a name follow these.
const BEFORE_A_REPOSITORY: [&str; 11] = [
    "bitbucket",
    "dataset",
    "gh",
    "github",
    "gitlab",
    "model",
    "repo",
    "repositories",
    "repository",
    "space",
    "starred",
];
/// All that comes before one of these names a repository: in GitLab or Azure DevOps, of a Go module or of an image.
const AFTER_A_REPOSITORY: [&str; 8] = ["-", "@latest", "@v", "_apis", "_git", "blobs", "manifests", "referrers"];
/// Parts of the names of hosts whose paths start with an owner and a repository.
const FORGES: [&str; 4] = ["bitbucket", "codeberg", "git", "huggingface"];

/// git's short hashes.
const MIN_HEX: usize = 7;
/// Shorter runs of letters and digits are mostly names.
const MIN_RANDOM: usize = 20;
/// After a prefix such as `msg_`, less is enough.
const MIN_PREFIXED: usize = 14;
const MAX_PREFIX: usize = 10;

pub(super) fn is_forge(host: &Host) -> bool {
    matches!(host, Host::Name(name) if FORGES.iter().any(|part| name.as_str().contains(part)))
}

pub(super) fn generalise(path: &str, is_forge: bool) -> String {
    let segments: Vec<_> = path.split('/').collect();
    let words: Vec<_> = segments.iter().copied().map(word).collect();
    let is_version =
        |segment: &str| segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let first =
        words.iter().take_while(|it| matches!(it.as_str(), "" | "api" | "rest") || is_version(it.as_str())).count();
    let named = match words.as_slice() {
        [.., tags, list] if tags == "tags" && list == "list" => words.len(),
        _ => words
            .iter()
            .rposition(|it| AFTER_A_REPOSITORY.contains(&it.as_str()) || it.ends_with(".git"))
            .map_or(0, |at| at + 1),
    };
    pattern(&segments, named.max(first + 1 + usize::from(is_forge)), escape_path)
}

/// What a server may take a segment for. A rule's `%72epos` matches `repos`, so it must not hide that an owner follows.
fn word(segment: &str) -> String {
    percent_decode_str(segment).decode_utf8_lossy().split(';').next().unwrap_or_default().to_ascii_lowercase()
}

/// For an object's key, which has no `*`. Its first folder often is an account's.
pub(super) fn generalise_key(key: &str) -> String {
    pattern(&key.split('/').collect::<Vec<_>>(), 1, str::to_owned)
}

/// The first `kept` segments stay as they are.
fn pattern(segments: &[&str], kept: usize, escape: fn(&str) -> String) -> String {
    let follows = |at: usize, distance: usize, words: &[&str]| {
        let before = at.checked_sub(distance).and_then(|at| segments.get(at)).copied().map(word);
        before.is_some_and(|word| words.contains(&&*word) || words.contains(&word.trim_end_matches('s')))
    };
    let is_open = |at: usize| {
        at >= kept
            && !follows(at, 1, &BEFORE_AN_OWNER)
            && ![1, 2].into_iter().any(|distance| follows(at, distance, &BEFORE_A_REPOSITORY))
    };
    // Stores file a hash under its first digits, as in ab/cd/ef01….
    let is_shard = |at: usize| {
        let rest = segments.get(at..).unwrap_or_default();
        let shards = rest.iter().take(3).take_while(|it| it.len() == 2 && is_hex(it)).count();
        shards > 0 && rest.get(shards).is_some_and(|hash| hash.len() >= MIN_RANDOM && is_hex(hash))
    };
    let each = segments.iter().enumerate().map(|(at, segment)| match around_an_id(segment) {
        _ if !is_open(at) => escape(segment),
        _ if is_shard(at) => "*".into(),
        Some((before, after)) => format!("{}*{}", escape(before), escape(after)),
        None => escape(segment),
    });
    each.collect::<Vec<_>>().join("/")
}

/// What stands before and after the id in a segment, as in `sha256:` or `.json`.
fn around_an_id(segment: &str) -> Option<(&str, &str)> {
    let (stem, ending) = segment.split_at(segment.find('.').unwrap_or(segment.len()));
    // 1.2.3 is a version.
    let is_extension = |part: &str| part.starts_with(|c: char| c.is_ascii_alphabetic()) && is_alphanumeric(part);
    if !ending.split('.').skip(1).all(is_extension) {
        return None;
    }
    let is_number = !stem.is_empty() && stem.bytes().all(|b| b.is_ascii_digit());
    if is_number || is_uuid(stem) || is_mixed(stem, if is_hex(stem) { MIN_HEX } else { MIN_RANDOM }) {
        return Some(("", ending));
    }
    let (prefix, rest) = stem.split_at(stem.find(['_', '-', ':'])? + 1);
    let is_prefix = prefix.len() <= MAX_PREFIX && prefix.starts_with(|c: char| c.is_ascii_lowercase());
    (is_prefix && (is_uuid(rest) || is_mixed(rest, MIN_PREFIXED)) && !prefix.contains(['%', ';']))
        .then_some((prefix, ending))
}

fn is_alphanumeric(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_alphanumeric())
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_hexdigit())
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.split('-').all(is_hex)
}

/// Letters and digits, where a digit is not only at the end as in a numbered name.
fn is_mixed(text: &str, min: usize) -> bool {
    let body = if is_hex(text) { text } else { text.trim_end_matches(|c: char| c.is_ascii_digit()) };
    text.len() >= min && is_alphanumeric(text) && body.contains(|c: char| c.is_ascii_digit())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHA: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b";

    #[test]
    fn ids_and_hashes_become_stars() {
        for (path, expected) in [
            ("/repos/acme/app/issues/42/comments", "/repos/acme/app/issues/*/comments"),
            ("/repos/acme/app/commits/SHA", "/repos/acme/app/commits/*"),
            ("/repos/acme/app/commits/9f86d08", "/repos/acme/app/commits/*"),
            ("/v1/jobs/123e4567-e89b-12d3-a456-426614174000/logs", "/v1/jobs/*/logs"),
            ("/v1/messages/batches/msgbatch_01HkcTjaV5uDC8jWR4ZsDV8d", "/v1/messages/batches/msgbatch_*"),
            ("/v2/acme/app/blobs/sha256:SHA", "/v2/acme/app/blobs/sha256:*"),
            ("/packages/ab/12/SHA/greeting-1.0.whl", "/packages/*/*/*/greeting-1.0.whl"),
            ("/builds/17.tar.gz", "/builds/*.tar.gz"),
            ("/api/v4/projects/42/issues/7", "/api/v4/projects/42/issues/*"),
        ] {
            assert_eq!(generalise(&path.replace("SHA", SHA), false), expected);
        }
    }

    #[test]
    fn an_owner_a_repository_and_a_name_stay() {
        for path in [
            "/42",
            "/v1/42/things",
            "/repos/123/456/issues",
            "/repos/acme/SHA",
            "/repositories/1296269/pulls",
            "/Users/42",
            "/orgs/123e4567-e89b-12d3-a456-426614174000",
            "/v2/acme/team/2048/manifests/latest",
            "/group/sub/2048/-/raw/main",
            "/group/sub/2048.git",
            "/%72epos/123/456/issues",
            "/%61pi/v4/42",
            "/v2/acme/2048/tags/list",
            "/v2/acme/team/2048/%6Danifests/latest",
            "/acme/2048/_apis/build",
            "/acme/2048/_git/4096",
            "/api/v2/project/gh/acme/2048/pipeline",
            "/api/webhooks/1234567890",
            "/ex/jira/123e4567-e89b-12d3-a456-426614174000/rest",
            "/user/starred/acme/2048",
            "/lib/versions/1.2.3",
            "/simple/base64/",
            "/docs/internationalisation2024",
            "/docs/defaced",
            "/a/sha256",
        ] {
            let path = path.replace("SHA", SHA);
            assert_eq!(generalise(&path, false), path);
        }
        assert_eq!(generalise("/acme/2048/pull/7", true), "/acme/2048/pull/*");
        assert!(!generalise("/example.com/acme/2048/@v/list", false).contains('*'));
    }

    #[test]
    fn a_star_in_a_path_is_escaped() {
        assert_eq!(generalise("/a/*/**/x*_0123456789abcdef/{b}", false), "/a/%2A/%2A%2A/x%2A_*/%7Bb%7D");
    }

    #[test]
    fn every_word_is_documented() {
        let page = include_str!("../../../../docs/learn.md");
        for word in BEFORE_AN_OWNER.iter().chain(&BEFORE_A_REPOSITORY).chain(&AFTER_A_REPOSITORY).chain(&FORGES) {
            assert!([format!("`{word}`"), format!("`{word}s`")].iter().any(|form| page.contains(form)), "{word}");
        }
    }
}
