//! The scores of a bucket's readers that have no job.

use std::sync::Arc;

use awning_core::policy::{Hint, JobShape, SampleId};
use awning_sampling::{Facts, SampleIndex};
use parking_lot::{Mutex, RwLock};

pub(crate) const MAX_IMPLICIT_JOBS: usize = 8;
const MAX_SAMPLES: u64 = 2_000_000;
const SAMPLE_COST: u64 = 40;

/// Past its size, the oldest samples are forgotten.
pub(crate) struct Implicit {
    pub(crate) bucket: String,
    pub(crate) index: RwLock<SampleIndex>,
    pub(crate) facts: Facts,
    /// Held through a report, so that no id passes to another sample meanwhile. It is taken before `index`.
    pub(crate) reporting: Mutex<()>,
}

impl Implicit {
    /// All of them together take at most a quarter of `job_memory`.
    pub(crate) fn new(bucket: &str, job_memory: u64) -> Self {
        let samples = (job_memory / 4 / MAX_IMPLICIT_JOBS as u64 / SAMPLE_COST).clamp(1, MAX_SAMPLES) as u32;
        let shape = JobShape { samples, groups: 0, is_scored: true, epochs: None, seed: 0 };
        let facts = Facts::new(shape, Arc::default());
        Self { bucket: bucket.to_owned(), index: RwLock::default(), facts, reporting: Mutex::default() }
    }

    pub(crate) fn hint(&self, sample: u64) -> Hint {
        let id = self.index.read().find(sample);
        id.map_or(Hint::NONE, |id| Hint { score: self.facts.scores.get(id), ..Hint::NONE })
    }

    /// Adds the sample to `changed`, and any other whose id it takes.
    pub(crate) fn id_of(&self, hash: u64, changed: &mut Vec<u64>) -> SampleId {
        let (id, replaced) = self.index.write().find_or_add(hash, self.facts.shape.samples as usize);
        if let Some(replaced) = replaced {
            self.facts.scores.set(id, f32::NAN);
            changed.push(replaced);
        }
        changed.push(hash);
        id
    }

    pub(crate) fn memory(&self) -> u64 {
        u64::from(self.facts.shape.samples) * SAMPLE_COST
    }
}
