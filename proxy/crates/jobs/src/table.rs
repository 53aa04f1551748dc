//! The jobs that this node knows, and those that are being indexed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use awning_core::log::Stamp;
use awning_core::policy::{Hint, Hints};
use awning_core::{Clock, Error, Result, key_hash};
use awning_reader::Account;
use awning_tiers::Tiers;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::Caller;
use crate::claims::Claims;
use crate::implicit::{Implicit, MAX_IMPLICIT_JOBS};
use crate::job::{Identity, Job, Ownership};
use crate::listed::Listed;
use crate::progress::Progress;
use crate::room::{IDLE, giving_way, spare_closed};

const MAX_INDEXING: usize = 64;
/// Jobs whose logs' names fall in one stripe share an ownership.
const STRIPES: usize = 256;

#[derive(Clone, Copy)]
pub struct Limits {
    pub memory: u64,
    pub jobs: usize,
    /// In a job.
    pub samples: usize,
    /// Items in one request.
    pub batch: usize,
    /// A job that is idle for this long is forgotten.
    pub expiry: Duration,
}

impl Limits {
    pub(crate) fn over_budget(&self, needed: u64) -> Error {
        let budget = self.memory;
        Error::too_large(format!(
            "jobs would need {needed} bytes or more, but --job-memory is {budget}; raise it, or delete a job"
        ))
    }
}

pub(crate) struct Pending {
    pub(crate) owner: String,
    pub(crate) identity: Identity,
    pub(crate) progress: Arc<Progress>,
    outcome: SetOnce<Result<Arc<Job>>>,
}

impl Pending {
    pub(crate) fn is_running(&self) -> bool {
        !self.outcome.initialized()
    }

    pub(crate) fn finish(&self, outcome: Result<Arc<Job>>) {
        let _ = self.outcome.set(outcome);
    }
}

pub(crate) enum Existing {
    Ready(Arc<Job>),
    Pending(Arc<Pending>),
}

type PendingJobs = HashMap<String, Arc<Pending>>;

pub struct JobTable {
    /// Each is replaced as a whole, so that hits and keepers read them without a lock.
    named: ArcSwap<Vec<Arc<Job>>>,
    by_name: ArcSwap<HashMap<String, Arc<Job>>>,
    implicit: ArcSwap<Vec<Arc<Implicit>>>,
    /// Its lock is also held for each change to those.
    pending: Mutex<PendingJobs>,
    /// Each task that indexes holds a clone. While none does, a batch need not take their lock.
    indexing: Arc<()>,
    pub(crate) claims: Claims,
    pub(crate) listed: Listed,
    ownerships: Vec<Arc<tokio::sync::Mutex<()>>>,
    /// The logs of jobs that were forgotten, which are still to be removed. Until then, one is read again
    /// only if it no longer has this stamp.
    pub(crate) orphans: Mutex<Vec<(String, Stamp)>>,
    /// The accounts of jobs that have left, whose prefetches are still to be recalled.
    pub(crate) departed: Mutex<Vec<Arc<Account>>>,
    pub(crate) limits: Limits,
    pub(crate) clock: Clock,
}

pub(crate) fn unknown_job(name: &str) -> Error {
    Error::new(404, "UnknownJob", format!("no job is named {name:?}; define it with POST /job"))
}

impl Hints for JobTable {
    fn hint(&self, sample: u64) -> Hint {
        let hint = self.claims.jobs().iter().fold(Hint::NONE, |hint, job| hint.merge(job.hint(sample)));
        self.implicit.load().iter().fold(hint, |hint, job| hint.merge(job.hint(sample)))
    }

    fn is_stranger(&self, sample: u64) -> bool {
        let jobs = self.claims.jobs();
        let is_in_use = jobs.iter().any(|job| !job.tally.is_asleep() && job.tally.has_read())
            || !self.implicit.load().is_empty();
        let has_it = |job: &Arc<Job>| job.dataset.find(sample).is_some();
        is_in_use && !jobs.iter().any(has_it) && self.hint(sample).score.is_nan()
    }
}

impl JobTable {
    /// It is made before the tiers, which ask it for hints.
    pub fn new(limits: Limits, clock: Clock) -> Arc<Self> {
        Arc::new(Self {
            named: ArcSwap::default(),
            by_name: ArcSwap::default(),
            implicit: ArcSwap::default(),
            pending: Mutex::default(),
            indexing: Arc::default(),
            claims: Claims::default(),
            listed: Listed::default(),
            ownerships: (0..STRIPES).map(|_| Arc::default()).collect(),
            orphans: Mutex::default(),
            departed: Mutex::default(),
            limits,
            clock,
        })
    }

    #[inline]
    pub(crate) fn all(&self) -> arc_swap::Guard<Arc<Vec<Arc<Job>>>> {
        self.named.load()
    }

    pub(crate) fn find(&self, name: &str) -> Option<Arc<Job>> {
        self.by_name.load().get(name).cloned()
    }

    fn publish(&self, jobs: Vec<Arc<Job>>) {
        self.by_name.store(Arc::new(jobs.iter().map(|job| (job.name.clone(), job.clone())).collect()));
        let before = self.named.swap(Arc::new(jobs));
        self.claims.choose(&self.named);
        let has_gone = |job: &&Arc<Job>| self.find(&job.name).is_none_or(|now| !now.is_copy_of(job));
        let awake = before.iter().filter(|job| !job.tally.is_asleep() && job.tally.has_read());
        self.departed.lock().extend(awake.filter(has_gone).map(|job| job.tally.account.clone()));
    }

    /// Call it after a job has woken, fallen asleep or begun to follow a plan.
    pub(crate) fn renew_claims(&self, tiers: &Tiers) {
        self.claims.choose(&self.named);
        self.claims.retime();
        tiers.record_all_hints();
    }

    #[inline]
    pub(crate) fn wake(&self, job: &Job, tiers: &Tiers) {
        if job.tally.wake() {
            self.renew_claims(tiers);
        }
    }

    /// For a write to a bucket. `is_affected` is asked of each prefix that a dataset was listed under.
    pub fn forget_listings(&self, bucket: &str, is_affected: impl Fn(&str) -> bool) {
        self.listed.forget(bucket, is_affected);
    }

    pub(crate) fn with_log(&self, log: &str) -> Option<Arc<Job>> {
        self.all().iter().find(|job| job.log == log).cloned()
    }

    pub(crate) async fn own(&self, log: &str) -> Ownership {
        Ownership {
            _guard: self.ownerships[key_hash(log.as_bytes()) as usize % STRIPES].clone().lock_owned().await,
        }
    }

    /// The caller's job, which must still have the samples that the caller knows.
    pub(crate) fn job(&self, caller: &Caller<'_>, name: &str, fingerprint: Option<&str>) -> Result<Arc<Job>> {
        if Arc::strong_count(&self.indexing) > 1
            && let Some(pending) = self.pending.lock().get(name).filter(|pending| pending.is_running())
        {
            caller.check_owner(&pending.owner, name)?;
            return Err(Error::new(503, "JobIndexing", format!("the job {name:?} is still being indexed")));
        }
        let job = self.find(name).ok_or_else(|| unknown_job(name))?;
        caller.check_owner(&job.owner, name)?;
        if caller.buckets.is_some() {
            // A stored job can outlive its owner's rights.
            caller.check_bucket(&job.dataset.bucket)?;
        }
        if fingerprint.is_some_and(|given| given != job.dataset.fingerprint) {
            let message = format!(
                "the job {name:?} now has other samples than that fingerprint names, so ids have shifted"
            );
            return Err(Error::new(409, "FingerprintMismatch", message));
        }
        Ok(job)
    }

    /// Puts a job, or none, in place of the one that has this log.
    pub(crate) fn replace(&self, log: &str, job: Option<Arc<Job>>) {
        let _changing = self.pending.lock();
        self.publish(self.all().iter().filter(|job| job.log != log).cloned().chain(job).collect());
    }

    /// The job that a definition repeats. `None` if it may make a new one.
    pub(crate) fn find_defined(
        &self,
        caller: &Caller<'_>,
        name: &str,
        identity: &Identity,
        replace: bool,
    ) -> Result<Option<Existing>> {
        self.find_among(&self.pending.lock(), caller, name, identity, replace)
    }

    fn find_among(
        &self,
        pending: &PendingJobs,
        caller: &Caller<'_>,
        name: &str,
        identity: &Identity,
        replace: bool,
    ) -> Result<Option<Existing>> {
        let pending = pending.get(name).filter(|it| it.is_running() || it.identity == *identity).cloned();
        let (owner, held, existing) = match (pending, self.find(name)) {
            (Some(pending), _) => {
                (pending.owner.clone(), pending.identity.clone(), Existing::Pending(pending))
            }
            (None, Some(job)) => (job.owner.clone(), job.identity.clone(), Existing::Ready(job)),
            (None, None) => return Ok(None),
        };
        caller.check_owner(&owner, name)?;
        if held == *identity {
            return Ok(Some(existing));
        }
        if replace || held.run != identity.run {
            return Ok(None);
        }
        let message =
            format!("the job {name:?} has another definition; use another name, or send \"replace\": true");
        Err(Error::new(409, "JobConflict", message))
    }

    /// Calls `start` with a new pending job, unless another request has begun the same meanwhile.
    pub(crate) fn begin_pending(
        &self,
        caller: &Caller<'_>,
        name: &str,
        identity: Identity,
        replace: bool,
        start: impl FnOnce(Arc<Pending>, Arc<()>),
    ) -> Result<Existing> {
        let mut table = self.pending.lock();
        if let Some(existing) = self.find_among(&table, caller, name, &identity, replace)? {
            return Ok(existing);
        }
        if table.len() >= MAX_INDEXING {
            table.retain(|_, pending| pending.is_running());
        }
        if table.len() >= MAX_INDEXING {
            return Err(Error::slow_down(format!("{MAX_INDEXING} jobs are being indexed already")));
        }
        let pending = Arc::new(Pending {
            owner: caller.id.to_owned(),
            identity,
            progress: Arc::default(),
            outcome: SetOnce::new(),
        });
        table.insert(name.to_owned(), pending.clone());
        start(pending.clone(), self.indexing.clone());
        Ok(Existing::Pending(pending))
    }

    /// A failure is kept until someone has heard of it here.
    pub(crate) async fn wait_for(&self, pending: &Arc<Pending>) -> Result<Arc<Job>> {
        let outcome = pending.outcome.wait().await.clone();
        self.pending.lock().retain(|_, other| !Arc::ptr_eq(other, pending));
        outcome
    }

    /// Says whether there was one.
    pub(crate) fn cancel_pending(&self, name: &str) -> bool {
        self.pending.lock().remove(name).is_some()
    }

    /// Whether no other job would have to give way to it.
    pub(crate) fn has_room_for(&self, job: &Arc<Job>, tiers: &Tiers) -> bool {
        let jobs = self.all();
        let others = jobs.iter().filter(|other| other.name != job.name);
        others.clone().count() < self.limits.jobs
            && self.memory(others.chain([job])) + tiers.policy_memory() <= self.limits.memory
    }

    /// What all else leaves of `--job-memory` for the job that has this log.
    pub(crate) fn room_beside(&self, log: &str, tiers: &Tiers) -> u64 {
        let taken = self.memory(self.all().iter().filter(|job| job.log != log)) + tiers.policy_memory();
        self.limits.memory.saturating_sub(taken)
    }

    /// Puts a job that has been indexed in place of any old one. Others may give way if it needs their room.
    pub(crate) fn admit(&self, job: &Arc<Job>, pending: &Arc<Pending>, tiers: &Tiers) -> Result<()> {
        let mut table = self.pending.lock();
        if !table.get(&job.name).is_some_and(|current| Arc::ptr_eq(current, pending)) {
            return Err(Error::new(
                409,
                "JobConflict",
                format!("the job {:?} was replaced while it was indexed", job.name),
            ));
        }
        let before = self.named.load_full();
        let mut jobs: Vec<_> = before.iter().filter(|other| other.name != job.name).cloned().collect();
        let most = self.limits.jobs;
        let mut gone = Vec::new();
        loop {
            let needed = self.memory(jobs.iter().chain([job])) + tiers.policy_memory();
            let leaving = if jobs.len() >= most {
                let full = || {
                    Error::too_large(format!(
                        "there are {most} jobs already; delete some, or raise --max-jobs"
                    ))
                };
                giving_way(&jobs, job, &self.clock, |_| 1).ok_or_else(full)?
            } else if needed > self.limits.memory {
                giving_way(&jobs, job, &self.clock, |job| job.memory() + job.dataset.memory())
                    .ok_or_else(|| self.limits.over_budget(needed))?
            } else if let Some(closed) = spare_closed(&jobs) {
                closed
            } else {
                break;
            };
            gone.push(jobs.swap_remove(leaving));
        }
        jobs.push(job.clone());
        for old in gone {
            tracing::info!(job = old.name, "forgetting a job to make room");
            self.orphans.lock().push((old.log.clone(), old.stamp()));
        }
        let some_went = jobs.len() <= before.len();
        self.publish(jobs);
        table.remove(&job.name);
        if some_went {
            tiers.record_all_hints();
        }
        Ok(())
    }

    /// What these jobs and the implicit ones take of `--job-memory`.
    fn memory<'a>(&self, jobs: impl Iterator<Item = &'a Arc<Job>>) -> u64 {
        let mut counted = HashSet::new();
        let of_job = |job: &Arc<Job>| {
            job.memory() + if counted.insert(Arc::as_ptr(&job.dataset)) { job.dataset.memory() } else { 0 }
        };
        jobs.map(of_job).sum::<u64>() + self.implicit.load().iter().map(|job| job.memory()).sum::<u64>()
    }

    /// Says whether any job had been idle for long.
    pub(crate) fn put_idle_to_sleep(&self) -> bool {
        let mut changed = false;
        for job in self.all().iter().filter(|job| self.clock.has_passed(IDLE, job.tally.used_at())) {
            changed |= job.tally.fall_asleep();
        }
        changed
    }

    /// A new bucket may push the oldest out, and `on_loss` is then called.
    pub(crate) fn implicit_job(&self, bucket: &str, on_loss: impl FnOnce()) -> Arc<Implicit> {
        let _changing = self.pending.lock();
        let mut jobs = self.implicit.load().to_vec();
        if let Some(job) = jobs.iter().find(|job| job.bucket == bucket) {
            return job.clone();
        }
        let job = Arc::new(Implicit::new(bucket, self.limits.memory));
        jobs.insert(0, job.clone());
        let pushed_out = jobs.split_off(jobs.len().min(MAX_IMPLICIT_JOBS));
        self.implicit.store(Arc::new(jobs));
        if !pushed_out.is_empty() {
            on_loss();
        }
        job
    }
}
