//! Begins the reads of a job's samples, counts them against its plan, and prefetches what comes next.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_core::ObjectName;
use awning_core::policy::{GroupId, SampleId};
use awning_reader::{Location, Read, Reader, Reads};
use awning_sampling::{GroupSchedule, Schedule};
use awning_tiers::{Source, Tiers};

use crate::JobTable;
use crate::dataset::{Dataset, Samples, Shards};
use crate::job::Job;

/// A job is fetched this far ahead, or this many of the origin's round trips if that is more.
const HORIZON: (Duration, u32) = (Duration::from_secs(10), 8);
/// In draws. The most is raised to twice the prefetches that run at once, and memory may allow fewer.
const WINDOW: RangeInclusive<u64> = 64..=2048;
/// A plain GET counts for a plan only if it is due within this many draws. Fewer must do to wake a job.
const NEAR: u32 = 1 << 16;
const NEAR_TO_WAKE: u32 = 256;
/// The most pieces of a row group that are begun because a later one is needed.
const MOST_PREDECESSORS: usize = 64;

/// A read that has been begun.
pub(crate) struct Begun {
    pub(crate) read: Read,
    /// Whether it is a sample's first since its group came from the origin. If so it is no hit, even though
    /// the group is cached by now.
    pub(crate) is_first: bool,
}

impl Begun {
    pub(crate) fn source(is_first: bool, found_in: Source) -> Source {
        if is_first && found_in == Source::Hit { Source::Prefetched } else { found_in }
    }
}

pub(crate) struct Feeder {
    pub(crate) table: Arc<JobTable>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) tiers: Arc<Tiers>,
}

impl Feeder {
    pub(crate) fn note_reading(&self, job: &Job, draws: usize) {
        job.tally.note_reading(self.table.clock.now(), draws);
        self.table.wake(job, &self.tiers);
    }

    /// Takes the cache from the jobs that have stopped, and says whether there were any.
    pub(crate) fn fade(&self) -> bool {
        let departed = std::mem::take(&mut *self.table.departed.lock());
        departed.iter().for_each(|account| self.reader.recall_prefetches(account));
        let stopped = self.table.claims.fade(&self.table.clock);
        stopped.iter().for_each(|job| self.recall_prefetches(job));
        !stopped.is_empty()
    }

    pub(crate) fn recall_prefetches(&self, job: &Job) {
        if let Some(schedule) = job.schedule() {
            self.reader.recall_prefetches(&job.tally.account);
            schedule.prefetch_again();
        }
    }

    pub(crate) fn reads(&self, job: &Job) -> Reads<'_> {
        self.reader.reads(&job.dataset.bucket, Some(job.tally.account.clone()))
    }

    /// `dataset` is one of the job's that locates the sample, and `name` is scratch space in its bucket.
    #[inline]
    pub(crate) fn begin(
        &self,
        reads: &mut Reads<'_>,
        job: &Job,
        dataset: &Dataset,
        schedule: Option<&Schedule>,
        id: SampleId,
        name: &mut ObjectName,
    ) -> Begun {
        if let Some((shards, schedule)) = job.dataset.shards().filter(|it| it.is_decoded()).zip(schedule) {
            self.begin_predecessors(reads, shards, schedule, shards.groups.of(id));
        }
        let (location, is_first) = self.locate(dataset, schedule, id, name);
        Begun { read: reads.now(location, || self.spend(job, schedule, id)), is_first }
    }

    /// Where to read a sample from just now, and whether that will be its first read since its group came.
    #[inline]
    pub(crate) fn locate<'a>(
        &self,
        dataset: &Dataset,
        schedule: Option<&Schedule>,
        id: SampleId,
        name: &'a mut ObjectName,
    ) -> (Location<'a>, bool) {
        let shards = match &dataset.samples {
            Samples::Shards(shards) | Samples::Members(shards, ..) => shards,
            Samples::Objects(keys) => {
                name.set_key(keys.parts(dataset.slot(id)));
                return (Location::Object(name), false);
            }
        };
        let group = shards.groups.of(id);
        let Some(visits) =
            schedule.and_then(|it| visiting(it, shards, id)).filter(|_| !shards.is_sparse(group))
        else {
            return (self.alone(dataset, shards, id), false);
        };
        let (span, wanted) = (shards.group(group), dataset.range(shards, id));
        // Until all jobs have planned for their shares, a window may not fit. A group that is lost again and
        // again would then be fetched for each of its samples.
        let is_crowded = self.table.claims.readers() > 1 && !shards.is_decoded();
        if is_crowded
            && !visits.is_unread(group)
            && self.reader.lacks(&span, &wanted)
            && visits.note_loss(group)
        {
            return (self.alone(dataset, shards, id), false);
        }
        let samples = shards.groups.samples(group).len() as u32;
        let is_first = visits.take_unread(group, samples, || self.reader.tier_of(&span, &wanted).is_some());
        (Location::Within { span, wanted, with_rest: true }, is_first)
    }

    /// For a sample whose group is not planned: its own entry, unless only its group is cached.
    fn alone(&self, dataset: &Dataset, shards: &Shards, id: SampleId) -> Location<'static> {
        let (own, group) = (dataset.span(shards, id), shards.group(shards.groups.of(id)));
        let wanted = own.range.clone();
        let is_own = match self.reader.tier_of_sample(&own) {
            Some(Source::Hit) => true,
            _ if shards.is_decoded() => false,
            Some(_) => self.reader.tier_of(&group, &wanted) != Some(Source::Hit),
            None => self.reader.tier_of(&group, &wanted).is_none(),
        };
        Location::Within { span: if is_own { own } else { group }, wanted, with_rest: false }
    }

    #[inline]
    pub(crate) fn spend(&self, job: &Job, schedule: Option<&Schedule>, id: SampleId) {
        let Some(schedule) = schedule else { return };
        if schedule.samples.as_ref().is_some_and(|samples| samples.consume(id)) {
            self.renew_hint(job, id);
        } else if let Some((visits, shards)) = schedule.groups.as_ref().zip(job.dataset.shards()) {
            let group = shards.groups.of(id);
            if visits.consume(group) {
                self.tiers.record_hint(shards.index.hash(group));
            }
        }
    }

    #[inline]
    fn renew_hint(&self, job: &Job, id: SampleId) {
        if let Some(hash) = job.dataset.hash(id) {
            self.tiers.record_hint(hash);
        }
    }

    /// Tells the keepers what a paced plan will not repeat again.
    fn release(&self, job: &Job, schedule: &Schedule) {
        for &id in schedule.samples.as_ref().map(|it| it.take_released()).unwrap_or_default() {
            self.renew_hint(job, id);
        }
        if let Some((visits, shards)) = schedule.groups.as_ref().zip(job.dataset.shards()) {
            visits.take_released().iter().for_each(|&group| self.tiers.record_hint(shards.index.hash(group)));
        }
    }

    pub(crate) fn prefetch(&self, job: &Job, schedule: Option<&Schedule>) {
        schedule.inspect(|schedule| self.release(job, schedule));
        let room = self.reader.prefetch_room() / self.table.claims.readers();
        let Some(schedule) = schedule.filter(|_| room > 0) else { return };
        let (at_once, delay) = self.reader.prefetch_pace(&job.dataset.bucket);
        let paced = job.tally.pace() as f64 * HORIZON.0.max(HORIZON.1 * delay).as_secs_f64();
        let window = (paced as u64).clamp(*WINDOW.start(), (2 * at_once as u64).max(*WINDOW.end()));
        let window = window.min(room / job.sample_cost.load(Relaxed)).max(1);
        let mut samples = schedule.samples.as_ref().map(|it| it.take_due(window as u32)).unwrap_or_default();
        let groups = schedule.groups.as_ref().map(|it| it.take_due(room)).unwrap_or_default();
        let reads_directly = job.reads_directly.load(Relaxed);
        // A schedule may be older than the portion, and name samples that have gone to another node.
        samples.retain(|&id| {
            job.dataset.hash(id).is_some_and(|hash| !reads_directly || !self.tiers.is_on_disk(hash))
        });
        if samples.is_empty() && groups.is_empty() {
            return;
        }
        let mut reads = self.reads(job);
        let mut name = ObjectName::new(&job.dataset.bucket, "");
        for id in samples {
            reads.ahead(self.locate(&job.dataset, None, id, &mut name).0);
        }
        let Some(shards) = job.dataset.shards() else { return };
        for group in groups.into_iter().filter(|&group| shards.is_decoded() || !shards.is_sparse(group)) {
            self.begin_predecessors(&mut reads, shards, schedule, group);
            reads.ahead(whole(shards, group));
        }
    }

    /// A piece of a large row group that is passed over can only be had by reading the row group from its start.
    /// So the unread pieces just before a group that must be fetched are begun with it.
    fn begin_predecessors(
        &self,
        reads: &mut Reads<'_>,
        shards: &Shards,
        schedule: &Schedule,
        group: GroupId,
    ) {
        let Some(visits) = &schedule.groups else { return };
        let follows = |&later: &GroupId| {
            shards.groups.follows[later as usize] == 1
                && visits.is_unread(later)
                && visits.is_unread(later - 1)
        };
        let is_cached = || {
            let span = shards.group(group);
            self.reader.tier_of(&span, &span.range).is_some()
        };
        if group == 0 || !follows(&group) || is_cached() {
            return;
        }
        for later in (1..=group).rev().take_while(follows).take(MOST_PREDECESSORS) {
            if schedule.plan().runs.is_by_group {
                reads.ahead(whole(shards, later - 1));
            } else {
                reads.on_the_way(&shards.group(later - 1));
            }
        }
    }

    /// A plain GET names no job, so it counts for the one that was about to read that object.
    #[inline]
    pub(crate) fn note_read(&self, hash: u64) {
        let jobs = self.table.claims.jobs();
        let planned = jobs.iter().filter(|job| !job.tally.is_closed()).filter_map(|job| {
            let id = job.dataset.find(hash)?;
            let wait = job.with_schedule(|schedule| {
                let (_, due) = schedule.samples.as_ref().filter(|_| !schedule.is_finished())?.uses(id)?;
                Some(due.saturating_sub(schedule.read()))
            })?;
            // A read far from the plan's order is another reader's, and prefetching for it would be waste.
            (wait <= if job.tally.is_asleep() { NEAR_TO_WAKE } else { NEAR }).then_some((wait, job, id))
        });
        if let Some((_, job, id)) = planned.min_by_key(|&(wait, job, _)| (job.tally.is_asleep(), wait)) {
            self.note_reading(job, 1);
            job.with_schedule(|schedule| {
                self.spend(job, Some(schedule), id);
                self.prefetch(job, Some(schedule));
                Some(())
            });
        }
    }
}

/// The schedule of groups, if a read of the sample now would be one of its group's planned uses.
fn visiting<'a>(schedule: &'a Schedule, shards: &Shards, id: SampleId) -> Option<&'a GroupSchedule> {
    let is_listed = schedule.samples.as_ref().is_some_and(|samples| samples.uses(id).is_some());
    schedule.groups.as_ref().filter(|visits| !is_listed && visits.uses(shards.groups.of(id)).is_some())
}

fn whole(shards: &Shards, group: GroupId) -> Location<'static> {
    let span = shards.group(group);
    Location::Within { wanted: span.range.clone(), span, with_rest: true }
}
