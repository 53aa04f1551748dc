//! A named job: its definition, its samples, and how far it has come.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use awning_core::policy::Hint;

use awning_sampling::{Deal, Schedule};
use awning_wasm::{Given, JobShape, Policy};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::dataset::Dataset;
use super::define::Identity;
use super::saving::Saved;
use super::stored::log_name;

use crate::Time;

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
