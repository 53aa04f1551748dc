//! Which jobs have a claim on the cache, and when their planned uses are expected.
//!
//! Keepers and plain GETs look at these jobs alone, so their work does not grow with the idle ones.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::{ArcSwap, Guard};
use awning_core::Clock;
use parking_lot::Mutex;

use crate::job::Job;

/// The jobs that fell asleep last keep their scores, since such a job is often waiting for its validation.
/// That is only for data that no other job with a claim has.
const SLEEPERS: usize = 4;

#[derive(Default)]
pub(crate) struct Claims {
    jobs: ArcSwap<Vec<Arc<Job>>>,
    choosing: Mutex<()>,
    /// How many were reading when their paces were last taken.
    readers: AtomicU64,
}

impl Claims {
    #[inline]
    pub(crate) fn jobs(&self) -> Guard<Arc<Vec<Arc<Job>>>> {
        self.jobs.load()
    }

    /// Call it after a job has come, gone, woken or fallen asleep.
    pub(crate) fn choose(&self, all: &ArcSwap<Vec<Arc<Job>>>) {
        let _choosing = self.choosing.lock();
        let (mut sleepers, mut jobs): (Vec<_>, Vec<_>) =
            all.load().iter().filter(|job| !job.is_holder()).cloned().partition(|job| job.tally.is_asleep());
        sleepers.sort_by_cached_key(|job| (job.tally.is_closed(), Reverse(job.tally.used_at())));
        let most = jobs.len() + SLEEPERS;
        for sleeper in sleepers {
            if jobs.len() < most && !jobs.iter().any(|job| job.has_data_of(&sleeper)) {
                jobs.push(sleeper);
            }
        }
        self.jobs.store(Arc::new(jobs));
    }

    /// The jobs that share the room for prefetch. At least 1.
    pub(crate) fn readers(&self) -> u64 {
        self.readers.load(Relaxed).max(1)
    }

    /// Call it about once a second.
    pub(crate) fn take_paces(&self, clock: &Clock) {
        let jobs = self.jobs();
        jobs.iter().for_each(|job| job.tally.take_pace());
        self.readers.store(jobs.iter().filter(|job| job.tally.is_active(clock)).count() as u64, Relaxed);
    }

    /// Puts to sleep, and gives, the jobs that have stopped. The one that was used last may pause for as long as
    /// it likes.
    pub(crate) fn fade(&self, clock: &Clock) -> Vec<Arc<Job>> {
        let mut jobs = self.awake();
        jobs.sort_by_cached_key(|job| job.tally.used_at());
        jobs.pop();
        jobs.retain(|job| job.tally.has_stopped(clock) && job.tally.fall_asleep());
        jobs
    }

    pub(crate) fn awake(&self) -> Vec<Arc<Job>> {
        self.jobs().iter().filter(|job| !job.tally.is_asleep()).cloned().collect()
    }

    /// The shared time that the jobs have reached.
    pub(crate) fn now(&self) -> u64 {
        self.jobs().iter().filter_map(|job| job.with_schedule(|it| Some(it.now()))).max().unwrap_or(0)
    }

    /// Whether a job is so far from where it was expected that all hints are worth sending again.
    pub(crate) fn have_drifted(&self) -> bool {
        let (jobs, mut times) = (self.awake(), Vec::new());
        let mut tolerance = 0;
        for job in &jobs {
            times.extend(job.with_schedule(|it| (!it.is_finished()).then(|| it.now())));
            tolerance = tolerance.max(job.tally.pace() / 4).max(job.dataset.len() as u64 / 1000);
        }
        times
            .iter()
            .max()
            .zip(times.iter().min())
            .is_some_and(|(latest, earliest)| latest - earliest > tolerance)
    }

    /// Expects each job's next draw now, and its later ones at its own pace. One that has none yet is taken to
    /// be as fast as any.
    pub(crate) fn retime(&self) {
        let (jobs, now) = (self.awake(), self.now());
        let fastest = jobs.iter().filter_map(|job| job.tally.measured_pace()).max().unwrap_or(1);
        for job in jobs {
            if let Some(schedule) = job.schedule() {
                schedule.retime(now, job.tally.measured_pace().unwrap_or(fastest), fastest);
            }
        }
    }
}
