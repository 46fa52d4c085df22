//! The `tollkeep` command: argument parsing, wiring and printing.

fn main() {}
