//! Lays a release build out so that a gateway keeps little of it in memory.
//!
//! The kernel maps a program 64 KiB at a time, so code that is used, strewn among code that is not, makes most of the
//! binary resident. `link-order.txt` names the functions that run as a gateway starts and serves, and the linker puts
//! them side by side. A name that is out of date costs memory and nothing else.

use std::{collections::HashSet, env, fs, io, path::Path, process::Command};

/// The one target for which rustc brings its own linker, lld.
const TARGET: &str = "x86_64-unknown-linux-gnu";
/// A name ends in `17h`, 16 digits and `E`. They change with the compiler and with any dependency.
const HASH_BYTES: usize = 17;
/// The linker goes through all the code once for each group of names, and keeps no order inside one.
const GROUP: usize = 100;
/// The first glibc that can load packed relocations.
const PACKING_GLIBC: (u32, u32) = (2, 36);

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=link-order.txt");
    if variable("PROFILE") != "release" || variable("TARGET") != TARGET || has_another_linker() {
        return Ok(());
    }
    let script = Path::new(&variable("OUT_DIR")).join("link-order.ld");
    fs::write(&script, linker_script(&fs::read_to_string("link-order.txt")?))?;
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    // Otherwise each process reads nearly 2 MiB of them as it starts.
    if variable("HOST") == TARGET && glibc().is_some_and(|version| version >= PACKING_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
    Ok(())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn has_another_linker() -> bool {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    !variable("RUSTC_LINKER").is_empty() || ["linker", "fuse-ld", "ld-path"].iter().any(|word| flags.contains(word))
}

/// Each function by its whole name, and after them whatever has the same name with another hash.
fn linker_script(names: &str) -> String {
    let hashed = names.lines().filter(|name| name.starts_with("_ZN"));
    let stems = hashed.filter_map(|name| name.get(..name.len().checked_sub(HASH_BYTES)?));
    let mut seen = HashSet::new();
    let patterns = names.lines().chain(stems).filter(|name| seen.insert(*name));
    let patterns: Vec<_> = patterns.map(|name| format!(".text.{name}* .text.unlikely.{name}*")).collect();
    let groups: Vec<_> = patterns.chunks(GROUP).map(|group| format!("*({})", group.join("\n"))).collect();
    format!("SECTIONS {{ .text.used : {{\n{}\n}} }} INSERT BEFORE .text;\n", groups.join("\n"))
}

fn glibc() -> Option<(u32, u32)> {
    let said = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = said.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}
