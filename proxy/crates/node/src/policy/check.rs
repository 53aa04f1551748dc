//! The conformance workload that a policy must pass before it is put in force. It runs through the same
//! ledger and job as live traffic, so the same checks apply.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use awning_cache::Model;
use awning_core::key_hash;
use awning_core::policy::{Fault, FaultKind, Hint, Hints, JobShape, Pace, Policy as _, Report, Sampler};
use awning_sampling::{Deal, Facts, GroupRequest, Groups, PlanRequest, SamplerSource, StretchRequest};
use awning_wasm::Policy;
use serde::Serialize;

const CAPACITY: u64 = 2_000_000;
const READS: u32 = 20_000;
/// A policy can meet each call's deadline and still be far too slow to serve.
const TIME_LIMIT: Duration = Duration::from_secs(20);
const SAMPLES: u32 = 2000;
const EPOCHS: u32 = 3;
const SAMPLE_BYTES: u64 = 1000;

#[derive(Serialize)]
pub struct Checked {
    pub eviction: Option<EvictionCost>,
    pub sampling: Option<SamplingCost>,
    pub grouping: Option<SamplingCost>,
}

#[derive(Serialize)]
pub struct EvictionCost {
    pub nanos_per_read: u64,
    pub hit_ratio: f64,
    pub memory_bytes: usize,
}

#[derive(Serialize)]
pub struct SamplingCost {
    pub nanos_per_loss: u64,
    pub nanos_per_draw: u64,
    pub memory_bytes: usize,
}

/// Blocks for as long as the workload runs.
pub fn check(policy: &Policy) -> Result<Checked, Fault> {
    Ok(Checked {
        eviction: policy.module.evicts().then(|| check_eviction(policy)).transpose()?,
        sampling: policy.module.samples().then(|| check_sampling(policy, 0)).transpose()?,
        grouping: policy.module.groups().then(|| check_sampling(policy, 20)).transpose()?,
    })
}

/// Gives each sample a new mix of score and planned uses in each round.
struct ChangingHints(AtomicU64);

impl Hints for ChangingHints {
    fn hint(&self, sample: u64) -> Hint {
        let bits = key_hash(&(sample ^ self.0.load(Relaxed)).to_le_bytes());
        let score = [f32::NAN, 0.0, 1.0, f32::from((bits >> 8) as u8) / 255.0][bits as usize % 4];
        if (bits >> 16).is_multiple_of(4) {
            Hint { score, uses: 2, next_use: bits >> 40 }
        } else {
            Hint { score, ..Hint::NONE }
        }
    }
}

fn check_eviction(policy: &Policy) -> Result<EvictionCost, Fault> {
    let (hints, mut rng) = (Arc::new(ChangingHints(AtomicU64::new(0))), fastrand::Rng::with_seed(1));
    let mut model = Model::new(CAPACITY, hints.clone());
    let mut next_key = || key_hash(&((rng.f64().powi(3) * 5000.0) as u32).to_le_bytes());
    let size = |key: u64| if key.is_multiple_of(100) { 50_000 } else { 300 + (key >> 8) as u32 % 3000 };
    // As in a swap, the policy starts on a cache that already holds entries.
    std::iter::repeat_with(&mut next_key).take(300).for_each(|key| _ = model.read(key, size(key)));
    model.install(policy.eviction(CAPACITY, 1)?)?;
    let (began, mut hits) = (Instant::now(), 0);
    for read in 1..=READS {
        let key = next_key();
        hits += u32::from(model.read(key, size(key)));
        if began.elapsed() > TIME_LIMIT {
            let message = format!("it passed the deadline of {TIME_LIMIT:?} after {read} of {READS} reads");
            return Err(Fault { kind: FaultKind::Deadline, message });
        }
        if read % 100 == 0 {
            model.remove(key);
        }
        if read % 5000 == 0 {
            hints.0.fetch_add(1, Relaxed);
            model.rehint_all();
        }
    }
    model.health()?;
    Ok(EvictionCost {
        nanos_per_read: began.elapsed().as_nanos() as u64 / u64::from(READS),
        hit_ratio: f64::from(hits) / f64::from(READS),
        memory_bytes: model.policy_memory(),
    })
}

struct Trial<'a> {
    policy: &'a Policy,
    shape: JobShape,
    fault: RefCell<Option<Fault>>,
}

impl SamplerSource for Trial<'_> {
    fn identity(&self) -> u64 {
        0
    }

    fn name(&self) -> String {
        self.policy.name().to_owned()
    }

    fn open(&self) -> Result<Option<Box<dyn Sampler>>, Fault> {
        self.policy.sampler(self.shape)
    }

    fn failed(&self, fault: Fault) {
        self.fault.replace(Some(fault));
    }
}

/// The samples are loose objects if `largest_group` is 0, and otherwise lie in groups of up to that many.
fn check_sampling(policy: &Policy, largest_group: u32) -> Result<SamplingCost, Fault> {
    train(policy, 1, 0, largest_group)?;
    train(policy, 50, 100, largest_group)?;
    train(policy, SAMPLES, SAMPLES / 5, largest_group)
}

fn make_groups(samples: u32, largest: u32, rng: &mut fastrand::Rng) -> Groups {
    let mut groups = Groups::default();
    let mut left = if largest == 0 { 0 } else { samples };
    while left > 0 {
        let count = rng.u32(1..=largest).min(left);
        groups.push(count, u64::from(count) * SAMPLE_BYTES, !groups.is_empty() && rng.u8(..4) == 0);
        left -= count;
    }
    groups
}

fn train(policy: &Policy, samples: u32, fit: u32, largest_group: u32) -> Result<SamplingCost, Fault> {
    let mut rng = fastrand::Rng::with_seed(2);
    let groups = make_groups(samples, largest_group, &mut rng);
    let shape =
        JobShape { samples, groups: groups.len() as u32, is_scored: true, epochs: Some(EPOCHS), seed: 1 };
    let trial = Trial { policy, shape, fault: RefCell::default() };
    let job = Facts::new(shape, Arc::new(groups));
    let mut planning = Duration::ZERO;
    let mut reporting = Duration::ZERO;
    // This starts the instance, which is not part of any call's cost.
    job.report(&Report::default(), &trial);
    for epoch in 0..EPOCHS {
        let mut some_of =
            |count| (0..count).map(|_| u8::from(epoch > 0 && rng.u32(..samples) < fit)).collect::<Vec<_>>();
        let resident = some_of(samples);
        let resident_groups = some_of(shape.groups);
        // In the last epoch, another job is a third of the way through the groups.
        let ahead = (0..shape.groups).map(|group| group.saturating_sub(shape.groups / 3));
        let shared: Vec<_> = ahead.filter(|_| epoch == EPOCHS - 1).collect();
        let groups = (shape.groups > 0).then(|| GroupRequest {
            places: None,
            room: u64::from(fit) * SAMPLE_BYTES,
            resident: &resident_groups,
            shared: &shared,
        });
        let request =
            PlanRequest { epoch, world: 1, fit, resident: &resident, shared: &[], places: None, groups };
        let began = Instant::now();
        let plan = job.plan(&request, &trial).map_err(|error| Fault::answer(error.to_string()))?;
        // The trainer of a paced plan waits for the origin all the time.
        while plan.made() < plan.size() {
            let (made, seconds) = (plan.made(), f64::from(epoch * samples) + plan.made() as f64);
            let pace = Pace { seconds, drawn: seconds as u64, stalled: seconds, ordered: 64, arrived: 0 };
            let until = plan.size().min(made + plan.size().div_ceil(16));
            job.extend(&plan, &StretchRequest { until, world: 1, fit, pace }, &trial);
        }
        planning += began.elapsed();

        let ids = plan.share(Deal::WHOLE, 0, usize::MAX).ids;
        // The first minibatch ties at 0, the second is negative, and the last is short.
        let losses = (0..ids.len())
            .map(|at| [0.0, -rng.f32()].get(at / 48).map_or(rng.f32() * 5.0, |&odd| odd))
            .collect();
        let report =
            Report { lengths: ids.chunks(48).map(|batch| batch.len() as u32).collect(), ids, losses };
        let began = Instant::now();
        job.report(&report, &trial);
        reporting += began.elapsed();
    }
    let draws = samples * EPOCHS;
    let cost = SamplingCost {
        nanos_per_loss: (reporting / draws).as_nanos() as u64,
        nanos_per_draw: (planning / draws).as_nanos() as u64,
        memory_bytes: job.sampler_memory(),
    };
    trial.fault.take().map_or(Ok(cost), Err)
}
