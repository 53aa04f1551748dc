//! Gets this node's portion of a job, and keeps it up to date.

use std::sync::Arc;

use awning_core::log::{damaged, decode, encode};
use awning_core::policy::Given;
use awning_core::{Result, blocking};
use awning_sampling::Plan;
use bytes::Bytes;

use super::messages::{Question, Update, Wish};
use crate::dataset::{Dataset, Excerpt, Frame};
use crate::follow::Follower;
use crate::job::{Job, Ownership};
use crate::stored::{Loader, read_status};
use crate::{JobTable, Peers, Reply};

/// How much of a job this node is to hold.
pub(crate) enum Placed {
    /// It has that now.
    Portion,
    Whole,
    /// A holder has answered, but does not have the job yet.
    Later,
    /// No holder has answered.
    Unknown,
}

pub(crate) struct Taker {
    pub(crate) table: Arc<JobTable>,
    pub(crate) peers: Arc<dyn Peers>,
    pub(crate) loader: Arc<Loader>,
    pub(crate) follower: Arc<Follower>,
}

impl Taker {
    pub(crate) async fn take(self: &Arc<Self>, ownership: &Arc<Ownership>, log: &str) -> Result<Placed> {
        let (old, node, holders) = (self.table.with_log(log), self.peers.id(), self.peers.holders(log));
        let question = encode(&Question::Portion(Wish {
            is_deputy: holders.contains(&node),
            node,
            room: self.table.room_beside(log, &self.follower.tiers),
            mark: old.as_ref().and_then(|job| job.portion.as_ref()?.heard.lock().mark),
        }));
        let mut otherwise = Placed::Unknown;
        // The deputy would divide the job anew, so a node that has something waits for the leader.
        for holder in holders.iter().take(if old.is_some() { 1 } else { 2 }) {
            match self.peers.ask(holder, log, &question, true).await {
                Reply::Given(answer) => return self.receive(ownership, old, answer, holders).await,
                Reply::Refused => return Ok(Placed::Whole),
                Reply::Lacking => otherwise = Placed::Later,
                Reply::Silent => {}
            }
        }
        Ok(otherwise)
    }

    async fn receive(
        self: &Arc<Self>,
        ownership: &Arc<Ownership>,
        old: Option<Arc<Job>>,
        answer: Bytes,
        holders: Vec<String>,
    ) -> Result<Placed> {
        let (this, ownership) = (self.clone(), ownership.clone());
        blocking(move || {
            let update: Option<Update> = decode(&answer)?;
            drop(answer);
            update.map_or(Ok(Placed::Whole), |it| {
                this.apply(&ownership, old, it, holders).map(|()| Placed::Portion)
            })
        })
        .await
    }

    fn apply(
        &self,
        ownership: &Ownership,
        old: Option<Arc<Job>>,
        update: Update,
        holders: Vec<String>,
    ) -> Result<()> {
        let Update { stamp, view, mark, summary, status, samples, scores, plan, stretches } = update;
        let is_new = samples.is_some();
        let job = match samples {
            Some((definition, frame, excerpt)) => {
                Arc::new(self.load(definition, frame, excerpt, old.as_deref())?)
            }
            None => old.clone().ok_or_else(damaged)?,
        };
        let portion = job.portion.as_ref().ok_or_else(damaged)?;
        if is_new && mark.node.is_none() && view == self.peers.roster().view {
            tracing::warn!(
                job = job.name,
                "--job-memory has no room for this node's portion of a job, so it neither prefetches nor ranks those samples"
            );
        }
        if is_new && holders.get(1) == Some(&self.peers.id()) {
            tracing::warn!(
                job = job.name,
                needs = summary.memory,
                "--job-memory is too small for this node to be a job's deputy, so only the leader holds it whole"
            );
        }
        // After a failure below, the next request is for everything.
        portion.heard.lock().mark = None;
        job.publish_settings(ownership, read_status(&status)?);

        let mut own = None;
        if let Some((outline, draws, identity)) = plan {
            let plan = Arc::new(Plan::of_outline(outline).map_err(|_| damaged())?);
            let mut heard = portion.heard.lock();
            (heard.plan, heard.identity, own) = (Some(plan), identity, Some(draws));
        }
        if let Some(plan) = job.followed_plan() {
            stretches.into_iter().try_for_each(|stretch| plan.push(stretch)).map_err(|_| damaged())?;
        }
        let ids: Vec<_> = scores.iter().map(|&(id, _)| id).collect();
        scores.into_iter().for_each(|(id, score)| job.facts.scores.set(id, score));

        let mut heard = portion.heard.lock();
        (heard.mark, heard.summary, heard.holders) = (Some(mark), summary, holders);
        drop(heard);
        let mut saved = job.saved.lock();
        if std::mem::replace(&mut saved.stamp, stamp) != saved.stamp {
            job.tally.touch(self.table.clock.now());
        }
        saved.placed_in = Some(view);
        drop(saved);

        if is_new {
            self.follower.adopt(ownership, old.as_deref(), job, own);
        } else {
            self.follower.note_scores(&job, &ids);
            self.follower.follow_leader(ownership, &job, own.is_some(), own);
        }
        Ok(())
    }

    fn load(
        &self,
        definition: Vec<Vec<u8>>,
        frame: Frame,
        excerpt: Excerpt,
        old: Option<&Job>,
    ) -> Result<Job> {
        let definition: Vec<_> = definition.into_iter().map(Bytes::from).collect();
        let dataset = Dataset::of_frame(frame)?.holding(excerpt)?;
        let jobs = self.table.all();
        let same =
            jobs.iter().map(|job| &job.dataset).find(|it| it.is_like(&dataset) && it.held == dataset.held);
        let dataset = same.cloned().unwrap_or_else(|| Arc::new(dataset));
        let (definition, _) = self.loader.definition(&definition)?;
        let mut job = Job::new(definition, dataset, Given::new(), self.table.clock.now());
        old.inspect(|old| job.succeed(old));
        Ok(job)
    }
}
