//! Answers the nodes that have a portion of a job. It never takes a job's ownership, since they ask with theirs.

use std::sync::Arc;

use awning_core::log::{decode, encode};
use awning_core::{Error, Result, blocking};
use awning_sampling::Division;
use bytes::Bytes;

use super::messages::{Look, Question, Update, Wish};
use super::state::{Mark, Parts};
use super::{Holders, Portion};
use crate::job::Job;
use crate::status::Spread;
use crate::stored::{definition_frames, plan_frame, read_status};
use crate::{JobTable, Peers};

/// Every node holds a job whole that takes no more than this, and no more than this share of `--job-memory`.
/// It can then read and deal with no other node's help.
const SMALL: (u64, u64) = (8 << 20, 64);
/// An answer must fit in one message.
const LONGEST_ANSWER: usize = 3 << 30;

pub(crate) struct Giver {
    pub(crate) table: Arc<JobTable>,
    pub(crate) peers: Arc<dyn Peers>,
    pub(crate) holders: Arc<Holders>,
}

impl Giver {
    /// `None` if this node does not have what is asked for.
    pub(crate) async fn answer(self: &Arc<Self>, log: &str, question: &[u8]) -> Result<Option<Bytes>> {
        let Some(job) = self.table.with_log(log) else { return Ok(None) };
        let this = self.clone();
        let answer = match decode(question)? {
            Question::Plan { identity, is_above: true } if job.portion.is_some() => {
                self.holders.borrow(&job, identity).await.map(|(_, frame)| frame)
            }
            _ if job.portion.is_some() => None,
            question => blocking(move || Ok(this.answer_as_holder(&job, question)?.map(Bytes::from))).await?,
        };
        match answer {
            Some(answer) if answer.len() > LONGEST_ANSWER => Err(Error::too_large("the answer is too long")),
            answer => Ok(answer),
        }
    }

    fn answer_as_holder(&self, job: &Job, question: Question) -> Result<Option<Vec<u8>>> {
        let dataset = &job.dataset;
        Ok(match question {
            Question::Portion(wish) => Some(encode(&self.update(job, &wish)?)),
            Question::Plan { identity, .. } => {
                let plan = job.followed_plan().filter(|plan| plan.identity() == identity);
                plan.map(|plan| plan_frame(job, &plan, false).into())
            }
            Question::Look { fingerprint, .. } if fingerprint != dataset.fingerprint => None,
            Question::Look { at, .. } => Some(match at {
                Look::Samples(ids) => encode(&dataset.excerpt(ids)?),
                Look::Keys(keys) => encode(&dataset.ids_of(&keys).map_err(|it| it.message().to_owned())),
                Look::Spread => encode(&Spread::of(job)),
                Look::Ahead => encode(&job.hashes_ahead()),
            }),
        })
    }

    fn update(&self, job: &Job, wish: &Wish) -> Result<Option<Update>> {
        let (dataset, summary) = (&job.dataset, job.summary());
        let is_small = summary.memory <= SMALL.0.min(self.table.limits.memory / SMALL.1);
        if !dataset.is_scored || (summary.memory <= wish.room && (is_small || wish.is_deputy)) {
            return Ok(None);
        }
        // Before the scores are read, so that the log changes again after any that are missed.
        let (stamp, status, stored_stretches) = {
            let saved = job.saved.lock();
            (saved.stamp.clone(), saved.status.to_vec(), saved.stretches.clone())
        };
        let parts = self.divide(job);
        let division = &parts.division;
        let first = first_mark(job, &parts, wish);
        let known = wish
            .mark
            .filter(|mark| mark.division == first.division && (mark.node.is_some() || first.node.is_none()));
        let mut mark = known.unwrap_or(first);
        let samples = match known {
            Some(_) => None,
            None => {
                let ids = mark.node.map(|node| division.members(node).clone()).unwrap_or_default();
                let definition = definition_frames(job).into_iter().map(Vec::from).collect();
                Some((definition, dataset.frame(), dataset.excerpt(ids)?))
            }
        };

        let (ids, heard) = mark.node.map(|node| division.news(node, mark.scores)).unwrap_or_default();
        let scores = ids.into_iter().map(|id| (id, job.facts.scores.get(id))).filter(|(_, it)| !it.is_nan());
        mark.scores = Some(heard);

        let (mut plan, mut stretches) = (None, Vec::new());
        if let Some(followed) = read_status(&status)?.followed
            && let Ok(Some(whole)) = job.facts.frozen(followed.epoch)
        {
            let stored = stored_stretches.iter().find(|it| it.0 == followed.epoch).map_or(0, |it| it.1);
            let identity = division.identity(&whole);
            let followed = (identity, followed.start, followed.world);
            if mark.followed.replace(followed) != Some(followed) {
                let own = mark.node.map(|node| division.draws(node, &whole)).unwrap_or_default();
                plan = Some((whole.outline(stored), own, identity));
            } else if let Some(all) = &whole.stretches {
                stretches = all.list(mark.stretches);
                stretches.truncate(stored.saturating_sub(mark.stretches));
            }
            mark.stretches = stored;
        }
        let (view, scores) = (parts.view.clone(), scores.collect());
        Ok(Some(Update { stamp, view, mark, summary, status, samples, scores, plan, stretches }))
    }

    /// For the nodes that there are now.
    fn divide(&self, job: &Job) -> Arc<Parts> {
        let _dividing = job.divided.dividing.lock();
        let roster = self.peers.roster();
        if let Some(parts) = job.divided.for_roster(&roster) {
            return parts;
        }
        let mut last = None;
        let owner = |id| {
            // The samples of a group are neighbours.
            let place = job.dataset.place(id);
            let known = last.filter(|&(before, _)| before == place);
            last.insert(known.unwrap_or_else(|| (place, (roster.owner)(place) as u32))).1
        };
        let division = Division::new(job.dataset.held.ids().map(owner).collect(), roster.nodes.len());
        let parts =
            Arc::new(Parts { token: fastrand::u64(..), view: roster.view, nodes: roster.nodes, division });
        job.divided.parts.store(Some(parts.clone()));
        parts
    }
}

/// A node that has no room for its samples is given none.
fn first_mark(job: &Job, parts: &Parts, wish: &Wish) -> Mark {
    let per_sample = job.dataset.memory().div_ceil(job.dataset.len() as u64) + Portion::MEMORY_PER_SAMPLE;
    let node = parts.nodes.iter().position(|id| *id == wish.node);
    let node = node.filter(|&node| parts.division.members(node).len() as u64 * per_sample <= wish.room);
    Mark { division: parts.token, node, scores: None, followed: None, stretches: 0 }
}
