//! The time. It follows Tokio's clock, so a test that pauses that one controls this one too.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// Nanoseconds since 1970, so that it means the same after a restart. It never steps while the process runs.
pub type Time = u64;

pub fn nanos(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    started_at: Time,
}

impl Clock {
    pub fn start() -> Self {
        let started_at = nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Self { started: Instant::now(), started_at }
    }

    #[inline]
    pub fn at(&self, instant: Instant) -> Time {
        self.started_at + nanos(instant - self.started)
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.at(Instant::now())
    }

    pub fn has_passed(&self, duration: Duration, since: Time) -> bool {
        since.saturating_add(nanos(duration)) < self.now()
    }
}
