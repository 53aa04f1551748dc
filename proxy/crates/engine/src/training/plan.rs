//! `/plan`: gathers what a sampler must know of the cache and of other jobs, and deals the result.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_cache::Resident;
use awning_core::policy::{Draws, SampleId};
use awning_core::{Error, Result};
use awning_sampling::{Deal, Places, Plan, PlanError, Schedule};

use super::api::Place;
use super::job::{Job, Sampling};
use super::{Caller, KeyList, PlanReply, PlanRequest};
use crate::{Engine, blocking, nanos};

const MAX_WORLD: u32 = 1 << 20;
/// A job that has called or read this recently competes for the cache.
const ACTIVE: Duration = Duration::from_secs(60);
/// With fewer cached samples than this, the dataset's own estimate of their size is the better one.
const ENOUGH_SIZES: u64 = 100;

fn refusal(error: PlanError) -> Error {
    let (status, code) = match error {
        PlanError::Dropped(_) => (410, "PlanDropped"),
        PlanError::Conflict(_) => (409, "PlanConflict"),
        PlanError::Invalid(_) => (400, "InvalidRequest"),
    };
    Error::new(status, code, error.to_string())
}

impl Engine {
    pub async fn plan(self: &Arc<Self>, caller: &Caller<'_>, request: PlanRequest) -> Result<PlanReply> {
        let job = self.job(caller, &request.job, request.fingerprint.as_deref())?;
        let PlanRequest { epoch, rank, start, places, ids, weights, return_keys, .. } = request;
        let deal = Deal { start, world: request.world.unwrap_or(1) };
        if rank >= deal.world || deal.world > MAX_WORLD {
            return Err(Error::invalid(format!("world must be from 1 to {MAX_WORLD}, and rank below it")));
        }
        if start as usize > job.dataset.len() {
            return Err(Error::invalid(format!(
                "start is {start}, but the epoch has {} draws",
                job.dataset.len()
            )));
        }
        if ids.is_none() && weights.is_some() {
            return Err(Error::invalid("weights need the ids that they belong to"));
        }
        if places.as_ref().is_some_and(|places| places.len() != deal.world as usize) {
            return Err(Error::invalid(format!(
                "places needs one entry for each of the {} ranks",
                deal.world
            )));
        }
        let is_new = ids.is_none() && job.facts.frozen(epoch).map_err(refusal)?.is_none();
        let residents = match job.sampling {
            Sampling::Follow | Sampling::Pinned(_) if is_new => {
                self.memory.ask_all(|desk| desk.keeper.residents()).await?
            }
            _ => Vec::new(),
        };
        let this = self.clone();
        blocking(move || {
            let plan = match ids {
                Some(ids) => job.facts.install(epoch, Draws { ids, weights: weights.unwrap_or_default() }),
                None => job.facts.frozen(epoch).transpose().unwrap_or_else(|| {
                    this.make_plan(&job, epoch, deal, residents, &places.unwrap_or_default())
                }),
            };
            let plan = plan.map_err(refusal)?;
            this.follow(&job, &plan, deal);
            let share = plan.share(deal, rank);
            let keys =
                return_keys.then(|| KeyList { dataset: job.dataset.clone(), ids: Some(share.ids.clone()) });
            let (policy, distinct) = (plan.policy.clone(), plan.distinct);
            Ok(PlanReply {
                epoch,
                ids: share.ids,
                weights: share.weights,
                padding: share.padding,
                policy,
                distinct,
                keys,
            })
        })
        .await
    }

    fn make_plan(
        &self,
        job: &Job,
        epoch: u32,
        deal: Deal,
        residents: Vec<Vec<Resident>>,
        places: &[Place],
    ) -> Result<Arc<Plan>, PlanError> {
        let (mut resident, mut bytes, mut count) = (vec![0; job.dataset.len()], 0, 0);
        for entry in residents.into_iter().flatten() {
            if let Some(id) = job.dataset.index.find(entry.sample) {
                count += u64::from(std::mem::replace(&mut resident[id as usize], 1) == 0);
                bytes += u64::from(entry.size);
            }
        }
        if count >= ENOUGH_SIZES.min(job.dataset.len() as u64) {
            job.sample_cost.store(bytes.div_ceil(count), Relaxed);
        }
        let rivals = self.rivals(job);
        // Jobs on the same samples can share one part of the cache.
        let datasets: HashSet<_> =
            rivals.iter().map(|it| &it.dataset.fingerprint).chain([&job.dataset.fingerprint]).collect();
        let fit = (self.memory.capacity / datasets.len() as u64 / job.sample_cost.load(Relaxed)).max(count);
        let ranks = local_nodes(places);
        let home = |id| self.memory.home(job.dataset.index.hash(id)).node.id;
        let spans_nodes =
            ranks.iter().flatten().collect::<HashSet<_>>().len() > 1 && self.memory.homes.len() > 1;
        let places = Places { ranks: &ranks, home: &home };
        let request = awning_sampling::PlanRequest {
            epoch,
            world: deal.world,
            fit: fit.try_into().unwrap_or(u32::MAX),
            resident: &resident,
            shared: &shared_uses(job, &rivals),
            places: spans_nodes.then_some(&places),
        };
        job.facts.plan(&request, &self.source_of(job))
    }

    /// The other jobs that are in mid-epoch with a sampler that counts on the cache.
    fn rivals(&self, job: &Job) -> Vec<Arc<Job>> {
        let is_rival = |other: &&Arc<Job>| {
            other.name != job.name
                && !matches!(other.sampling, Sampling::Uniform)
                && other.used.load(Relaxed) + nanos(ACTIVE) > self.clock.now()
                && other.schedule.lock().as_ref().is_some_and(|schedule| !schedule.is_finished())
        };
        self.jobs.named.load().iter().filter(is_rival).cloned().collect()
    }

    /// Makes this the plan that eviction and prefetch follow.
    fn follow(&self, job: &Job, plan: &Arc<Plan>, deal: Deal) {
        let is_followed =
            |schedule: &Option<Schedule>| schedule.as_ref().is_some_and(|it| it.serves(plan, deal));
        if is_followed(&job.schedule.lock()) {
            return;
        }
        let now = self
            .jobs
            .named
            .load()
            .iter()
            .filter_map(|job| job.schedule.lock().as_ref().map(Schedule::now))
            .max();
        let fresh = Schedule::new(plan.clone(), deal, now.unwrap_or(0));
        let mut schedule = job.schedule.lock();
        if !is_followed(&schedule) {
            let _old = schedule.replace(fresh);
            drop(schedule);
            job.asleep.store(false, Relaxed);
            self.record_all_hints();
        }
    }
}

/// The node of each rank that is on this machine. Ranks that all share one machine are taken to be on
/// this one, since a container has a host name of its own.
fn local_nodes(places: &[Place]) -> Vec<Option<u32>> {
    let here = places.iter().any(|place| place.machine != places[0].machine).then(awning_numa::host_name);
    places.iter().map(|place| place.node.filter(|_| here.is_none() || place.machine == here)).collect()
}

/// For each sample, one more than the draws until a rival reads it, or 0. Empty if that is 0 for all.
fn shared_uses(job: &Job, rivals: &[Arc<Job>]) -> Vec<u32> {
    let mut shared = Vec::new();
    for rival in rivals.iter().filter(|rival| rival.dataset.bucket == job.dataset.bucket) {
        for id in 0..job.dataset.len() as SampleId {
            let Some(theirs) = rival.dataset.index.find(job.dataset.index.hash(id)) else { continue };
            let wait = rival
                .schedule
                .lock()
                .as_ref()
                .and_then(|it| Some(it.uses(theirs)?.1.saturating_sub(it.now())));
            if let Some(wait) = wait {
                shared.resize(job.dataset.len(), 0);
                let (earlier, due) = (shared[id as usize], wait as u32 + 1);
                shared[id as usize] = if earlier == 0 { due } else { earlier.min(due) };
            }
        }
    }
    shared
}
