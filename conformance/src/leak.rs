//! The real secrets of the tests, and the check that none of them turns up where it must not.
//!
//! Each channel is inspected as its bytes pass, on whichever thread. [`verdict`] fails the test at its end.

use std::{cell::Cell, collections::BTreeMap, fs, path::Path, sync::Mutex};

use crate::{canary, unpack::unpacked};

/// The value of the usual secret. It has characters that change under percent, JSON and URL-safe encodings.
pub const SECRET: &str = "ghp_k3Jx9QvCanary7Qm/T2w+Lp8?Zr5~Yb0Nd4Hs6Ue";
/// Another real value, for a rotation or a second secret.
pub const ROTATED: &str = "ghp_W8nB1cRCanary7QmF5gK0aXo3Vi9Mz2Ej7Dy4Pt";

/// The only place that [`let_through`] excuses.
pub(crate) const CLIENT: &str = "what a client received";

/// The first leak in each place. A test has its process to itself.
static LEAKS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

thread_local! {
    static EXCUSE: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// What `text` becomes when it is redacted.
pub fn mask(text: &str) -> String {
    format!("{:x<1$}", "REDACTED", text.len())
}

/// Lets real secrets reach the clients that `reading` reads from on this thread. Every other place is still checked.
pub fn let_through<T>(reason: &'static str, reading: impl FnOnce() -> T) -> T {
    assert!(!reason.is_empty(), "say why a secret may reach the client");
    let outer = EXCUSE.replace(Some(reason));
    let outcome = reading();
    EXCUSE.set(outer);
    outcome
}

/// Makes the test fail at its end if `bytes` hold a real secret, in any encoding or compressed.
///
/// The harness does this for all that it reads. Call it from a helper that reads a socket or a terminal by itself.
pub fn inspect(place: &str, bytes: &[u8]) {
    search(place, bytes);
    inspect_unpacked(place, bytes);
}

/// For bytes that have already been searched as they are.
pub(crate) fn inspect_unpacked(place: &str, bytes: &[u8]) {
    for reading in unpacked(bytes) {
        search(place, &reading);
    }
}

/// Inspects the names and the contents of all that is under `folder`.
pub(crate) fn inspect_folder(folder: &Path, except: &Path) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|entry| entry.path() != except) {
        let (path, kind) = (entry.path(), entry.file_type().unwrap());
        search("a file's name", path.as_os_str().as_encoded_bytes());
        if kind.is_dir() {
            inspect_folder(&path, except);
        } else if kind.is_file() {
            inspect(&path.to_string_lossy(), &fs::read(&path).unwrap());
        }
    }
}

/// Inspects a stream that arrives in pieces.
#[derive(Default)]
pub(crate) struct Watch {
    tail: Vec<u8>,
}

impl Watch {
    pub(crate) fn see(&mut self, place: &str, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
        // What was let through must not be found again with the next piece.
        let kept = if search(place, &self.tail) { 0 } else { canary::LONGEST };
        self.tail.drain(..self.tail.len().saturating_sub(kept));
    }
}

/// Fails if anything that was inspected held a real secret.
pub(crate) fn verdict() {
    let leaks: Vec<String> = LEAKS.lock().unwrap().values().cloned().collect();
    assert!(leaks.is_empty(), "the canary check failed:\n{}", leaks.join("\n"));
}

/// Says whether there was a secret.
fn search(place: &str, bytes: &[u8]) -> bool {
    let Some((at, encoding)) = canary::find(bytes) else { return false };
    if let Some(reason) = EXCUSE.get().filter(|_| place == CLIENT) {
        eprintln!("a real secret was let through: {reason}");
        return true;
    }
    LEAKS.lock().unwrap().entry(place.to_owned()).or_insert_with(|| {
        let around = &bytes[at.saturating_sub(120)..bytes.len().min(at + 80)];
        let report = format!("a real secret is in {place}: {} (as {encoding})", around.escape_ascii());
        // The test may fail in some other way before its verdict.
        eprintln!("{report}");
        report
    });
    true
}
