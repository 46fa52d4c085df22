//! Prints how long it takes to prove a grant within a boundary of as many rules, and to refute it.
//!
//! `cargo run --release -p tollkeep-matchers --example proof_time [RULES]...`
//!
//! No rule of the candidate is one of the boundary's: each is narrower in some way.

use std::{error::Error, time::Instant};

use tollkeep_matchers::{Grant, Prover};

/// The rules of one team, as the candidate and as the boundary have them. `TEAM` stands for its number, and `HOST` for
/// one of the hosts that teams share.
#[rustfmt::skip]
const ALLOW: [(&str, &str); 9] = [
    ("host: HOST, methods: GET, path: /v1/tTEAM/items/*, query: {limit: {min: 1, max: 50}}, secret: kTEAM",
     "host: HOST, methods: [GET, POST], path: /v1/tTEAM/**, query: {limit: {optional: {max: 100}}}, secret: kTEAM"),
    ("host: HOST, methods: [PUT, DELETE], path: /files/tTEAM/drafts/**",
     "host: HOST, path: /files/tTEAM/**"),
    ("host: eu.tTEAM.example.net, path: [/packages/*.tgz, /index/*/latest], headers: {x-team: tTEAM}",
     "host: '*.tTEAM.example.net', headers: {x-team: 't*'}"),
    ("host: llm.example.com, methods: POST, path: /tTEAM/chat, body: {$.model: [small-1, small-2], $.max_tokens: {max: 1024}}",
     "host: llm.example.com, path: /tTEAM/*, body: {$.model: {regex: 'small-[0-9]+'}, $.max_tokens: {max: 4096}}"),
    ("host: tools.example.com, path: /tTEAM/mcp, mcp: {tool: [get_issue, list_issues], args: {$.project: tTEAM}}",
     "host: tools.example.com, path: /tTEAM/mcp, mcp: {tool: ['get_*', 'list_*']}"),
    ("host: graph.example.com, path: /tTEAM/graphql, graphql: {operation: query, field: project, only: [name, {owner: [id]}]}",
     "host: graph.example.com, path: /tTEAM/graphql, graphql: {operation: query, without: [email, 'secret*']}"),
    ("host: git.example.com, secret: git, git: {repo: tTEAM/app, fetch: true, push: refs/heads/agent/**}",
     "host: git.example.com, secret: git, git: {repo: tTEAM/*, fetch: true, push: refs/heads/**}"),
    ("host: rpc.tTEAM.example.org, grpc: {service: tTEAM.Orders, method: [Get, List]}",
     "host: rpc.tTEAM.example.org, grpc: {service: 'tTEAM.*'}"),
    ("host: tTEAM.s3.eu-west-1.amazonaws.com, secret: aws, aws: {service: s3, action: [GetObject, PutObject], key: out/a/**}",
     "host: tTEAM.s3.eu-west-1.amazonaws.com, secret: aws, aws: {service: s3, action: ['Get*', 'Put*'], key: out/**}"),
];
const DENY: (&str, &str) =
    ("host: HOST, path: /files/tTEAM/**/*.key*", "host: HOST, methods: [PUT, POST], path: /files/tTEAM/*/*.key");
const SHARED_HOSTS: usize = 10;

fn main() -> Result<(), Box<dyn Error>> {
    let sizes = std::env::args().skip(1).map(|size| size.parse()).collect::<Result<Vec<usize>, _>>()?;
    println!("{:>8} {:>10} {:>12} {:>10}", "Rules", "proved, s", "steps", "refuted, s");
    for rules in if sizes.is_empty() { vec![1_000, 10_000] } else { sizes } {
        let teams = rules / (ALLOW.len() + 1);
        let (candidate, boundary) = (text(teams, |pair| pair.0), text(teams, |pair| pair.1));
        // One branch too many, for one team.
        let wider = candidate.replacen("refs/heads/agent/**", "[refs/heads/agent/**, refs/tags/v1]", 1);
        let [candidate, wider, boundary] =
            [candidate, wider, boundary].map(|it| Grant::parse("grant.yaml", it.as_bytes()));
        let boundary = boundary?;
        let time = |grant: Grant| {
            let start = Instant::now();
            (Prover::THOROUGH.prove(&grant, &boundary), start.elapsed().as_secs_f64())
        };
        let ((proof, proving), (refutation, refuting)) = (time(candidate?), time(wider?));
        if !proof.is_within() || refutation.excesses.len() != 1 {
            return Err(format!("wrong outcomes: {proof:?} and {refutation:?}").into());
        }
        println!("{rules:>8} {proving:>10.3} {:>12} {refuting:>10.3}", proof.steps);
    }
    Ok(())
}

fn text(teams: usize, side: fn(&(&'static str, &'static str)) -> &'static str) -> String {
    let list = |pairs: &[(&'static str, &'static str)]| {
        let rule = |team: usize, keys: &str| {
            let keys = keys.replace("HOST", &format!("api{}.example.com", team % SHARED_HOSTS));
            format!("  - {{{}}}\n", keys.replace("TEAM", &team.to_string()))
        };
        (0..teams).flat_map(|team| pairs.iter().map(move |pair| rule(team, side(pair)))).collect::<String>()
    };
    format!("allow:\n{}deny:\n{}", list(&ALLOW), list(&[DENY]))
}
