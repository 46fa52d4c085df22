//! What one task did, worded for a terminal.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use tollkeep_audit_log::{Counts, Task};

use super::line::{Size, Time, printable, printable_json};

pub(super) fn write(task: &Task, is_json: bool, out: &mut impl Write) -> io::Result<()> {
    if is_json {
        out.write_all(&printable_json(&serde_json::to_vec(task)?))?;
        return writeln!(out);
    }
    let tenant = task.tenant.as_ref().map(|tenant| format!(" (tenant {})", printable(tenant))).unwrap_or_default();
    writeln!(out, "{}{tenant}, {} to {}", printable(&task.task), Time(task.first), Time(task.last))?;
    let mut row =
        |title: &str, text: String| if text.is_empty() { Ok(()) } else { writeln!(out, "  {title:<11}{text}") };
    row("in all", counts(&task.total))?;
    if task.unfinished > 0 {
        row("unfinished", format!("{}: still open, or cut short by a crash", task.unfinished))?;
    }
    if task.sandboxes.keys().any(|name| *name != task.task) {
        row("sandboxes", task.sandboxes.keys().map(|name| printable(name)).collect::<Vec<_>>().join(", "))?;
    }
    for (title, names) in [("secrets", &task.secrets), ("refused", &task.denials), ("findings", &task.findings)] {
        row(title, most_first(names))?;
    }
    let width = task.hosts.keys().map(|host| printable(host).chars().count()).max().unwrap_or(0);
    for (at, (host, of_host)) in task.hosts.iter().enumerate() {
        row(if at == 0 { "hosts" } else { "" }, format!("{:width$}  {}", printable(host), counts(of_host)))?;
    }
    writeln!(out)
}

fn counts(counts: &Counts) -> String {
    let outcomes = [(counts.allowed, "allowed"), (counts.denied, "denied"), (counts.failed, "failed")];
    let mut parts: Vec<_> = outcomes.iter().filter(|(n, _)| *n > 0).map(|(n, word)| format!("{n} {word}")).collect();
    if counts.bytes_out > 0 || counts.bytes_in > 0 {
        parts.push(format!("{} sent, {} received", Size(counts.bytes_out), Size(counts.bytes_in)));
    }
    parts.join(", ")
}

fn most_first(names: &BTreeMap<String, u64>) -> String {
    let mut names: Vec<_> = names.iter().collect();
    names.sort_by_key(|(_, count)| Reverse(**count));
    names.iter().map(|(name, count)| format!("{} ({count})", printable(name))).collect::<Vec<_>>().join(", ")
}
