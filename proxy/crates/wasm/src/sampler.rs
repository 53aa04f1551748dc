//! The `sampling` interface, as the jobs' trait. Long columns cross in pieces, since wasmtime caps one
//! call's copy and the instance would have to hold each twice.

use std::time::Duration;

use awning_core::policy::{Draws, Fault, PlanInput, Report, Sampler};

use crate::Policy;
use crate::bindings::exports::awning::policy::sampling::Guest;
use crate::sandbox::{BASE_MEMORY, Sandbox};

const PIECE: usize = 1 << 16;
const MEMORY_PER_SAMPLE: u64 = 128;
const TIME_PER_SAMPLE: Duration = Duration::from_micros(10);

#[derive(Clone, Copy)]
pub struct JobShape {
    pub samples: u32,
    pub epochs: Option<u32>,
    pub seed: u64,
}

struct Instance {
    sandbox: Sandbox,
    guest: Guest,
}

impl Policy {
    /// An instance for one job, if the module has sampling.
    pub fn sampler(&self, job: JobShape) -> Result<Option<Box<dyn Sampler>>, Fault> {
        let Some(indices) = &self.module.sampling else { return Ok(None) };
        let memory = BASE_MEMORY + MEMORY_PER_SAMPLE * u64::from(job.samples);
        let (mut sandbox, guest) =
            Sandbox::new(&self.module.pre, self.name(), memory, |store, it| indices.load(store, it))?;
        sandbox.call("open", time_for(job.samples as usize), |store| {
            guest.call_open(store, &self.values, job.seed, job.samples, job.epochs.unwrap_or(0))
        })?;
        Ok(Some(Box::new(Instance { sandbox, guest })))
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
        let (Self { sandbox, guest }, size) = (self, input.losses.len());
        for first in (0..size).step_by(PIECE) {
            let piece = || first..size.min(first + PIECE);
            let (losses, scores) = (&input.losses[piece()], &input.scores[piece()]);
            let (draws, ages, resident) =
                (&input.draws[piece()], &input.ages[piece()], &input.resident[piece()]);
            let shared = input.shared.get(piece()).unwrap_or_default();
            sandbox.call("load", time_for(losses.len()), |store| {
                guest.call_load(store, first as u32, losses, scores, draws, ages, resident, shared)
            })?;
        }
        let (length, forecast) = sandbox.call("plan", time_for(size), |store| {
            guest.call_plan(store, input.epoch, input.fit, input.batch)
        })?;
        if length as usize != size || forecast > length {
            return Err(Fault::answer(format!(
                "its plan has {length} draws and a forecast of {forecast}, but the job has {size} samples"
            )));
        }
        let total = size + forecast as usize;
        let mut draws = Draws { ids: Vec::with_capacity(total), weights: Vec::new() };
        for first in (0..total).step_by(PIECE) {
            let count = PIECE.min(total - first);
            let (ids, weights) = sandbox
                .call("take", time_for(count), |store| guest.call_take(store, first as u32, count as u32))?;
            if ids.len() != count || weights.len() > count {
                let (ids, weights) = (ids.len(), weights.len());
                return Err(Fault::answer(format!(
                    "it gave {ids} draws and {weights} weights when asked for {count}"
                )));
            }
            draws.ids.extend(ids);
            if !weights.is_empty() {
                draws.weights.reserve_exact(size.saturating_sub(draws.weights.len()));
                draws.weights.extend(weights.iter().take(size.saturating_sub(first)));
            }
        }
        Ok(draws)
    }

    fn memory(&self) -> usize {
        self.sandbox.memory()
    }
}
