//! Has eviction and prefetch follow a job: its plan, its scores, and each new copy of it.

use std::sync::Arc;

use awning_core::policy::SampleId;
use awning_reader::Reader;
use awning_sampling::{Deal, Following, OwnDraws, Plan, Schedule};
use awning_tiers::Tiers;

use crate::job::{Followed, Job, Ownership, Settings};
use crate::{JobTable, Peers};

pub(crate) struct Follower {
    pub(crate) table: Arc<JobTable>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) tiers: Arc<Tiers>,
    pub(crate) peers: Option<Arc<dyn Peers>>,
}

/// Each of these blocks.
impl Follower {
    /// Ranks ask at the same moment, and must not start the schedule again under each other.
    pub(crate) fn follow(&self, ownership: &Ownership, job: &Job, plan: &Arc<Plan>, deal: Deal) {
        let is_followed = match self.peers {
            // One node cannot tell by its own samples that an epoch is over.
            Some(_) => job.follows(plan.epoch, deal),
            None => job.schedule().is_some_and(|schedule| schedule.serves(plan, deal)),
        };
        if !is_followed {
            self.schedule(ownership, job, plan, deal, None);
            let followed = Some(Followed { epoch: plan.epoch, start: deal.start, world: deal.world });
            job.publish_settings(ownership, Settings { followed, ..Settings::clone(&job.settings()) });
        } else {
            self.table.wake(job, &self.tiers);
        }
    }

    /// For a copy that the leader's changes have come to. A portion has been given its `own` draws of a new plan.
    pub(crate) fn follow_leader(
        &self,
        ownership: &Ownership,
        job: &Job,
        is_new_plan: bool,
        own: Option<OwnDraws>,
    ) {
        let Some((followed, plan)) = job.followed().zip(job.followed_plan()) else { return };
        if !is_new_plan {
            job.keep_schedule_up();
        } else if plan.epoch == followed.epoch && followed.start as usize <= plan.size() {
            self.schedule(ownership, job, &plan, followed.deal(), own);
        }
    }

    /// Puts a copy of a job in the place of any old one.
    pub(crate) fn adopt(
        &self,
        ownership: &Ownership,
        old: Option<&Job>,
        job: Arc<Job>,
        own: Option<OwnDraws>,
    ) {
        // A node that joins in mid-epoch cannot tell how far the ranks have come, and waits for the next.
        if let Some(old) = old {
            let goes_on = job.is_copy_of(old) && old.followed() == job.followed();
            job.publish_schedule(ownership, old.schedule().filter(|_| goes_on));
            self.follow_leader(ownership, &job, !goes_on, own);
        }
        let is_by_sample = job.schedule().is_some_and(|schedule| schedule.samples.is_some());
        if is_by_sample || job.dataset.shards().is_none() || job.facts.scores.count() > 0 {
            job.dataset.index();
        }
        self.table.replace(&job.log.clone(), Some(job));
        self.tiers.record_all_hints();
    }

    /// Call it after these samples' scores have changed.
    pub(crate) fn note_scores(&self, job: &Job, ids: &[SampleId]) {
        let dataset = &job.dataset;
        let keeps_samples = job.schedule().is_some_and(|schedule| schedule.plan().runs.keeps_samples);
        for (id, hash) in ids.iter().filter_map(|&id| Some((id, dataset.hash(id)?))) {
            self.tiers.record_hint(hash);
            if let Some(shards) = dataset.shards().filter(|_| keeps_samples) {
                self.reader.keep_alone(&dataset.span(shards, id), &shards.group(shards.groups.of(id)));
            }
        }
        if let Some(parts) = job.divided.current() {
            parts.division.note_scores(ids);
        }
    }

    fn schedule(
        &self,
        ownership: &Ownership,
        job: &Job,
        plan: &Arc<Plan>,
        deal: Deal,
        own: Option<OwnDraws>,
    ) {
        let dataset = &job.dataset;
        let is_foreign = |hash| self.peers.as_ref().is_some_and(|peers| peers.is_owned_elsewhere(hash));
        let of_whole =
            || self.peers.as_ref().map(|_| OwnDraws::of(plan, |id| !is_foreign(dataset.place(id))));
        let following = Following {
            deal,
            begins: self.table.claims.now(),
            held: dataset.held.clone(),
            groups: &dataset.groups(),
            needs_groups: dataset.shards().is_some_and(|shards| shards.is_decoded()),
            own: own.or_else(of_whole),
            is_foreign: &|group| dataset.shards().is_some_and(|shards| is_foreign(shards.index.hash(group))),
        };
        let schedule = Schedule::new(plan.clone(), following);
        if schedule.samples.is_some() {
            dataset.index();
        }
        // Of a pass that is nearly over, other ranks may still be reading the end.
        if job.schedule().is_some_and(|old| old.left() > old.plan().size() / 16) {
            self.reader.recall_prefetches(&job.tally.account);
        }
        job.publish_schedule(ownership, Some(Arc::new(schedule)));
        job.tally.note_plan(self.table.clock.now());
        job.tally.wake();
        self.table.renew_claims(&self.tiers);
    }
}
