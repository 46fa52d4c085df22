//! Shares the runtime's workers among sandboxes.
//!
//! The runtime takes ready tasks in order, so a neighbour would wait behind the thousand that a flood has ready. Here a
//! sandbox has a few turns, and only a task with a turn is in the runtime's queue. Its others wait in a line of its own.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use parking_lot::Mutex;
use tokio::runtime::Handle;

/// Enough that one sandbox alone keeps every worker busy.
const TURNS_FOR_A_WORKER: usize = 2;

#[derive(Default)]
pub(crate) struct Turns(Mutex<Line>);

#[derive(Default)]
struct Line {
    taken: usize,
    waiting: VecDeque<Arc<Seat>>,
}

/// A task's place. Waking it asks for a turn.
struct Seat {
    turns: Arc<Turns>,
    /// How many the sandbox has.
    most: usize,
    task: Waker,
    /// Taken after the line's lock, where both are held.
    state: Mutex<State>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Asleep,
    Waiting,
    Called,
    Running { is_woken: bool },
    Gone,
}

/// Gives the turn back however the task ends.
struct Sitting(Arc<Seat>);

impl Turns {
    /// Polls `task` only in turns. This must be the whole of a task on the runtime.
    pub(crate) async fn run(self: Arc<Self>, mut task: Pin<Box<impl Future>>) {
        let most = TURNS_FOR_A_WORKER * Handle::current().metrics().num_workers();
        let own = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let sitting = Sitting(Arc::new(Seat { turns: self, most, task: own, state: Mutex::new(State::Asleep) }));
        let (seat, waker) = (&sitting.0, Waker::from(sitting.0.clone()));
        seat.ask();
        poll_fn(|_| {
            if !seat.begin() {
                return Poll::Pending;
            }
            let outcome = task.as_mut().poll(&mut Context::from_waker(&waker));
            if outcome.is_pending() {
                seat.pass_on(State::Asleep);
            }
            outcome.map(drop)
        })
        .await;
    }
}

impl Seat {
    /// Says whether that gave it a turn at once.
    fn ask(self: &Arc<Self>) -> bool {
        let mut line = self.turns.0.lock();
        let mut state = self.state.lock();
        match *state {
            State::Asleep if line.taken < self.most => {
                (line.taken, *state) = (line.taken + 1, State::Called);
                return true;
            }
            State::Asleep => {
                line.waiting.push_back(self.clone());
                *state = State::Waiting;
            }
            State::Running { .. } => *state = State::Running { is_woken: true },
            State::Waiting | State::Called | State::Gone => {}
        }
        false
    }

    fn begin(&self) -> bool {
        let mut state = self.state.lock();
        let is_called = *state == State::Called;
        if is_called {
            *state = State::Running { is_woken: false };
        }
        is_called
    }

    /// Hands its turn, if it has one, to the first in line.
    fn pass_on(self: &Arc<Self>, then: State) {
        let mut line = self.turns.0.lock();
        let mut state = self.state.lock();
        let was = std::mem::replace(&mut *state, then);
        if was == (State::Running { is_woken: true }) && then != State::Gone {
            line.waiting.push_back(self.clone());
            *state = State::Waiting;
        }
        drop(state);
        if matches!(was, State::Called | State::Running { .. }) {
            let next = line.call_next();
            drop(line);
            next.inspect(|next| next.task.wake_by_ref());
        }
    }
}

impl Line {
    fn call_next(&mut self) -> Option<Arc<Seat>> {
        while let Some(next) = self.waiting.pop_front() {
            let mut state = next.state.lock();
            if *state == State::Waiting {
                *state = State::Called;
                drop(state);
                return Some(next);
            }
        }
        self.taken -= 1;
        if self.taken == 0 {
            self.waiting.shrink_to(TURNS_FOR_A_WORKER);
        }
        None
    }
}

impl Wake for Seat {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.ask() {
            self.task.wake_by_ref();
        }
    }
}

impl Drop for Sitting {
    fn drop(&mut self) {
        self.0.pass_on(State::Gone);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::sync::{mpsc, oneshot};

    use super::*;

    async fn wake_self() {
        let mut is_woken = false;
        poll_fn(|cx| {
            cx.waker().wake_by_ref();
            if std::mem::replace(&mut is_woken, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    #[tokio::test]
    async fn l5_a_neighbour_waits_for_a_floods_turns_and_not_for_its_tasks() {
        let (flood, polls) = (Arc::<Turns>::default(), Arc::<AtomicUsize>::default());
        for _ in 0..1000 {
            let polls = polls.clone();
            tokio::spawn(flood.clone().run(Box::pin(async move {
                loop {
                    polls.fetch_add(1, Relaxed);
                    wake_self().await;
                }
            })));
        }
        let (sender, receiver) = oneshot::channel();
        tokio::spawn(Arc::<Turns>::default().run(Box::pin(async move {
            while polls.load(Relaxed) < 2000 {
                wake_self().await;
            }
            let before = polls.load(Relaxed);
            wake_self().await;
            sender.send(polls.load(Relaxed) - before).unwrap();
        })));
        assert_eq!(receiver.await.unwrap(), TURNS_FOR_A_WORKER);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 3)]
    async fn no_turn_is_lost_however_tasks_end() {
        let (turns, (sender, mut receiver)) = (Arc::<Turns>::default(), mpsc::channel(1));
        let spawn = |number: usize| {
            let sender = sender.clone();
            let task = tokio::spawn(turns.clone().run(Box::pin(async move {
                for _ in 0..number % 7 {
                    wake_self().await;
                }
                match number % 3 {
                    0 => sender.send(()).await.unwrap(),
                    1 => std::future::pending().await,
                    _ => std::panic::resume_unwind(Box::new(())),
                }
            })));
            if number % 3 == 1 {
                task.abort();
            }
            task
        };
        let tasks: Vec<_> = (0..3000).map(spawn).collect();
        for _ in 0..1000 {
            receiver.recv().await.unwrap();
        }
        for task in tasks {
            task.await.ok();
        }
        let line = turns.0.lock();
        assert_eq!((line.taken, line.waiting.len()), (0, 0));
    }
}
