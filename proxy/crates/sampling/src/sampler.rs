//! A job's sampler: started on demand, asked for plans, and dropped after a fault.

use awning_core::policy::{
    Draws, Fault, GroupInput, Grouping, JobShape, Pace, PlanInput, SampleFacts, Sampler, StretchInput, Visit,
};

use crate::history::History;
use crate::runs::{Run, mix};
use crate::stretches::SHORTEST;
use crate::{Groups, Places, Plan, Runs, Scores, Stretch};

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

/// What the cache and the other jobs add to a job's own facts.
pub struct PlanRequest<'a> {
    pub epoch: u32,
    pub world: u32,
    pub fit: u32,
    pub resident: &'a [u8],
    pub shared: &'a [u32],
    pub places: Option<&'a Places<'a>>,
    /// Given if the samples lie in shards.
    pub groups: Option<GroupRequest<'a>>,
}

pub struct GroupRequest<'a> {
    /// The bytes of memory that the job may count on.
    pub room: u64,
    pub resident: &'a [u8],
    pub shared: &'a [u32],
    /// By machine alone, since the parts of a group lie in all of its owner's partitions.
    pub places: Option<&'a Places<'a>>,
}

/// Asks for a paced plan to be made as far as the position `until`.
pub struct StretchRequest {
    pub until: usize,
    pub world: u32,
    pub fit: u32,
    pub pace: Pace,
}

pub(crate) struct Known<'a> {
    pub(crate) shape: JobShape,
    pub(crate) groups: &'a Groups,
    /// Empty if none has been reported.
    pub(crate) losses: &'a [f32],
    pub(crate) scores: &'a Scores,
    pub(crate) history: &'a History,
    pub(crate) batch: Option<u32>,
}

impl Known<'_> {
    fn samples<'a>(
        &'a self,
        losses: &'a [f32],
        scores: &'a [f32],
        request: &PlanRequest<'a>,
    ) -> SampleFacts<'a> {
        let History { draws, ages, .. } = self.history;
        SampleFacts { losses, scores, draws, ages, resident: request.resident, shared: request.shared }
    }

    fn seed(&self, epoch: u32) -> u64 {
        mix(self.shape.seed, epoch.into())
    }
}

#[derive(Default)]
pub(crate) struct Instance {
    /// Of the source that it was last opened from.
    identity: Option<u64>,
    sampler: Option<Box<dyn Sampler>>,
    /// Whether that source failed. The job shuffles until it is given another.
    failed: bool,
}

impl Instance {
    pub(crate) fn has_failed(&self, source: &dyn SamplerSource) -> bool {
        self.failed && self.identity == Some(source.identity())
    }

    pub(crate) fn memory(&self) -> usize {
        self.sampler.as_ref().map_or(0, |sampler| sampler.memory())
    }

    /// Runs a call on the source's sampler. `None` if it has none, or has failed.
    pub(crate) fn ask<T>(
        &mut self,
        source: &dyn SamplerSource,
        call: impl FnOnce(&mut dyn Sampler) -> Result<T, Fault>,
    ) -> Option<T> {
        let attempt = || {
            if self.identity != Some(source.identity()) {
                *self = Self { identity: Some(source.identity()), ..Self::default() };
                self.sampler = source.open()?;
            }
            match &mut self.sampler {
                Some(sampler) => call(&mut **sampler).map(Some),
                None => Ok(None),
            }
        };
        attempt().unwrap_or_else(|fault| {
            self.sampler = None;
            self.failed = true;
            source.failed(fault);
            None
        })
    }

    /// The sampler's plan, or a uniform shuffle if there is no sampler or its answer is wrong.
    pub(crate) fn plan(
        &mut self,
        source: &dyn SamplerSource,
        known: &Known<'_>,
        request: &PlanRequest<'_>,
    ) -> Plan {
        let planned = self.ask(source, |sampler| {
            let (draws, listed, runs) = match (&request.groups, sampler.grouping()) {
                (Some(groups), Some(grouping)) => by_group(grouping, known, request, groups)?,
                _ => by_sample(sampler, known, request)?,
            };
            let plan =
                Plan::new(request.epoch, source.name(), known.shape.samples as usize, draws, listed, runs);
            let plan = plan.map_err(wrong)?;
            let is_paced = sampler.pacing().is_some() && plan.distinct() == 1.0;
            if is_paced { plan.paced(Vec::new()).map_err(wrong) } else { Ok(plan) }
        });
        planned.unwrap_or_else(|| {
            let name = if self.failed { "uniform".to_owned() } else { source.name() };
            let JobShape { samples, is_scored, seed, .. } = known.shape;
            if is_scored {
                Plan::uniform(request.epoch, name, samples as usize, seed)
            } else {
                Plan::uniform_unlisted(request.epoch, name, samples, known.seed(request.epoch))
            }
        })
    }

    /// Adds a stretch to a paced plan. It has no repeats unless the sampler gives sound ones.
    pub(crate) fn extend(
        &mut self,
        source: &dyn SamplerSource,
        plan: &Plan,
        batch: Option<u32>,
        request: &StretchRequest,
    ) {
        let Some((made, place)) = plan.stretches.as_ref().map(|it| it.end()) else { return };
        let size = plan.size() as u32;
        let draws = (request.until as u32 - made).max(size.div_ceil(SHORTEST)).min(size - made);
        let by_group = plan.runs.is_by_group;
        let batch = batch.unwrap_or(if by_group { 1 } else { USUAL_BATCH }).saturating_mul(request.world);
        let input = StretchInput { place, draws, fit: request.fit, batch, by_group, pace: request.pace };
        let extended = self.ask(source, |sampler| {
            let repeats = sampler.pacing().map(|it| it.repeats(&input)).transpose()?.unwrap_or_default();
            let fresh = repeats.iter().fold(draws, |left, it| left.saturating_sub(it.draws));
            plan.push(Stretch { fresh, repeats }).map_err(wrong)
        });
        if extended.is_none() {
            // It is within the plan and long enough, so it is taken.
            let _ = plan.push(Stretch { fresh: draws, repeats: Vec::new() });
        }
    }
}

fn wrong(why: impl std::fmt::Display) -> Fault {
    Fault::answer(format!("its plan {why}"))
}

fn by_sample(
    sampler: &mut dyn Sampler,
    known: &Known<'_>,
    request: &PlanRequest<'_>,
) -> Result<(Draws, usize, Runs), Fault> {
    let scores = known.scores.to_vec();
    let unreported = if known.losses.is_empty() { vec![f32::NAN; scores.len()] } else { Vec::new() };
    let losses = if known.losses.is_empty() { &unreported } else { known.losses };
    let draws = sampler.plan(&PlanInput {
        epoch: request.epoch,
        fit: request.fit,
        batch: known.batch.unwrap_or(USUAL_BATCH).saturating_mul(request.world),
        samples: known.samples(losses, &scores, request),
    })?;
    Ok((draws, known.shape.samples as usize, Runs::default()))
}

fn by_group(
    grouping: &mut dyn Grouping,
    known: &Known<'_>,
    request: &PlanRequest<'_>,
    cache: &GroupRequest<'_>,
) -> Result<(Draws, usize, Runs), Fault> {
    let (groups, has_losses) = (known.groups, !known.losses.is_empty());
    let scores = if has_losses { known.scores.to_vec() } else { Vec::new() };
    let answer = grouping.plan_groups(&GroupInput {
        epoch: request.epoch,
        room: cache.room,
        batch: known.batch.unwrap_or(1).saturating_mul(request.world),
        samples: if has_losses {
            known.samples(known.losses, &scores, request)
        } else {
            SampleFacts::default()
        },
        counts: &groups.counts(),
        sizes: &groups.sizes,
        ages: &known.history.group_ages(groups),
        resident: cache.resident,
        follows: &groups.follows,
        shared: cache.shared,
    })?;
    let run = |Visit { group, draws, enter, stay }| {
        if group as usize >= groups.len() {
            return Err(wrong(format_args!(
                "visits group {group}, but the job's groups end at {}",
                groups.len() - 1
            )));
        }
        let samples = groups.samples(group);
        Ok(Run { first: samples.start, count: samples.len() as u32, draws, enter, stay })
    };
    let runs = answer.visits.into_iter().map(run).collect::<Result<_, _>>()?;
    let mut runs = Runs::new(known.seed(request.epoch), runs).map_err(wrong)?;
    runs.is_by_group = true;
    runs.keeps_samples = answer.keeps_samples;
    let (listed, samples) = (answer.listed.len(), known.shape.samples as usize);
    if listed + runs.draws() as usize != samples {
        return Err(wrong(format_args!(
            "has {} draws, but the job has {samples} samples",
            listed + runs.draws() as usize
        )));
    }
    Ok((Draws { ids: answer.listed, weights: Vec::new() }, listed, runs))
}
