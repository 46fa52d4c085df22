//! Waiting for something to happen, with a deadline.

use std::{
    sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard},
    thread,
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Runtime};

/// How long anything that should happen may take. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(15);

/// Drives the sockets behind the blocking calls.
pub(crate) static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

/// Asks `probe` until it has an answer, for things that send no signal, such as a file.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// The value of a counter once it has left zero and stopped moving, which is the only sign of backpressure.
pub fn settled(counter: impl Fn() -> usize) -> usize {
    let mut last = eventually("the transfer to start", || Some(counter()).filter(|count| *count > 0));
    loop {
        thread::sleep(Duration::from_millis(300));
        let now = counter();
        if now == last {
            return now;
        }
        last = now;
    }
}

#[track_caller]
pub(crate) fn patiently<T>(what: &str, work: impl Future<Output = T>) -> T {
    match RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await }) {
        Ok(outcome) => outcome,
        Err(_) => panic!("waited in vain for {what}"),
    }
}

/// Holds one thread back until another lets it go. Clones are the same gate.
#[derive(Clone, Default)]
pub struct Gate(Arc<Journal<()>>);

impl Gate {
    /// Lets one `pass` through, now or later.
    pub fn open(&self) {
        self.0.push(());
    }

    /// Waits for an `open`.
    #[track_caller]
    pub fn pass(&self) {
        self.0.wait("a gate to open", Vec::pop);
    }

    /// Waits for an `open` that need never come.
    pub fn pass_whenever(&self) {
        drop(self.0.grown.wait_while(self.0.entries(), |opens| opens.pop().is_none()).unwrap());
    }
}

/// A list that one thread adds to and another waits on.
pub(crate) struct Journal<T> {
    entries: Mutex<Vec<T>>,
    grown: Condvar,
}

impl<T> Default for Journal<T> {
    fn default() -> Self {
        Self { entries: Mutex::default(), grown: Condvar::new() }
    }
}

impl<T> Journal<T> {
    /// Returns the entry's index.
    pub(crate) fn push(&self, entry: T) -> usize {
        let mut entries = self.entries();
        entries.push(entry);
        self.grown.notify_all();
        entries.len() - 1
    }

    pub(crate) fn entries(&self) -> MutexGuard<'_, Vec<T>> {
        self.entries.lock().unwrap()
    }

    #[track_caller]
    pub(crate) fn wait<R>(&self, what: &str, mut probe: impl FnMut(&mut Vec<T>) -> Option<R>) -> R {
        let mut found = None;
        let missing = |entries: &mut Vec<T>| {
            found = probe(entries);
            found.is_none()
        };
        drop(self.grown.wait_timeout_while(self.entries(), PATIENCE, missing).unwrap());
        match found {
            Some(found) => found,
            None => panic!("waited in vain for {what}"),
        }
    }
}
