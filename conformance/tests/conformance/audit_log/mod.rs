//! A4, A8 and A9: how the audit log is kept, and the commands that read it.

mod disk;
mod reading;
mod tampering;

use std::{fs, path::PathBuf};

use tollkeep_conformance::{Output, Setup, World, grant};

use crate::common::BROKERED;

/// From the working folder, and from that of the configuration.
const LOG: &str = "../logs/audit.jsonl";

/// A gateway whose log is [`LOG`], with more `keys` in its `audit` section.
fn logging(keys: &str) -> Setup {
    grant(BROKERED).more(&format!("audit: {{file: {LOG}, {keys}}}"))
}

fn log_path(world: &World) -> PathBuf {
    world.path("logs/audit.jsonl")
}

fn rotated(world: &World) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(world.path("logs")).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|digits| digits.len() == 12));
    files.sort();
    files
}

/// Runs `tollkeep audit` with these words.
#[track_caller]
fn audit(world: &World, words: &str) -> Output {
    world.tollkeep(&["audit"].into_iter().chain(words.split_whitespace()).collect::<Vec<_>>())
}

/// Verifies `log` with the gateway's public key, and with any flags that follow it.
#[track_caller]
fn verify(world: &World, log: &str) -> Output {
    world.write("work/key.pub", audit(world, "key").exits(0).stdout);
    audit(world, &format!("verify {log} --key key.pub"))
}
