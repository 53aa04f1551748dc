//! A named job: its definition, its samples, and what it publishes for readers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use arc_swap::{ArcSwap, ArcSwapOption};
use awning_core::log::Stamp;
use awning_core::policy::{Given, Hint, JobShape, Policy};
use awning_core::{Error, Result, Time};
use awning_sampling::{Deal, Division, Facts, Plan, Schedule};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use crate::dataset::Dataset;
use crate::paces::Paces;
use crate::portion::{Divided, Portion, Summary};
use crate::saved::{Saved, count_stretches};
use crate::tally::Tally;

/// A job whose name starts so only holds a dataset for others, until it plans.
const HOLDER: &str = "dataset:";

pub(crate) fn names_holder(job: &str) -> bool {
    job.starts_with(HOLDER)
}

pub(crate) fn log_name(job: &str) -> String {
    format!("job-{:032x}", twox_hash::XxHash3_128::oneshot(job.as_bytes()))
}

pub(crate) fn is_log_name(name: &str) -> bool {
    name.strip_prefix("job-").is_some_and(|hash| hash.len() == 32 && u128::from_str_radix(hash, 16).is_ok())
}

/// The right to change one job and to use its log. It goes by the log's name, so it also covers a job that
/// takes another's place. It is taken before any other lock.
pub(crate) struct Ownership {
    pub(crate) _guard: OwnedMutexGuard<()>,
}

#[derive(Clone)]
pub(crate) enum Sampling {
    Follow,
    Uniform,
    Pinned(Arc<dyn Policy>),
}

impl Sampling {
    /// With three plans, and a sampler if it has one.
    pub(crate) fn memory_per_sample(&self) -> u64 {
        if matches!(self, Self::Uniform) { 36 } else { 96 }
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct Identity {
    /// A hash of the request's fields that matter.
    pub(crate) definition: u128,
    pub(crate) run: serde_json::Value,
}

/// What a job is, apart from its samples and what it has learned.
pub(crate) struct Definition {
    pub(crate) name: String,
    pub(crate) owner: String,
    /// Given if its bucket has an origin of its own.
    pub(crate) origin: Option<String>,
    pub(crate) identity: Identity,
    pub(crate) epochs: Option<u32>,
    pub(crate) seed: u64,
    pub(crate) sampling: Sampling,
}

/// The plan that trainers asked for last. It is stored, so its fields' order is a format.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Followed {
    pub(crate) epoch: u32,
    pub(crate) start: u32,
    pub(crate) world: u32,
}

impl Followed {
    pub(crate) fn deal(self) -> Deal {
        Deal { start: self.start, world: self.world }
    }
}

/// What a job's log holds beside its facts.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) params: Given,
    pub(crate) followed: Option<Followed>,
}

pub(crate) struct Job {
    pub(crate) name: String,
    pub(crate) log: String,
    pub(crate) owner: String,
    pub(crate) origin: Option<String>,
    pub(crate) identity: Identity,
    pub(crate) sampling: Sampling,
    pub(crate) dataset: Arc<Dataset>,
    pub(crate) facts: Facts,
    /// It passes to each later copy of the job on this node.
    pub(crate) tally: Arc<Tally>,
    /// Given if this node holds only a portion of the job. Its facts are then only the scores of those samples.
    pub(crate) portion: Option<Portion>,
    /// Given once another node has asked for its portion.
    pub(crate) divided: Divided,
    pub(crate) paces: Mutex<Paces>,
    pub(crate) saved: Mutex<Saved>,
    /// What one sample costs the cache.
    pub(crate) sample_cost: AtomicU64,
    /// Whether it has used `/locate`, and so needs nothing fetched from disk.
    pub(crate) reads_directly: AtomicBool,
    settings: ArcSwap<Settings>,
    schedule: ArcSwapOption<Schedule>,
}

impl Job {
    /// Blocks, for a large job.
    pub(crate) fn new(definition: Definition, dataset: Arc<Dataset>, params: Given, now: Time) -> Self {
        let Definition { name, owner, origin, identity, epochs, seed, sampling } = definition;
        let groups = dataset.groups();
        let shape = JobShape {
            samples: dataset.len() as u32,
            groups: groups.len() as u32,
            is_scored: dataset.is_scored,
            epochs,
            seed,
        };
        let tally = Arc::<Tally>::default();
        tally.touch(now);
        Self {
            log: log_name(&name),
            name,
            owner,
            origin,
            identity,
            sampling,
            facts: match dataset.is_whole() {
                true => Facts::new(shape, groups),
                false => Facts::only_scores(shape, dataset.held.clone()),
            },
            tally,
            portion: (!dataset.is_whole()).then(Portion::default),
            divided: Divided::default(),
            paces: Mutex::default(),
            saved: Mutex::default(),
            sample_cost: dataset.sample_cost.into(),
            reads_directly: false.into(),
            settings: ArcSwap::from_pointee(Settings { params, followed: None }),
            schedule: ArcSwapOption::empty(),
            dataset,
        }
    }

    /// Takes over the counts of an earlier copy, if that is of the same job.
    pub(crate) fn succeed(&mut self, old: &Self) {
        if self.identity == old.identity && self.dataset.is_like(&old.dataset) {
            old.tally.touch(self.tally.used_at());
            self.tally = old.tally.clone();
            self.reads_directly = old.reads_directly.load(Relaxed).into();
        }
    }

    pub(crate) fn is_copy_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.tally, &other.tally)
    }

    /// For what only a leader does. It fails only if this node has lost the lead since the request came.
    pub(crate) fn check_whole(&self) -> Result<()> {
        match self.portion {
            Some(_) => Err(Error::slow_down(format!("the job {:?} is changing its leader", self.name))),
            None => Ok(()),
        }
    }

    /// Of a portion, it may be an outline.
    pub(crate) fn followed_plan(&self) -> Option<Arc<Plan>> {
        match &self.portion {
            Some(portion) => portion.heard.lock().plan.clone(),
            None => self.facts.frozen(self.followed()?.epoch).ok()?,
        }
    }

    pub(crate) fn summary(&self) -> Summary {
        match &self.portion {
            Some(portion) => portion.heard.lock().summary,
            None => Summary {
                coverage: self.facts.coverage(),
                repeats: self.followed_plan().map(|plan| plan.repeats(self.dataset.len())),
                scored: self.facts.scores.count(),
                memory: self.memory_of_facts() + self.dataset.memory(),
            },
        }
    }

    /// The hashes of the listed draws that are still to come, and then of the forecast. It must be whole. Blocks.
    pub(crate) fn hashes_ahead(&self) -> Vec<u64> {
        let Some((schedule, plan)) =
            self.schedule().filter(|it| it.samples.is_some()).zip(self.followed_plan())
        else {
            return Vec::new();
        };
        plan.draws.ids.iter().skip(schedule.place()).filter_map(|&id| self.dataset.hash(id)).collect()
    }

    pub(crate) fn settings(&self) -> Arc<Settings> {
        self.settings.load_full()
    }

    pub(crate) fn followed(&self) -> Option<Followed> {
        self.settings.load().followed
    }

    pub(crate) fn is_holder(&self) -> bool {
        names_holder(&self.name) && self.schedule.load().is_none()
    }

    pub(crate) fn has_data_of(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.dataset, &other.dataset);
        ours.fingerprint == theirs.fingerprint && ours.bucket == theirs.bucket
    }

    pub(crate) fn schedule(&self) -> Option<Arc<Schedule>> {
        self.schedule.load_full()
    }

    /// For a brief look, which writes to nothing that threads share.
    #[inline]
    pub(crate) fn with_schedule<T>(&self, look: impl FnOnce(&Schedule) -> Option<T>) -> Option<T> {
        self.schedule.load().as_deref().and_then(look)
    }

    pub(crate) fn publish_settings(&self, _: &Ownership, settings: Settings) {
        self.settings.store(Arc::new(settings));
    }

    pub(crate) fn publish_schedule(&self, _: &Ownership, schedule: Option<Arc<Schedule>>) {
        self.schedule.store(schedule);
    }

    /// A schedule that came from an earlier copy has that copy's plan, which must hear of new stretches too.
    pub(crate) fn keep_schedule_up(&self) {
        if let Some((schedule, plan)) = self.schedule().zip(self.followed_plan())
            && schedule.plan().epoch == plan.epoch
        {
            let _ = schedule.plan().keep_up_with(&plan);
        }
    }

    /// A request for the whole of the plan counts as a look at it.
    pub(crate) fn follows(&self, epoch: u32, deal: Deal) -> bool {
        self.followed().is_some_and(|it| it.epoch == epoch && [it.deal(), Deal::WHOLE].contains(&deal))
    }

    /// For the hash of a sample's own entry, or of a group. A sample that is a whole group has both.
    pub(crate) fn hint(&self, hash: u64) -> Hint {
        let planned = |uses: &dyn Fn(&Schedule) -> Option<(u32, u32)>| {
            self.with_schedule(|schedule| {
                let (uses, position) = uses(schedule).filter(|_| !self.tally.is_asleep())?;
                Some(Hint { uses, next_use: schedule.time_of(position), ..Hint::NONE })
            })
        };
        let mut hint = Hint::NONE;
        if let Some(id) = self.dataset.find(hash) {
            hint = planned(&|schedule| schedule.samples.as_ref()?.uses(id)).unwrap_or(hint);
            hint.score = self.facts.scores.get(id);
        }
        let group = self.dataset.shards().and_then(|shards| shards.index.find(hash));
        group
            .and_then(|group| planned(&|schedule| schedule.groups.as_ref()?.uses(group)))
            .map_or(hint, |it| it.merge(hint))
    }

    pub(crate) fn stamp(&self) -> Stamp {
        self.saved.lock().stamp.clone()
    }

    pub(crate) fn has_unsaved(&self) -> bool {
        if self.portion.is_some() {
            return false;
        }
        let (plans, kept) = self.facts.plans();
        let saved = self.saved.lock();
        !saved.is_sound
            || !saved.touched.is_empty()
            || saved.plans != plans
            || saved.stretches != count_stretches(&kept)
    }

    pub(crate) fn has_stored(&self, epoch: u32) -> bool {
        let (count, kept) = self.facts.plans();
        let unsaved = count.saturating_sub(self.saved.lock().plans) as usize;
        kept.iter().rev().skip(unsaved).any(|plan| plan.epoch == epoch)
    }

    /// What all its samples would cost the cache.
    pub(crate) fn size(&self) -> u64 {
        match self.dataset.shards() {
            Some(shards) => shards.groups.sizes.iter().map(|&size| u64::from(size)).sum(),
            None => self.sample_cost.load(Relaxed).saturating_mul(self.dataset.len() as u64),
        }
    }

    /// Its share of `--job-memory` beside the dataset.
    pub(crate) fn memory(&self) -> u64 {
        let held = self.dataset.held.count() as u64;
        match (&self.portion, self.divided.current()) {
            (Some(_), _) => held * Portion::MEMORY_PER_SAMPLE,
            (None, Some(_)) => self.memory_of_facts() + held * Division::MEMORY_PER_SAMPLE,
            (None, None) => self.memory_of_facts(),
        }
    }

    fn memory_of_facts(&self) -> u64 {
        let is_uniform = matches!(self.sampling, Sampling::Uniform);
        let of_sampler = if is_uniform { 0 } else { (384 << 10) + 160 * u64::from(self.facts.shape.groups) };
        self.dataset.held.count() as u64 * self.sampling.memory_per_sample() + of_sampler
    }
}
