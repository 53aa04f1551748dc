//! One job's facts and frozen plans. Every answer of its sampler is checked before it is stored.
//!
//! The lock on `learned` is held while the sampler runs, so only planners and reporters take it. The one on
//! `frozen` is held only to copy, and is taken second. Scores have none.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::policy::{Fault, JobShape, Report, SampleId};
use parking_lot::Mutex;

use crate::history::History;
use crate::sampler::{Instance, Known};
use crate::{
    Columns, Dealing, Groups, Held, Plan, PlanRequest, Reported, SamplerSource, Scores, Stretch,
    StretchRequest,
};

const PLANS_KEPT: usize = 3;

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

struct Learned {
    /// Empty until the first report.
    losses: Vec<f32>,
    history: History,
    /// The largest minibatch reported.
    batch: Option<u32>,
    sampler: Instance,
}

impl Learned {
    fn set_loss(&mut self, samples: usize, id: SampleId, loss: f32) -> Option<()> {
        self.losses.resize(samples, f32::NAN);
        *self.losses.get_mut(id as usize)? = loss;
        Some(())
    }
}

/// A sample, with its last loss and how often plans drew it.
pub struct Ranked {
    pub id: SampleId,
    pub loss: f32,
    pub draws: u16,
}

pub struct Facts {
    pub shape: JobShape,
    pub scores: Scores,
    groups: Arc<Groups>,
    learned: Mutex<Learned>,
    frozen: Mutex<Frozen>,
    /// The bits of an `f64`.
    coverage: AtomicU64,
}

impl Facts {
    pub fn new(shape: JobShape, groups: Arc<Groups>) -> Self {
        let held = Held::All(if shape.is_scored { shape.samples as usize } else { 0 });
        Self::with(shape, groups, held, History::new(shape))
    }

    /// For a node that has a portion of a job. It must be given no report and no plan.
    pub fn only_scores(shape: JobShape, held: Held) -> Self {
        Self::with(shape, Arc::default(), held, History::default())
    }

    fn with(shape: JobShape, groups: Arc<Groups>, held: Held, history: History) -> Self {
        Self {
            shape,
            scores: Scores::new(held),
            groups,
            learned: Mutex::new(Learned {
                losses: Vec::new(),
                history,
                batch: None,
                sampler: Instance::default(),
            }),
            frozen: Mutex::default(),
            coverage: AtomicU64::new(0),
        }
    }

    /// How many samples can have a loss.
    fn scored(&self) -> usize {
        if self.shape.is_scored { self.shape.samples as usize } else { 0 }
    }

    /// The share of the samples that some plan drew.
    pub fn coverage(&self) -> f64 {
        f64::from_bits(self.coverage.load(Relaxed))
    }

    /// Whether this source's sampler has failed. It says no while a call runs, so that it never waits.
    pub fn has_failed(&self, source: &dyn SamplerSource) -> bool {
        self.learned.try_lock().is_some_and(|learned| learned.sampler.has_failed(source))
    }

    /// Bytes that its sampler holds.
    pub fn sampler_memory(&self) -> usize {
        self.learned.lock().sampler.memory()
    }

    /// The samples whose last losses are highest, with those losses.
    pub fn hardest(&self, count: usize) -> Vec<(SampleId, f32)> {
        let mut hardest: Vec<(SampleId, f32)> = Vec::new();
        for (id, &loss) in (0..).zip(&self.learned.lock().losses).filter(|(_, loss)| !loss.is_nan()) {
            if hardest.len() < count || hardest.last().is_some_and(|last| loss > last.1) {
                hardest.insert(hardest.partition_point(|other| other.1 >= loss), (id, loss));
                hardest.truncate(count);
            }
        }
        hardest
    }

    /// Every sample that has a loss, highest first.
    pub fn ranking(&self) -> Vec<Ranked> {
        let learned = self.learned.lock();
        let samples = (0..).zip(&learned.losses).zip(&learned.history.draws);
        let known = samples.filter(|((_, loss), _)| !loss.is_nan());
        let mut ranking: Vec<_> = known.map(|((id, &loss), &draws)| Ranked { id, loss, draws }).collect();
        drop(learned);
        ranking.sort_unstable_by(|one, other| other.loss.total_cmp(&one.loss).then(one.id.cmp(&other.id)));
        ranking
    }

    /// Stores finite losses of valid ids, and says whether the sampler gave new scores. The job must be
    /// scored.
    pub fn report(&self, report: &Report, source: &dyn SamplerSource) -> bool {
        let mut learned = self.learned.lock();
        for (&id, &loss) in report.ids.iter().zip(&report.losses) {
            learned.set_loss(self.scored(), id, loss);
        }
        learned.batch = learned.batch.max(report.lengths.iter().copied().max());
        let scores = learned.sampler.ask(source, |sampler| {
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
        for (&id, score) in report.ids.iter().zip(scores) {
            self.scores.set(id, score);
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
        let mut learned = self.learned.lock();
        if let Some(plan) = self.frozen(request.epoch)? {
            return Ok(plan);
        }
        let Learned { losses, history, batch, sampler } = &mut *learned;
        let known = Known {
            shape: self.shape,
            groups: &self.groups,
            losses,
            scores: &self.scores,
            history,
            batch: *batch,
        };
        let mut plan = sampler.plan(source, &known, request);
        if let Some(places) = request.places.filter(|_| plan.runs.is_empty()) {
            places.arrange(&mut plan.draws, plan.listed);
        }
        if let Some(places) =
            request.groups.as_ref().and_then(|it| it.places).filter(|_| !plan.runs.is_empty())
        {
            places.arrange(&mut plan.draws, plan.listed);
            plan.dealing = Some(Dealing::new(places, &self.groups));
        }
        Ok(self.freeze(&mut learned, plan))
    }

    /// Takes a trainer's own plan for an epoch. Installing the same one again changes nothing.
    pub fn install(&self, plan: Plan) -> Result<Arc<Plan>, PlanError> {
        let mut learned = self.learned.lock();
        match self.frozen(plan.epoch) {
            Ok(Some(frozen)) if frozen.same_draws(&plan) => {
                drop(learned);
                let known = plan.stretches.map(|it| it.list(0)).unwrap_or_default();
                self.catch_up(&frozen, 0, known).map(|()| frozen).map_err(PlanError::Invalid)
            }
            Ok(Some(_)) => Err(PlanError::Conflict(plan.epoch)),
            _ => Ok(self.freeze(&mut learned, plan)),
        }
    }

    /// Makes more of a paced plan, unless it has come as far as is asked.
    pub fn extend(&self, plan: &Plan, request: &StretchRequest, source: &dyn SamplerSource) {
        let mut learned = self.learned.lock();
        let (made, batch) = (plan.made(), learned.batch);
        if made < request.until {
            learned.sampler.extend(source, plan, batch, request);
            self.note_stretches(&mut learned, plan, made);
        }
    }

    /// Takes stretches that were handed out elsewhere, from the number `first` on. If the plan has gone another
    /// way meanwhile, it keeps its own. The error completes "the plan ...".
    pub fn catch_up(&self, plan: &Plan, first: usize, known: Vec<Stretch>) -> Result<(), String> {
        let Some(stretches) = plan.stretches.as_ref().filter(|it| it.count() < first + known.len()) else {
            return Ok(());
        };
        let mut learned = self.learned.lock();
        let (made, own) = (plan.made(), stretches.list(first));
        let news = known.strip_prefix(&own[..]).filter(|_| first <= stretches.count()).unwrap_or_default();
        let pushed = news.iter().try_for_each(|stretch| plan.push(stretch.clone()));
        self.note_stretches(&mut learned, plan, made);
        pushed
    }

    fn note_stretches(&self, learned: &mut Learned, plan: &Plan, from: usize) {
        learned.history.add_stretches(plan, from..plan.made(), &self.groups);
        self.coverage.store(learned.history.coverage().to_bits(), Relaxed);
    }

    fn freeze(&self, learned: &mut Learned, plan: Plan) -> Arc<Plan> {
        learned.history.add(&plan, &self.groups);
        self.coverage.store(learned.history.coverage().to_bits(), Relaxed);
        let plan = Arc::new(plan);
        let mut frozen = self.frozen.lock();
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

/// Copies, for the job's log.
impl Facts {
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
        let learned = self.learned.lock();
        let mut losses = learned.losses.clone();
        losses.resize(self.scored(), f32::NAN);
        let dropped = self.frozen.lock().dropped.iter().copied().collect();
        let (draws, ages) = (learned.history.draws.clone(), learned.history.ages.clone());
        (
            Columns { losses, scores: self.scores.to_vec(), draws, ages, batch: learned.batch, dropped },
            self.plans(),
        )
    }

    /// `None` if the columns don't have the job's size.
    pub fn restore(&self, columns: Columns, kept: Vec<Plan>) -> Option<()> {
        let Columns { losses, scores, draws, ages, batch, dropped } = columns;
        let mut learned = self.learned.lock();
        if [losses.len(), scores.len()] != [self.scored(); 2]
            || [draws.len(), ages.len()] != [learned.history.ages.len(); 2]
        {
            return None;
        }
        if losses.iter().any(|loss| !loss.is_nan()) {
            learned.losses = losses;
        }
        learned.history.draws = draws;
        learned.history.ages = ages;
        learned.batch = batch;
        self.coverage.store(learned.history.coverage().to_bits(), Relaxed);
        (0..).zip(scores).for_each(|(id, score)| self.scores.set(id, score));
        let mut frozen = self.frozen.lock();
        frozen.plans = kept.into_iter().map(Arc::new).collect();
        frozen.dropped = dropped.into_iter().collect();
        Some(())
    }

    /// Each of the ids has been reported.
    pub fn reported(&self, ids: &[SampleId]) -> Reported {
        let learned = self.learned.lock();
        let samples = ids.iter().map(|&id| (id, learned.losses[id as usize], self.scores.get(id))).collect();
        Reported { samples, batch: learned.batch }
    }

    /// `None` if an id is outside the job.
    pub fn replay_reports(&self, reported: &Reported) -> Option<()> {
        let mut learned = self.learned.lock();
        learned.batch = reported.batch;
        for &(id, loss, score) in &reported.samples {
            learned.set_loss(self.scored(), id, loss)?;
            self.scores.set(id, score);
        }
        Some(())
    }

    pub fn replay_plan(&self, plan: Plan) {
        self.freeze(&mut self.learned.lock(), plan);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use awning_core::policy::{Draws, PlanInput, Sampler};

    use super::*;

    /// Gives every sample one score, and draws only the id that equals its identity.
    struct Fixed(u64, f32);

    impl Sampler for Fixed {
        fn report(&mut self, report: &Report) -> Result<Vec<f32>, Fault> {
            Ok(vec![self.1; report.ids.len()])
        }
        fn plan(&mut self, input: &PlanInput<'_>) -> Result<Draws, Fault> {
            Ok(Draws { ids: vec![self.0 as u32; input.samples.losses.len()], weights: Vec::new() })
        }
        fn grouping(&mut self) -> Option<&mut dyn awning_core::policy::Grouping> {
            None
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

    fn four_samples() -> Facts {
        Facts::new(JobShape { samples: 4, groups: 0, is_scored: true, epochs: None, seed: 0 }, Arc::default())
    }

    fn plan(job: &Facts, epoch: u32, source: &Source) -> Result<Arc<Plan>, PlanError> {
        job.plan(
            &PlanRequest {
                epoch,
                world: 1,
                fit: 1,
                resident: &[0; 4],
                shared: &[],
                places: None,
                groups: None,
            },
            source,
        )
    }

    #[test]
    fn a_plan_is_frozen_until_three_newer_ones_push_it_out() {
        let (job, first, second) = (four_samples(), Source(1, 0.5, 0.into()), Source(2, 0.5, 0.into()));
        plan(&job, 7, &first).unwrap();
        assert_eq!(plan(&job, 7, &second).unwrap().listed(), [1; 4]);
        (0..3).for_each(|epoch| assert_eq!(plan(&job, epoch, &second).unwrap().listed(), [2; 4]));
        assert_eq!((plan(&job, 7, &first).err(), job.coverage()), (Some(PlanError::Dropped(7)), 0.5));
    }

    #[test]
    fn a_wrong_answer_loses_no_score_and_gives_a_shuffle() {
        let (job, report) = (four_samples(), Report { ids: vec![3], losses: vec![1.0], lengths: vec![1] });
        assert!(job.report(&report, &Source(1, 0.5, 0.into())));
        let (bad_score, bad_id) = (Source(2, 1.5, 0.into()), Source(9, 0.5, 0.into()));
        assert!(!job.report(&report, &bad_score));
        let shuffled = plan(&job, 0, &bad_id).unwrap();
        assert_eq!((shuffled.policy.as_str(), shuffled.distinct()), ("uniform", 1.0));
        assert_eq!((job.scores.get(3), bad_score.2.get(), bad_id.2.get()), (0.5, 1, 1));
    }
}
