//! The two forms of an entry. In both, whatever it quotes is escaped and cut, and cannot pass for another entry.

use std::time::SystemTime;

use serde_json::Value;
use time::OffsetDateTime;
use tollkeep_matchers::inert;

use crate::{Content, Level};

/// Room for a report on a configuration with many errors.
const MAX_MESSAGE_BYTES: usize = 32 * 1024;
const MAX_FIELD_BYTES: usize = 1024;
const WARNING: &str = "warning: ";

pub(crate) fn text(content: &Content) -> String {
    let mark = if content.level == Level::Warn { WARNING } else { "" };
    format!("tollkeep: {mark}{}\n", message(content).replace('\n', "\n  "))
}

pub(crate) fn json(content: &Content, now: SystemTime) -> String {
    let level = match content.level {
        Level::Debug => "debug",
        Level::Info => "info",
        Level::Warn => "warn",
        Level::Error => "error",
    };
    let common = [
        ("time", rfc_3339(now)),
        ("level", level.into()),
        ("event", content.event.into()),
        ("message", message(content)),
    ];
    let own = content.fields.iter().map(|(key, value)| (*key, inert(value.as_bytes(), MAX_FIELD_BYTES).into_owned()));
    let members: Vec<_> = common
        .into_iter()
        .chain(own)
        .map(|(key, value)| format!("{}:{}", Value::from(key), Value::from(value)))
        .collect();
    format!("{{{}}}\n", members.join(","))
}

/// A report on a file has several lines and an arrow, and a warning's says already that it is one.
fn message(content: &Content) -> String {
    let whole = content.message.strip_prefix(WARNING).unwrap_or(&content.message).trim_end();
    let mut message = String::new();
    for piece in whole.split_inclusive(['\n', '>']) {
        let body = piece.trim_end_matches(['\n', '>']);
        let room = MAX_MESSAGE_BYTES.saturating_sub(message.len());
        message.push_str(&inert(body.as_bytes(), room));
        if body.len() >= room {
            break;
        }
        message.push_str(piece.split_at(body.len()).1);
    }
    message
}

fn rfc_3339(time: SystemTime) -> String {
    let time = OffsetDateTime::from(time);
    let ((year, month, day), (hour, minute, second, milli)) = (time.to_calendar_date(), time.to_hms_milli());
    format!("{year:04}-{:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}Z", u8::from(month))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn warning(message: &str) -> Content {
        Content { level: Level::Warn, event: "test", message: message.into(), fields: vec![("name", message.into())] }
    }

    #[test]
    fn a_report_keeps_its_shape_and_one_mark() {
        assert_eq!(text(&warning("warning: odd\n --> a:1\n")), "tollkeep: warning: odd\n   --> a:1\n");
    }

    #[test]
    fn a3_quoted_text_is_inert_and_cannot_forge_an_entry() {
        let content = warning("a\x1b[2J\r<b>\ntollkeep: ready");
        assert_eq!(text(&content), "tollkeep: warning: a\\x1b[2J\\x0d\\x3cb>\n  tollkeep: ready\n");
        let line = json(&content, SystemTime::UNIX_EPOCH + Duration::from_millis(1_709_251_199_007));
        let start = r#"{"time":"2024-02-29T23:59:59.007Z","level":"warn","event":"test","message":"#;
        assert!(line.starts_with(start) && line.lines().count() == 1, "{line}");
        let entry: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(entry["name"], "a\\x1b[2J\\x0d\\x3cb\\x3e\\x0atollkeep: ready");
    }

    #[test]
    fn a3_huge_values_are_cut() {
        for unit in ["x", "\n", ">", "\x1b\n"] {
            let content = warning(&format!("{}.", unit.repeat(1 << 20)));
            assert!(message(&content).len() <= MAX_MESSAGE_BYTES + 1, "{unit:?}");
            assert!(json(&content, SystemTime::now()).len() < 3 * MAX_MESSAGE_BYTES, "{unit:?}");
        }
    }
}
