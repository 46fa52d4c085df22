//! Times in RFC 3339, in UTC, to the millisecond.

use std::time::SystemTime;

use time::OffsetDateTime;

pub(crate) fn rfc3339(time: SystemTime) -> String {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    spell(OffsetDateTime::UNIX_EPOCH.saturating_add(since.try_into().unwrap_or(time::Duration::MAX)))
}

/// For an audit record's time. One that no calendar has becomes the epoch.
pub(crate) fn rfc3339_of_millis(milliseconds: u64) -> String {
    let at = OffsetDateTime::from_unix_timestamp_nanos(i128::from(milliseconds) * 1_000_000);
    spell(at.unwrap_or(OffsetDateTime::UNIX_EPOCH))
}

fn spell(at: OffsetDateTime) -> String {
    let (hour, minute, second, millisecond) = at.to_hms_milli();
    format!("{}T{hour:02}:{minute:02}:{second:02}.{millisecond:03}Z", at.date())
}
