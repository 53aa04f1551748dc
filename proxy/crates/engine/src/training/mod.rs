//! Training jobs: defining them, planning their epochs, taking their losses, and reading their samples.

mod api;
mod batch;
mod dataset;
mod define;
mod frames;
mod gather;
mod holdings;
mod items;
mod job;
mod locate;
mod plan;
mod progress;
mod replica;
mod report;
mod routes;
mod sampler;
mod saving;
mod shards;
mod status;
mod stored;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use api::{BatchRequest, Caller, ReleaseRequest};
use api::{JobReply, JobRequest, PlanReply, PlanRequest, ReportReply, ReportRequest};
use arc_swap::ArcSwap;
use awning_cluster::Commit;
use awning_core::policy::{Hint, Hints};
use awning_core::{Error, Result};
pub use batch::ItemLog;
use dataset::KeyList;
use job::Job;
use parking_lot::Mutex;
pub use routes::{Document, Route};
pub(crate) use status::JobStatus;

use crate::{Engine, nanos, to_the_end};

/// A job that has not read for this long stops holding the cache with its planned uses.
const PLAN_IDLE: Duration = Duration::from_secs(600);
const TURNS: usize = 256;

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

pub(crate) struct Jobs {
    /// Replaced as a whole, so that hits and keepers read them without a lock.
    named: ArcSwap<Vec<Arc<Job>>>,
    implicit: ArcSwap<Vec<Arc<report::Implicit>>>,
    /// Jobs that are being indexed. Its lock is also held for each change to the two lists.
    pending: Mutex<HashMap<String, Arc<define::Pending>>>,
    limits: Limits,
    /// One of these is held while a job's log is read or written.
    turns: [tokio::sync::Mutex<()>; TURNS],
    /// The logs of jobs that were forgotten, which are still to be removed.
    orphans: Mutex<Vec<String>>,
}

impl Jobs {
    pub(crate) fn new(limits: Limits) -> Self {
        report::count_losses(0, 0);
        let (named, implicit, pending, orphans) = Default::default();
        Self { named, implicit, pending, limits, turns: std::array::from_fn(|_| Default::default()), orphans }
    }

    fn find(&self, name: &str) -> Option<Arc<Job>> {
        self.named.load().iter().find(|job| job.name == name).cloned()
    }

    fn with_log(&self, log: &str) -> Option<Arc<Job>> {
        self.named.load().iter().find(|job| job.log == log).cloned()
    }

    async fn turn(&self, log: &str) -> tokio::sync::MutexGuard<'_, ()> {
        self.turns[awning_core::key_hash(log.as_bytes()) as usize % TURNS].lock().await
    }

    /// Puts a job in place of the one that has this log. Says whether there was one.
    fn replace(&self, log: &str, job: Option<Arc<Job>>) -> bool {
        let (_turn, before) = (self.pending.lock(), self.named.load_full());
        self.named.store(Arc::new(before.iter().filter(|job| job.log != log).cloned().chain(job).collect()));
        before.iter().any(|job| job.log == log)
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
        // A stored job can outlive its owner's rights.
        caller.buckets.map_or(Ok(()), |_| caller.check_bucket(&job.dataset.bucket))?;
        if fingerprint.is_some_and(|given| given != job.dataset.fingerprint) {
            let message = format!(
                "the job {name:?} now has other samples than that fingerprint names, so ids have shifted"
            );
            return Err(Error::new(409, "FingerprintMismatch", message));
        }
        job.used.store(self.clock.now(), Relaxed);
        Ok(job)
    }

    async fn scope(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        job: Option<String>,
        bucket: Option<String>,
        fingerprint: Option<String>,
    ) -> Result<Scope> {
        match (job, bucket) {
            (Some(name), bucket) => {
                let job = self.job_or_replica(caller, &name, fingerprint.as_deref()).await?;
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

    pub async fn delete_job(self: &Arc<Self>, name: String) -> Result<()> {
        let this = self.clone();
        to_the_end(async move {
            let log = stored::log_name(&name);
            this.sync_job(&log).await?;
            let turn = this.jobs.turn(&log).await;
            if this.jobs.pending.lock().remove(&name).is_none() && this.jobs.find(&name).is_none() {
                return Err(unknown_job(&name));
            }
            this.store.write(&log, Commit::Remove, false, Vec::new()).await?;
            this.jobs.replace(&log, None);
            drop(turn);
            this.record_all_hints();
            this.tell_peers_to_sync(&log).await;
            Ok(())
        })
        .await
    }

    pub(crate) fn expire_jobs(&self) {
        let is_idle =
            |job: &Job, limit| job.used.load(Relaxed).saturating_add(nanos(limit)) < self.clock.now();
        let mut changed = false;
        for job in self.jobs.named.load_full().iter() {
            if is_idle(job, self.jobs.limits.expiry) {
                tracing::info!(job = job.name, "forgetting a job that has been idle for --job-expiry");
                changed |= self.jobs.replace(&job.log, None);
                self.jobs.orphans.lock().push(job.log.clone());
            } else if is_idle(job, PLAN_IDLE) {
                changed |= !job.asleep.swap(true, Relaxed);
            }
        }
        if changed {
            self.record_all_hints();
        }
    }
}
