//! A started `tollkeep`, and what it prints.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    leak::{self, Watch},
    message::text,
    wait::{Journal, eventually},
};

/// How long to go on reading the pipes of a program that has ended. Only a descendant that outlives it takes so long.
const LAST_LINES: Duration = Duration::from_millis(500);

const OUTPUT: &str = "a program's output";

/// A running program, which is killed when this is dropped. What it prints is checked for secrets and panics.
pub struct Process {
    child: Child,
    stdout: Lines,
    stderr: Lines,
}

/// How a program ended.
#[derive(Debug)]
pub struct Output {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Process {
    /// Starts `command`, taking over its standard output and error.
    pub fn spawn(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let stdout = Lines::follow(child.stdout.take().unwrap(), false);
        let stderr = Lines::follow(child.stderr.take().unwrap(), true);
        Self { child, stdout, stderr }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id().cast_signed()), signal).unwrap();
    }

    /// Waits for the next line of standard output that holds `text`, and returns it.
    #[track_caller]
    pub fn await_stdout(&mut self, text: &str) -> String {
        self.stdout.next_with(text)
    }

    /// Waits for the next line of standard error that holds `text`, and returns it.
    #[track_caller]
    pub fn await_stderr(&mut self, text: &str) -> String {
        self.stderr.next_with(text)
    }

    /// The most memory that it has ever had resident, in bytes.
    pub fn peak_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        peak.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let (stdout, stderr) = (self.stdout.all(), self.stderr.all());
        Output { status: eventually("the program to end", || self.child.try_wait().unwrap()), stdout, stderr }
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if it has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        // Its last lines must be inspected before the test's verdict.
        let ended = Instant::now();
        while !(self.stdout.reader.is_finished() && self.stderr.reader.is_finished()) && ended.elapsed() < LAST_LINES {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Output {
    /// Fails unless the program exited with `code`.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    /// Fails unless it printed `text`, on either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }
}

/// The lines of a pipe, and then `None` when it has closed.
struct Lines {
    journal: Arc<Journal<Option<String>>>,
    passed: usize,
    reader: JoinHandle<()>,
}

impl Lines {
    /// With `echo`, the lines are shown if the test fails.
    fn follow(pipe: impl Read + Send + 'static, echo: bool) -> Self {
        let journal = Arc::<Journal<Option<String>>>::default();
        let lines = journal.clone();
        let reader = thread::spawn(move || {
            let (mut watch, mut whole) = (Watch::default(), Vec::new());
            for bytes in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
                // Without the line ends, since `base64` and `od` wrap what they print.
                watch.see(OUTPUT, &bytes);
                whole.extend_from_slice(&bytes);
                whole.push(b'\n');
                let line = text(&bytes);
                if echo {
                    eprintln!("  | {line}");
                }
                let product_panicked = line.contains("panicked at") && !line.contains("conformance");
                assert!(!product_panicked, "{line}");
                lines.push(Some(line));
            }
            leak::inspect_unpacked(OUTPUT, &whole);
            lines.push(None);
        });
        Self { journal, passed: 0, reader }
    }

    #[track_caller]
    fn next_with(&mut self, text: &str) -> String {
        let (index, line) = self.journal.wait(text, |lines| {
            let mut unseen = lines.iter().cloned().enumerate().skip(self.passed);
            unseen.find(|(_, line)| line.as_ref().is_none_or(|line| line.contains(text)))
        });
        self.passed = index + 1;
        line.unwrap_or_else(|| panic!("the program ended without printing {text:?}"))
    }

    #[track_caller]
    fn all(&self) -> String {
        self.journal.wait("the program to close its output", |lines| {
            (lines.last() == Some(&None)).then(|| lines.iter().flatten().flat_map(|line| [line, "\n"]).collect())
        })
    }
}

/// A program that cargo built along with the test.
pub(crate) fn binary(name: &str) -> PathBuf {
    let test = env::current_exe().unwrap();
    let folder = test.ancestors().find(|folder| folder.join("testbed").is_file());
    let path = folder.map(|folder| folder.join(name)).filter(|path| path.is_file());
    path.unwrap_or_else(|| panic!("`{name}` has not been built: run the suite with `cargo test --workspace`"))
}
