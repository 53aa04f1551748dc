//! Copies of a job's facts, to store them or to keep another node's replica in step.
//!
//! The fields of these types, in their order, are part of a stored format.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::policy::SampleId;
use serde::{Deserialize, Serialize};

use super::Job;
use crate::Plan;

/// All facts but the kept plans. Each list but `dropped` is by sample.
#[derive(Serialize, Deserialize)]
pub struct Columns {
    losses: Vec<f32>,
    scores: Vec<f32>,
    draws: Vec<u16>,
    ages: Vec<u16>,
    batch: Option<u32>,
    dropped: Vec<u32>,
}

/// The latest id, loss and score of some samples.
#[derive(Serialize, Deserialize)]
pub struct Reported {
    pub samples: Vec<(SampleId, f32, f32)>,
    batch: Option<u32>,
}

impl Job {
    /// How many plans it has frozen, and those that it keeps, oldest first.
    pub fn plans(&self) -> (u64, Vec<Arc<Plan>>) {
        let frozen = self.frozen.lock();
        (frozen.count, frozen.plans.iter().cloned().collect())
    }

    /// How many epochs have had a plan. Unlike the count of `plans`, it is the same in every copy.
    pub fn epochs(&self) -> usize {
        let frozen = self.frozen.lock();
        frozen.plans.len() + frozen.dropped.len()
    }

    /// The columns and `plans` at one moment.
    pub fn snapshot(&self) -> (Columns, (u64, Vec<Arc<Plan>>)) {
        let facts = self.facts.lock();
        let (losses, draws, ages) = (facts.losses.clone(), facts.draws.clone(), facts.ages.clone());
        let (scores, dropped) =
            (self.scores.read().clone(), self.frozen.lock().dropped.iter().copied().collect());
        (Columns { losses, scores, draws, ages, batch: facts.batch, dropped }, self.plans())
    }

    /// `None` if the columns don't have the job's size.
    pub fn restore(&self, columns: Columns, kept: Vec<Plan>) -> Option<()> {
        let Columns { losses, scores, draws, ages, batch, dropped } = columns;
        ([losses.len(), scores.len(), draws.len(), ages.len()] == [self.size; 4]).then_some(())?;
        self.covered.store(draws.iter().filter(|&&draws| draws > 0).count() as u32, Relaxed);
        let mut facts = self.facts.lock();
        (facts.losses, facts.draws, facts.ages, facts.batch) = (losses, draws, ages, batch);
        *self.scores.write() = scores;
        let mut frozen = self.frozen.lock();
        frozen.plans = kept.into_iter().map(Arc::new).collect();
        frozen.dropped = dropped.into_iter().collect();
        Some(())
    }

    pub fn reported(&self, ids: &[SampleId]) -> Reported {
        let (facts, scores) = (self.facts.lock(), self.scores.read());
        let samples = ids.iter().map(|&id| (id, facts.losses[id as usize], scores[id as usize])).collect();
        Reported { samples, batch: facts.batch }
    }

    /// `None` if an id is outside the job.
    pub fn replay_reports(&self, reported: &Reported) -> Option<()> {
        let mut facts = self.facts.lock();
        facts.batch = reported.batch;
        for piece in reported.samples.chunks(4096) {
            let mut scores = self.scores.write();
            for &(id, loss, score) in piece {
                *facts.losses.get_mut(id as usize)? = loss;
                scores[id as usize] = score;
            }
        }
        Some(())
    }

    pub fn replay_plan(&self, plan: Plan) {
        self.freeze(&mut self.facts.lock(), plan);
    }
}
