//! What a request needs of a job beyond this node's portion. For a job that is whole here, nobody is asked.

use std::sync::Arc;
use std::time::Duration;

use awning_core::log::{decode, encode};
use awning_core::policy::SampleId;
use awning_core::{Clock, Error, Result, blocking};
use awning_sampling::Plan;
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::messages::{Look, Question};
use super::state::Borrowed;
use crate::api::PlanRequest;
use crate::dataset::{Dataset, Excerpt, Samples};
use crate::job::Job;
use crate::status::Spread;
use crate::stored::read_plan;
use crate::{Peers, Reply};

/// Ranks ask for an epoch's plan at about the same time.
const BORROWED_FOR: Duration = Duration::from_secs(10);

pub(crate) struct Holders {
    pub(crate) peers: Option<Arc<dyn Peers>>,
    pub(crate) clock: Clock,
}

impl Holders {
    async fn ask_holders(&self, job: &Job, question: &Question, is_long: bool) -> Option<Bytes> {
        let (peers, holders) = (self.peers.as_ref()?, job.portion.as_ref()?.heard.lock().holders.clone());
        for holder in holders {
            if let Reply::Given(answer) = peers.ask(&holder, &job.log, &encode(question), is_long).await {
                return Some(answer);
            }
        }
        None
    }

    /// Whether a node still holds all of a job.
    pub(crate) async fn have(&self, job: &Job) -> bool {
        self.look::<Excerpt>(job, Look::Samples(Arc::default())).await.is_ok()
    }

    async fn look<T: DeserializeOwned>(&self, job: &Job, at: Look) -> Result<T> {
        let is_long = matches!(at, Look::Ahead);
        let question = Question::Look { fingerprint: job.dataset.fingerprint.clone(), at };
        if let Some(answer) = self.ask_holders(job, &question, is_long).await {
            return decode(&answer);
        }
        let message =
            format!("this node has only a portion of the job {:?}, and no holder answers", job.name);
        Err(Error::new(503, "ClusterUnavailable", message))
    }

    /// A dataset that locates those of these samples that the job's own does not. `None` if there are none.
    pub(crate) async fn locate(&self, job: &Job, ids: &[SampleId]) -> Result<Option<Arc<Dataset>>> {
        let mut lacked: Vec<_> = ids.iter().copied().filter(|&id| !job.dataset.locates(id)).collect();
        if lacked.is_empty() {
            return Ok(None);
        }
        lacked.sort_unstable();
        lacked.dedup();
        let others = job.dataset.holding(self.look(job, Look::Samples(lacked.as_slice().into())).await?)?;
        if !others.held.ids().eq(lacked) {
            return Err(Error::internal("a peer has located other samples than it was asked for"));
        }
        Ok(Some(Arc::new(others)))
    }

    pub(crate) async fn ids_of(&self, job: &Job, keys: &[String]) -> Result<Vec<SampleId>> {
        if job.portion.is_none() || matches!(job.dataset.samples, Samples::Shards(_)) {
            return job.dataset.ids_of(keys);
        }
        let ids: Result<_, String> = self.look(job, Look::Keys(keys.to_vec())).await?;
        ids.map_err(Error::invalid)
    }

    pub(crate) async fn spread(&self, job: Arc<Job>) -> Result<Spread> {
        match job.portion {
            Some(_) => self.look(&job, Look::Spread).await,
            None => blocking(move || Ok(Spread::of(&job))).await,
        }
    }

    pub(crate) async fn hashes_ahead(&self, job: Arc<Job>) -> Result<Vec<u64>> {
        match job.portion {
            Some(_) => self.look(&job, Look::Ahead).await,
            None => blocking(move || Ok(job.hashes_ahead())).await,
        }
    }

    /// The followed plan of a portion, to deal from. `None` if the leader had better answer the request.
    ///
    /// A rank's own draws are cheap for the leader. Copies of the whole plan for every rank are not, and nor are
    /// draws by group, of which each rank's need all the others' worked out.
    pub(crate) async fn plan_to_deal(&self, job: &Arc<Job>, request: &PlanRequest) -> Option<Arc<Plan>> {
        let (outline, identity) = {
            let heard = job.portion.as_ref()?.heard.lock();
            (heard.plan.clone()?, heard.identity)
        };
        if request.return_keys
            || outline.epoch != request.epoch
            || request.until(outline.size()) > outline.made()
        {
            return None;
        }
        if !outline.is_outline() {
            return Some(outline);
        }
        let is_for_all = request.save || (request.deal().world == 1 && request.count.is_none());
        if !is_for_all && outline.dealing.is_none() {
            return None;
        }
        Some(self.borrow(job, identity).await?.0)
    }

    /// The whole of a portion's plan, and its frame. Nodes pass it down the tree that the job's log has.
    pub(super) async fn borrow(&self, job: &Arc<Job>, identity: u64) -> Option<(Arc<Plan>, Bytes)> {
        let portion = job.portion.as_ref()?;
        let outline = Some(portion.heard.lock()).filter(|heard| heard.identity == identity)?.plan.clone()?;
        let mut borrowed = portion.borrowed.lock().await;
        borrowed.take_if(|it| it.identity != identity);
        if borrowed.is_none() {
            let frame = self.fetch_plan(job, identity).await?;
            let job = job.clone();
            let load = move || {
                Ok(Borrowed { identity, plan: Arc::new(read_plan(&job, &frame)?), frame, used_at: 0 })
            };
            *borrowed = blocking(load).await.ok();
        }
        let borrowed = borrowed.as_mut()?;
        borrowed.used_at = self.clock.now();
        borrowed.plan.keep_up_with(&outline).ok()?;
        Some((borrowed.plan.clone(), borrowed.frame.clone()))
    }

    /// From the nearest ancestor that answers, or else from a holder.
    async fn fetch_plan(&self, job: &Job, identity: u64) -> Option<Bytes> {
        let (peers, question) = (self.peers.as_ref()?, encode(&Question::Plan { identity, is_above: true }));
        for ancestor in peers.ancestors(&job.log) {
            match peers.ask(&ancestor, &job.log, &question, true).await {
                Reply::Given(frame) => return Some(frame),
                Reply::Lacking => break,
                Reply::Refused | Reply::Silent => {}
            }
        }
        self.ask_holders(job, &Question::Plan { identity, is_above: false }, true).await
    }

    /// Drops a borrowed plan that ranks have stopped asking for.
    pub(crate) fn give_back(&self, job: &Job) {
        if let Some(mut borrowed) = job.portion.as_ref().and_then(|it| it.borrowed.try_lock().ok()) {
            borrowed.take_if(|it| self.clock.has_passed(BORROWED_FOR, it.used_at));
        }
    }
}
