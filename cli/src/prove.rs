//! `tollkeep prove`: whether everything that one grant allows, another allows too. Nothing is sent.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use serde_json::json;
use tollkeep_gateway::config::{self, Config};
use tollkeep_matchers::{Excess, Grant, Proof, Prover, inert};

use crate::setup::shown;

/// Far over any rule's name or reason.
const MAX_SHOWN: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The grant to examine
    candidate: PathBuf,
    /// The grant that it must not go beyond
    #[arg(long, value_name = "BOUNDARY")]
    within: PathBuf,
    /// The gateway's configuration, if it declares AWS endpoints of its own
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Stop at this many requests that go beyond the boundary
    #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    examples: u16,
    /// Give up as undecided after this many steps of work [default: 4000000000]
    #[arg(long, value_name = "COUNT")]
    steps: Option<u64>,
    /// Print the outcome as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: &Args) -> ExitCode {
    let proof = match prove(args) {
        Ok(proof) => proof,
        Err(message) => {
            eprintln!("{message}");
            return ExitCode::from(2);
        }
    };
    let (outcome, status) = match proof.excesses.is_empty() {
        _ if proof.is_within() => ("within", 0),
        false => ("exceeds", 1),
        true => ("undecided", 3),
    };
    let text = match args.json {
        true => format!("{:#}", json(outcome, &proof)),
        false => format!("{outcome}: {}", text(args, &proof)),
    };
    // The status stands even if nobody reads the output.
    let _ = writeln!(io::stdout(), "{text}");
    ExitCode::from(status)
}

fn prove(args: &Args) -> Result<Proof, String> {
    let ((candidate, own), (boundary, _)) = (load(&args.candidate)?, load(&args.within)?);
    let given = args.config.as_deref().map(config::check).transpose().map_err(|error| error.to_string())?;
    let config = given.map_or(own, |checked| checked.config);
    let prover = args.steps.map_or(Prover::THOROUGH, |steps| Prover::THOROUGH.steps(steps));
    Ok(prover.examples(args.examples.into()).facts(&|host| config.facts_about(host)).prove(&candidate, &boundary))
}

fn load(path: &Path) -> Result<(Grant, Config), String> {
    let checked = config::check(path).map_err(|error| error.to_string())?;
    let wrong = || format!("error: {} is a {}, and `prove` compares two grants", shown(path), checked.kind);
    Ok((checked.grant.ok_or_else(wrong)?, checked.config))
}

fn text(args: &Args, proof: &Proof) -> String {
    let (candidate, boundary) = (shown(&args.candidate), shown(&args.within));
    let safe = |text: &str| inert(text.as_bytes(), MAX_SHOWN).into_owned();
    let heading = match proof.excesses.len() {
        _ if proof.is_within() => format!("{boundary} allows everything that {candidate} does"),
        0 => format!("{candidate} could not be proved to stay within {boundary}"),
        _ => format!("{candidate} allows more than {boundary}"),
    };
    let excesses = proof.excesses.iter().map(|Excess { rule, reason, example, .. }| {
        format!("\n\nThe rule {rule} allows:\n  {example}\n{}", safe(reason))
    });
    let doubts = proof.doubts.iter().map(|doubt| match &doubt.rule {
        Some(rule) => format!("\n\nThe rule {rule} is undecided: {}.", safe(&doubt.reason)),
        None => format!("\n\nUndecided: {}.", safe(&doubt.reason)),
    });
    let hint = "\n\nTo see either grant's decision, put a request after `tollkeep explain --grant FILE`.";
    [heading].into_iter().chain(excesses).chain(doubts).chain(proof.excesses.first().map(|_| hint.into())).collect()
}

fn json(outcome: &str, proof: &Proof) -> serde_json::Value {
    let excesses = proof.excesses.iter().map(|Excess { rule, kind, reason, example, .. }| {
        json!({"rule": rule, "kind": kind, "reason": reason, "request": example, "explain": example.to_string()})
    });
    json!({"outcome": outcome, "excesses": excesses.collect::<Vec<_>>(), "doubts": proof.doubts, "steps": proof.steps})
}
