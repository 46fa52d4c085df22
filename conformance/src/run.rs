//! `tollkeep run`, around a command, a part of the test, or a stand-in that lends its network to the test.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    io::{BufRead, BufReader, IoSliceMut, Write},
    mem::MaybeUninit,
    net::{IpAddr, Shutdown},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::Command,
    sync::{Arc, Mutex},
};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde_json::Value;
use socket2::Socket;

use crate::{
    audit::Audit,
    gateway::Gateway,
    isolate::{INSIDE, binary, ran_one_test, this_test},
    leak,
    process::{Output, Process},
    sandbox::{Sandbox, Way},
    tls::Roots,
    wait::PATIENCE,
    world::{Setup, World},
};

const LOG: &str = "logs/run.jsonl";

/// A `tollkeep run` that is yet to start. It runs as an ordinary user unless told otherwise.
pub struct Run<'w> {
    world: &'w World,
    flags: Vec<String>,
    env: Vec<(String, String)>,
    as_root: bool,
}

impl World {
    /// A run with `--grant`, `--config` and `--audit`. Its log is [`World::run_audit`].
    pub fn run(&self, setup: impl Into<Setup>) -> Run<'_> {
        let setup = setup.into();
        self.write_setup(&setup, "");
        let log = format!("../{LOG}");
        let flags = ["--grant", "../etc/grant.yaml", "--config", "../etc/config.yaml", "--audit", &log];
        Run { env: setup.env, ..self.bare_run() }.flags(&flags)
    }

    /// A run with no flags yet.
    pub fn bare_run(&self) -> Run<'_> {
        Run { world: self, flags: Vec::new(), env: Vec::new(), as_root: false }
    }

    /// The log that every [`World::run`] appends to.
    pub fn run_audit(&self) -> Audit {
        Audit::at(self.path(LOG))
    }
}

impl<'w> Run<'w> {
    /// Adds flags, such as `["--host-port", "8443"]`.
    pub fn flags(mut self, flags: &[&str]) -> Self {
        self.flags.extend(flags.iter().map(|flag| flag.to_string()));
        self
    }

    /// Adds a variable to the environment of `tollkeep`, which passes it on unless it is a secret.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs as root of the test's namespaces.
    pub fn by_root(self) -> Self {
        Self { as_root: true, ..self }
    }

    /// Runs `sh -c script` in the sandbox, to its end.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Output {
        Process::spawn(&mut self.command(&["sh", "-c", script])).wait()
    }

    /// Runs the inside part of a [`sandboxed`](crate::sandboxed) test, and fails unless it passes.
    #[track_caller]
    pub fn inside(&self) -> Output {
        let output = self.spawn_inside().wait().exits(0);
        assert!(ran_one_test(&output.stdout), "the inside part did not run: {output:?}");
        output
    }

    /// Starts the inside part of a [`sandboxed`](crate::sandboxed) test.
    pub fn spawn_inside(&self) -> Process {
        Process::spawn(self.command(&this_test()).env(INSIDE, "1"))
    }

    /// Starts a sandbox that the test can send from, through [`Gateway::sandbox`].
    pub fn start(&self) -> Gateway<'w> {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let process = Process::spawn(self.command(&[binary("testbed"), "lend".into()]).stdin(OwnedFd::from(theirs)));
        Gateway::new(self.world, process, self.world.run_audit(), Some(Arc::new(Lender::greet(ours))))
    }

    /// The whole command line, for a test that starts it in its own way.
    pub fn command(&self, command: &[impl AsRef<OsStr>]) -> Command {
        let mut run = self.world.command(self.as_root);
        run.arg("run").args(&self.flags).arg("--").args(command).envs(self.env.iter().cloned());
        run
    }
}

/// Our end of `testbed lend`.
pub(crate) struct Lender {
    channel: Mutex<UnixStream>,
    description: Value,
}

impl Lender {
    pub(crate) fn greet(channel: UnixStream) -> Self {
        channel.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut line = String::new();
        BufReader::new(&channel).read_line(&mut line).expect("the sandbox starts in time");
        leak::inspect("the sandbox's environment", line.as_bytes());
        Self { channel: Mutex::new(channel), description: serde_json::from_str(&line).expect("the sandbox starts") }
    }

    pub(crate) fn sandbox(self: &Arc<Self>) -> Sandbox {
        let name_server = self.text("resolv.conf").lines().find_map(|line| line.strip_prefix("nameserver"));
        self.sandbox_asking(name_server.expect("the sandbox has a name server").trim().parse().unwrap())
    }

    /// For a sandbox whose `resolv.conf` is this machine's, and may say anything.
    pub(crate) fn sandbox_asking(self: &Arc<Self>, name_server: IpAddr) -> Sandbox {
        let env: BTreeMap<String, String> = serde_json::from_value(self.description["env"].clone()).unwrap();
        Sandbox::new(Way::Run, (name_server, 53).into(), env, Roots::from_pem(self.text("roots")), Some(self.clone()))
    }

    fn text(&self, key: &str) -> &str {
        self.description[key].as_str().unwrap()
    }

    pub(crate) fn socket(&self, kind: u8) -> Socket {
        let mut channel = self.channel.lock().unwrap();
        channel.write_all(&[kind]).unwrap();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&*channel, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC).unwrap();
        match control.drain().next() {
            Some(RecvAncillaryMessage::ScmRights(mut sockets)) => sockets.next().unwrap().into(),
            _ => panic!("the sandbox has ended"),
        }
    }

    /// Lets the command end, with status 0.
    pub(crate) fn dismiss(&self) {
        if let Ok(channel) = self.channel.lock() {
            // This fails only if the command has already ended.
            let _ = channel.shutdown(Shutdown::Write);
        }
    }
}
