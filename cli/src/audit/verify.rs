//! `audit verify` and `audit key`.

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use tollkeep_audit_log::{Anchor, Expectation, PublicKey, Report};
use tollkeep_gateway::config::Config;

use super::{
    args::Verify,
    line::{printable, printable_json},
    log_or_default,
};
use crate::{
    keeper::{MARKER, Purpose},
    setup::{Failure, StateArgs, read_text},
};

pub(super) fn main(args: &Verify, state: &StateArgs) -> Result<ExitCode, Failure> {
    let expectation = Expectation {
        keys: args.key.iter().map(|key| read_key(key)).collect::<Result<_, _>>()?,
        anchors: args.checkpoint.iter().map(|file| read_anchors(file)).collect::<Result<Vec<_>, _>>()?.concat(),
        is_closed: args.closed,
        is_partial: args.partial,
    };
    let mut report = tollkeep_audit_log::verify(&log_or_default(args.file.as_ref(), state)?, &expectation)?;
    if report.flaw.is_none() && expectation.keys.is_empty() {
        report.notes.push("No --key was given, and whoever rewrites a log can sign it with a key of their own.".into());
    }
    let text = if args.json {
        let mut value = serde_json::to_value(&report)?;
        value.as_object_mut().map(|fields| fields.insert("intact".into(), report.flaw.is_none().into()));
        format!("{}\n", String::from_utf8_lossy(&printable_json(value.to_string().as_bytes())))
    } else {
        worded(&report)
    };
    // The status tells the verdict, even if nobody reads this.
    io::stdout().write_all(text.as_bytes()).ok();
    Ok(if report.flaw.is_none() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn worded(report: &Report) -> String {
    let mut lines = Vec::new();
    if let Some(flaw) = &report.flaw {
        lines.push(format!("{}: record {}, at line {} of {}", flaw.kind, flaw.record, flaw.line, flaw.file.display()));
        lines.push(format!("  {}", flaw.detail));
    } else {
        let Report { records, checkpoints, signed_through, .. } = report;
        let end = if report.closed { ", where a gateway stopped cleanly" } else { "" };
        lines.push(format!(
            "intact: {records} records with {checkpoints} checkpoints, signed up to record {signed_through}{end}"
        ));
        lines.extend(report.keys.iter().map(|key| format!("  key: {key}")));
        lines.extend(report.notes.iter().map(|note| format!("  note: {note}")));
    }
    lines.iter().map(|line| format!("{}\n", printable(line))).collect()
}

fn read_key(key: &Path) -> Result<PublicKey, Failure> {
    match key.to_str().and_then(|digits| digits.parse().ok()) {
        Some(key) => Ok(key),
        None => Ok(read_text(key)?.parse().map_err(|cause| format!("cannot use {}: {cause}.", key.display()))?),
    }
}

fn read_anchors(file: &Path) -> Result<Vec<Anchor>, Failure> {
    let cause = "it must hold records of the log as JSON, each with its `unmapped.attestation`";
    Ok(Anchor::parse_all(&read_text(file)?).ok_or_else(|| format!("cannot use {}: {cause}.", file.display()))?)
}

pub(super) fn print_key(config: Option<&Path>, state: &StateArgs, out: &mut impl Write) -> Result<(), Failure> {
    let config = config.map(Config::load).transpose()?.unwrap_or_default();
    let needed = if config.audit_key_file().is_some() { MARKER } else { "audit/key.pem" };
    Ok(out.write_all(tollkeep_gateway::audit_public_key(&state.open(Purpose::Show(needed))?, &config)?.as_bytes())?)
}
