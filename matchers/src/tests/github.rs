//! The GitHub presets. The second tier runs the real gh under them.

use serde_json::json;

use super::{ALLOWED, NO_RULE, decision, expect, grant};
use crate::{Facts, Question, Verdict};

const READ: &str = "allow: [{preset: github-read, with: {repo: acme/app}}]";
const WRITE: &str = "allow: [{preset: github-pull-request, with: {repo: acme/app, branches: agent/**}}]";

fn allows(rules: &str, url: &str, query: &str) -> bool {
    let mut facts = Facts::default();
    for (id, answer) in [("OURS", Some("Acme/App")), ("THEIRS", Some("acme/app2")), ("PERSON", None)] {
        facts.insert(Question::RepositoryOfNode(id.into()), answer.map(Into::into));
    }
    let request = format!("POST {url}\ncontent-type: application/json\n\n{}", json!({"query": query}));
    match decision(&grant(rules), &request, &facts).unwrap().verdict {
        Verdict::Allowed(_) => true,
        Verdict::Denied(denial) if denial.code() == NO_RULE => false,
        other => panic!("{query}: {other:?}"),
    }
}

#[test]
fn github_presets_bar_the_walks_to_other_repositories() {
    for rules in [READ, WRITE] {
        let allows = |query: &str| allows(rules, "https://api.github.com/graphql", query);
        let selects = |fields: &str| allows(&format!("{{repository(owner: acme, name: app) {{{fields}}}}}"));
        assert!(selects("name owner {login} parent {name} issues {nodes {body author {login}}}"));
        for walk in [
            "owner {repositories {nodes {name}}}",
            "owner {repository(name: other) {name}}",
            "parent {issues {nodes {body}}}",
            "forks {nodes {name}}",
            "tempCloneToken",
            "issues {nodes {author {... on User {issues {nodes {body}}}}}}",
            "issue(number: 1) {parent {body}}",
            "issue(number: 1) {timelineItems {nodes {__typename}}}",
            "pullRequest(number: 1) {headRepository {object(expression: HEAD) {id}}}",
        ] {
            assert!(!selects(walk), "{walk}");
        }
        assert!(allows("{viewer {login} node(id: OURS) {... on Issue {body}}}"));
        for query in [
            "{repository(owner: acme, name: other) {name}}",
            "{viewer {repositories {totalCount}}}",
            "{node(id: THEIRS) {id}}",
            "{node(id: PERSON) {id}}",
            "{search(query: x) {issueCount}}",
        ] {
            assert!(!allows(query), "{query}");
        }
    }
}

#[test]
fn github_writes_are_held_to_the_repository_and_its_branches() {
    let open = |input: &str| format!("mutation {{createPullRequest(input: {{{input}}}) {{pullRequest {{url}}}}}}");
    let comment = |id: &str, fields: &str| format!("mutation {{addComment(input: {{subjectId: {id}}}) {{{fields}}}}}");
    for (query, is_allowed) in [
        (open(r#"repositoryId: OURS, headRefName: "agent/a/b""#), true),
        (open(r#"repositoryId: OURS, headRefName: "main""#), false),
        (open(r#"repositoryId: THEIRS, headRefName: "agent/a""#), false),
        (open(r#"repositoryId: OURS, headRefName: "agent/a", headRepositoryId: THEIRS"#), false),
        (comment("OURS", "commentEdge {node {url}}"), true),
        (comment("OURS", "commentEdge {node {author {login}}}"), false),
        (comment("THEIRS", "clientMutationId"), false),
        ("mutation {mergePullRequest(input: {pullRequestId: OURS}) {clientMutationId}}".into(), false),
    ] {
        assert_eq!(allows(WRITE, "https://api.github.com/graphql", &query), is_allowed, "{query}");
        assert!(!allows(READ, "https://api.github.com/graphql", &query), "{query}");
    }
    let rest = |line: &str| line.replacen(" /", " https://api.github.com/repos/acme/", 1);
    let pull =
        |head: &str| rest(&format!("POST /app/pulls\ncontent-type: application/json\n\n{}", json!({"head": head})));
    let cases = [
        (rest("GET /app/pulls/7"), ALLOWED),
        (rest("GET /app/hooks"), NO_RULE),
        (rest("GET /other/pulls/7"), NO_RULE),
        (rest("PUT /app/pulls/7/merge"), NO_RULE),
        (rest("POST /app/issues/7/comments"), ALLOWED),
        (pull("agent/fix"), ALLOWED),
        (pull("main"), NO_RULE),
    ];
    expect(WRITE, &cases.each_ref().map(|(request, expected)| (request.as_str(), *expected)));
}

#[test]
fn github_presets_take_an_enterprise_server() {
    let urls = "site: 'https://hub.test', api: 'https://hub.test/api/v3', graphql: 'https://hub.test/api/graphql'";
    let rules = READ.replace("repo:", &format!("{urls}, repo:"));
    assert!(allows(&rules, "https://hub.test/api/graphql", "{viewer {login}}"));
    assert!(!allows(&rules, "https://api.github.com/graphql", "{viewer {login}}"));
    let fetch = "GET https://hub.test/acme/app.git/info/refs?service=git-upload-pack";
    expect(&rules, &[("GET https://hub.test/api/v3/repos/acme/app/readme", ALLOWED), (fetch, ALLOWED)]);
}

/// One preset cannot use another, so the rules stand in both files.
#[test]
fn github_presets_read_alike() {
    let [read, write] =
        [include_str!("../../presets/github-read.yaml"), include_str!("../../presets/github-pull-request.yaml")]
            .map(|text| text.split_once("  - id: rest\n").unwrap().1);
    assert_eq!(read, write);
}
