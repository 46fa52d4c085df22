//! The records that time brings about: of what is still open, and of repeats. One task goes round the sandboxes that have
//! either, so no request needs a timer, and an idle gateway has no task.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, time::sleep};

use super::{Audit, Subject, detect::Clues, open::Open, repeats::Repeats};

const PAUSE: Duration = Duration::from_secs(1);
/// Records of what is open, in one round. The rest wait, so that they cannot fill the log's queue.
const MAX_RECORDS: usize = 4096;

/// What is kept of one subject between its records.
#[derive(Default)]
pub(super) struct Vigil {
    pub(super) open: Open,
    pub(super) repeats: Repeats,
    pub(super) clues: Clues,
    is_enlisted: bool,
}

#[derive(Default)]
pub(super) struct Rounds {
    /// Who has joined since the last round, and whether a task is going round.
    joined: Mutex<(Vec<Arc<Subject>>, bool)>,
    /// Held for a whole round, and by no request.
    visited: Mutex<Vec<Arc<Subject>>>,
}

impl Vigil {
    /// Has `subject`, whose vigil this is, visited until nothing of it is open or being counted.
    pub(super) fn enlist(&mut self, subject: &Arc<Subject>) {
        if std::mem::replace(&mut self.is_enlisted, true) {
            return;
        }
        let rounds = &subject.audit.rounds;
        let mut joined = rounds.joined.lock();
        joined.0.push(subject.clone());
        if !joined.1
            && let Ok(runtime) = Handle::try_current()
        {
            joined.1 = true;
            drop(joined);
            runtime.spawn(rounds.clone().go());
        }
    }
}

impl Audit {
    /// Submits every count of repeats, due or not.
    pub(crate) fn settle_repeats(&self) {
        self.rounds.visit_all(true);
    }
}

impl Rounds {
    async fn go(self: Arc<Self>) {
        loop {
            sleep(PAUSE).await;
            let is_done = self.visit_all(false);
            let mut joined = self.joined.lock();
            if is_done && joined.0.is_empty() {
                joined.1 = false;
                return;
            }
        }
    }

    /// Says whether nobody needs another visit.
    fn visit_all(&self, last: bool) -> bool {
        let (mut visited, mut room) = (self.visited.lock(), MAX_RECORDS);
        visited.extend(std::mem::take(&mut self.joined.lock().0));
        visited.retain(|subject| visit(subject, last, &mut room));
        let count = visited.len();
        visited.shrink_to(2 * count);
        count == 0
    }
}

/// Says whether it needs another visit.
fn visit(subject: &Arc<Subject>, last: bool, room: &mut usize) -> bool {
    // While the log is failing, or the share is full, everything can wait where it is.
    if (subject.audit.check().is_err() || subject.audit.is_share_full()) && !last {
        return true;
    }
    let (mut vigil, now) = (subject.vigil.lock(), Instant::now());
    for event in vigil.open.due(now).take(*room) {
        *room -= 1;
        subject.audit.submit(subject.clone(), event);
    }
    vigil.is_enlisted = vigil.open.tidy() | vigil.repeats.settle(now, last, |count| subject.submit(count));
    vigil.is_enlisted
}
