//! `/plan`: gathers what a sampler must know of the cache and of other jobs, and deals the result.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use awning_core::policy::{Draws, SampleId};
use awning_core::{Error, Result, blocking, key_hash};
use awning_sampling::{Deal, GroupRequest, INSTALLED, Places, Plan, PlanError, Runs};
use awning_tiers::Tiers;
use tokio::sync::{Mutex, MutexGuard};

use crate::api::PlanRequest;
use crate::dealing::reply;
use crate::follow::Follower;
use crate::job::{Job, Sampling};
use crate::journal::Journal;
use crate::pace::Pacer;
use crate::portion::Holders;
use crate::sampler::Samplers;
use crate::shares::Company;
use crate::{Caller, Document, Holdings, Homes, JobTable, Peers, holdings};

const MAX_WORLD: u32 = 1 << 20;
/// The most draws in a piece of a job that is too large to list.
const MAX_PIECE: u32 = 1 << 24;
/// The longest that a plan waits for that of another job.
const TURN_WAIT: Duration = Duration::from_secs(1);

fn refusal(error: PlanError) -> Error {
    let (status, code) = match error {
        PlanError::Dropped(_) => (410, "PlanDropped"),
        PlanError::Conflict(_) => (409, "PlanConflict"),
        PlanError::Invalid(_) => (400, "InvalidRequest"),
    };
    Error::new(status, code, error.to_string())
}

fn check(request: &PlanRequest, job: &Job, is_binary: bool) -> Result<()> {
    let world = request.deal().world;
    let problem = if request.rank >= world || world > MAX_WORLD {
        format!("world must be from 1 to {MAX_WORLD}, and rank below it")
    } else if is_binary && request.return_keys {
        "return_keys needs a JSON reply".to_owned()
    } else if request.ids.is_none() && request.weights.is_some() {
        "weights need the ids that they belong to".to_owned()
    } else if request.ids.is_some() && request.plan.is_some() {
        "give either ids or a saved plan".to_owned()
    } else if request.places.as_ref().is_some_and(|places| places.len() != world as usize) {
        format!("places needs one entry for each of the {world} ranks")
    } else if request.count == Some(0) {
        "count must be at least 1".to_owned()
    } else if !job.dataset.is_scored
        && !request.save
        && request.ids.is_none()
        && request.count.is_none_or(|count| count > MAX_PIECE)
    {
        let samples = job.dataset.len();
        return Err(Error::too_large(format!(
            "the job has {samples} samples, so ask for its plan in pieces: give a count of at most {MAX_PIECE}"
        )));
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}

/// Gives a check of the request against the count of the epoch's draws.
fn check_start(request: &PlanRequest) -> impl Fn(usize) -> Result<()> + use<> {
    let (start, is_piece) = (request.start as usize, request.count.is_some());
    move |draws| match start > draws && !is_piece {
        true => Err(Error::invalid(format!("start is {start}, but the epoch has {draws} draws"))),
        false => Ok(()),
    }
}

/// The deal that a request makes the job follow. Asking for a later piece does not move it.
pub(crate) fn deal_to_follow(request: &PlanRequest, job: &Job) -> Deal {
    let asked = request.deal();
    let followed = job.followed().filter(|it| it.epoch == request.epoch).map(|it| it.deal());
    match (request.from, followed) {
        (Some(start), _) => Deal { start, ..asked },
        (None, Some(followed)) if request.count.is_some() && asked.world == 1 => followed,
        (None, Some(followed))
            if request.count.is_some() && asked.world == followed.world && asked.start >= followed.start =>
        {
            followed
        }
        (None, _) => asked,
    }
}

pub(crate) struct Planner {
    pub(crate) table: Arc<JobTable>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) follower: Arc<Follower>,
    pub(crate) pacer: Arc<Pacer>,
    pub(crate) holders: Arc<Holders>,
    pub(crate) samplers: Arc<Samplers>,
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) peers: Option<Arc<dyn Peers>>,
    pub(crate) turns: [Mutex<()>; 32],
}

impl Planner {
    pub(crate) async fn answer(
        self: &Arc<Self>,
        caller: &Caller<'_>,
        mut request: PlanRequest,
        is_binary: bool,
    ) -> Result<Document> {
        let job = self.table.job(caller, &request.job, request.fingerprint.as_deref())?;
        job.tally.touch(self.table.clock.now());
        check(&request, &job, is_binary)?;
        if let Some(plan) = self.holders.plan_to_deal(&job, &request).await {
            check_start(&request)(plan.size())?;
            self.table.wake(&job, &self.tiers);
            return blocking(move || reply(&job, &plan, &request, is_binary)).await;
        }
        job.check_whole()?;
        let turn = self.turn(&job, request.epoch).await;
        let plan = self.freeze(&job, &mut request).await?;
        let draws = plan.size();
        self.pacer.extend(&job, &plan, &request).await?;
        if !request.save {
            let mut deal = deal_to_follow(&request, &job);
            deal.start = deal.start.min(draws as u32);
            let ownership = self.table.own(&job.log).await;
            let (follower, job, plan) = (self.follower.clone(), job.clone(), plan.clone());
            blocking(move || {
                follower.follow(&ownership, &job, &plan, deal);
                Ok(())
            })
            .await?;
        }
        drop(turn);
        // A plan that is stored already can be handed out even if its followers cannot be.
        if let Err(error) = self.journal.save(&job).await
            && !job.has_stored(request.epoch)
        {
            return Err(error);
        }
        blocking(move || reply(&job, &plan, &request, is_binary)).await
    }

    /// Jobs on one dataset make their plans in turn, so that those that start together see each other.
    async fn turn(&self, job: &Job, epoch: u32) -> Option<MutexGuard<'_, ()>> {
        if matches!(job.sampling, Sampling::Uniform) || !matches!(job.facts.frozen(epoch), Ok(None)) {
            return None;
        }
        let stripe = key_hash(job.dataset.fingerprint.as_bytes()) as usize % self.turns.len();
        tokio::time::timeout(TURN_WAIT, self.turns[stripe].lock()).await.ok()
    }

    /// The epoch's plan: the one that the request brings, the one that is frozen, or a new one.
    async fn freeze(self: &Arc<Self>, job: &Arc<Job>, request: &mut PlanRequest) -> Result<Arc<Plan>> {
        let (epoch, deal, check_start) = (request.epoch, request.deal(), check_start(request));
        let frozen = job.facts.frozen(epoch);
        if !matches!(frozen, Ok(Some(_))) {
            self.journal.check()?;
        }
        let own = job.clone();
        if request.installs() {
            let (ids, weights, saved) = (request.ids.take(), request.weights.take(), request.plan.take());
            return blocking(move || {
                let plan = read_plan(epoch, own.dataset.len(), ids, weights, saved)
                    .map_err(|why| refusal(PlanError::Invalid(why)))?;
                check_start(plan.size())?;
                own.facts.install(plan).map_err(refusal)
            })
            .await;
        }
        if let Some(plan) = frozen.map_err(refusal)? {
            return check_start(plan.size()).map(|()| plan);
        }
        if request.stretches.is_some() {
            let advice =
                format!("the proxy no longer has the plan of epoch {epoch}; send the saved one as plan");
            return Err(Error::new(410, "PlanDropped", advice));
        }
        check_start(job.dataset.len())?;
        let (holdings, ahead) = match job.sampling {
            Sampling::Uniform => Default::default(),
            _ => {
                (holdings::everywhere(job, &self.tiers, self.peers.as_deref()).await?, self.ahead(job).await)
            }
        };
        let (this, places) = (self.clone(), request.places.take().unwrap_or_default());
        blocking(move || this.make(&own, epoch, deal, &holdings, &ahead, &places).map_err(refusal)).await
    }

    /// The hashes of the next draws of the job that this one should keep step with, if there is one.
    async fn ahead(&self, job: &Job) -> Vec<u64> {
        match Company::of(job, self.table.claims.awake(), &self.table.clock).leader_of_samples() {
            Some(leader) => self.holders.hashes_ahead(leader).await.unwrap_or_default(),
            None => Vec::new(),
        }
    }

    fn make(
        &self,
        job: &Job,
        epoch: u32,
        deal: Deal,
        holdings: &Holdings,
        ahead: &[u64],
        places: &[crate::Place],
    ) -> Result<Arc<Plan>, PlanError> {
        let dataset = &job.dataset;
        let resident = flags(&holdings.resident, dataset.held.count());
        let resident_groups =
            dataset.shards().map_or_else(Vec::new, |it| holdings::resident_groups(it, holdings));
        let company = Company::of(job, self.table.claims.awake(), &self.table.clock);
        let cost = job.sample_cost.load(Relaxed);
        let mut fit = company.share(holdings.room.saturating_mul(cost)) / cost;
        let cached = resident.iter().filter(|&&flag| flag == 1).count();
        if company.is_empty() || cached == dataset.len() {
            fit = fit.max(cached as u64);
        }
        let (room, shared_groups) = (company.share(holdings.memory), company.shared_groups());

        // Dealing begins at `start`, with rank 0.
        let from_start = |mut homes: Homes| {
            homes.of_ranks.rotate_right((deal.start % deal.world) as usize);
            homes
        };
        let peers = self.peers.as_deref();
        let homes = holdings::homes(places, &self.tiers, peers).filter(|_| dataset.is_scored).map(from_start);
        let machines = holdings::machines(places, peers).map(from_start);
        let [home, machine] = [&homes, &machines].map(|it| it.as_ref().map(|it| holdings::home_of(job, it)));
        let home = |id| home.as_ref()?(id, dataset.hash(id)?);
        let machine = |id| machine.as_ref()?(id, 0);
        let places = homes.as_ref().map(|homes| Places { ranks: &homes.of_ranks, home: &home });
        let by_machine = machines.as_ref().map(|homes| Places { ranks: &homes.of_ranks, home: &machine });
        let request = awning_sampling::PlanRequest {
            epoch,
            world: deal.world,
            fit: fit.try_into().unwrap_or(u32::MAX),
            resident: &resident,
            shared: &company.shared_samples(ahead),
            places: places.as_ref(),
            groups: dataset.shards().map(|_| GroupRequest {
                room,
                resident: &resident_groups,
                shared: &shared_groups,
                places: by_machine.as_ref(),
            }),
        };
        job.facts.plan(&request, &self.samplers.of_job(job))
    }
}

/// The error completes "the plan ...".
fn read_plan(
    epoch: u32,
    samples: usize,
    ids: Option<Vec<SampleId>>,
    weights: Option<Vec<f32>>,
    saved: Option<String>,
) -> Result<Plan, String> {
    let Some(ids) = ids else {
        let saved =
            base64_simd::STANDARD.decode_to_vec(saved.unwrap_or_default()).map_err(|_| "is not in base64")?;
        return Plan::restore(epoch, samples, &saved);
    };
    let listed = ids.len();
    let draws = Draws { ids, weights: weights.unwrap_or_default() };
    Plan::new(epoch, INSTALLED.to_owned(), samples, draws, listed, Runs::default())
}

fn flags(ids: &[u32], len: usize) -> Vec<u8> {
    let mut flags = vec![0; len];
    ids.iter().for_each(|&id| flags[id as usize] = 1);
    flags
}
