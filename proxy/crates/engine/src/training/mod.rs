//! Training jobs: defining them, planning their epochs, taking their losses, and reading their samples.

mod api;
mod batch;
mod dataset;
mod define;
mod job;
mod plan;
mod progress;
mod report;
mod shards;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use api::{
    BatchRequest, Caller, JobReply, JobRequest, PlanReply, PlanRequest, ReportReply, ReportRequest,
};
use arc_swap::ArcSwap;
use awning_core::policy::{Hint, Hints};
use awning_core::{Error, Result};
pub use batch::ItemLog;
pub use dataset::KeyList;
use job::Job;
pub use job::JobStatus;
use parking_lot::Mutex;

use crate::{Engine, nanos};

/// A job that has not read for this long stops holding the cache with its planned uses.
const PLAN_IDLE: Duration = Duration::from_secs(600);
const JOB_IDLE: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Jobs {
    /// Replaced as a whole, so that hits and keepers read them without a lock.
    named: ArcSwap<Vec<Arc<Job>>>,
    implicit: ArcSwap<Vec<Arc<report::Implicit>>>,
    /// Jobs that are being indexed. Its lock is also held for each change to the two lists.
    pending: Mutex<HashMap<String, Arc<define::Pending>>>,
    budget: u64,
}

impl Jobs {
    pub(crate) fn new(budget: u64) -> Self {
        report::count_losses(0, 0);
        let (named, implicit, pending) = Default::default();
        Self { named, implicit, pending, budget }
    }

    fn find(&self, name: &str) -> Option<Arc<Job>> {
        self.named.load().iter().find(|job| job.name == name).cloned()
    }

    /// Says whether any job went.
    fn retain(&self, keep: impl Fn(&Job) -> bool) -> bool {
        let (_turn, before) = (self.pending.lock(), self.named.load_full());
        self.named.store(Arc::new(before.iter().filter(|job| keep(job)).cloned().collect()));
        self.named.load().len() < before.len()
    }
}

impl Hints for Jobs {
    fn hint(&self, sample: u64) -> Hint {
        let hint = self.named.load().iter().fold(Hint::NONE, |hint, job| hint.merge(job.hint(sample)));
        self.implicit.load().iter().fold(hint, |hint, job| hint.merge(job.hint(sample)))
    }
}

impl Caller<'_> {
    fn check_bucket(&self, bucket: &str) -> Result<()> {
        awning_core::check_bucket_name(bucket)?;
        if self.buckets.is_some_and(|buckets| !buckets.iter().any(|allowed| allowed == bucket)) {
            return Err(Error::denied(format!("this key may not read the bucket {bucket:?}")));
        }
        Ok(())
    }

    fn check_owner(&self, owner: &str, job: &str) -> Result<()> {
        if owner == self.id {
            Ok(())
        } else {
            Err(Error::denied(format!("the job {job:?} belongs to another access key")))
        }
    }
}

/// What a request's ids or keys belong to.
enum Scope {
    Job(Arc<Job>),
    Bucket(String),
}

fn unknown_job(name: &str) -> Error {
    Error::new(404, "UnknownJob", format!("no job is named {name:?}; define it with POST /job"))
}

impl Engine {
    /// The caller's job, which must still have the samples that the caller knows.
    fn job(&self, caller: &Caller<'_>, name: &str, fingerprint: Option<&str>) -> Result<Arc<Job>> {
        if let Some(pending) = self.jobs.pending.lock().get(name).filter(|pending| pending.is_running()) {
            caller.check_owner(&pending.owner, name)?;
            return Err(Error::new(503, "JobIndexing", format!("the job {name:?} is still being indexed")));
        }
        let job = self.jobs.find(name).ok_or_else(|| unknown_job(name))?;
        caller.check_owner(&job.owner, name)?;
        if fingerprint.is_some_and(|given| given != job.dataset.fingerprint) {
            let message = format!(
                "the job {name:?} now has other samples than that fingerprint names, so ids have shifted"
            );
            return Err(Error::new(409, "FingerprintMismatch", message));
        }
        job.used.store(self.clock.now(), Relaxed);
        Ok(job)
    }

    fn scope(
        &self,
        caller: &Caller<'_>,
        job: Option<String>,
        bucket: Option<String>,
        fingerprint: Option<String>,
    ) -> Result<Scope> {
        match (job, bucket) {
            (Some(name), bucket) => {
                let job = self.job(caller, &name, fingerprint.as_deref())?;
                match bucket.filter(|bucket| *bucket != job.dataset.bucket) {
                    Some(bucket) => {
                        Err(Error::invalid(format!("the job {name:?} is not in the bucket {bucket:?}")))
                    }
                    None => Ok(Scope::Job(job)),
                }
            }
            (None, Some(_)) if fingerprint.is_some() => Err(Error::invalid("a fingerprint needs a job")),
            (None, Some(bucket)) => caller.check_bucket(&bucket).map(|()| Scope::Bucket(bucket)),
            (None, None) => Err(Error::invalid("give a job or a bucket")),
        }
    }

    pub fn delete_job(&self, name: &str) -> Result<()> {
        let was_pending = self.jobs.pending.lock().remove(name).is_some();
        if !self.jobs.retain(|job| job.name != name) && !was_pending {
            return Err(unknown_job(name));
        }
        self.record_all_hints();
        Ok(())
    }

    /// Most recently used first.
    pub(crate) fn job_statuses(&self) -> Vec<JobStatus> {
        let mut jobs = self.jobs.named.load().to_vec();
        jobs.sort_by_cached_key(|job| std::cmp::Reverse(job.used.load(Relaxed)));
        jobs.iter().map(|job| self.job_status(job)).collect()
    }

    pub(crate) async fn expire_jobs(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PLAN_IDLE / 10).await;
            let is_idle =
                |job: &Job, limit| job.used.load(Relaxed).saturating_add(nanos(limit)) < self.clock.now();
            let mut changed = self.jobs.retain(|job| !is_idle(job, JOB_IDLE));
            for job in self.jobs.named.load().iter().filter(|job| is_idle(job, PLAN_IDLE)) {
                changed |= !job.asleep.swap(true, Relaxed);
            }
            if changed {
                self.record_all_hints();
            }
        }
    }
}
