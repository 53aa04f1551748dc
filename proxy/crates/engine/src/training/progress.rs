//! Counts reads against plans, and prefetches what each rank will read next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::policy::SampleId;

use super::job::Job;
use crate::Engine;
use crate::read::{BLOCK, Part};

/// The most draws that a job is fetched ahead. Large samples get fewer.
const WINDOW: u64 = 2048;

impl Engine {
    /// A plain GET names no job, so it counts for the one that was about to read that sample.
    pub(crate) fn note_read(self: &Arc<Self>, sample: u64) {
        let jobs = self.jobs.named.load();
        let planned = jobs.iter().filter_map(|job| {
            let id = job.dataset.index.find(sample)?;
            let schedule = job.schedule.lock();
            let schedule = schedule.as_ref().filter(|schedule| !schedule.is_finished())?;
            Some((schedule.uses(id)?.1.saturating_sub(schedule.now()), job, id))
        });
        // A read far from the plan's order is another reader's, and prefetching for it would be waste.
        if let Some((_, job, id)) =
            planned.min_by_key(|&(wait, ..)| wait).filter(|&(wait, ..)| wait <= 32 * WINDOW)
        {
            job.used.store(self.clock.now(), Relaxed);
            self.spend(job, id);
            self.prefetch(job);
        }
    }

    pub(super) fn spend(&self, job: &Job, id: SampleId) {
        if job.schedule.lock().as_mut().is_some_and(|schedule| schedule.consume(id)) {
            self.record_hint(job.dataset.index.hash(id));
        }
        if job.asleep.load(Relaxed) && job.asleep.swap(false, Relaxed) {
            self.record_all_hints();
        }
    }

    pub(super) fn prefetch(self: &Arc<Self>, job: &Job) {
        let window = WINDOW.min(self.reads.prefetch_room() / job.sample_cost.load(Relaxed));
        if window == 0 || self.clock.checks_every_read() {
            return;
        }
        let mut due =
            job.schedule.lock().as_mut().map(|schedule| schedule.take_due(window as u32)).unwrap_or_default();
        let dataset = &job.dataset;
        if job.reads_directly.load(Relaxed) {
            due.retain(|&id| !self.disk.holds(dataset.index.hash(id)));
        }
        if dataset.spans.is_empty() {
            return due.into_iter().for_each(|id| self.prefetch_object(&dataset.name(id)));
        }
        let mut by_shard = BTreeMap::<u32, Vec<Part>>::new();
        for span in due.into_iter().map(|id| &dataset.spans[id as usize]) {
            let part = dataset.shards[span.shard as usize].part(&span.range);
            if span.range.end - span.range.start <= BLOCK && self.cached_part(&part).is_none() {
                by_shard.entry(span.shard).or_default().push(part);
            }
        }
        for (shard, parts) in by_shard {
            let shard = &dataset.shards[shard as usize];
            self.begin_spans(&shard.name, &shard.etag, &parts.iter().collect::<Vec<_>>(), true);
        }
    }
}
