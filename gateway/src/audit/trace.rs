//! The caller's place in a trace, from the `traceparent` header of W3C Trace Context.

use http::{HeaderMap, HeaderName};

static TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Trace {
    /// The high half, then the low one.
    pub(super) id: [u64; 2],
    pub(super) parent: u64,
    pub(super) flags: u64,
}

impl Trace {
    /// `None` unless there is exactly one, and it is valid.
    pub(crate) fn of(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(&TRACEPARENT).iter();
        let value = values.next().filter(|_| values.next().is_none())?;
        let mut fields = value.as_bytes().split(|&byte| byte == b'-');
        let version = hex(fields.next()?, 2)?;
        let (high, low) = fields.next()?.split_at_checked(16)?;
        let (id, parent, flags) = ([hex(high, 16)?, hex(low, 16)?], hex(fields.next()?, 16)?, hex(fields.next()?, 2)?);
        // A later version may have more fields.
        let is_whole = version != 0xff && (version > 0 || fields.next().is_none());
        (is_whole && id != [0, 0] && parent != 0).then_some(Self { id, parent, flags })
    }
}

fn hex(digits: &[u8], length: usize) -> Option<u64> {
    let digit = |byte: u8| char::from(byte).to_digit(16).filter(|_| !byte.is_ascii_uppercase());
    (digits.len() == length).then_some(())?;
    digits.iter().try_fold(0, |number, &byte| Some(number << 4 | u64::from(digit(byte)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-0123456789abcdef00000000000000ff-000000000000002a-01";

    fn read(values: &[&str]) -> Option<Trace> {
        Trace::of(&values.iter().map(|value| (TRACEPARENT.clone(), value.parse().unwrap())).collect())
    }

    #[test]
    fn only_one_valid_traceparent_is_read() {
        let trace = Some(Trace { id: [0x0123_4567_89ab_cdef, 0xff], parent: 42, flags: 1 });
        assert_eq!(read(&[GOOD]), trace);
        assert_eq!(read(&[&format!("01{}-more", &GOOD[2..])]), trace);
        assert_eq!([read(&[]), read(&[GOOD, GOOD])], [None, None]);
        let bad = [
            GOOD.to_uppercase(),
            format!("{GOOD}-more"),
            format!("{GOOD}0"),
            format!("ff{}", &GOOD[2..]),
            GOOD.replace("2a", "00"),
            GOOD.replace("0123456789abcdef00000000000000ff", &"0".repeat(32)),
            GOOD.replace("ff-", "fff-"),
            GOOD.replace("-01", "-+1"),
        ];
        for value in bad.iter().map(String::as_str).chain((0..GOOD.len()).map(|length| &GOOD[..length])) {
            assert_eq!(read(&[value]), None, "{value}");
        }
    }
}
