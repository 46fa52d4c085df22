//! Durations such as `500ms`, `10s` and `1h30m`.

use std::time::Duration;

use super::{Node, Problem};

const SECOND: u64 = 1000;
const DAY: u64 = 86_400 * SECOND;
/// Each unit's milliseconds and its spellings, the short one first.
const UNITS: [(u64, &[&str]); 5] = [
    (DAY, &["d", "day", "days"]),
    (3600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (1, &["ms"]),
];
/// Longer than any task, and far from overflowing a clock.
const MAX_MILLISECONDS: u64 = 3650 * DAY;

impl Node {
    /// A duration from a millisecond to ten years.
    pub fn duration(&self) -> Result<Duration, Problem> {
        match milliseconds(self.text()?) {
            Some(total @ 1..=MAX_MILLISECONDS) => Ok(Duration::from_millis(total)),
            Some(_) => Err(self.problem("the duration is out of range").help("give one from 1ms to 3650d")),
            None => {
                Err(self.problem("this is not a duration with a unit").help("write it like 500ms, 10s, 1h30m or 7d"))
            }
        }
    }
}

fn milliseconds(text: &str) -> Option<u64> {
    let mut rest = text.trim();
    let mut total: u64 = 0;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let after = after.trim_start();
        let (unit, after) = after.split_at(after.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after.len()));
        // A lone M could be months.
        let (size, _) = UNITS.iter().find(|(_, names)| unit != "M" && names.contains(&&*unit.to_ascii_lowercase()))?;
        // The cast saturates, and the caller refuses what is too long.
        total = total.saturating_add((number.parse::<f64>().ok()? * *size as f64).round() as u64);
        rest = after.trim_start();
    }
    Some(total)
}

pub(crate) fn spell_duration(duration: Duration) -> String {
    let mut rest = duration.as_millis();
    let parts = UNITS.iter().filter_map(|&(size, names)| {
        let count = rest / u128::from(size);
        rest %= u128::from(size);
        names.first().filter(|_| count > 0).map(|name| format!("{count}{name}"))
    });
    parts.collect()
}
