//! Prints how long a decision takes, from a request's head and body to its verdict, parsing included.
//!
//! `cargo run --release -p tollkeep-matchers --example decision_time`
//!
//! A GraphQL query is timed twice: as one that this thread has parsed before, and as one that it has never seen.

use std::{
    error::Error,
    hint::black_box,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tollkeep_matchers::{Arrival, Body, Facts, Grant, Question, Request, Scheme, Verdict};

/// Enough for a steady median, in a few seconds.
const ROUNDS: usize = 5_000;

const GRANT: &str = "
allow:
  - {preset: github-pull-request, with: {repo: acme/app, branches: agent/**}, secret: github}
  - {host: tools.example.com, path: /mcp, mcp: {tool: create_issue, args: {$.repo: acme/app}}}";

const REPO_VIEW: &str = "query RepositoryInfo($owner: String!, $name: String!) {
    repository(owner: $owner, name: $name) {name,owner{id,login},description}
}";
const PR_LIST: &str = "fragment pr on PullRequest{number,title,state,url,headRefName,
    headRepositoryOwner{id,login,...on User{name}},isCrossRepository,isDraft,createdAt}
query PullRequestList($owner: String!, $repo: String!, $limit: Int!, $endCursor: String, $baseBranch: String,
    $headBranch: String, $state: [PullRequestState!] = OPEN) {
    repository(owner: $owner, name: $repo) {
        pullRequests(states: $state, baseRefName: $baseBranch, headRefName: $headBranch, first: $limit,
            after: $endCursor, orderBy: {field: CREATED_AT, direction: DESC}) {
            totalCount nodes { ...pr } pageInfo { hasNextPage endCursor }
        }
    }
}";
const PR_CREATE: &str = "mutation PullRequestCreate($input: CreatePullRequestInput!) {
    createPullRequest(input: $input) { pullRequest { id url } }
}";

struct Bench {
    grant: Grant,
    facts: Facts,
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut bench = Bench { grant: Grant::parse("grant.yaml", GRANT.as_bytes())?, facts: Facts::default() };
    bench.facts.insert(Question::RepositoryOfNode("R_app".into()), Some("acme/app".into()));
    let pull = json!({"repositoryId": "R_app", "baseRefName": "main", "headRefName": "agent/fix", "draft": false,
        "maintainerCanModify": true, "title": "Fix the parser", "body": "It dropped the last line."});

    println!("{:<28} {:>12} {:>12}", "Median, in microseconds", "repeated", "first sight");
    for (name, query, variables, is_allowed) in [
        ("gh repo view", REPO_VIEW, json!({"owner": "acme", "name": "app"}), true),
        ("gh repo view, refused", REPO_VIEW, json!({"owner": "acme", "name": "other"}), false),
        ("gh pr list", PR_LIST, json!({"owner": "acme", "repo": "app", "limit": 30, "state": ["OPEN"]}), true),
        ("gh pr create, id known", PR_CREATE, json!({"input": pull}), true),
    ] {
        let time = |spell: &dyn Fn(usize) -> String| {
            let body = |round| json!({"query": spell(round), "variables": variables});
            bench.median("api.github.com", "/graphql", body, is_allowed)
        };
        let (repeated, new) = (time(&|_| query.into())?, time(&|round| format!("{query} #{round}"))?);
        println!("{name:<28} {repeated:>12.1} {new:>12.1}");
    }
    for (name, repo, is_allowed) in [("MCP tools/call", "acme/app", true), ("MCP tools/call, refused", "acme/x", false)]
    {
        let arguments = json!({"repo": repo, "title": "The parser drops a line", "labels": ["bug"]});
        let params = json!({"name": "create_issue", "arguments": arguments});
        let body = |round| json!({"jsonrpc": "2.0", "id": round, "method": "tools/call", "params": params});
        println!("{name:<28} {:>12} {:>12.1}", "", bench.median("tools.example.com", "/mcp", body, is_allowed)?);
    }
    Ok(())
}

impl Bench {
    /// In microseconds. It fails if any verdict is not the expected one.
    fn median(
        &self,
        host: &str,
        path: &str,
        body: impl Fn(usize) -> Value,
        is_allowed: bool,
    ) -> Result<f64, Box<dyn Error>> {
        let mut times = Vec::with_capacity(ROUNDS);
        for round in 0..ROUNDS {
            let body = body(round).to_string();
            let head = http::Request::post(path)
                .header("host", host)
                .header("user-agent", "decision-time")
                .header("accept", "application/json, text/event-stream")
                .header("authorization", "token placeholder")
                .header("content-type", "application/json; charset=utf-8")
                .header("content-length", body.len());
            let (mut head, ()) = head.body(())?.into_parts();

            let start = Instant::now();
            let request = Request::canonicalise(&mut head, Arrival { scheme: Scheme::Https, host: None, port: None })?;
            let body = Body::Whole(black_box(body.as_bytes()));
            let verdict = self.grant.decide(&request, body, &self.facts, Duration::ZERO).verdict;
            times.push(start.elapsed());

            match verdict {
                Verdict::Allowed(_) if is_allowed => {}
                Verdict::Denied(denial) if !is_allowed && denial.code() == "no_rule" => {}
                other => return Err(format!("unexpected verdict for {host}: {other:?}").into()),
            }
        }
        Ok(times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1e6)
    }
}
