//! Which policy samples for a job, and with which parameters.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::policy::{Fault, Given, JobShape, Policy, Sampler};
use awning_core::{Error, Result, blocking};
use awning_sampling::SamplerSource;

use crate::job::{Job, Sampling};
use crate::{JobTable, Policies};

#[derive(Clone)]
pub(crate) struct Samplers {
    pub(crate) policies: Arc<dyn Policies>,
    pub(crate) table: Arc<JobTable>,
}

/// The sampler that a job should have just now.
pub(crate) struct Choice {
    pub(crate) policy: Option<Arc<dyn Policy>>,
    /// The job's parameters that the policy lacks.
    pub(crate) ignored: Vec<String>,
    /// The identity of the policy in force if that is the one, before the job's own parameters.
    active: Option<u64>,
    shape: JobShape,
    /// `None` for the readers of a bucket who have no job.
    job: Option<String>,
    samplers: Samplers,
}

impl SamplerSource for Choice {
    fn identity(&self) -> u64 {
        self.policy.as_ref().map_or(0, |policy| policy.identity())
    }

    fn name(&self) -> String {
        self.policy.as_ref().map_or("uniform", |policy| policy.name()).to_owned()
    }

    fn open(&self) -> Result<Option<Box<dyn Sampler>>, Fault> {
        self.policy.as_ref().map_or(Ok(None), |policy| policy.sampler(self.shape))
    }

    fn failed(&self, fault: Fault) {
        let (policy, job) = (self.name(), self.job.as_deref());
        tracing::error!(policy, job, %fault, "a job's sampler failed; it shuffles uniformly until it gets another");
        let blamed = self.active.filter(|&active| self.samplers.fails_for_all(active, job));
        self.samplers.policies.report_fault(blamed.unwrap_or(0), fault);
    }
}

impl Samplers {
    /// Notes that the policy in force failed on a job, and says whether the fault is the policy's. It may be the
    /// job's own if that has parameters, or while another job gets on with the policy.
    fn fails_for_all(&self, active: u64, job: Option<&str>) -> bool {
        if let Some(job) = job.and_then(|name| self.table.find(name)) {
            if !job.settings().params.is_empty() {
                return false;
            }
            job.tally.failed_under.store(active, Relaxed);
        }
        let relies_on_it = |job: &&Arc<Job>| {
            matches!(job.sampling, Sampling::Follow)
                && !job.tally.is_asleep()
                && job.settings().params.is_empty()
        };
        self.table
            .claims
            .jobs()
            .iter()
            .filter(relies_on_it)
            .all(|job| job.tally.failed_under.load(Relaxed) == active)
    }

    fn base(&self, sampling: &Sampling) -> Option<Arc<dyn Policy>> {
        match sampling {
            Sampling::Follow => self.policies.active(),
            Sampling::Uniform => None,
            Sampling::Pinned(policy) => Some(policy.clone()),
        }
    }

    pub(crate) fn choice(&self, sampling: &Sampling, params: &Given, shape: JobShape) -> Choice {
        let base = self.base(sampling);
        let active =
            base.as_ref().filter(|_| matches!(sampling, Sampling::Follow)).map(|base| base.identity());
        let (policy, ignored) = base.map(|base| base.adapted(params)).unzip();
        let ignored = ignored.unwrap_or_else(|| params.keys().cloned().collect());
        Choice { policy, ignored, active, shape, job: None, samplers: self.clone() }
    }

    pub(crate) fn of_job(&self, job: &Job) -> Choice {
        Choice {
            job: Some(job.name.clone()),
            ..self.choice(&job.sampling, &job.settings().params, job.facts.shape)
        }
    }

    /// What a request's `sampling` names.
    pub(crate) async fn choose(&self, name: &str, params: &Given) -> Result<Sampling> {
        let sampling = match (name, self.policies.active().filter(|active| active.name() == name)) {
            ("policy", _) => Sampling::Follow,
            ("uniform", _) => Sampling::Uniform,
            (_, Some(active)) => Sampling::Pinned(active),
            (name, None) => {
                let (policies, name) = (self.policies.clone(), name.to_owned());
                let unknown = |error: Error| {
                    Error::invalid(format!(
                        "sampling is \"policy\", \"uniform\" or a policy's name, but {}",
                        error.message()
                    ))
                };
                Sampling::Pinned(blocking(move || policies.builtin(&name).map_err(unknown)).await?)
            }
        };
        self.check_params(&sampling, params).map_err(|error| Error::invalid(error.message()))?;
        Ok(sampling)
    }

    pub(crate) fn check_params(&self, sampling: &Sampling, params: &Given) -> Result<()> {
        match self.base(sampling) {
            Some(policy) => policy.check_params(params),
            None if params.is_empty() => Ok(()),
            None => Err(Error::invalid("uniform sampling takes no parameters")),
        }
    }
}
