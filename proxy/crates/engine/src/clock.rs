//! The time, and how recently the origin must have vouched for an entry.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant, SystemTime};

/// Nanoseconds since 1970, so that it means the same after a restart. It never steps while the process runs.
pub(crate) type Time = u64;

pub(crate) fn nanos(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

pub(crate) struct Clock {
    began: (Instant, Time),
    pub(crate) ttl: Time,
    /// An entry checked before this may have missed an invalidation, whatever the TTL.
    floor: AtomicU64,
    /// The end of the node's lease in a cluster.
    trusted_until: AtomicU64,
}

impl Clock {
    pub(crate) fn new(ttl: Duration, needs_lease: bool) -> Self {
        let began = (Instant::now(), nanos(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()));
        let trusted_until = if needs_lease { 0 } else { Time::MAX };
        Self { began, ttl: nanos(ttl), floor: 1.into(), trusted_until: trusted_until.into() }
    }

    fn at(&self, instant: Instant) -> Time {
        self.began.1 + nanos(instant - self.began.0)
    }

    pub(crate) fn now(&self) -> Time {
        self.at(Instant::now())
    }

    pub(crate) fn floor(&self) -> Time {
        self.floor.load(SeqCst)
    }

    /// What the origin vouched for at this time or later may answer a read that begins now.
    pub(crate) fn fresh_since(&self) -> Time {
        let now = self.now();
        if now > self.trusted_until.load(SeqCst) {
            now
        } else {
            now.saturating_sub(self.ttl).max(self.floor())
        }
    }

    /// If so, nothing fetched ahead of a read can answer it.
    pub(crate) fn checks_every_read(&self) -> bool {
        let until = self.trusted_until.load(SeqCst);
        self.ttl == 0 || (until != Time::MAX && self.now() > until)
    }

    pub(crate) fn distrust(&self) {
        self.floor.fetch_max(self.now(), SeqCst);
    }

    pub(crate) fn trust_until(&self, until: Instant) {
        self.trusted_until.store(self.at(until), SeqCst);
    }
}
