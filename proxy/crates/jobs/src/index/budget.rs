//! What a job that is being indexed may take, and how far it has come.

use std::sync::Arc;

use awning_core::{Error, Result};

use crate::Limits;
use crate::progress::Progress;

/// Of a scored sample, with its place in the index and a sampler.
const MOST_PER_SAMPLE: u64 = 112;

#[derive(Clone)]
pub(crate) struct Budget {
    pub(crate) limits: Limits,
    pub(crate) facts_per_sample: u64,
    /// Whether its owner is limited to some buckets.
    pub(crate) is_confined: bool,
    pub(crate) progress: Arc<Progress>,
}

impl Budget {
    /// For samples that have keys, which take `bytes`.
    pub(super) fn check(&self, samples: u64, bytes: u64) -> Result<()> {
        let needed = bytes + samples * (16 + self.facts_per_sample);
        if needed > self.limits.memory {
            return Err(self.limits.over_budget(needed));
        }
        if samples > self.limits.samples as u64 {
            return Err(Error::too_large(format!(
                "the job has more than {} samples; raise --max-samples",
                self.limits.samples
            )));
        }
        Ok(())
    }

    /// Samples that follow from arithmetic are scored only while that takes a quarter of the memory for jobs.
    pub(crate) fn most_scored(&self) -> u64 {
        (self.limits.memory / 4 / MOST_PER_SAMPLE).min(self.limits.samples as u64)
    }
}
