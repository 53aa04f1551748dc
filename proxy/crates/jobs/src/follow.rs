//! Makes a plan the one that eviction and prefetch follow.

use std::sync::Arc;

use awning_reader::Reader;
use awning_sampling::{Deal, Following, Plan, Schedule};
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
            self.schedule(ownership, job, plan, deal);
            let followed = Some(Followed { epoch: plan.epoch, start: deal.start, world: deal.world });
            job.publish_settings(ownership, Settings { followed, ..Settings::clone(&job.settings()) });
        } else {
            self.table.wake(job, &self.tiers);
        }
    }

    /// For a replica whose log says that the leader follows another plan.
    pub(crate) fn follow_leader(&self, ownership: &Ownership, job: &Job) {
        let Some(followed) = job.followed() else { return };
        if let Ok(Some(plan)) = job.facts.frozen(followed.epoch)
            && followed.start as usize <= plan.size()
        {
            self.schedule(ownership, job, &plan, followed.deal());
        }
    }

    fn schedule(&self, ownership: &Ownership, job: &Job, plan: &Arc<Plan>, deal: Deal) {
        let dataset = &job.dataset;
        let is_foreign = |hash| self.peers.as_ref().is_some_and(|peers| peers.is_owned_elsewhere(hash));
        let foreign_sample = |id| is_foreign(dataset.place(id));
        let foreign_group =
            |group| dataset.shards().is_some_and(|shards| is_foreign(shards.index.hash(group)));
        let following = Following {
            deal,
            begins: self.table.claims.now(),
            samples: dataset.scored_len(),
            groups: &dataset.groups(),
            needs_groups: dataset.shards().is_some_and(|shards| shards.is_decoded()),
            foreign: if self.peers.is_some() { Some((&foreign_sample, &foreign_group)) } else { None },
        };
        let schedule = Schedule::new(plan.clone(), &following);
        if schedule.samples.is_some() {
            // Reads and keepers need it, and must not be the ones to make it.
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
