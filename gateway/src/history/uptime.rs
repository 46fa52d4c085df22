//! Dates a moment by the time since the machine started, which outlasts a process and which nobody can set back.

use std::{
    fs,
    sync::LazyLock,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::bound::Since;

/// Read once. A later sleep of the machine is missed, which only makes a stored moment older.
static START: LazyLock<Option<Start>> = LazyLock::new(Start::read);

/// A moment in one boot of one machine.
#[derive(Serialize, Deserialize)]
pub(super) struct Uptime {
    boot: String,
    millis: u64,
}

struct Start {
    boot: String,
    uptime: Duration,
    read_at: Instant,
}

impl Uptime {
    /// `None` if it may lie before this boot, or the machine does not tell.
    pub(super) fn of(moment: Since) -> Option<Self> {
        let start = START.as_ref()?;
        let millis = start.now().checked_sub(moment.steady_age())?.as_millis().try_into().ok()?;
        Some(Self { boot: start.boot.clone(), millis })
    }

    /// `None` unless it lies in this boot's past.
    pub(super) fn age(&self) -> Option<Duration> {
        let start = START.as_ref().filter(|start| start.boot == self.boot)?;
        start.now().checked_sub(Duration::from_millis(self.millis))
    }
}

impl Start {
    fn read() -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned();
        let seconds: f64 = fs::read_to_string("/proc/uptime").ok()?.split_whitespace().next()?.parse().ok()?;
        Some(Self { boot, uptime: Duration::try_from_secs_f64(seconds).ok()?, read_at: Instant::now() })
    }

    fn now(&self) -> Duration {
        self.uptime + self.read_at.elapsed()
    }
}
