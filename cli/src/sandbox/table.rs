//! Sandboxes, worded for a terminal.

use serde_json::Value;
use tollkeep_matchers::inert;

/// Longer than any field that the API takes.
const MAX_CELL_BYTES: usize = 4096;
const NOTHING: &str = "-";
const COLUMNS: [(&str, &str); 8] = [
    ("NAME", "/name"),
    ("TENANT", "/tenant"),
    ("TASK", "/task"),
    ("STATE", "/state"),
    ("GRANT", "/grant_name"),
    ("REVISION", "/revision"),
    ("ATTACH", "/attach"),
    ("ID", "/id"),
];
const DETAILS: [&str; 14] = [
    "name",
    "id",
    "tenant",
    "task",
    "labels",
    "parent",
    "fixed",
    "state",
    "problem",
    "attach",
    "revision",
    "generation",
    "created",
    "expires",
];
const USAGE: [(&str, &str); 8] = [
    ("RULE", "/rule"),
    ("USED", "/used"),
    ("TOTAL", "/total"),
    ("RATE", "/rate"),
    ("SENT", "/sent"),
    ("BYTES", "/bytes"),
    ("WAITS FOR", "/waits_for"),
    ("ENDED BY", "/ended_by"),
];

pub(super) fn one(sandbox: &Value) -> String {
    table(&COLUMNS, std::slice::from_ref(sandbox))
}

pub(super) fn many(sandboxes: &Value) -> String {
    table(&COLUMNS, sandboxes.as_array().map_or(&[], Vec::as_slice))
}

pub(super) fn details(sandbox: &Value) -> String {
    let rows = DETAILS.map(|key| vec![format!("{key}:"), text(sandbox, &format!("/{key}"))]);
    let mut parts = vec![aligned(&rows)];
    let usage = sandbox.get("usage").and_then(Value::as_array).filter(|usage| !usage.is_empty());
    parts.extend(usage.map(|usage| table(&USAGE, usage)));
    let grant = sandbox.get("grant").and_then(Value::as_str);
    parts.extend(grant.map(|grant| grant.lines().map(|line| printable(line) + "\n").collect()));
    let added = sandbox.get("added").and_then(Value::as_array).filter(|added| !added.is_empty());
    parts.extend(added.map(|added| table(&[("ADDED BY", "/id"), ("PROPOSAL", "/proposal")], added)));
    parts.join("\n")
}

pub(crate) fn text(root: &Value, pointer: &str) -> String {
    match root.pointer(pointer) {
        None | Some(Value::Null) => NOTHING.into(),
        Some(Value::Object(members)) if members.is_empty() => NOTHING.into(),
        Some(Value::Object(members)) => members
            .iter()
            .map(|(key, value)| format!("{}={}", printable(key), text(value, "")))
            .collect::<Vec<_>>()
            .join(" "),
        Some(Value::String(text)) => printable(text),
        Some(other) => other.to_string(),
    }
}

fn printable(text: &str) -> String {
    inert(text.as_bytes(), MAX_CELL_BYTES).into_owned()
}

pub(crate) fn table(columns: &[(&str, &str)], items: &[Value]) -> String {
    let heading = columns.iter().map(|(title, _)| (*title).into()).collect();
    let rows = items.iter().map(|item| columns.iter().map(|(_, pointer)| text(item, pointer)).collect());
    aligned(&[heading].into_iter().chain(rows).collect::<Vec<_>>())
}

pub(crate) fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column| rows.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}
