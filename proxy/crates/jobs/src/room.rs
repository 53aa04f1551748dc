//! Which job gives way when a new one needs its room.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use awning_core::Clock;

use crate::Peers;
use crate::job::Job;

/// A job that has been idle for this long stops holding the cache even if it is alone, and gives way.
pub(crate) const IDLE: Duration = Duration::from_secs(600);
/// Closed jobs are kept for their counts, and for runs that resume.
const KEPT_CLOSED: usize = 64;

/// A job that is idle here may be read through other nodes. Says whether all of them answered.
pub(crate) async fn note_use_elsewhere(job: &Job, peers: &dyn Peers, clock: &Clock) -> bool {
    let Some(idle) = peers.idle_time(&job.name).await else { return false };
    job.tally.touch(job.tally.used_at().max(clock.now().saturating_sub(idle)));
    true
}

/// The position among `others` of the job to forget. `weight` is what a job takes of the limit that is short.
pub(crate) fn giving_way(
    others: &[Arc<Job>],
    new: &Job,
    clock: &Clock,
    weight: impl Fn(&Job) -> u64,
) -> Option<usize> {
    let oldest = |may_go: &dyn Fn(&Job) -> bool| {
        (0..others.len()).filter(|&at| may_go(&others[at])).min_by_key(|&at| others[at].tally.used_at())
    };
    let is_done = |job: &Job| job.tally.is_closed() || (job.is_holder() && job.tally.has_stopped(clock));
    let of_greediest = || {
        let mut taken: HashMap<&str, u64> = HashMap::from([(new.owner.as_str(), weight(new))]);
        others.iter().for_each(|job| *taken.entry(&job.owner).or_default() += weight(job));
        let (&owner, &most) = taken.iter().max_by_key(|&(_, taken)| taken)?;
        let ours = taken[new.owner.as_str()];
        // A job that is running goes only if its key is left with as much as the new job's.
        oldest(&|job| {
            job.owner == owner && most > ours && (job.tally.has_stopped(clock) || most - weight(job) >= ours)
        })
    };
    oldest(&|job| is_done(job) || clock.has_passed(IDLE, job.tally.used_at()))
        .or_else(|| oldest(&|job| job.is_holder() && !job.tally.is_active(clock)))
        .or_else(of_greediest)
}

/// The position of the job that closed first, if more are closed than are kept.
pub(crate) fn spare_closed(jobs: &[Arc<Job>]) -> Option<usize> {
    let closed = || (0..jobs.len()).filter(|&at| jobs[at].tally.is_closed());
    closed().min_by_key(|&at| jobs[at].tally.used_at()).filter(|_| closed().count() > KEPT_CLOSED)
}
