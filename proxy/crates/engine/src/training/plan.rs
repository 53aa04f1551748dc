//! `/plan`: gathers what a sampler must know of the cache and of other jobs, and deals the result.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_core::policy::{Draws, SampleId};
use awning_core::{Error, Result};
use awning_sampling::{Deal, Places, Plan, PlanError, Schedule};

use super::api::Place;
use super::holdings::Holdings;
use super::job::{Followed, Job, Sampling};
use super::{Caller, KeyList, PlanReply, PlanRequest};
use crate::{Engine, blocking, nanos};

const MAX_WORLD: u32 = 1 << 20;
/// A job that has called or read this recently competes for the cache.
const ACTIVE: Duration = Duration::from_secs(60);

fn refusal(error: PlanError) -> Error {
    let (status, code) = match error {
        PlanError::Dropped(_) => (410, "PlanDropped"),
        PlanError::Conflict(_) => (409, "PlanConflict"),
        PlanError::Invalid(_) => (400, "InvalidRequest"),
    };
    Error::new(status, code, error.to_string())
}

impl Engine {
    pub(super) async fn plan(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        request: PlanRequest,
    ) -> Result<PlanReply> {
        let job = self.job(caller, &request.job, request.fingerprint.as_deref())?;
        let deal = request.deal();
        let PlanRequest { epoch, rank, start, places, ids, weights, return_keys, .. } = request;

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
        let is_new = job.facts.frozen(epoch).ok().flatten().is_none();
        is_new.then(|| self.store.check()).transpose()?;
        let holdings = match job.sampling {
            Sampling::Follow | Sampling::Pinned(_) if is_new && ids.is_none() => self.holdings(&job).await?,
            _ => Holdings::default(),
        };
        let (this, own) = (self.clone(), job.clone());
        let plan = blocking(move || {
            let plan = match ids {
                Some(ids) => own.facts.install(epoch, Draws { ids, weights: weights.unwrap_or_default() }),
                None => own.facts.frozen(epoch).transpose().unwrap_or_else(|| {
                    this.make_plan(&own, epoch, deal, holdings, &places.unwrap_or_default())
                }),
            };
            plan.map_err(refusal).inspect(|plan| this.follow(&own, plan, deal))
        })
        .await?;
        // A plan that is stored already can be handed out even if its followers cannot be.
        if let Err(error) = self.save_job(&job).await
            && !job.has_stored(epoch)
        {
            return Err(error);
        }
        blocking(move || {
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
        holdings: Holdings,
        places: &[Place],
    ) -> Result<Arc<Plan>, PlanError> {
        let mut resident = vec![0; job.dataset.len()];
        let count = holdings
            .resident
            .into_iter()
            .filter(|&id| std::mem::replace(&mut resident[id as usize], 1) == 0)
            .count();
        let rivals = self.rivals(job);
        // Jobs on the same samples can share one part of the cache.
        let datasets: HashSet<_> =
            rivals.iter().map(|it| &it.dataset.fingerprint).chain([&job.dataset.fingerprint]).collect();
        let fit = (holdings.room / datasets.len() as u64).max(count as u64);
        let mut homes = self.homes(places);
        // Dealing begins at `start`, with rank 0.
        homes.iter_mut().for_each(|homes| homes.of_ranks.rotate_right((deal.start % deal.world) as usize));
        let home = |id| (homes.as_ref()?.of_sample)(job.dataset.index.hash(id));
        let places = homes.as_ref().map(|homes| Places { ranks: &homes.of_ranks, home: &home });
        let request = awning_sampling::PlanRequest {
            epoch,
            world: deal.world,
            fit: fit.try_into().unwrap_or(u32::MAX),
            resident: &resident,
            shared: &shared_uses(job, &rivals),
            places: places.as_ref(),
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

    /// Makes this the plan that eviction and prefetch follow, here and on the other nodes.
    fn follow(&self, job: &Job, plan: &Arc<Plan>, deal: Deal) {
        // Ranks ask at the same moment, and must not start the schedule again under each other.
        let _turn = job.following.lock();
        let is_followed = match self.cluster() {
            // One node cannot tell by its own samples that an epoch is over.
            Some(_) => job.follows(plan.epoch, deal),
            None => job.schedule.lock().as_ref().is_some_and(|schedule| schedule.serves(plan, deal)),
        };
        if !is_followed {
            self.schedule(job, plan, deal);
            *job.followed.lock() = Some(Followed { epoch: plan.epoch, start: deal.start, world: deal.world });
        }
    }

    pub(super) fn follow_leader(&self, job: &Job) {
        let Some(Followed { epoch, start, world }) = *job.followed.lock() else { return };
        if let Ok(Some(plan)) = job.facts.frozen(epoch) {
            self.schedule(job, &plan, Deal { start, world });
        }
    }

    fn schedule(&self, job: &Job, plan: &Arc<Plan>, deal: Deal) {
        let jobs = self.jobs.named.load_full();
        let now = jobs.iter().filter_map(|job| job.schedule.lock().as_ref().map(Schedule::now)).max();
        let fresh = Schedule::new(plan.clone(), deal, now.unwrap_or(0), self.foreign_samples(job));
        let _old = job.schedule.lock().replace(fresh);
        job.asleep.store(false, Relaxed);
        self.record_all_hints();
    }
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
