//! `/job`. Indexing runs in a task that every rank's request shares, and a job that it would replace
//! stays until it has succeeded.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_core::{Error, Result};

use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::job::{Definition, Job, Sampling};
use super::{Caller, JobReply, JobRequest, KeyList};
use crate::{Engine, blocking, nanos};

const MAX_INDEXING: usize = 64;
const MAX_NAME: usize = 200;
/// When memory is short, a job idle for this long gives way to a new one.
const GIVE_WAY: Duration = Duration::from_secs(600);

#[derive(Clone, PartialEq)]
pub(super) struct Identity {
    /// A hash of the request's fields that matter.
    pub(super) definition: u128,
    pub(super) run: serde_json::Value,
}

pub(super) struct Pending {
    pub(super) owner: String,
    /// Whether the owner is limited to some buckets.
    pub(super) is_confined: bool,
    identity: Identity,
    pub(super) indexed: AtomicU64,
    outcome: SetOnce<Result<Arc<Job>>>,
}

impl Pending {
    pub(super) fn is_running(&self) -> bool {
        !self.outcome.initialized()
    }
}

enum Found {
    Ready(Arc<Job>),
    Pending(Arc<Pending>),
}

impl Engine {
    pub(super) async fn define_job(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: JobRequest,
        machine: Option<&str>,
    ) -> Result<JobReply> {
        validate(caller, &request)?;
        let (name, wait, return_keys) =
            (request.job.clone(), request.wait != Some(false), request.return_keys);
        let (request, identity) = blocking(move || {
            let definition =
                twox_hash::XxHash3_128::oneshot(&serde_json::to_vec(&request).map_err(Error::internal)?);
            let identity = Identity { definition, run: request.run.clone() };
            Ok((request, identity))
        })
        .await?;

        let existing = self.find_defined(&self.jobs.pending.lock(), caller, &request, &identity)?;
        let found = match existing {
            Some(found) => found,
            None => self.begin_job(caller, request, identity).await?,
        };
        let job = match found {
            Found::Ready(job) => job,
            Found::Pending(pending) if !wait && pending.is_running() => {
                return Ok(JobReply::Indexing {
                    job: name,
                    state: "indexing",
                    indexed: pending.indexed.load(Relaxed),
                });
            }
            Found::Pending(pending) => {
                let outcome = pending.outcome.wait().await.clone();
                // A failure is kept until someone has heard of it.
                self.jobs.pending.lock().retain(|_, other| !Arc::ptr_eq(other, &pending));
                outcome?
            }
        };
        job.used.store(self.clock.now(), Relaxed);
        let keys = return_keys.then(|| KeyList { dataset: job.dataset.clone(), ids: None });
        Ok(JobReply::Ready {
            job: name,
            samples: job.dataset.len(),
            fingerprint: job.dataset.fingerprint.clone(),
            keys,
            machine: machine.map(str::to_owned),
        })
    }

    /// The job that the request repeats. `None` if it may make a new one.
    fn find_defined(
        &self,
        pending: &std::collections::HashMap<String, Arc<Pending>>,
        caller: &Caller<'_>,
        request: &JobRequest,
        identity: &Identity,
    ) -> Result<Option<Found>> {
        let pending =
            pending.get(&request.job).filter(|it| it.is_running() || it.identity == *identity).cloned();
        let (owner, held, found) = match (pending, self.jobs.find(&request.job)) {
            (Some(pending), _) => (pending.owner.clone(), pending.identity.clone(), Found::Pending(pending)),
            (None, Some(job)) => (job.owner.clone(), job.identity.clone(), Found::Ready(job)),
            (None, None) => return Ok(None),
        };
        caller.check_owner(&owner, &request.job)?;
        if held == *identity {
            return Ok(Some(found));
        }
        if request.replace || held.run != identity.run {
            return Ok(None);
        }
        let message = format!(
            "the job {:?} has another definition; use another name, or send \"replace\": true",
            request.job
        );
        Err(Error::new(409, "JobConflict", message))
    }

    async fn begin_job(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: JobRequest,
        identity: Identity,
    ) -> Result<Found> {
        self.store.check()?;
        let sampling = self.choose_sampling(&request.sampling, &request.params).await?;
        let shared = match &request.samples_of {
            Some(other) => Some(self.job_or_replica(caller, other, None).await?),
            None => None,
        };
        let mut table = self.jobs.pending.lock();
        if let Some(found) = self.find_defined(&table, caller, &request, &identity)? {
            return Ok(found);
        }
        if table.len() >= MAX_INDEXING {
            table.retain(|_, pending| pending.is_running());
        }
        if table.len() >= MAX_INDEXING {
            return Err(Error::slow_down(format!("{MAX_INDEXING} jobs are being indexed already")));
        }
        let (owner, is_confined, indexed) = (caller.id.to_owned(), caller.buckets.is_some(), 0.into());
        let pending = Arc::new(Pending { owner, is_confined, identity, indexed, outcome: SetOnce::new() });
        table.insert(request.job.clone(), pending.clone());
        let (this, task) = (self.clone(), pending.clone());
        tokio::spawn(async move {
            let define = async {
                let job = this.make_job(request, sampling, shared, &task).await?;
                this.store_and_admit(Arc::new(job), |job| this.admit_job(job, &task)).await
            };
            let _ = task.outcome.set(define.await);
        });
        Ok(Found::Pending(pending))
    }

    async fn make_job(
        self: &Arc<Self>,
        mut request: JobRequest,
        sampling: Sampling,
        shared: Option<Arc<Job>>,
        pending: &Arc<Pending>,
    ) -> Result<Job> {
        let dataset = match shared {
            Some(other) => other.dataset.clone(),
            None => Arc::new(self.index(&mut request, &sampling, pending.clone()).await?),
        };
        let JobRequest { job: name, epochs, seed, params, .. } = request;
        let (owner, identity, now) = (pending.owner.clone(), pending.identity.clone(), self.clock.now());
        let definition = Definition { name, owner, identity, epochs, seed, sampling };
        blocking(move || Ok(Job { params: Mutex::new(params), ..Job::new(definition, dataset, now) })).await
    }

    fn admit_job(&self, job: &Arc<Job>, pending: &Arc<Pending>) -> Result<()> {
        let (mut table, most) = (self.jobs.pending.lock(), self.jobs.limits.jobs);
        if !table.get(&job.name).is_some_and(|current| Arc::ptr_eq(current, pending)) {
            return Err(Error::new(
                409,
                "JobConflict",
                format!("the job {:?} was replaced while it was indexed", job.name),
            ));
        }
        let before = self.jobs.named.load_full();
        let mut jobs: Vec<_> =
            before.iter().filter(|other| other.name != job.name).chain([job]).cloned().collect();
        jobs.sort_by_cached_key(|job| std::cmp::Reverse(job.used.load(Relaxed)));
        let mut gone = Vec::new();
        while jobs.len() > most || self.job_memory(&jobs) > self.jobs.limits.memory {
            let is_idle = |other: &mut Arc<Job>| {
                !Arc::ptr_eq(other, job) && other.used.load(Relaxed) + nanos(GIVE_WAY) < self.clock.now()
            };
            match jobs.pop_if(is_idle) {
                Some(idle) => gone.push(idle),
                None if jobs.len() > most => {
                    return Err(Error::too_large(format!(
                        "there are {most} jobs already; delete some, or raise --max-jobs"
                    )));
                }
                None => return Err(self.jobs.over_budget(self.job_memory(&jobs))),
            }
        }
        for idle in gone {
            tracing::info!(job = idle.name, "forgetting an idle job to make room");
            self.jobs.orphans.lock().push(idle.log.clone());
        }
        let some_went = jobs.len() <= before.len();
        self.jobs.named.store(Arc::new(jobs));
        table.remove(&job.name);
        if some_went {
            self.record_all_hints();
        }
        Ok(())
    }

    /// What these jobs, the implicit ones and the eviction instances take of `--job-memory`.
    pub(super) fn job_memory(&self, jobs: &[Arc<Job>]) -> u64 {
        let mut counted = HashSet::new();
        let named = jobs.iter().map(|job| {
            let dataset = if counted.insert(Arc::as_ptr(&job.dataset)) { job.dataset.memory() } else { 0 };
            dataset + Job::memory(job.dataset.len(), &job.sampling)
        });
        named.sum::<u64>()
            + self.jobs.implicit.load().iter().map(|job| job.memory()).sum::<u64>()
            + self.memory.homes.iter().map(|home| home.partition.index.policy_memory()).sum::<u64>()
            + self.disk.drives.iter().map(|drive| drive.index.policy_memory()).sum::<u64>()
    }
}

impl super::Jobs {
    pub(super) fn over_budget(&self, needed: u64) -> Error {
        let budget = self.limits.memory;
        Error::too_large(format!(
            "jobs would need {needed} bytes or more, but --job-memory is {budget}; raise it, or delete a job"
        ))
    }
}

fn validate(caller: &Caller<'_>, request: &JobRequest) -> Result<()> {
    let JobRequest { job, bucket, prefix, keys, manifest, samples_of, .. } = request;
    if job.is_empty() || job.len() > MAX_NAME || job.contains(char::is_control) {
        return Err(Error::invalid(format!("job must be 1 to {MAX_NAME} bytes, without control characters")));
    }
    if request.epochs == Some(0) {
        return Err(Error::invalid("epochs must be at least 1"));
    }
    let has_prefix = prefix.as_ref().is_some_and(|prefix| !prefix.is_empty());
    if [has_prefix, keys.is_some(), manifest.is_some(), samples_of.is_some()]
        .iter()
        .filter(|&&given| given)
        .count()
        > 1
    {
        return Err(Error::invalid("give only one of prefix, keys, manifest and samples_of"));
    }
    if let Some(manifest) = manifest.as_ref().filter(|_| caller.buckets.is_some()) {
        awning_core::check_confined(manifest)?;
    }
    match (bucket, samples_of) {
        (_, Some(_)) if !request.suffixes.is_empty() => {
            Err(Error::invalid("suffixes cannot narrow samples_of"))
        }
        (Some(bucket), _) => caller.check_bucket(bucket),
        (None, Some(_)) => Ok(()),
        (None, None) => Err(Error::invalid("missing field `bucket`")),
    }
}
