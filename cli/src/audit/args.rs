//! The flags of `tollkeep audit`.

use std::{
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use clap::{Subcommand, value_parser};
use time::{OffsetDateTime, format_description::well_known::Rfc3339};
use tollkeep_audit_log::{Filter, Outcome};
use tollkeep_matchers::document::Node;

use crate::setup::Failure;

/// They are held in memory until the last is found.
const MAX_LINES: i64 = 100_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Print the last records of a log, and follow it with -f
    Tail(Tail),
    /// Print the records that match, or what each task did
    Search(Search),
    /// Check that no record was altered, removed, inserted or reordered
    Verify(Verify),
    /// Print the public key that checks this machine's checkpoints
    Key {
        /// A configuration that may name another key, as audit.signing_key
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub(super) struct Tail {
    /// The log, or - for standard input [default: the newest in the state directory]
    pub(super) file: Option<PathBuf>,
    /// How many records to start with
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u32).range(..=MAX_LINES))]
    pub(super) lines: u32,
    /// Go on printing records as they come, across rotations
    #[arg(short, long)]
    pub(super) follow: bool,
    /// Print JSON, one object a line
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) selection: Selection,
}

#[derive(clap::Args)]
pub(super) struct Search {
    /// Logs, each with its rotated files, or - for standard input [default: the newest in the state directory]
    pub(super) files: Vec<PathBuf>,
    /// Sum up each task: its destinations, secrets, denials and findings
    #[arg(long)]
    pub(super) summary: bool,
    /// Print JSON, one object a line
    #[arg(long)]
    pub(super) json: bool,
    #[command(flatten)]
    pub(super) selection: Selection,
}

#[derive(clap::Args)]
pub(super) struct Verify {
    /// The log, with its rotated files, or - for standard input [default: the newest in the state directory]
    pub(super) file: Option<PathBuf>,
    /// Trust only this key: a file from `tollkeep audit key`, or the digits of a checkpoint's public_key
    #[arg(long, visible_alias = "public-key", value_name = "KEY")]
    pub(super) key: Vec<PathBuf>,
    /// A file with copies of checkpoints or other records, which the log must hold
    #[arg(long, value_name = "FILE")]
    pub(super) checkpoint: Vec<PathBuf>,
    /// Fail unless the log ends with a clean stop
    #[arg(long)]
    pub(super) closed: bool,
    /// Accept a log that lacks its beginning
    #[arg(long)]
    pub(super) partial: bool,
    /// Print the result as JSON
    #[arg(long)]
    pub(super) json: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub(super) struct Selection {
    /// A sandbox's name or id
    #[arg(long, value_name = "NAME")]
    sandbox: Option<String>,
    /// A tenant's name
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// A task's name
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// A name, an address, or '*.example.com'
    #[arg(long)]
    host: Option<String>,
    /// A secret's name
    #[arg(long, value_name = "NAME")]
    secret: Option<String>,
    /// A request's id, as a denial gives it
    #[arg(long)]
    id: Option<String>,
    /// Any of allowed, denied, failed, open, finding, change and checkpoint
    #[arg(long, value_name = "WORD[,WORD]", value_delimiter = ',')]
    outcome: Vec<Outcome>,
    /// From this time: 2h for two hours ago, 2026-03-01, or 2026-03-01T09:30:00+01:00. UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = |text: &str| moment(text, "00:00:00"))]
    since: Option<u64>,
    /// Up to this time. A day or a minute is included whole
    #[arg(long, value_name = "TIME", value_parser = |text: &str| moment(text, "23:59:59.999"))]
    until: Option<u64>,
}

impl Selection {
    pub(super) fn filter(&self) -> Result<Filter, Failure> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since > until) {
            return Err("--since is later than --until, so nothing can match. Swap them.".into());
        }
        if self.host.as_ref().is_some_and(|host| host.contains('/') || host.matches(':').count() == 1) {
            return Err("--host takes a name or an address alone, with no scheme, port or path.".into());
        }
        Ok(Filter {
            sandbox: self.sandbox.clone(),
            tenant: self.tenant.clone(),
            task: self.task.clone(),
            host: self.host.clone(),
            secret: self.secret.clone(),
            id: self.id.clone(),
            outcomes: self.outcome.clone(),
            since: self.since,
            until: self.until,
        })
    }
}

/// In milliseconds since 1970. What `text` leaves out of the time of day is taken from `clock`.
fn moment(text: &str, clock: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    if let Ok(ago) = Node::flag("--since", text.trim_end_matches(" ago")).duration() {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        return Ok(now.saturating_sub(ago).as_millis() as u64);
    }
    let (date, rest) = text.split_once(['T', 't', ' ']).unwrap_or((text, ""));
    let (time, zone) = rest.split_at(rest.find(['Z', 'z', '+', '-']).unwrap_or(rest.len()));
    let (filler, zone) = (clock.get(time.len()..).unwrap_or_default(), if zone.is_empty() { "Z" } else { zone });
    let parsed = OffsetDateTime::parse(&format!("{date}T{time}{filler}{zone}"), &Rfc3339);
    let parsed =
        parsed.map_err(|_| "write it like 15m, 2d, 2026-03-01, 2026-03-01T09:30 or 2026-03-01T09:30:00+01:00")?;
    Ok((parsed.unix_timestamp_nanos() / 1_000_000).try_into().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_be_as_rough_as_a_day() {
        const DAY: u64 = 86_400_000;
        for (text, since, until) in [
            ("1970-01-02", DAY, 2 * DAY - 1),
            ("1970-01-02 00:01", DAY + 60_000, DAY + 119_999),
            ("1970-01-02T01:00:00+01:00", DAY, DAY + 999),
            ("1970-01-02T00:00:00.250Z", DAY + 250, DAY + 250),
        ] {
            assert_eq!((moment(text, "00:00:00"), moment(text, "23:59:59.999")), (Ok(since), Ok(until)), "{text}");
        }
        assert!(moment("2h", "").unwrap() < moment("1h ago", "").unwrap());
        assert!(["yesterday", "", "5", "1970-13-01"].iter().all(|text| moment(text, "00:00:00").is_err()));
    }
}
