//! What a command finds under `tollkeep run`: its network, its files, its process and its terminal.

mod files;
mod gaps;
mod loaded;
mod network;
mod process;
mod refusal;
mod terminal;

use std::{fs, process::Command};

use nix::errno::Errno;
use tollkeep_conformance::{Process, Run, Setup, World, grant};

const GRANT: &str = "allow: [{host: api.example.com, secret: github}]";

fn secret_from(source: &str) -> Setup {
    grant(GRANT).secrets(&format!("github: {{from: '{source}', env: GH_TOKEN, hosts: [api.example.com]}}"))
}

/// A run by an ordinary user, and one by root.
fn by_user_and_root(world: &World) -> [Run<'_>; 2] {
    [world.run(GRANT), world.run(GRANT).by_root()]
}

/// Compiles `probe.c` into the working folder, as `./probe`.
fn build_probe(world: &World) {
    let source = world.write("work/probe.c", include_str!("probe.c"));
    let mut compiler = Command::new("cc");
    Process::spawn(compiler.arg(source).arg("-o").arg(world.path("work/probe"))).wait().exits(0);
}

/// `command`, started in the working folder by a wrapper that takes it as its last arguments.
fn wrapped(world: &World, wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args()).current_dir(world.path("work"));
    outer.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}

/// The line that the probe prints when an attempt fails with `errno`.
fn refused(attempt: &str, errno: Errno) -> String {
    format!("{attempt}: {}\n", errno as i32)
}

/// Starts a script that prints `started`, waits until the test writes `work/go`, and then runs `rest`.
fn paused(run: &Run<'_>, rest: &str) -> Process {
    let script = format!("echo started; until [ -e go ]; do sleep 0.02; done; rm go; {rest}");
    let mut process = Process::spawn(&mut run.command(&["sh", "-c", &script]));
    process.await_stdout("started");
    process
}

/// The names of the live processes in the test's PID namespace, sandboxes included.
fn live_processes() -> Vec<String> {
    let stats =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("stat")).ok());
    let name = |stat: String| {
        let (name, state) = stat.split_once('(')?.1.rsplit_once(") ")?;
        (!state.starts_with('Z')).then(|| name.to_owned())
    };
    stats.filter_map(name).collect()
}
