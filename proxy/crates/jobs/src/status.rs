//! What operators see of a job.

use awning_core::Clock;
use awning_core::policy::{Given, SampleId};
use awning_sampling::SamplerSource;
use serde::{Deserialize, Serialize};

use crate::Leadership;
use crate::job::{Job, Sampling};
use crate::portion::Summary;
use crate::sampler::Choice;
use crate::tally::Counts;

#[derive(Serialize)]
pub struct JobStatus {
    pub job: String,
    bucket: String,
    samples: usize,
    fingerprint: String,
    /// `policy`, `uniform` or the name of a pinned policy.
    sampling: String,
    /// Who samples for it now.
    policy: String,
    params: Given,
    ignored_params: Vec<String>,
    pub epoch: Option<u32>,
    pub coverage: f64,
    /// The share of that epoch's draws that repeat a sample.
    repeats: Option<f64>,
    scored: usize,
    /// The samples that this node knows, and what the job takes of its `--job-memory`.
    held: usize,
    memory: u64,
    /// The address of the node that leads it.
    leader: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
}

impl JobStatus {
    pub(crate) fn of(job: &Job, sampler: Choice, leadership: Option<&dyn Leadership>, clock: &Clock) -> Self {
        let epoch = job.followed().map(|followed| followed.epoch);
        let Summary { coverage, repeats, scored, .. } = job.summary();
        Self {
            job: job.name.clone(),
            bucket: job.dataset.bucket.clone(),
            samples: job.dataset.len(),
            fingerprint: job.dataset.fingerprint.clone(),
            sampling: if matches!(job.sampling, Sampling::Follow) {
                "policy".to_owned()
            } else {
                sampler.name()
            },
            policy: if job.facts.has_failed(&sampler) { "uniform".to_owned() } else { sampler.name() },
            params: sampler.policy.as_ref().map(|policy| policy.params()).unwrap_or_default(),
            ignored_params: sampler.ignored,
            epoch,
            coverage,
            repeats,
            scored,
            held: if job.portion.is_some() { job.dataset.held.count() } else { job.dataset.len() },
            memory: job.memory() + job.dataset.memory(),
            leader: leadership.and_then(|it| it.known_leader(&job.log)).map(|leader| leader.address),
            counts: job.tally.counts(clock),
        }
    }
}

/// How a job's scores are spread, and its hardest samples.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spread {
    histogram: [u32; 20],
    hardest: Vec<Hard>,
}

#[derive(Serialize, Deserialize)]
struct Hard {
    id: SampleId,
    key: String,
    loss: f32,
    score: f32,
}

impl Spread {
    /// The job is whole. Blocks.
    pub(crate) fn of(job: &Job) -> Self {
        let scores = &job.facts.scores;
        let describe = |(id, loss)| Hard { id, key: job.dataset.key(id), loss, score: scores.get(id) };
        Self {
            histogram: scores.histogram(),
            hardest: job.facts.hardest(20).into_iter().map(describe).collect(),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Details {
    #[serde(flatten)]
    pub(crate) status: JobStatus,
    #[serde(flatten)]
    pub(crate) spread: Spread,
}
