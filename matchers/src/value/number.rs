//! Exact decimal numbers, so that two 64-bit ids never compare as equal.

use std::fmt;

/// With [`MAX_WHOLE_DIGITS`], this is what fits in an `i128`.
const FRACTION_DIGITS: usize = 12;
const MAX_WHOLE_DIGITS: usize = 26;
const UNIT: i128 = 10_i128.pow(FRACTION_DIGITS as u32);
/// Above this, a float no longer tells neighbouring integers apart.
const MAX_EXACT_FLOAT: f64 = (1_u64 << 53) as f64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Number(i128);

impl Number {
    /// Reads only spellings on which parsers agree. `1e3`, `0x10`, `+1` and `010` are not among them, while `07` is.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
        let is_digits = |part: &str, most| (1..=most).contains(&part.len()) && part.bytes().all(|b| b.is_ascii_digit());
        let looks_octal = whole.starts_with('0') && whole.trim_start_matches('0').len() > 1;
        if looks_octal || !is_digits(whole, MAX_WHOLE_DIGITS) || !is_digits(fraction, FRACTION_DIGITS) {
            return None;
        }
        let scale = 10_i128.pow(u32::try_from(FRACTION_DIGITS - fraction.len()).ok()?);
        Some(Self(sign * (whole.parse::<i128>().ok()? * UNIT + fraction.parse::<i128>().ok()? * scale)))
    }

    /// A JSON number twice or, if it has too many digits, its two neighbours. No bound lies between those.
    pub(crate) fn around(number: &serde_json::Number) -> Option<[Self; 2]> {
        let text = match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) => (float.abs() < MAX_EXACT_FLOAT).then(|| float.to_string())?,
            None => number.to_string(),
        };
        let end = text.find('.').map_or(text.len(), |point| text.len().min(point + 1 + FRACTION_DIGITS));
        let cut = Self::parse(text.as_bytes().get(..end)?)?;
        let away_from_zero = if text.starts_with('-') { -1 } else { 1 };
        Some([cut, if end < text.len() { Self(cut.0 + away_from_zero) } else { cut }])
    }

    /// What a server that wants an integer makes of it.
    pub(crate) fn truncated(self) -> Self {
        Self(self.0 / UNIT * UNIT)
    }

    /// Its neighbour in `direction`, which here and below is 1 or -1.
    pub(crate) fn next(self, direction: i128) -> Self {
        Self(self.0 + direction)
    }

    pub(crate) fn rounded(self, direction: i128) -> Self {
        Self(-direction * (-direction * self.0).div_euclid(UNIT) * UNIT)
    }

    /// For an integer: the first number in `direction` that is no longer truncated to it.
    pub(crate) fn past_truncation(self, direction: i128) -> Self {
        if self.0 * direction >= 0 { Self(self.0 + direction * UNIT) } else { self.next(direction) }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, size) = (if self.0 < 0 { "-" } else { "" }, self.0.abs());
        let fraction = format!(".{:0FRACTION_DIGITS$}", size % UNIT);
        write!(f, "{sign}{}{}", size / UNIT, fraction.trim_end_matches('0').trim_end_matches('.'))
    }
}
