//! A whole training run: the real sampler, plans and eviction, with made-up losses and a model of the origin.

mod cache;
mod clock;
mod miniature;
mod setting;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Instant;

use awning_core::policy::{Fault, JobShape, Policy, Report, Sampler};
use awning_sampling::{Deal, Facts, GroupRequest, PlanRequest, SamplerSource, StretchRequest};
use serde::Serialize;

use self::cache::Cache;
use self::clock::Clock;
use self::miniature::Miniature;
pub use self::setting::{Dataset, Link, Sharding, Training};
use crate::Outcome;

/// A paced plan is asked for in this many pieces.
const PIECES: usize = 256;

#[derive(Serialize)]
pub struct Cost {
    pub origin_bytes: u64,
    pub origin_requests: u64,
    pub wait_seconds: f64,
    /// The share of the draws that repeat a sample within its epoch.
    pub repeats: f64,
}

struct Source<'a> {
    policy: Option<&'a dyn Policy>,
    shape: JobShape,
    fault: RefCell<Option<Fault>>,
}

impl SamplerSource for Source<'_> {
    fn identity(&self) -> u64 {
        0
    }

    fn name(&self) -> String {
        String::new()
    }

    fn open(&self) -> Result<Option<Box<dyn Sampler>>, Fault> {
        self.policy.map_or(Ok(None), |policy| policy.sampler(self.shape))
    }

    fn failed(&self, fault: Fault) {
        self.fault.replace(Some(fault));
    }
}

impl Training {
    /// For a loader that streams each file once an epoch, with no cache and perfect prefetch.
    pub fn without_cache(&self) -> Cost {
        let Dataset { samples, bytes, sharding } = self.dataset;
        let epochs = u64::from(self.epochs);
        let late = bytes as f64 / self.link.rate - samples as f64 / self.pace;
        let row_groups = |it: Sharding| it.groups / u64::from(it.pieces.unwrap_or(1));
        Cost {
            origin_bytes: epochs.saturating_mul(bytes),
            origin_requests: epochs.saturating_mul(sharding.map_or(samples, row_groups)),
            wait_seconds: epochs as f64 * (self.link.delay + late.max(0.0)),
            repeats: 0.0,
        }
    }

    /// With this policy in force. A draw counts as a hit if the origin sent nothing for it.
    pub fn outcome(&self, policy: &dyn Policy) -> Result<Outcome, Fault> {
        let began = Instant::now();
        let cost = self.run(Some(policy), policy)?;
        let missed = cost.origin_bytes as f64 / self.without_cache().origin_bytes as f64;
        let reads = f64::from(self.epochs) * self.dataset.samples as f64;
        let hit_ratio = (1.0 - missed).max(0.0);
        Ok(Outcome {
            policy: policy.name().to_owned(),
            capacity: self.memory,
            misses: (missed * reads).round() as u64,
            hit_ratio,
            byte_hit_ratio: hit_ratio,
            reads_per_second: reads / began.elapsed().as_secs_f64(),
        })
    }

    /// Without a `sampler`, each epoch is a uniform shuffle.
    pub fn run(&self, sampler: Option<&dyn Policy>, eviction: &dyn Policy) -> Result<Cost, Fault> {
        let small = Miniature::of(self);
        let shape = JobShape {
            samples: small.samples,
            groups: small.groups.len() as u32,
            is_scored: true,
            epochs: Some(small.epochs),
            seed: self.seed,
        };
        let facts = Arc::new(Facts::new(shape, small.groups.clone()));
        let source = Source { policy: sampler, shape, fault: RefCell::default() };
        let mut cache = Cache::new(&small, facts.clone(), eviction.eviction(small.memory, self.seed)?)?;
        let mut clock = Clock::new(self, small.scale);
        let mut losses = Losses::new(small.samples, self.seed);
        let mut distinct = 0.0;
        for epoch in 0..small.epochs {
            let (resident, resident_groups) = cache.residents();
            let cached = resident.iter().map(|&flag| u32::from(flag)).sum::<u32>();
            let fit =
                cached.max((small.memory / u64::from(small.sample_cost)).try_into().unwrap_or(u32::MAX));
            let groups =
                GroupRequest { room: small.memory, resident: &resident_groups, shared: &[], places: None };
            let groups = Some(groups).filter(|_| shape.groups > 0);
            let request =
                PlanRequest { epoch, world: 1, fit, resident: &resident, shared: &[], places: None, groups };
            let plan = facts.plan(&request, &source).map_err(|error| Fault::answer(error.to_string()))?;
            cache.follow(&plan);
            clock.begin_epoch();
            let piece = (plan.size() / PIECES).max(1).next_multiple_of(small.batch);
            for start in (0..plan.size()).step_by(piece) {
                let until = plan.size().min(start + piece);
                facts.extend(&plan, &StretchRequest { until, world: 1, fit, pace: clock.pace() }, &source);
                let share = plan.share(Deal { start: start as u32, world: 1 }, 0, piece);
                for ids in share.ids.chunks(small.batch) {
                    ids.iter().for_each(|&id| clock.draw(cache.read(id)));
                    facts.report(&losses.report(ids), &source);
                    cache.note_report(ids);
                }
            }
            distinct += plan.distinct() / f64::from(small.epochs);
        }
        cache.health()?;
        source.fault.take().map_or(Ok(()), Err)?;

        let longer = f64::from(self.epochs) / f64::from(small.epochs);
        let is_scanned = self.dataset.sharding.is_some_and(|it| it.is_scanned);
        let scan = if is_scanned { self.dataset.bytes as f64 } else { 0.0 };
        // A run that is longer than its miniature goes on as that did after filling the cache.
        let filling = (small.memory as f64 / small.size as f64).min(1.0) * f64::from(small.samples);
        let filling = if is_scanned { 0.0 } else { filling.min(clock.fetched) };
        let fetched = filling + (clock.fetched - filling) * longer;
        let per_fetch = small.scale * fetched / clock.fetched.max(1.0);
        Ok(Cost {
            origin_bytes: (scan + per_fetch * clock.fetched * small.stored_size) as u64,
            origin_requests: (per_fetch * clock.requests) as u64,
            wait_seconds: scan / self.link.rate + clock.waited * fetched / clock.fetched.max(1.0),
            repeats: (1.0 - distinct).max(0.0),
        })
    }
}

/// Each sample has a difficulty of its own, and each of its losses varies about that.
struct Losses {
    difficulties: Vec<f32>,
    rng: fastrand::Rng,
}

impl Losses {
    fn new(samples: u32, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self { difficulties: (0..samples).map(|_| -(1.0 - rng.f32()).ln()).collect(), rng }
    }

    fn report(&mut self, ids: &[u32]) -> Report {
        let losses = ids.iter().map(|&id| self.difficulties[id as usize] * (0.5 + self.rng.f32())).collect();
        Report { ids: ids.to_vec(), losses, lengths: vec![ids.len() as u32] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TERABYTE: u64 = 1 << 40;

    fn cost(name: &str, memory: u64, link: f64) -> Cost {
        let sharding =
            Sharding { groups: TERABYTE >> 23, decoded: TERABYTE, pieces: None, is_scanned: false };
        let training = Training {
            dataset: Dataset { samples: TERABYTE >> 17, bytes: TERABYTE, sharding: Some(sharding) },
            memory,
            epochs: 3,
            batch: 64,
            pace: 1000.0,
            link: Link { delay: 0.03, rate: link * 1000.0 * f64::from(1 << 17) },
            seed: 1,
        };
        let policy = awning_wasm::Policy::new(awning_wasm::builtin(name).unwrap());
        training.run(Some(&policy), &policy).unwrap()
    }

    #[test]
    fn data_that_fits_is_fetched_once() {
        let fetched = cost("stream", 2 * TERABYTE, 2.0).origin_bytes as f64 / TERABYTE as f64;
        assert!((0.99..1.01).contains(&fetched), "{fetched}");
    }

    #[test]
    fn auto_repeats_only_behind_a_thin_link_and_then_waits_less_than_stream() {
        assert_eq!(cost("auto", TERABYTE / 20, 2.0).repeats, 0.0);
        let (auto, stream) = (cost("auto", TERABYTE / 20, 0.4), cost("stream", TERABYTE / 20, 0.4));
        assert!(auto.repeats > 0.4 && auto.wait_seconds < stream.wait_seconds / 4.0);
    }
}
