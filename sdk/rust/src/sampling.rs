//! The sampling trait, and the facts that it plans from.

use crate::{Id, Rng, Setup};

/// How far a job strays from the order of the one that it keeps step with, as a share of its part of the cache.
const STRAY: f64 = 0.5;

/// The job that a sampler serves.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Job {
    /// Ids run from 0 up to this.
    pub samples: u32,
    /// The length of the run, if the job gave it.
    pub epochs: Option<u32>,
}

/// Scores one job's samples and chooses what each epoch draws.
pub trait Sampling: 'static {
    /// Starts on a job, perhaps in mid-run: [`Epoch`] holds all that came before.
    fn new(setup: &Setup, job: Job) -> Self;

    /// One minibatch. Write a score from 0 to 1 for each sample. `scores` arrives holding the rank of
    /// each loss within the minibatch: 0 for the lowest, 1 for the highest, ties sharing their mean.
    fn report(&mut self, ids: &[Id], losses: &[f32], scores: &mut [f32]) {
        let _ = (ids, losses, scores);
    }

    /// The epoch's draws: exactly as many as there are samples.
    fn plan(&mut self, epoch: &Epoch) -> Plan;
}

/// What the host knows of a sample.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample {
    /// Its position in the job.
    pub id: Id,
    /// The last loss reported.
    pub loss: Option<f32>,
    /// The last score given, perhaps by an earlier policy.
    pub score: Option<f32>,
    /// How often earlier plans drew it.
    pub draws: u32,
    /// Epochs since it was last drawn: 1 for the previous epoch.
    pub age: Option<u32>,
    /// Whether it is cached now.
    pub resident: bool,
    /// Draws until another job reads it, if one plans to.
    pub shared: Option<u32>,
}

/// The epoch to plan, and the state of every sample.
#[derive(Default)]
pub struct Epoch {
    /// Counts from 0. Jobs may ask for epochs in any order.
    pub number: u32,
    /// How many samples the cache can hold for this job.
    pub fit: u32,
    /// Draws in one training step, over all ranks.
    pub batch: u32,
    pub(crate) seed: u64,
    pub(crate) losses: Vec<f32>,
    pub(crate) scores: Vec<f32>,
    pub(crate) draws: Vec<u16>,
    pub(crate) ages: Vec<u16>,
    pub(crate) resident: Vec<u8>,
    pub(crate) shared: Vec<u32>,
}

impl Epoch {
    /// The number of samples, and so of draws.
    pub fn size(&self) -> usize {
        self.losses.len()
    }

    /// One sample.
    pub fn sample(&self, id: Id) -> Sample {
        let at = id as usize;
        let known = |value: f32| (!value.is_nan()).then_some(value);
        Sample {
            id,
            loss: known(self.losses[at]),
            score: known(self.scores[at]),
            draws: self.draws[at].into(),
            age: (self.ages[at] > 0).then_some(self.ages[at].into()),
            resident: self.resident[at] != 0,
            shared: self.shared.get(at).and_then(|due| due.checked_sub(1)),
        }
    }

    /// Every sample, by id.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample> + '_ {
        (0..self.size() as Id).map(|id| self.sample(id))
    }

    /// A generator that depends only on the job's seed and this epoch's number.
    pub fn rng(&self) -> Rng {
        Rng::new(Rng::new(self.seed).next_u64() ^ Rng::new(!u64::from(self.number)).next_u64())
    }
}

/// An epoch's draws, in the order that trainers read them.
#[derive(Default)]
#[non_exhaustive]
pub struct Plan {
    /// As many as there are samples. Repeats are allowed.
    pub ids: Vec<Id>,
    /// A loss weight above 0 for each draw, or empty for all 1. The host scales them to average 1.
    pub weights: Vec<f32>,
    /// Draws that the next epoch is expected to begin with. Eviction sees them as planned uses.
    pub forecast: Vec<Id>,
}

impl Plan {
    /// These draws, unweighted.
    pub fn new(ids: Vec<Id>) -> Self {
        Self { ids, ..Self::default() }
    }

    /// Every sample once, in random order.
    pub fn shuffled(epoch: &Epoch) -> Self {
        let mut ids: Vec<Id> = (0..epoch.size() as Id).collect();
        epoch.rng().shuffle(&mut ids);
        Self::new(ids)
    }

    /// Every sample once. Those that another job is about to fetch come first, at about the same time but in an
    /// order of their own. Otherwise loose objects cost the same in any order, since planned uses keep those that
    /// are cached until their turn.
    pub fn streamed(epoch: &Epoch) -> Self {
        let mut plan = Self::shuffled(epoch);
        if epoch.samples().any(|sample| sample.shared.is_some()) {
            let mut rng = Rng::new(epoch.rng().next_u64());
            let mut stray = |wait: u32| u64::from(wait) + (rng.unit() * STRAY * f64::from(epoch.fit)) as u64;
            plan.ids.sort_by_cached_key(|&id| epoch.sample(id).shared.map_or(u64::MAX, &mut stray));
        }
        plan
    }
}

/// Gives one minibatch to a sampler, with `scores` set to the ranks.
pub(crate) fn report(sampler: &mut impl Sampling, ids: &[Id], losses: &[f32], scores: &mut [f32]) {
    let mut order: Vec<(f32, u32)> = losses.iter().copied().zip(0..).collect();
    order.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut below = 0;
    for tied in order.chunk_by(|a, b| a.0 == b.0) {
        let rank = below as f32 + (tied.len() - 1) as f32 / 2.0;
        let scaled = if order.len() == 1 { 0.5 } else { rank / (order.len() - 1) as f32 };
        tied.iter().for_each(|&(_, at)| scores[at as usize] = scaled);
        below += tied.len();
    }
    sampler.report(ids, losses, scores);
}
