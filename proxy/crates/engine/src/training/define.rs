//! `/job`. Indexing runs in a task that every rank's request shares, and a job that it would replace
//! stays until it has succeeded.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_core::{Error, Result};
use awning_wasm::JobShape;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::job::{Job, Sampling};
use super::{Caller, JobReply, JobRequest, KeyList};
use crate::{Engine, blocking, nanos};

const MAX_JOBS: usize = 1000;
const MAX_INDEXING: usize = 64;
const MAX_NAME: usize = 200;
/// When memory is short, a job idle for this long gives way to a new one.
const GIVE_WAY: Duration = Duration::from_secs(600);

#[derive(Clone, PartialEq)]
pub(super) struct Identity {
    definition: u128,
    run: serde_json::Value,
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
    pub async fn define_job(self: &Arc<Self>, caller: &Caller<'_>, request: JobRequest) -> Result<JobReply> {
        validate(caller, &request)?;
        let (name, wait, return_keys) =
            (request.job.clone(), request.wait != Some(false), request.return_keys);
        let (request, identity) = blocking(move || {
            let definition =
                xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(&request).map_err(Error::internal)?);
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
        let sampling = self.choose_sampling(&request.sampling, &request.params).await?;
        let shared = request.samples_of.as_ref().map(|other| self.job(caller, other, None)).transpose()?;
        let mut table = self.jobs.pending.lock();
        if let Some(found) = self.find_defined(&table, caller, &request, &identity)? {
            return Ok(found);
        }
        if table.len() >= MAX_INDEXING {
            table.retain(|_, pending| pending.is_running());
        }
        if table.len() >= MAX_INDEXING {
            return Err(Error::new(
                503,
                "SlowDown",
                format!("{MAX_INDEXING} jobs are being indexed already"),
            ));
        }
        let (owner, is_confined, indexed) = (caller.id.to_owned(), caller.buckets.is_some(), 0.into());
        let pending = Arc::new(Pending { owner, is_confined, identity, indexed, outcome: SetOnce::new() });
        table.insert(request.job.clone(), pending.clone());
        let (this, task) = (self.clone(), pending.clone());
        tokio::spawn(async move {
            let made = this.make_job(request, sampling, shared, &task).await;
            let _ = task.outcome.set(made.and_then(|job| this.admit_job(job, &task)));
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
        let (size, seed) = (dataset.len(), request.seed);
        Ok(Job {
            name: request.job,
            owner: pending.owner.clone(),
            identity: pending.identity.clone(),
            shape: JobShape { samples: size as u32, epochs: request.epochs, seed },
            sampling,
            params: Mutex::new(request.params),
            facts: blocking(move || Ok(awning_sampling::Job::new(size, seed))).await?,
            schedule: Mutex::default(),
            sample_cost: dataset.sample_cost.into(),
            used: self.clock.now().into(),
            asleep: false.into(),
            dataset,
        })
    }

    fn admit_job(&self, job: Job, pending: &Arc<Pending>) -> Result<Arc<Job>> {
        let (job, mut table) = (Arc::new(job), self.jobs.pending.lock());
        if !table.get(&job.name).is_some_and(|current| Arc::ptr_eq(current, pending)) {
            return Err(Error::new(
                409,
                "JobConflict",
                format!("the job {:?} was replaced while it was indexed", job.name),
            ));
        }
        let before = self.jobs.named.load_full();
        let mut jobs: Vec<_> =
            before.iter().filter(|other| other.name != job.name).chain([&job]).cloned().collect();
        jobs.sort_by_cached_key(|job| std::cmp::Reverse(job.used.load(Relaxed)));
        while jobs.len() > MAX_JOBS || self.job_memory(&jobs) > self.jobs.budget {
            let is_idle = |other: &mut Arc<Job>| {
                !Arc::ptr_eq(other, &job) && other.used.load(Relaxed) + nanos(GIVE_WAY) < self.clock.now()
            };
            match jobs.pop_if(is_idle) {
                Some(idle) => tracing::info!(job = idle.name, "forgetting an idle job to make room"),
                None if jobs.len() > MAX_JOBS => {
                    return Err(Error::too_large(format!("there are {MAX_JOBS} jobs already; delete some")));
                }
                None => return Err(self.jobs.over_budget(self.job_memory(&jobs))),
            }
        }
        let some_went = jobs.len() <= before.len();
        self.jobs.named.store(Arc::new(jobs));
        table.remove(&job.name);
        if some_went {
            self.record_all_hints();
        }
        Ok(job)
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
            + self.memory.homes.iter().map(|home| home.partition.policy_memory()).sum::<u64>()
    }
}

impl super::Jobs {
    pub(super) fn over_budget(&self, needed: u64) -> Error {
        let budget = self.budget;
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
