//! When a job was last heard from, and what its reads have cost. Reads update it without a lock.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use awning_core::{Clock, Time, nanos};
use awning_reader::Account;
use awning_tiers::Source;
use serde::Serialize;

/// A job that has read this recently is active.
const ACTIVE: Duration = Duration::from_secs(5);
/// A job whose reads have lately been this far apart is given twice as long before it counts as stopped.
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// Stands for a job's draws a second until they have been counted.
const FIRST_PACE: u64 = 1000;

#[derive(Default)]
pub(crate) struct Tally {
    /// When a trainer last called or read.
    used_at: AtomicU64,
    read_at: AtomicU64,
    /// When it began to follow its present plan.
    planned_at: AtomicU64,
    /// The longest time between its reads, of late.
    pause: AtomicU64,
    /// Whether its planned uses have stopped counting.
    is_asleep: AtomicBool,
    is_closed: AtomicBool,
    /// These two are by source.
    reads: [AtomicU64; 5],
    bytes: [AtomicU64; 5],
    waited: AtomicU64,
    /// The same without counting twice what several reads waited together, and when the latest wait ended.
    stalled: AtomicU64,
    stalled_until: AtomicU64,
    /// Draws since its pace was last taken, and the draws a second that it has lately reached.
    drawn: AtomicU64,
    pace: AtomicU64,
    /// The identity of the last policy in force whose sampler failed on it.
    pub(crate) failed_under: AtomicU64,
    pub(crate) account: Arc<Account>,
}

/// On this node, since the job began or the node started.
#[derive(Default, Serialize)]
pub struct Counts {
    state: &'static str,
    /// By source.
    pub reads: BTreeMap<&'static str, u64>,
    read_bytes: u64,
    saved_bytes: u64,
    pub origin_bytes: u64,
    pub origin_requests: u64,
    pub wait_seconds: f64,
}

impl Tally {
    pub(crate) fn used_at(&self) -> Time {
        self.used_at.load(Relaxed)
    }

    pub(crate) fn touch(&self, now: Time) {
        self.used_at.store(now, Relaxed);
    }

    #[inline]
    pub(crate) fn is_asleep(&self) -> bool {
        self.is_asleep.load(Relaxed)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Whether it has been silent for longer than its steps take.
    pub(crate) fn has_stopped(&self, clock: &Clock) -> bool {
        clock.has_passed(ACTIVE.max(2 * Duration::from_nanos(self.pause.load(Relaxed))), self.used_at())
    }

    /// These three say whether that changed the job's hints.
    pub(crate) fn fall_asleep(&self) -> bool {
        !self.is_asleep.swap(true, Relaxed)
    }

    pub(crate) fn close(&self) -> bool {
        self.is_closed.store(true, Relaxed);
        self.fall_asleep()
    }

    pub(crate) fn wake(&self) -> bool {
        if !self.is_asleep() {
            return false;
        }
        self.is_closed.store(false, Relaxed);
        self.is_asleep.swap(false, Relaxed)
    }

    pub(crate) fn note_reading(&self, now: Time, draws: usize) {
        self.drawn.fetch_add(draws as u64, Relaxed);
        self.touch(now);
        let pause = now.saturating_sub(self.read_at.swap(now, Relaxed));
        if pause > self.pause.load(Relaxed) && pause <= nanos(LONGEST_PAUSE) {
            self.pause.store(pause, Relaxed);
        }
    }

    pub(crate) fn note_plan(&self, now: Time) {
        self.planned_at.store(now, Relaxed);
    }

    /// Whether the two have been reading at the same time, and not in turns as training and validation do.
    pub(crate) fn runs_beside(&self, other: &Self) -> bool {
        let has_read_in_epoch_of =
            |one: &Self, other: &Self| one.read_at.load(Relaxed) > other.planned_at.load(Relaxed);
        has_read_in_epoch_of(self, other) && has_read_in_epoch_of(other, self)
    }

    pub(crate) fn has_read(&self) -> bool {
        self.read_at.load(Relaxed) > 0
    }

    pub(crate) fn is_active(&self, clock: &Clock) -> bool {
        !clock.has_passed(ACTIVE, self.read_at.load(Relaxed))
    }

    /// It rises at once and falls slowly, since a job that waits for the origin reads in bursts.
    pub(crate) fn take_pace(&self) {
        let drawn = self.drawn.swap(0, Relaxed);
        if drawn > 0 {
            self.pace.store(drawn.max(self.pace.load(Relaxed) * 3 / 4), Relaxed);
            self.pause.store(self.pause.load(Relaxed) * 3 / 4, Relaxed);
        }
    }

    /// A job that speeds up need not wait for the next count.
    pub(crate) fn pace(&self) -> u64 {
        self.measured_pace().unwrap_or(FIRST_PACE).max(self.drawn.load(Relaxed))
    }

    pub(crate) fn measured_pace(&self) -> Option<u64> {
        Some(self.pace.load(Relaxed)).filter(|&pace| pace > 0)
    }

    pub(crate) fn add_reads(&self, source: Source, count: u64, bytes: u64) {
        self.reads[source as usize].fetch_add(count, Relaxed);
        self.bytes[source as usize].fetch_add(bytes, Relaxed);
    }

    pub(crate) fn add_wait(&self, began: Time, now: Time) {
        self.waited.fetch_add(now.saturating_sub(began), Relaxed);
        let counted = self.stalled_until.fetch_max(now, Relaxed);
        self.stalled.fetch_add(now.saturating_sub(began.max(counted)), Relaxed);
    }

    pub(crate) fn stalled(&self) -> Duration {
        Duration::from_nanos(self.stalled.load(Relaxed))
    }

    pub(crate) fn all_reads(&self) -> u64 {
        self.reads.iter().map(|reads| reads.load(Relaxed)).sum()
    }

    pub(crate) fn counts(&self, clock: &Clock) -> Counts {
        let state = if self.is_closed() {
            "closed"
        } else if self.is_active(clock) {
            "active"
        } else {
            "idle"
        };
        let reads = |source: Source| (source.name(), self.reads[source as usize].load(Relaxed));
        let bytes = |source: Source| self.bytes[source as usize].load(Relaxed);
        let read_bytes: u64 = Source::ALL.into_iter().map(bytes).sum();
        // A miss that a peer or another job fetched is not in the job's own account.
        let fetched = self.account.bytes().max(bytes(Source::Prefetched) + bytes(Source::Miss));
        Counts {
            state,
            reads: Source::ALL.into_iter().map(reads).collect(),
            read_bytes,
            saved_bytes: read_bytes.saturating_sub(fetched),
            origin_bytes: self.account.bytes(),
            origin_requests: self.account.requests(),
            wait_seconds: self.waited.load(Relaxed) as f64 / 1e9,
        }
    }
}
