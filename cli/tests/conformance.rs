//! What the binary says about itself.
//!
//! This file shares its name with the black-box suite, so that whatever selects that suite selects this too, and cargo
//! builds a fresh `tollkeep` for both.

use std::process::{Command, Output};

fn tollkeep(arguments: &[&str]) -> std::io::Result<Output> {
    Command::new(env!("CARGO_BIN_EXE_tollkeep")).args(arguments).output()
}

#[test]
fn help_lists_the_commands() {
    let output = tollkeep(&["--help"]).unwrap();
    let help = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success());
    for command in ["demo", "run", "serve", "check", "explain", "schema", "sandbox", "doctor"] {
        assert!(help.lines().any(|line| line.trim_start().starts_with(command)), "no {command} in {help}");
    }
}

#[test]
fn version_is_that_of_the_package() {
    let output = tollkeep(&["--version"]).unwrap();
    assert!(output.status.success());
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("tollkeep {}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
fn an_unknown_command_is_a_wrong_call() {
    let output = tollkeep(&["sevre"]).unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8(output.stderr).unwrap().contains("serve"));
}

#[test]
fn each_shell_gets_completions_for_commands_and_flags() {
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        let output = tollkeep(&["completions", shell]).unwrap();
        assert!(output.status.success(), "{shell}: {}", String::from_utf8_lossy(&output.stderr));
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(script.contains("revoke") && script.contains("host-port"), "{shell}: {script}");
    }
    assert_eq!(tollkeep(&["completions", "csh"]).unwrap().status.code(), Some(2));
}

#[test]
fn each_command_gets_a_man_page() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("man/man1");
    assert!(tollkeep(&["man", folder.to_str().unwrap()]).unwrap().status.success());
    for (page, word) in
        [("tollkeep", "TOLLKEEP_STATE_DIR"), ("tollkeep-run", "publish"), ("tollkeep-audit-verify", ".TH")]
    {
        let text = std::fs::read_to_string(folder.join(format!("{page}.1"))).unwrap();
        assert!(text.contains(word), "no {word} in {text}");
    }

    let refused = tollkeep(&["man", folder.join("tollkeep.1").to_str().unwrap()]).unwrap();
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8(refused.stderr).unwrap().contains("cannot write the pages"));
}
