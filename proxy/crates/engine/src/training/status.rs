//! What operators see of a job.

use std::sync::atomic::Ordering::Relaxed;

use awning_core::Result;
use awning_sampling::SamplerSource;
use awning_wasm::{Given, Policy};
use serde::Serialize;
use serde_json::{Value, json};

use super::job::{Job, Sampling};
use super::unknown_job;
use crate::Engine;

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

impl Engine {
    /// Most recently used first.
    pub(crate) fn job_statuses(&self) -> Vec<JobStatus> {
        let mut jobs = self.jobs.named.load().to_vec();
        jobs.sort_by_cached_key(|job| std::cmp::Reverse(job.used.load(Relaxed)));
        jobs.iter().map(|job| self.job_status(job)).collect()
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
