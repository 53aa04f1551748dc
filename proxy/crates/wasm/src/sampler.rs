//! The `sampling`, `grouping` and `pacing` interfaces, as the jobs' traits. Long columns cross in pieces, since
//! wasmtime caps one call's copy and the instance would have to hold each twice.

use std::time::Duration;

use awning_core::policy::{
    Draws, Fault, GroupDraws, GroupInput, Grouping, JobShape, Pace, Pacing, PlanInput, Repeat, Report,
    SampleFacts, Sampler, StretchInput, Visit,
};

use crate::Module;
use crate::bindings::exports::awning::policy::sampling::Guest;
use crate::group_bindings::exports::awning::groups::grouping;
use crate::pace_bindings::exports::awning::pacing::pacing;
use crate::sandbox::{BASE_MEMORY, Sandbox};

const PIECE: usize = 1 << 16;
const MEMORY_PER_SAMPLE: u64 = 128;
const MAX_VISITS_PER_GROUP: usize = 4;
const TIME_PER_SAMPLE: Duration = Duration::from_micros(10);

struct Instance {
    sandbox: Sandbox,
    guest: Guest,
    grouping: Option<grouping::Guest>,
    pacing: Option<pacing::Guest>,
    samples: usize,
}

/// An instance for one job, if the module can plan it.
pub(crate) fn open(
    module: &Module,
    values: &[(String, f64)],
    job: JobShape,
) -> Result<Option<Box<dyn Sampler>>, Fault> {
    let Some(indices) = module.sampling.as_ref().filter(|_| job.is_scored || module.groups()) else {
        return Ok(None);
    };
    let items = u64::from(job.groups) + if job.is_scored { u64::from(job.samples) } else { 0 };
    let (mut sandbox, (guest, grouping, pacing)) =
        Sandbox::new(&module.pre, &module.name, BASE_MEMORY + MEMORY_PER_SAMPLE * items, |store, it| {
            let grouping =
                module.grouping.as_ref().map(|indices| indices.load(&mut *store, it)).transpose()?;
            let pacing = module.pacing.as_ref().map(|indices| indices.load(&mut *store, it)).transpose()?;
            Ok((indices.load(store, it)?, grouping, pacing))
        })?;
    sandbox.call("open", time_for(items as usize), |store| {
        guest.call_open(store, values, job.seed, job.samples, job.epochs.unwrap_or(0))
    })?;
    Ok(Some(Box::new(Instance { sandbox, guest, grouping, pacing, samples: job.samples as usize })))
}

fn pieces(size: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    (0..size).step_by(PIECE).map(move |first| first..size.min(first + PIECE))
}

impl Instance {
    fn load(&mut self, facts: &SampleFacts<'_>) -> Result<(), Fault> {
        for piece in pieces(facts.losses.len()) {
            let (losses, scores) = (&facts.losses[piece.clone()], &facts.scores[piece.clone()]);
            let (draws, ages) = (&facts.draws[piece.clone()], &facts.ages[piece.clone()]);
            let (resident, shared) =
                (&facts.resident[piece.clone()], facts.shared.get(piece.clone()).unwrap_or_default());
            self.sandbox.call("load", time_for(piece.len()), |store| {
                self.guest.call_load(store, piece.start as u32, losses, scores, draws, ages, resident, shared)
            })?;
        }
        Ok(())
    }

    /// `total` draws, with the weights of the first `weighted`.
    fn take(&mut self, total: usize, weighted: usize) -> Result<Draws, Fault> {
        let mut draws = Draws { ids: Vec::with_capacity(total), weights: Vec::new() };
        for piece in pieces(total) {
            let count = piece.len();
            let (ids, weights) = self.sandbox.call("take", time_for(count), |store| {
                self.guest.call_take(store, piece.start as u32, count as u32)
            })?;
            if ids.len() != count || weights.len() > count {
                let (ids, weights) = (ids.len(), weights.len());
                return Err(Fault::answer(format!(
                    "it gave {ids} draws and {weights} weights when asked for {count}"
                )));
            }
            draws.ids.extend(ids);
            if !weights.is_empty() {
                draws.weights.reserve_exact(weighted.saturating_sub(draws.weights.len()));
                draws.weights.extend(weights.iter().take(weighted.saturating_sub(piece.start)));
            }
        }
        Ok(draws)
    }
}

impl Grouping for Instance {
    fn plan_groups(&mut self, input: &GroupInput<'_>) -> Result<GroupDraws, Fault> {
        self.load(&input.samples)?;
        let (Self { sandbox, grouping: Some(guest), .. }, groups) = (&mut *self, input.counts.len()) else {
            return Err(Fault::answer("it has no grouping"));
        };
        for piece in pieces(groups) {
            let (counts, sizes, ages) =
                (&input.counts[piece.clone()], &input.sizes[piece.clone()], &input.ages[piece.clone()]);
            let (resident, follows) = (&input.resident[piece.clone()], &input.follows[piece.clone()]);
            let shared = input.shared.get(piece.clone()).unwrap_or_default();
            sandbox.call("load-groups", time_for(piece.len()), |store| {
                guest.call_load_groups(
                    store,
                    piece.start as u32,
                    counts,
                    sizes,
                    ages,
                    resident,
                    follows,
                    shared,
                )
            })?;
        }
        let known = input.samples.losses.len();
        let outline = sandbox.call("plan-groups", time_for(groups + known), |store| {
            guest.call_plan_groups(store, input.epoch, input.room, input.batch)
        })?;
        if outline.listed as usize > known || outline.visits as usize > MAX_VISITS_PER_GROUP * groups {
            let grouping::Outline { listed, visits, .. } = outline;
            return Err(Fault::answer(format!(
                "its plan lists {listed} draws and has {visits} visits, but it was told of {known} samples and {groups} groups"
            )));
        }
        let mut visits = Vec::with_capacity(outline.visits as usize);
        for piece in pieces(outline.visits as usize) {
            let count = piece.len();
            let (groups, draws, enters, stays) = sandbox.call("take-visits", time_for(count), |store| {
                guest.call_take_visits(store, piece.start as u32, count as u32)
            })?;
            if [groups.len(), draws.len(), enters.len(), stays.len()] != [count; 4] {
                return Err(Fault::answer(format!("it did not give {count} visits when asked for them")));
            }
            let visit =
                |at: usize| Visit { group: groups[at], draws: draws[at], enter: enters[at], stay: stays[at] };
            visits.extend((0..count).map(visit));
        }
        let listed = self.take(outline.listed as usize, 0)?.ids;
        Ok(GroupDraws { listed, visits, keeps_samples: outline.keeps_samples })
    }
}

impl Pacing for Instance {
    fn repeats(&mut self, input: &StretchInput) -> Result<Vec<Repeat>, Fault> {
        let Self { sandbox, pacing: Some(guest), .. } = self else {
            return Err(Fault::answer("it has no pacing"));
        };
        let &StretchInput { place, draws, fit, batch, by_group, pace } = input;
        let Pace { seconds, drawn, stalled, ordered, arrived } = pace;
        let pace = pacing::Pace { seconds, drawn, stalled, ordered, arrived };
        let stretch = pacing::Stretch { place, draws, fit, batch, by_group, pace };
        let repeats = sandbox.call("repeats", Duration::ZERO, |store| guest.call_repeats(store, stretch))?;
        Ok(repeats
            .into_iter()
            .map(|it| Repeat { first: it.first, count: it.count, draws: it.draws })
            .collect())
    }
}

fn time_for(samples: usize) -> Duration {
    TIME_PER_SAMPLE * samples as u32
}

impl Sampler for Instance {
    fn report(&mut self, report: &Report) -> Result<Vec<f32>, Fault> {
        let (mut scores, mut lengths, mut start) =
            (Vec::with_capacity(report.ids.len()), &report.lengths[..], 0);
        while !lengths.is_empty() {
            let mut end = start;
            let batches = lengths.iter().take_while(|&&length| {
                let fits = end == start || end - start + length as usize <= PIECE;
                end += if fits { length as usize } else { 0 };
                fits
            });
            let piece;
            (piece, lengths) = lengths.split_at(batches.count());
            let (ids, losses) = (&report.ids[start..end], &report.losses[start..end]);
            scores.extend(self.sandbox.call("report", time_for(ids.len()), |store| {
                self.guest.call_report(store, ids, losses, piece)
            })?);
            start = end;
        }
        Ok(scores)
    }

    fn plan(&mut self, input: &PlanInput<'_>) -> Result<Draws, Fault> {
        self.load(&input.samples)?;
        let size = self.samples;
        let (length, forecast) = self.sandbox.call("plan", time_for(size), |store| {
            self.guest.call_plan(store, input.epoch, input.fit, input.batch)
        })?;
        if length as usize != size || forecast > length {
            return Err(Fault::answer(format!(
                "its plan has {length} draws and a forecast of {forecast}, but the job has {size} samples"
            )));
        }
        self.take(size + forecast as usize, size)
    }

    fn grouping(&mut self) -> Option<&mut dyn Grouping> {
        if self.grouping.is_some() { Some(self) } else { None }
    }

    fn pacing(&mut self) -> Option<&mut dyn Pacing> {
        if self.pacing.is_some() { Some(self) } else { None }
    }

    fn memory(&self) -> usize {
        self.sandbox.memory()
    }
}
