//! One job's facts and frozen plans. Every answer of its sampler is checked before it is stored.
//!
//! Three locks keep a long plan from stalling anyone else: the sampler's is held while it runs, while
//! those of the scores and the frozen plans are held only to copy.

mod copy;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::policy::{Draws, Fault, PlanInput, Report, SampleId, Sampler};
pub use copy::{Columns, Reported};
use parking_lot::{Mutex, RwLock};

use crate::{Places, Plan};

const PLANS_KEPT: usize = 3;
/// Stands for a rank's minibatch until one is reported.
const USUAL_BATCH: u32 = 64;

/// The policy that a job should sample with just now.
pub trait SamplerSource {
    /// Differs whenever the job needs a new instance.
    fn identity(&self) -> u64;
    fn name(&self) -> String;
    /// `None` leaves the job to a uniform shuffle.
    fn open(&self) -> Result<Option<Box<dyn Sampler>>, Fault>;
    fn failed(&self, fault: Fault);
}

pub struct PlanRequest<'a> {
    pub epoch: u32,
    pub world: u32,
    pub fit: u32,
    pub resident: &'a [u8],
    pub shared: &'a [u32],
    pub places: Option<&'a Places<'a>>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PlanError {
    #[error("the plan of epoch {0} was dropped; only the {PLANS_KEPT} newest are kept")]
    Dropped(u32),
    #[error("epoch {0} already has another plan")]
    Conflict(u32),
    #[error("the plan {0}")]
    Invalid(String),
}

#[derive(Default)]
struct Frozen {
    plans: VecDeque<Arc<Plan>>,
    dropped: HashSet<u32>,
    /// How many it has ever frozen.
    count: u64,
}

#[derive(Default)]
struct Facts {
    losses: Vec<f32>,
    draws: Vec<u16>,
    ages: Vec<u16>,
    batch: Option<u32>,
    identity: Option<u64>,
    sampler: Option<Box<dyn Sampler>>,
    /// Whether that source failed. The job shuffles until it is given another.
    failed: bool,
}

impl Facts {
    /// Runs a call on the source's sampler. `None` if it has none, or has failed.
    fn ask<T>(
        &mut self,
        source: &dyn SamplerSource,
        call: impl FnOnce(&mut dyn Sampler, &Self) -> Result<T, Fault>,
    ) -> Option<T> {
        let attempt = || {
            if self.identity.replace(source.identity()) != Some(source.identity()) {
                (self.sampler, self.failed) = (None, false);
                self.sampler = source.open()?;
            }
            let Some(mut sampler) = self.sampler.take() else { return Ok(None) };
            let answer = call(&mut *sampler, self)?;
            self.sampler = Some(sampler);
            Ok(Some(answer))
        };
        attempt().unwrap_or_else(|fault| {
            self.failed = true;
            source.failed(fault);
            None
        })
    }
}

pub struct Job {
    size: usize,
    seed: u64,
    facts: Mutex<Facts>,
    scores: RwLock<Vec<f32>>,
    frozen: Mutex<Frozen>,
    covered: AtomicU32,
}

impl Job {
    pub fn new(size: usize, seed: u64) -> Self {
        let facts = Facts {
            losses: vec![f32::NAN; size],
            draws: vec![0; size],
            ages: vec![0; size],
            ..Facts::default()
        };
        let (facts, scores) = (Mutex::new(facts), RwLock::new(vec![f32::NAN; size]));
        Self { size, seed, facts, scores, frozen: Mutex::default(), covered: AtomicU32::new(0) }
    }

    pub fn score(&self, id: SampleId) -> f32 {
        self.scores.read()[id as usize]
    }

    /// How many samples have a score.
    pub fn scored(&self) -> usize {
        self.scores.read().iter().filter(|score| !score.is_nan()).count()
    }

    /// The share of the samples that some plan drew.
    pub fn coverage(&self) -> f64 {
        f64::from(self.covered.load(Relaxed)) / self.size as f64
    }

    /// Whether this source's sampler has failed. It says no while a call runs, so that it never waits.
    pub fn has_failed(&self, source: &dyn SamplerSource) -> bool {
        self.facts.try_lock().is_some_and(|facts| facts.failed && facts.identity == Some(source.identity()))
    }

    /// Bytes that its sampler holds.
    pub fn sampler_memory(&self) -> usize {
        self.facts.lock().sampler.as_ref().map_or(0, |sampler| sampler.memory())
    }

    /// How many scores fall into each of `N` equal steps from 0 to 1.
    pub fn histogram<const N: usize>(&self) -> [u32; N] {
        let mut counts = [0; N];
        for score in self.scores.read().iter().filter(|score| !score.is_nan()) {
            counts[((score * N as f32) as usize).min(N - 1)] += 1;
        }
        counts
    }

    /// The samples whose last losses are highest, with those losses.
    pub fn hardest(&self, count: usize) -> Vec<(SampleId, f32)> {
        let mut hardest: Vec<(SampleId, f32)> = Vec::new();
        for (id, &loss) in (0..).zip(&self.facts.lock().losses).filter(|(_, loss)| !loss.is_nan()) {
            if hardest.len() < count || hardest.last().is_some_and(|last| loss > last.1) {
                hardest.insert(hardest.partition_point(|other| other.1 >= loss), (id, loss));
                hardest.truncate(count);
            }
        }
        hardest
    }

    /// For a score that no sampler here gave. NaN forgets it.
    pub fn set_score(&self, id: SampleId, score: f32) {
        self.scores.write()[id as usize] = score;
    }

    /// Stores finite losses of valid ids, and says whether the sampler gave new scores.
    pub fn report(&self, report: &Report, source: &dyn SamplerSource) -> bool {
        let mut facts = self.facts.lock();
        report.ids.iter().zip(&report.losses).for_each(|(&id, &loss)| facts.losses[id as usize] = loss);
        facts.batch = facts.batch.max(report.lengths.iter().copied().max());
        let scores = facts.ask(source, |sampler, _| {
            let scores = sampler.report(report)?;
            if scores.len() != report.ids.len() {
                return Err(Fault::answer(format!(
                    "it gave {} scores for {} losses",
                    scores.len(),
                    report.ids.len()
                )));
            }
            match scores.iter().find(|score| !(0.0..=1.0).contains(*score)) {
                Some(score) => {
                    Err(Fault::answer(format!("it gave the score {score}, but scores run from 0 to 1")))
                }
                None => Ok(scores),
            }
        });
        let Some(scores) = scores else { return false };
        for (ids, scores) in report.ids.chunks(4096).zip(scores.chunks(4096)) {
            let mut stored = self.scores.write();
            ids.iter().zip(scores).for_each(|(&id, &score)| stored[id as usize] = score);
        }
        true
    }

    pub fn frozen(&self, epoch: u32) -> Result<Option<Arc<Plan>>, PlanError> {
        let frozen = self.frozen.lock();
        if frozen.dropped.contains(&epoch) {
            return Err(PlanError::Dropped(epoch));
        }
        Ok(frozen.plans.iter().find(|plan| plan.epoch == epoch).cloned())
    }

    /// The epoch's plan, made now if this is the first request for it.
    pub fn plan(
        &self,
        request: &PlanRequest<'_>,
        source: &dyn SamplerSource,
    ) -> Result<Arc<Plan>, PlanError> {
        let mut facts = self.facts.lock();
        let &PlanRequest { epoch, world, fit, resident, shared, places } = request;
        if let Some(plan) = self.frozen(epoch)? {
            return Ok(plan);
        }
        let plan = facts.ask(source, |sampler, Facts { losses, draws, ages, batch, .. }| {
            let batch = batch.unwrap_or(USUAL_BATCH).saturating_mul(world);
            // Writers hold the lock on the facts, so none can queue behind this and block readers.
            let scores = &self.scores.read();
            let draws = sampler.plan(&PlanInput {
                epoch,
                fit,
                batch,
                losses,
                scores,
                draws,
                ages,
                resident,
                shared,
            })?;
            Plan::new(epoch, source.name(), self.size, draws)
                .map_err(|why| Fault::answer(format!("its plan {why}")))
        });
        let name = if facts.failed { "uniform".to_owned() } else { source.name() };
        let mut plan = plan.unwrap_or_else(|| Plan::uniform(epoch, name, self.size, self.seed));
        places.inspect(|places| places.arrange(&mut plan.draws, self.size));
        Ok(self.freeze(&mut facts, plan))
    }

    /// Takes a trainer's own plan for an epoch. Installing the same one again changes nothing.
    pub fn install(&self, epoch: u32, draws: Draws) -> Result<Arc<Plan>, PlanError> {
        if draws.ids.len() != self.size {
            let why = format!("has {} draws, but the job has {} samples", draws.ids.len(), self.size);
            return Err(PlanError::Invalid(why));
        }
        let plan = Plan::new(epoch, "installed".to_owned(), self.size, draws).map_err(PlanError::Invalid)?;
        let mut facts = self.facts.lock();
        match self.frozen(epoch) {
            Ok(Some(frozen)) if frozen.same_draws(&plan) => Ok(frozen),
            Ok(Some(_)) => Err(PlanError::Conflict(epoch)),
            _ => Ok(self.freeze(&mut facts, plan)),
        }
    }

    fn freeze(&self, facts: &mut Facts, plan: Plan) -> Arc<Plan> {
        facts.ages.iter_mut().filter(|age| **age > 0).for_each(|age| *age = age.saturating_add(1));
        for &id in plan.ids() {
            facts.draws[id as usize] = facts.draws[id as usize].saturating_add(1);
            facts.ages[id as usize] = 1;
        }
        self.covered.store(facts.draws.iter().filter(|&&draws| draws > 0).count() as u32, Relaxed);
        let (plan, mut frozen) = (Arc::new(plan), self.frozen.lock());
        frozen.dropped.remove(&plan.epoch);
        frozen.plans.push_back(plan.clone());
        frozen.count += 1;
        if frozen.plans.len() > PLANS_KEPT
            && let Some(oldest) = frozen.plans.pop_front()
        {
            frozen.dropped.insert(oldest.epoch);
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Gives every sample one score, and draws only the id that equals its identity.
    struct Fixed(u64, f32);

    impl Sampler for Fixed {
        fn report(&mut self, report: &Report) -> Result<Vec<f32>, Fault> {
            Ok(vec![self.1; report.ids.len()])
        }
        fn plan(&mut self, input: &PlanInput<'_>) -> Result<Draws, Fault> {
            Ok(Draws { ids: vec![self.0 as u32; input.losses.len()], weights: Vec::new() })
        }
        fn memory(&self) -> usize {
            0
        }
    }

    struct Source(u64, f32, Cell<u32>);

    impl SamplerSource for Source {
        fn identity(&self) -> u64 {
            self.0
        }
        fn name(&self) -> String {
            "fixed".into()
        }
        fn open(&self) -> Result<Option<Box<dyn Sampler>>, Fault> {
            Ok(Some(Box::new(Fixed(self.0, self.1))))
        }
        fn failed(&self, _: Fault) {
            self.2.set(self.2.get() + 1);
        }
    }

    fn plan(job: &Job, epoch: u32, source: &Source) -> Result<Arc<Plan>, PlanError> {
        job.plan(
            &PlanRequest { epoch, world: 1, fit: 1, resident: &[0; 4], shared: &[], places: None },
            source,
        )
    }

    #[test]
    fn a_plan_is_frozen_until_three_newer_ones_push_it_out() {
        let (job, first, second) = (Job::new(4, 0), Source(1, 0.5, 0.into()), Source(2, 0.5, 0.into()));
        plan(&job, 7, &first).unwrap();
        assert_eq!(plan(&job, 7, &second).unwrap().ids(), [1; 4]);
        (0..3).for_each(|epoch| assert_eq!(plan(&job, epoch, &second).unwrap().ids(), [2; 4]));
        assert_eq!((plan(&job, 7, &first).err(), job.coverage()), (Some(PlanError::Dropped(7)), 0.5));
    }

    #[test]
    fn a_wrong_answer_loses_no_score_and_gives_a_shuffle() {
        let (job, report) = (Job::new(4, 0), Report { ids: vec![3], losses: vec![1.0], lengths: vec![1] });
        assert!(job.report(&report, &Source(1, 0.5, 0.into())));
        let (bad_score, bad_id) = (Source(2, 1.5, 0.into()), Source(9, 0.5, 0.into()));
        assert!(!job.report(&report, &bad_score));
        let shuffled = plan(&job, 0, &bad_id).unwrap();
        assert_eq!((shuffled.policy.as_str(), shuffled.distinct), ("uniform", 1.0));
        assert_eq!((job.score(3), bad_score.2.get(), bad_id.2.get()), (0.5, 1, 1));
    }
}
