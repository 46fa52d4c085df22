//! Errors, as the CNI specification has them. A runtime shows the text in the pod's events.

use std::io;

use serde_json::{Value, json};

/// Numbers from 100 are each plugin's own.
#[derive(Clone, Copy)]
pub(crate) enum Code {
    Version = 1,
    Environment = 4,
    Io = 5,
    Decoding = 6,
    Configuration = 7,
    Namespace = 8,
    TryLater = 11,
    /// No fence can serve this pod.
    Unsupported = 100,
    /// The gateway would not have the pod.
    Refused = 101,
    /// CHECK found a part of the fence missing.
    Broken = 102,
}

pub(crate) struct Failure {
    code: Code,
    pub(crate) text: String,
}

impl Code {
    pub(crate) fn because(self, text: impl ToString) -> Failure {
        Failure { code: self, text: text.to_string() }
    }
}

impl Failure {
    pub(crate) fn report(&self, version: &str) -> Value {
        json!({"cniVersion": version, "code": self.code as u32, "msg": self.text})
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        match error.kind() {
            io::ErrorKind::Unsupported => Code::Unsupported.because(format!("this pod cannot be fenced: {error}")),
            _ => Code::Io.because(error),
        }
    }
}
