//! The real secrets of the tests, and the check that none of them turns up where it must not.

use std::{fs, path::Path, sync::LazyLock};

use memchr::memmem::Finder;

/// The value of the usual secret. It has characters that change under percent, JSON and URL-safe encodings.
pub const SECRET: &str = "ghp_k3Jx9QvCanary7Qm/T2w+Lp8?Zr5~Yb0Nd4Hs6Ue";
/// Another real value, for a rotation or a second secret.
pub const ROTATED: &str = "ghp_W8nB1cRCanary7QmF5gK0aXo3Vi9Mz2Ej7Dy4Pt";

/// Every real secret holds this, and nothing else does.
const CANARY: &str = "Canary7Qm";
static FINDER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(CANARY));

/// What `text` becomes when it is redacted.
pub fn mask(text: &str) -> String {
    format!("{:x<1$}", "REDACTED", text.len())
}

/// Checks a stream that arrives in pieces.
#[derive(Default)]
pub(crate) struct Watch {
    tail: Vec<u8>,
}

impl Watch {
    pub(crate) fn see(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        check("what a client received", &self.tail);
        self.tail.drain(..self.tail.len().saturating_sub(CANARY.len()));
    }
}

pub(crate) fn check_folder(folder: &Path, except: &Path) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|entry| entry.path() != except) {
        let (path, kind) = (entry.path(), entry.file_type().unwrap());
        if kind.is_dir() {
            check_folder(&path, except);
        } else if kind.is_file() {
            check(&path.to_string_lossy(), &fs::read(&path).unwrap());
        }
    }
}

pub(crate) fn check(place: &str, bytes: &[u8]) {
    if let Some(at) = FINDER.find(bytes) {
        let around = &bytes[at.saturating_sub(120)..bytes.len().min(at + 80)];
        panic!("a real secret is in {place}: {}", around.escape_ascii());
    }
}
