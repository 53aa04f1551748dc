//! A named job, and the policy that samples for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use awning_core::policy::{Fault, Hint, Sampler};
use awning_core::{Error, Result};
use awning_sampling::{Deal, SamplerSource, Schedule};
use awning_wasm::{Given, JobShape, Policy};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use serde_json::{Value, json};

use super::dataset::Dataset;
use super::define::Identity;
use super::saving::Saved;
use super::stored::log_name;
use super::unknown_job;
use crate::policy::{FaultSender, refused};
use crate::{Engine, Time, blocking};

#[derive(Clone)]
pub(super) enum Sampling {
    Follow,
    Uniform,
    Pinned(Policy),
}

pub(super) struct Job {
    pub(super) name: String,
    pub(super) log: String,
    pub(super) owner: String,
    pub(super) identity: Identity,
    pub(super) dataset: Arc<Dataset>,
    pub(super) shape: JobShape,
    pub(super) sampling: Sampling,
    pub(super) params: Mutex<Given>,
    pub(super) facts: awning_sampling::Job,
    pub(super) schedule: Mutex<Option<Schedule>>,
    pub(super) followed: Mutex<Option<Followed>>,
    pub(super) following: Mutex<()>,
    pub(super) saved: Mutex<Saved>,
    /// What one sample costs the cache.
    pub(super) sample_cost: AtomicU64,
    /// When a trainer last called or read.
    pub(super) used: AtomicU64,
    /// Idle for so long that its planned uses don't count.
    pub(super) asleep: AtomicBool,
    /// Whether it has used `/locate`, and so needs nothing fetched from disk.
    pub(super) reads_directly: AtomicBool,
}

/// The plan that trainers asked for last. It is stored, so its fields' order is a format.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Followed {
    pub(super) epoch: u32,
    pub(super) start: u32,
    pub(super) world: u32,
}

/// What a job is, apart from its samples and what it has learned.
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) owner: String,
    pub(super) identity: Identity,
    pub(super) epochs: Option<u32>,
    pub(super) seed: u64,
    pub(super) sampling: Sampling,
}

impl Job {
    /// Blocks, for a large job.
    pub(super) fn new(definition: Definition, dataset: Arc<Dataset>, now: Time) -> Self {
        let Definition { name, owner, identity, epochs, seed, sampling } = definition;
        let (params, schedule, followed, following, saved) = Default::default();
        Self {
            log: log_name(&name),
            shape: JobShape { samples: dataset.len() as u32, epochs, seed },
            facts: awning_sampling::Job::new(dataset.len(), seed),
            sample_cost: dataset.sample_cost.into(),
            used: now.into(),
            asleep: false.into(),
            reads_directly: false.into(),
            name,
            owner,
            identity,
            sampling,
            dataset,
            params,
            schedule,
            followed,
            following,
            saved,
        }
    }

    /// A request for the whole of the plan counts as a look at it.
    pub(super) fn follows(&self, epoch: u32, deal: Deal) -> bool {
        self.followed.lock().is_some_and(|it| {
            it.epoch == epoch && [Deal { start: it.start, world: it.world }, Deal::WHOLE].contains(&deal)
        })
    }

    pub(super) fn hint(&self, sample: u64) -> Hint {
        let Some(id) = self.dataset.index.find(sample) else { return Hint::NONE };
        let planned =
            self.schedule.lock().as_ref().and_then(|it| it.uses(id)).filter(|_| !self.asleep.load(Relaxed));
        let (uses, next_use) = planned.unwrap_or((0, u64::MAX));
        Hint { score: self.facts.score(id), uses, next_use }
    }

    /// Its share of `--job-memory` beside the dataset, once it has three plans and a sampler.
    pub(super) fn memory(samples: usize, sampling: &Sampling) -> u64 {
        if matches!(sampling, Sampling::Uniform) {
            samples as u64 * 36
        } else {
            samples as u64 * 96 + (384 << 10)
        }
    }
}

#[derive(Serialize)]
pub(crate) struct JobStatus {
    pub(crate) job: String,
    bucket: String,
    samples: usize,
    fingerprint: String,
    /// `policy`, `uniform` or the name of a pinned policy.
    sampling: String,
    /// Who samples for it now.
    policy: String,
    params: Given,
    ignored_params: Vec<String>,
    pub(crate) epoch: Option<u32>,
    pub(crate) coverage: f64,
    scored: usize,
    /// The address of the node that leads it.
    leader: Option<String>,
}

/// The sampler that a job should have just now.
pub(super) struct Source {
    policy: Option<Policy>,
    ignored: Vec<String>,
    /// The policy before the job's own parameters, if it is the one in force.
    active: Option<u64>,
    shape: JobShape,
    faults: FaultSender,
}

impl SamplerSource for Source {
    fn identity(&self) -> u64 {
        self.policy.as_ref().map_or(0, Policy::identity)
    }

    fn name(&self) -> String {
        self.policy.as_ref().map_or("uniform", Policy::name).to_owned()
    }

    fn open(&self) -> Result<Option<Box<dyn Sampler>>, Fault> {
        self.policy.as_ref().map_or(Ok(None), |policy| policy.sampler(self.shape))
    }

    fn failed(&self, fault: Fault) {
        tracing::error!(policy = self.name(), %fault, "a job's sampler failed; it shuffles uniformly until it gets another");
        let _ = self.faults.send((self.active.unwrap_or(0), fault));
    }
}

impl Engine {
    fn base_policy(&self, sampling: &Sampling) -> Option<Policy> {
        match sampling {
            Sampling::Follow => self.active_policy(),
            Sampling::Uniform => None,
            Sampling::Pinned(policy) => Some(policy.clone()),
        }
    }

    pub(super) fn source(&self, sampling: &Sampling, params: &Given, shape: JobShape) -> Source {
        let base = self.base_policy(sampling);
        let active = base.as_ref().filter(|_| matches!(sampling, Sampling::Follow)).map(Policy::identity);
        let (policy, ignored) = base.map(|base| base.with_those_that_apply(params)).unzip();
        let ignored = ignored.unwrap_or_else(|| params.keys().cloned().collect());
        Source { policy, ignored, active, shape, faults: self.policies.faults.clone() }
    }

    pub(super) fn source_of(&self, job: &Job) -> Source {
        self.source(&job.sampling, &job.params.lock(), job.shape)
    }

    pub(super) async fn choose_sampling(&self, name: &str, params: &Given) -> Result<Sampling> {
        let sampling = match (name, self.active_policy().filter(|active| active.name() == name)) {
            ("policy", _) => Sampling::Follow,
            ("uniform", _) => Sampling::Uniform,
            (_, Some(active)) => Sampling::Pinned(active),
            (name, None) => {
                let name = name.to_owned();
                let unknown = |error| {
                    Error::invalid(format!(
                        "sampling is \"policy\", \"uniform\" or a policy's name, but {error}"
                    ))
                };
                Sampling::Pinned(Policy::new(
                    blocking(move || awning_wasm::builtin(&name).map_err(unknown)).await?,
                ))
            }
        };
        self.check_params(&sampling, params).map_err(|error| Error::invalid(error.message()))?;
        Ok(sampling)
    }

    fn check_params(&self, sampling: &Sampling, params: &Given) -> Result<()> {
        match self.base_policy(sampling) {
            Some(policy) => policy.with(params).map(drop).map_err(refused),
            None if params.is_empty() => Ok(()),
            None => Err(Error::invalid("uniform sampling takes no parameters")),
        }
    }

    /// Changes some of a job's parameters, from its next report or plan on.
    pub(super) async fn set_job_params(self: &Arc<Self>, name: &str, params: Given) -> Result<JobStatus> {
        let job = self.jobs.find(name).ok_or_else(|| unknown_job(name))?;
        self.check_params(&job.sampling, &params)?;
        let before = job.params.lock().clone();
        job.params.lock().extend(params);
        self.save_job(&job).await.inspect_err(|_| *job.params.lock() = before)?;
        Ok(self.job_status(&job))
    }

    /// The job's status, how its scores are spread, and its hardest samples. Blocks.
    pub fn job_details(&self, name: &str) -> Result<Value> {
        let job = self.jobs.find(name).ok_or_else(|| unknown_job(name))?;
        let describe = |(id, loss)| json!({ "id": id, "key": job.dataset.keys.get(id), "loss": loss, "score": job.facts.score(id) });
        let mut details = json!(self.job_status(&job));
        details["histogram"] = json!(job.facts.histogram::<20>());
        details["hardest"] = job.facts.hardest(20).into_iter().map(describe).collect();
        Ok(details)
    }

    pub(super) fn job_status(&self, job: &Job) -> JobStatus {
        let source = self.source_of(job);
        JobStatus {
            job: job.name.clone(),
            bucket: job.dataset.bucket.clone(),
            samples: job.dataset.len(),
            fingerprint: job.dataset.fingerprint.clone(),
            sampling: if matches!(job.sampling, Sampling::Follow) {
                "policy".to_owned()
            } else {
                source.name()
            },
            policy: if job.facts.has_failed(&source) { "uniform".to_owned() } else { source.name() },
            params: source.policy.as_ref().map(Policy::params).unwrap_or_default(),
            ignored_params: source.ignored,
            epoch: job.followed.lock().map(|followed| followed.epoch),
            leader: self
                .cluster()
                .and_then(|it| it.known_leader(&job.log))
                .map(|node| node.member.address.clone()),
            coverage: job.facts.coverage(),
            scored: job.facts.scored(),
        }
    }
}
