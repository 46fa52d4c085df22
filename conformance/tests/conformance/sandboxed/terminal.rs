//! `run` at an interactive shell, on a terminal of the test's own.

use std::{
    fs::{self, File},
    io::{Read, Write},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    process::{Child, Command},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    pty::openpty,
    sys::signal::{Signal, kill},
    unistd::{Pid, ttyname},
};
use tollkeep_conformance::{Admin, PATIENCE, World, eventually, isolated};

use super::{GRANT, build_probe, refused};

const PROMPT: &str = "host> ";
const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
/// Says when it is running, and answers each line.
const ECHO: &str = "sh -c 'echo RE\"\"ADY; while read line; do echo \"got $line\"; done'";

#[test]
fn ctrl_z_fg_and_ctrl_c_act_on_the_whole_job() {
    isolated(|world| {
        let mut terminal = Terminal::with_shell(world);
        world.write("work/script", format!("./run {ECHO}\necho the script went on\n"));
        for job in [format!("./run {ECHO}"), format!("./run {ECHO} | cat"), "sh script".into()] {
            terminal.enter(&job).shows("READY").enter("one").shows("got one");
            terminal.press(CTRL_Z).shows("Stopped").shows(PROMPT);
            let stat = format!("/proc/{}/stat", gateway(world));
            eventually("the gateway to stop", || fs::read_to_string(&stat).unwrap().contains(") T ").then_some(()));
            terminal.enter("fg").enter("two").shows("got two");
            terminal.press(CTRL_C).shows(PROMPT).enter("echo status $?").shows("status 130");
        }
        assert!(!terminal.screen.contains("the script went on"), "{}", terminal.screen);
    });
}

#[test]
fn a_job_in_the_background_waits_for_the_terminal() {
    isolated(|world| {
        let mut terminal = Terminal::with_shell(world);
        terminal.enter(&format!("./run {ECHO} &")).shows("READY");
        terminal.enter("until jobs > jobs; grep -q Stopped jobs; do sleep 0.02; done; echo SE''EN").shows("SEEN");
        terminal.enter("fg").enter("one").shows("got one");
    });
}

#[test]
fn a_command_that_suspends_itself_suspends_the_script_around_it() {
    isolated(|world| {
        world.write("work/script", "./run sh -c 'kill -TSTP 0; echo resumed'\necho finished\n");
        let mut terminal = Terminal::with_shell(world);
        terminal.enter("sh script").shows("Stopped").shows(PROMPT).enter("fg").shows("resumed").shows("finished");
    });
}

#[test]
fn with_no_shell_to_return_to_ctrl_z_does_nothing() {
    isolated(|world| {
        let mut terminal = Terminal::running(world, &["sh", "-c", &format!("exec ./run {ECHO}")]);
        terminal.shows("READY").press(CTRL_Z).enter("one").shows("got one");
    });
}

#[test]
fn a_shell_inside_has_job_control_and_gives_the_terminal_back() {
    isolated(|world| {
        world.write("work/script", "PS1='inner> ' ./run sh -i\necho status $?\nread line\necho \"script got $line\"\n");
        let mut terminal = Terminal::with_shell(world);
        terminal.enter("sh script").shows("inner> ");
        terminal.enter(ECHO).shows("READY").press(CTRL_Z).shows("Stopped").shows("inner> ");
        terminal.enter("fg").enter("one").shows("got one").press(CTRL_C).shows("inner> ");
        terminal.enter("exit 3").shows("status 3").enter("two").shows("script got two");
    });
}

#[test]
fn the_terminals_signals_arrive_once() {
    isolated(|world| {
        let mut terminal = Terminal::with_shell(world);
        for (columns, job) in [("100", "./run ./probe signals"), ("120", "./run ./probe signals < /dev/null")] {
            terminal.enter(&format!("{job}; echo EN''DED")).shows("listening");
            let start = terminal.screen.len();
            terminal.press(CTRL_C).shows("signal 2.");
            Command::new("stty").args(["cols", columns]).stdin(terminal.master.try_clone().unwrap()).status().unwrap();
            terminal.shows("signal 28.");
            // By way of the gateway, so that any second copy of the others would come first.
            kill(gateway(world), Signal::SIGTERM).unwrap();
            terminal.shows("signal 15.").shows("ENDED");
            assert_eq!(terminal.screen[start..].matches("signal ").count(), 3, "{}", terminal.screen);
        }
    });
}

#[test]
fn the_gateway_outlasts_ctrl_c_to_report_what_it_denied() {
    isolated(|world| {
        let mut terminal = Terminal::with_shell(world);
        terminal.enter("./run ./probe knock").shows("knock: ok").press(CTRL_C).shows("--allow").shows(PROMPT);
        assert_eq!(world.run_audit().matching(&[("status_code", "no_rule"), ("class_uid", "4002")]).len(), 1);
    });
}

#[test]
fn i9_the_command_cannot_type_into_a_terminal_or_reach_another() {
    isolated(|world| {
        let other = openpty(None, None).unwrap();
        let other_name = ttyname(&other.slave).unwrap();
        let mut terminal = Terminal::with_shell(world);
        terminal.enter("./run ./probe type").shows(refused("type", Errno::EPERM).trim_end());
        terminal.enter(&format!("./run test -e {}; echo exists $?", other_name.display())).shows("exists 1");
        terminal.enter("./run sh -c 'echo by na\"\"me > $(tty)'").shows("by name");
    });
}

#[test]
fn c4_the_link_on_the_terminal_is_dead_before_the_command_starts() {
    isolated(|world| {
        let mut terminal = Terminal::with_shell(world);
        let script = fs::read_to_string(world.path("work/run")).unwrap();
        fs::write(world.path("work/run"), script.replace("'--' ", "--console 7070 -- ")).unwrap();
        for is_opened in [true, false] {
            terminal.enter(&format!("./run {ECHO}")).shows("open the console at http://127.0.0.1:7070/#code=");
            let start = terminal.seen;
            terminal.shows("press Enter");
            let page = Admin::at_console("127.0.0.1:7070").with_token(terminal.screen[start..].lines().next().unwrap());
            assert!(!terminal.screen[start..].contains("READY"));
            if is_opened {
                page.call("POST /session", "").is(201);
            } else {
                terminal.enter("");
            }
            terminal.shows("READY");
            page.call("POST /session", "").is(401);
            terminal.enter("one").shows("got one").press(CTRL_C).shows(PROMPT);
        }
    });
}

/// The process of the latest `./run`.
fn gateway(world: &World) -> Pid {
    Pid::from_raw(fs::read_to_string(world.path("work/pid")).unwrap().trim().parse().unwrap())
}

struct Terminal {
    master: File,
    session: Child,
    screen: String,
    /// How much of the screen has been matched.
    seen: usize,
}

impl Terminal {
    fn with_shell(world: &World) -> Self {
        let mut terminal = Self::running(world, &["sh", "-i"]);
        terminal.shows(PROMPT);
        terminal
    }

    /// Starts a session in which `./run` stands for `tollkeep run ... --`, and leaves its process id in `pid`.
    fn running(world: &World, leader: &[&str]) -> Self {
        build_probe(world);
        let run = world.run(GRANT).command(&[""; 0]);
        let words = std::iter::once(run.get_program()).chain(run.get_args());
        let words: Vec<_> = words.map(|word| format!("'{}'", word.to_str().unwrap().replace('\'', r"'\''"))).collect();
        let script = world.write("work/run", format!("#!/bin/sh\necho $$ > pid\nexec {} \"$@\"\n", words.join(" ")));
        fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();

        let pty = openpty(None, None).unwrap();
        let mut session = Command::new(world.path("work/probe"));
        session.arg("session").args(leader).current_dir(world.path("work")).env_clear().env("PS1", PROMPT);
        session.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
        session.stdin(pty.slave.try_clone().unwrap()).stdout(pty.slave.try_clone().unwrap()).stderr(pty.slave);
        Self { master: pty.master.into(), session: session.spawn().unwrap(), screen: String::new(), seen: 0 }
    }

    fn enter(&mut self, line: &str) -> &mut Self {
        self.press(line).press("\n")
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Waits for `text` to appear after whatever was last waited for.
    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        loop {
            if let Some(at) = self.screen[self.seen..].find(text) {
                self.seen += at + text.len();
                return self;
            }
            let mut ready = [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)];
            let waited = poll(&mut ready, PollTimeout::try_from(PATIENCE).unwrap()).unwrap();
            let mut bytes = [0; 1024];
            let length = if waited > 0 { self.master.read(&mut bytes).unwrap_or(0) } else { 0 };
            assert!(length > 0, "no {text:?} at the end of:\n{}", self.screen);
            self.screen += &String::from_utf8_lossy(&bytes[..length]);
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // Both fail only if it has already gone. The rest of the session ends with the test's namespaces.
        let _ = self.session.kill();
        let _ = self.session.wait();
        tollkeep_conformance::inspect("the terminal", self.screen.as_bytes());
    }
}
