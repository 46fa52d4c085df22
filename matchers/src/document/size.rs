//! Sizes such as `1000`, `64kB` and `10MiB`.

use super::{Node, Problem};

/// Largest first.
const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1000),
    ("B", 1),
];
/// Still exact as a JSON number.
const MAX_SIZE: u64 = 1 << 50;

impl Node {
    /// A number of bytes, with or without a unit.
    pub fn size(&self) -> Result<u64, Problem> {
        bytes(self.text()?.trim()).filter(|bytes| (1..=MAX_SIZE).contains(bytes)).ok_or_else(|| {
            self.problem("this is not a size from 1B to 1024TiB").help("write it like 4096, 64kB, 10MiB or 1.5GiB")
        })
    }
}

fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let unit = if unit.is_empty() { "B" } else { unit.trim_start() };
    let (_, size) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    // The cast saturates, and the caller refuses what is too large.
    Some((number.parse::<f64>().ok()? * *size as f64).round() as u64)
}

pub(crate) fn spell_size(bytes: u64) -> String {
    let (name, size) = UNITS.into_iter().find(|(_, size)| bytes.is_multiple_of(*size)).unwrap_or(("B", 1));
    format!("{}{name}", bytes / size)
}
