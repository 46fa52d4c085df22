//! What a long-running Tollkeep tells its operator, as text or JSON lines on standard error.
//!
//! Only Tollkeep's own code writes here, so no library can print a header or a token. Log a change of state, and leave
//! requests to the audit log.

mod spell;

use std::{
    fmt::Display,
    io::{self, Write},
    sync::OnceLock,
    time::SystemTime,
};

static SETTINGS: OnceLock<(Format, Level)> = OnceLock::new();

/// How entries are written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    /// For people. Only an entry's first line starts at the margin.
    #[default]
    Text,
    /// One object a line, with `time`, `level`, `event`, `message` and the entry's fields.
    Json,
}

/// How much an entry matters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Detail for finding a fault.
    Debug,
    /// A normal change of state.
    #[default]
    Info,
    /// Something is wrong, and the gateway carries on.
    Warn,
    /// Something that was asked for has failed, or nothing can leave.
    Error,
}

/// Sets the format and the least level for the process. Only the first call counts.
pub fn configure(format: Format, least: Level) {
    SETTINGS.set((format, least)).ok();
}

/// Logs at [`Level::Debug`]. `event` is a stable name, and `message` must make sense alone.
pub fn debug(event: &'static str, message: impl Display) -> Entry {
    Entry::new(Level::Debug, event, &message)
}

/// Logs at [`Level::Info`].
pub fn info(event: &'static str, message: impl Display) -> Entry {
    Entry::new(Level::Info, event, &message)
}

/// Logs at [`Level::Warn`].
pub fn warn(event: &'static str, message: impl Display) -> Entry {
    Entry::new(Level::Warn, event, &message)
}

/// Logs at [`Level::Error`].
pub fn error(event: &'static str, message: impl Display) -> Entry {
    Entry::new(Level::Error, event, &message)
}

/// An entry in the making. Dropping it writes it.
pub struct Entry(Option<Content>);

struct Content {
    level: Level,
    event: &'static str,
    message: String,
    fields: Vec<(&'static str, String)>,
}

impl Entry {
    fn new(level: Level, event: &'static str, message: &dyn Display) -> Self {
        Self((level >= settings().1).then(|| Content {
            level,
            event,
            message: message.to_string(),
            fields: Vec::new(),
        }))
    }

    /// Adds a field, which only the JSON form shows.
    pub fn with(mut self, key: &'static str, value: impl Display) -> Self {
        if let Some(content) = &mut self.0 {
            content.fields.push((key, value.to_string()));
        }
        self
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let Some(content) = &self.0 else { return };
        let line = match settings().0 {
            Format::Text => spell::text(content),
            Format::Json => spell::json(content, SystemTime::now()),
        };
        // A gateway carries on even if nobody is listening.
        io::stderr().write_all(line.as_bytes()).ok();
    }
}

fn settings() -> (Format, Level) {
    SETTINGS.get().copied().unwrap_or_default()
}
