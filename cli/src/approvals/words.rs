//! Approvals, worded for a terminal. Each line that a sandbox wrote starts with a bar, so none can pass for ours.

use serde_json::Value;
use tollkeep_matchers::inert;

use crate::sandbox::table::{aligned, table, text};

const COLUMNS: [(&str, &str); 6] = [
    ("ID", "/id"),
    ("SANDBOX", "/sandbox/name"),
    ("KIND", "/kind"),
    ("STATE", "/state"),
    ("EXPIRES", "/expires"),
    ("WHAT", "/summary"),
];
const FACTS: [(&str, &str); 9] = [
    ("id", "/id"),
    ("state", "/state"),
    ("sandbox", "/sandbox/name"),
    ("tenant", "/sandbox/tenant"),
    ("task", "/sandbox/task"),
    ("expires", "/expires"),
    ("digest", "/digest"),
    ("decided by", "/decision/by"),
    ("reason", "/decision/reason"),
];
/// With its bar, a line fits any terminal, and so cannot wrap into one that has none.
const WIDTH: usize = 76;
/// Beyond this, padding may have pushed what matters off the screen.
const SCREEN_LINES: usize = 24;

pub(super) fn list(approvals: &Value) -> String {
    match approvals.as_array().filter(|all| !all.is_empty()) {
        Some(all) => table(&COLUMNS, all),
        None => "Nothing is waiting.\n".into(),
    }
}

pub(super) fn outcome(approval: &Value) -> String {
    let seconds = approval.pointer("/decision/for_seconds").and_then(Value::as_f64);
    let span = seconds.map(|seconds| format!(", and so are its rules for {seconds} s")).unwrap_or_default();
    format!("{} is {}{span}\n", text(approval, "/id"), text(approval, "/state"))
}

/// What matters most comes last, where it is still on the screen after a long body.
pub(super) fn details(approval: &Value) -> String {
    let at = |pointer: &str| strings(approval.pointer(pointer));
    let each = |pointer: &str| approval.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    let fields = |pointer: &str| each(pointer).map(|field| strings(Some(field)).join(": ")).collect::<Vec<_>>();
    let mut parts = vec![
        ("headers".to_owned(), fields("/request/headers")),
        (format!("body, {} bytes", text(approval, "/request/body/bytes")), at("/request/body/text")),
        ("trailers".into(), fields("/request/trailers")),
        ("the proposal".into(), at("/proposal/rule")),
        ("the sandbox's reason".into(), at("/proposal/reason")),
        ("it would allow".into(), at("/proposal/adds")),
        ("for example".into(), at("/proposal/examples")),
    ];
    let action = |action: &Value| [strings(action.get("action")), strings(action.get("arguments"))].concat();
    parts.extend(each("/request/actions").map(|it| ("action".into(), action(it))));
    let line = [at("/request/method"), at("/request/url")].concat().join(" ");
    match (line.is_empty(), approval.get("proposal")) {
        (false, _) => parts.push((text(approval, "/kind"), vec![line])),
        (true, None) => parts.push((text(approval, "/kind"), at("/summary"))),
        (true, Some(_)) => {}
    }
    let parts = parts.iter().filter(|(_, lines)| !lines.is_empty());
    let parts: String =
        parts.map(|(title, lines)| format!("{title}:\n{}", quoted(lines.join("\n").as_bytes()))).collect();

    let rules = each("/rules").map(|it| format!("{} of the {}", text(it, "/rule"), text(it, "/layer")));
    let is_set = |key: &str| approval.get(key) == Some(&true.into());
    let mut warnings = [at("/cut"), at("/proposal/warnings")].concat();
    let has_more = !at("/cut").is_empty() && approval.pointer("/request/body/bytes").and_then(Value::as_u64) > Some(0);
    warnings.extend(
        has_more.then(|| format!("`tollkeep approvals body {}` prints all that is held.", text(approval, "/id"))),
    );
    let height = parts.lines().count();
    warnings.extend(
        (height > SCREEN_LINES).then(|| format!("There are {height} lines above. Scroll up to read them all.")),
    );
    warnings.extend(is_set("needs_time").then(|| "It can only be approved --for a time.".into()));
    warnings.extend(is_set("operator_only").then(|| "Only the operator can approve it.".into()));
    let facts = FACTS.iter().map(|(title, pointer)| (*title, at(pointer).concat()));
    let facts = facts
        .chain([("held by", rules.collect::<Vec<_>>().join(", ")), ("secrets", at("/request/secrets").join(", "))]);
    let facts = facts.chain(warnings.into_iter().map(|warning| ("note", warning))).filter(|(_, it)| !it.is_empty());
    let row = |(title, value): (&str, String)| vec![format!("{title}:"), inert(value.as_bytes(), usize::MAX).into()];
    format!("{parts}\n{}", aligned(&facts.map(row).collect::<Vec<_>>()))
}

/// A line that is broken to fit goes on after a `:`.
pub(super) fn quoted(bytes: &[u8]) -> String {
    let mut all = String::new();
    for line in bytes.split(|&byte| byte == b'\n') {
        let mut used = 0;
        all.push_str("  | ");
        for c in inert(line, usize::MAX).chars() {
            // No character is wider than two columns.
            let columns = if c.is_ascii() { 1 } else { 2 };
            if used + columns > WIDTH {
                all.push_str("\n  : ");
                used = 0;
            }
            all.push(c);
            used += columns;
        }
        all.push('\n');
    }
    all
}

/// A string, or those of an array, unless they are empty.
fn strings(value: Option<&Value>) -> Vec<String> {
    let all =
        value.map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)).unwrap_or_default();
    all.iter().filter_map(Value::as_str).filter(|text| !text.is_empty()).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_last_lines_tell_of_what_is_cut_or_has_scrolled_away() {
        let shown = |body: String, cut: &[&str]| {
            details(&json!({"id": "ap_1", "cut": cut, "request": {"body": {"bytes": body.len(), "text": body}}}))
        };
        assert!(!shown("amount=5".into(), &[]).contains("note:"));
        assert!(shown(format!("amount=5000&{}amount=5", "\n".repeat(99)), &[]).contains("There are 101 lines above"));
        assert!(shown("amount=5".into(), &["The body is cut."]).contains("`tollkeep approvals body ap_1`"));
    }
}
