//! Which policy samples for a job, and with which parameters.

use std::sync::Arc;

use awning_core::policy::{Fault, Given, JobShape, Policy, Sampler};
use awning_core::{Error, Result, blocking};
use awning_sampling::SamplerSource;

use crate::Policies;
use crate::job::{Job, Sampling};

pub(crate) struct Samplers(pub(crate) Arc<dyn Policies>);

/// The sampler that a job should have just now.
pub(crate) struct Choice {
    pub(crate) policy: Option<Arc<dyn Policy>>,
    /// The job's parameters that the policy lacks.
    pub(crate) ignored: Vec<String>,
    /// The identity of the policy in force if that is the one, before the job's own parameters.
    active: Option<u64>,
    shape: JobShape,
    policies: Arc<dyn Policies>,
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
        tracing::error!(policy = self.name(), %fault, "a job's sampler failed; it shuffles uniformly until it gets another");
        self.policies.report_fault(self.active.unwrap_or(0), fault);
    }
}

impl Samplers {
    fn base(&self, sampling: &Sampling) -> Option<Arc<dyn Policy>> {
        match sampling {
            Sampling::Follow => self.0.active(),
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
        Choice { policy, ignored, active, shape, policies: self.0.clone() }
    }

    pub(crate) fn of_job(&self, job: &Job) -> Choice {
        self.choice(&job.sampling, &job.settings().params, job.facts.shape)
    }

    /// What a request's `sampling` names.
    pub(crate) async fn choose(&self, name: &str, params: &Given) -> Result<Sampling> {
        let sampling = match (name, self.0.active().filter(|active| active.name() == name)) {
            ("policy", _) => Sampling::Follow,
            ("uniform", _) => Sampling::Uniform,
            (_, Some(active)) => Sampling::Pinned(active),
            (name, None) => {
                let (policies, name) = (self.0.clone(), name.to_owned());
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
