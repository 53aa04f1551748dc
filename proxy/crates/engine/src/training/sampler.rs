//! Which policy samples for a job, and with which parameters.

use std::sync::Arc;

use awning_core::policy::{Fault, Sampler};
use awning_core::{Error, Result};
use awning_sampling::SamplerSource;
use awning_wasm::{Given, JobShape, Policy};

use super::job::{Job, Sampling};
use super::{JobStatus, unknown_job};
use crate::policy::{FaultSender, refused};
use crate::{Engine, blocking};

/// The sampler that a job should have just now.
pub(super) struct Source {
    pub(super) policy: Option<Policy>,
    pub(super) ignored: Vec<String>,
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
}
