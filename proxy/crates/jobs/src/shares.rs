//! What a job that is about to plan is told of the others: its share of the cache, and whom to keep step with.
//!
//! Jobs on one dataset that read at about the same pace ride one rotation. Each new plan follows the plan
//! that has most left, so a latecomer joins where the others are, and nobody ever waits.

use std::sync::Arc;

use awning_core::Clock;
use awning_core::policy::GroupId;
use awning_sampling::{INSTALLED, Schedule};

use crate::job::{Job, Sampling};

/// Jobs whose paces differ by more than this factor would not stay in step for long.
const ALIKE: u64 = 2;
/// However many jobs are in step, they count as this many. So each has half of their room for its window,
/// and the rest holds what lies between the first and the last of them.
const POOLED: usize = 2;

pub(crate) struct Company<'a> {
    job: &'a Job,
    /// The other jobs whose samplers count on the cache: those in mid-epoch, and those that ran beside
    /// it and are about to plan too.
    rivals: Vec<(Arc<Job>, Arc<Schedule>)>,
}

fn are_alike(one: &Job, other: &Job) -> bool {
    let paces = one.tally.measured_pace().zip(other.tally.measured_pace());
    paces.is_none_or(|(one, other)| one.max(other) <= ALIKE * one.min(other))
}

/// How many windows these jobs on one dataset need.
fn windows(jobs: &[&Job]) -> usize {
    let in_step = jobs.iter().filter(|job| are_alike(jobs[0], job)).count();
    in_step.min(POOLED) + jobs.len() - in_step
}

impl<'a> Company<'a> {
    pub(crate) fn of(job: &'a Job, awake: Vec<Arc<Job>>, clock: &Clock) -> Self {
        let rival = |other: Arc<Job>| {
            let schedule = other
                .schedule()
                .filter(|schedule| !schedule.is_finished() || other.tally.runs_beside(&job.tally))?;
            let counts = !matches!(other.sampling, Sampling::Uniform) && !other.tally.has_stopped(clock);
            (counts && other.name != job.name).then_some((other, schedule))
        };
        Self { job, rivals: awake.into_iter().filter_map(rival).collect() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rivals.is_empty()
    }

    /// The bytes that the job may count on. Each window gets as much as any other, except that a dataset which
    /// fits in less leaves the rest to the others.
    pub(crate) fn share(&self, mut capacity: u64) -> u64 {
        let mut datasets = vec![vec![self.job]];
        for (rival, _) in &self.rivals {
            match datasets.iter_mut().find(|jobs| jobs[0].has_data_of(rival)) {
                Some(jobs) => jobs.push(rival),
                None => datasets.push(vec![rival]),
            }
        }
        let mut needs: Vec<_> = datasets.iter().map(|jobs| (jobs[0].size(), windows(jobs) as u64)).collect();
        let (size, own_windows) = needs.swap_remove(0);
        let mut all_windows = own_windows + needs.iter().map(|(_, windows)| windows).sum::<u64>();
        needs.sort_unstable_by_key(|(size, windows)| size / windows);
        for (size, windows) in needs {
            if size / windows <= capacity / all_windows {
                capacity = capacity.saturating_sub(size);
                all_windows -= windows;
            }
        }
        let each = capacity / all_windows;
        if size <= each * own_windows { each * own_windows } else { each }
    }

    /// A trainer's own plan leads nobody, since it may be in any order.
    fn leader(&self) -> Option<&(Arc<Job>, Arc<Schedule>)> {
        let can_lead = |(rival, schedule): &&(Arc<Job>, Arc<Schedule>)| {
            rival.dataset.bucket == self.job.dataset.bucket
                && are_alike(rival, self.job)
                && !schedule.is_finished()
                && schedule.plan().policy != INSTALLED
        };
        self.rivals
            .iter()
            .filter(can_lead)
            .max_by_key(|(rival, schedule)| (rival.has_data_of(self.job), schedule.left()))
    }

    /// The leader, if it is followed sample by sample.
    pub(crate) fn leader_of_samples(&self) -> Option<Arc<Job>> {
        let (leader, schedule) = self.leader().filter(|_| self.job.dataset.has_index())?;
        schedule.samples.as_ref().map(|_| leader.clone())
    }

    /// For each sample, one more than the draws until the leader reads it, or 0. Empty if that is 0 for all.
    /// `ahead` has the hashes of the leader's next draws.
    pub(crate) fn shared_samples(&self, ahead: &[u64]) -> Vec<u32> {
        let dataset = &self.job.dataset;
        let mut waits = vec![None; if ahead.is_empty() { 0 } else { dataset.held.count() }];
        for (wait, &hash) in (0..).zip(ahead) {
            if let Some(id) = dataset.find(hash) {
                waits[id as usize].get_or_insert(wait);
            }
        }
        column(waits.into_iter())
    }

    /// The same for each group. One that the leader is half through counts as passed.
    pub(crate) fn shared_groups(&self) -> Vec<u32> {
        let waits = || {
            let (leader, schedule) = self.leader()?;
            let (ours, theirs) = (self.job.dataset.shards()?, leader.dataset.shards()?);
            let (visits, read) = (schedule.groups.as_ref()?, schedule.read());
            let wait = |group| visits.due(theirs.index.find(ours.index.hash(group))?)?.checked_sub(read);
            Some(column((0..ours.groups.len() as GroupId).map(wait)))
        };
        waits().unwrap_or_default()
    }
}

fn column(waits: impl Iterator<Item = Option<u32>>) -> Vec<u32> {
    let column: Vec<_> = waits.map(|wait| wait.map_or(0, |wait| wait.saturating_add(1))).collect();
    if column.iter().any(|&wait| wait > 0) { column } else { Vec::new() }
}
