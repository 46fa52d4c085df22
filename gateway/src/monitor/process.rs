//! The process's own time and memory.

use std::{fs, time::SystemTime};

use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use prometheus_client::{
    metrics::{counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};

pub(super) fn read(registry: &mut Registry, started: SystemTime) {
    let started = started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    registry.register("start_time_seconds", "When the process started, since 1970", ConstGauge::new(started));
    if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
        let seconds = (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6;
        registry.register("cpu_seconds", "User and system time", ConstCounter::new(seconds));
    }
    if let Some(bytes) = resident_bytes() {
        registry.register("resident_memory_bytes", "Resident memory", ConstGauge::new(bytes));
    }
}

/// Only Linux has the file.
fn resident_bytes() -> Option<i64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.split_whitespace().next()?;
    kibibytes.parse::<i64>().ok()?.checked_mul(1024)
}
