//! Follows the ranks through a plan: each sample's uses left, and what to prefetch next.
//!
//! A read does not say which draw it serves, so it counts as its sample's earliest unread one. A rank's
//! progress is a count of such reads, so loader workers may run out of order, and a stray read moves it
//! by one. A node of a cluster sees only the reads of its own samples, so it steps over the other draws.

use std::sync::Arc;

use awning_core::policy::SampleId;

use crate::{Deal, Plan};

const NEVER: u32 = u32::MAX;

#[derive(Clone, Copy, Default)]
struct Rank {
    read: u32,
    prefetched: u32,
}

pub struct Schedule {
    plan: Arc<Plan>,
    deal: Deal,
    /// The time, shared by all jobs, of draw `deal.start`.
    begins: u64,
    /// By draw: the next draw of the same sample.
    later: Vec<u32>,
    /// By sample: its earliest unread draw, and how many are unread.
    next: Vec<u32>,
    left: Vec<u16>,
    /// By sample, or empty: whether another node owns it.
    foreign: Vec<bool>,
    ranks: Vec<Rank>,
    read: u32,
}

impl Schedule {
    pub fn new(plan: Arc<Plan>, deal: Deal, begins: u64, foreign: Vec<bool>) -> Self {
        let ids = &plan.draws.ids;
        let (mut later, mut next, mut left) =
            (vec![NEVER; ids.len()], vec![NEVER; plan.size], vec![0u16; plan.size]);
        for (at, &id) in ids.iter().enumerate().skip(deal.start as usize).rev() {
            if foreign.get(id as usize) == Some(&true) {
                continue;
            }
            later[at] = std::mem::replace(&mut next[id as usize], at as u32);
            left[id as usize] = left[id as usize].saturating_add(1);
        }
        let ranks = vec![Rank::default(); (deal.world as usize).min(plan.size)];
        let mut schedule = Self { plan, deal, begins, later, next, left, foreign, ranks, read: 0 };
        schedule.read =
            (0..schedule.ranks.len() as u32).map(|rank| schedule.foreign_from(deal.start + rank)).sum();
        schedule
    }

    /// How many of a rank's draws in a row, from this one on, are other nodes'.
    fn foreign_from(&self, at: u32) -> u32 {
        let draws = self.plan.ids().iter().skip(at as usize).step_by(self.deal.world as usize);
        draws.take_while(|&&id| self.foreign.get(id as usize) == Some(&true)).count() as u32
    }

    /// Whether a request for this deal finds the ranks where they are. One for the whole plan is taken
    /// as a look at it, which a trainer needs for a checkpoint.
    pub fn serves(&self, plan: &Arc<Plan>, deal: Deal) -> bool {
        Arc::ptr_eq(plan, &self.plan) && [self.deal, Deal::WHOLE].contains(&deal) && !self.is_finished()
    }

    pub fn is_finished(&self) -> bool {
        (self.deal.start + self.read) as usize >= self.plan.size
    }

    /// How far the job has come, in the time that all jobs share.
    pub fn now(&self) -> u64 {
        self.begins + u64::from(self.read)
    }

    /// The sample's uses left and the time of the first, if it has any.
    pub fn uses(&self, id: SampleId) -> Option<(u32, u64)> {
        let next = Some(self.next[id as usize]).filter(|&next| next != NEVER)?;
        Some((self.left[id as usize].max(1).into(), self.begins + u64::from(next - self.deal.start)))
    }

    /// Counts a read, and says whether the plan held one.
    pub fn consume(&mut self, id: SampleId) -> bool {
        let at = self.next[id as usize];
        if at as usize >= self.plan.size {
            return false;
        }
        self.next[id as usize] = self.later[at as usize];
        self.left[id as usize] = self.left[id as usize].saturating_sub(1);
        let (rank, steps) =
            ((at - self.deal.start) % self.deal.world, 1 + self.foreign_from(at + self.deal.world));
        let before =
            if self.ranks[rank as usize].read == 0 { self.foreign_from(self.deal.start + rank) } else { 0 };
        self.ranks[rank as usize].read += before + steps;
        self.read += steps;
        true
    }

    /// The draws that have come within `window` of the ranks that are reading. Each is given once.
    pub fn take_due(&mut self, window: u32) -> Vec<SampleId> {
        let reading = self.ranks.iter().filter(|rank| rank.read > 0).count() as u32;
        let mut due = Vec::new();
        for (number, rank) in self.ranks.iter_mut().enumerate().filter(|(_, rank)| rank.read > 0) {
            let until = rank.read.saturating_add(window.div_ceil(reading));
            for step in rank.prefetched.max(rank.read)..until {
                let at = self.deal.start as usize + number + step as usize * self.deal.world as usize;
                let Some(&id) = self.plan.ids().get(at) else { break };
                if self.next[id as usize] as usize <= at {
                    due.push((at, id));
                }
            }
            rank.prefetched = rank.prefetched.max(until);
        }
        due.sort_unstable();
        due.into_iter().map(|(_, id)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use awning_core::policy::Draws;

    use super::*;

    fn schedule(size: usize, ids: &[u32], deal: Deal) -> Schedule {
        let plan = Plan::new(0, String::new(), size, Draws { ids: ids.to_vec(), weights: Vec::new() });
        Schedule::new(Arc::new(plan.unwrap()), deal, 100, Vec::new())
    }

    #[test]
    fn a_node_follows_a_rank_by_the_reads_of_its_own_samples() {
        let plan = schedule(8, &[0, 1, 2, 3, 4, 5, 6, 7], Deal { start: 0, world: 1 }).plan;
        let mut schedule =
            Schedule::new(plan, Deal { start: 0, world: 1 }, 0, (0..8).map(|id| id % 3 != 1).collect());
        assert_eq!([0, 1].map(|id| schedule.consume(id)), [false, true]);
        assert_eq!((schedule.now(), schedule.take_due(3)), (4, vec![4]));
        assert!(schedule.consume(4) && schedule.consume(7) && schedule.is_finished());
    }

    #[test]
    fn reads_spend_uses_but_never_the_forecast() {
        let mut schedule = schedule(4, &[3, 1, 2, 1, 1], Deal { start: 1, world: 1 });
        assert_eq!((schedule.uses(1), schedule.uses(3)), (Some((3, 100)), None));
        assert_eq!([1, 3, 1, 1].map(|id| schedule.consume(id)), [true, false, true, false]);
        assert_eq!((schedule.uses(1), schedule.is_finished()), (Some((1, 103)), false));
        assert!(schedule.consume(2) && schedule.is_finished());
    }

    #[test]
    fn prefetch_follows_each_rank_that_reads() {
        let mut schedule = schedule(10, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9], Deal { start: 0, world: 2 });
        assert_eq!(schedule.take_due(2), []);
        schedule.consume(1);
        assert_eq!(schedule.take_due(2), [3, 5]);
        assert_eq!(schedule.take_due(2), []);
        schedule.consume(0);
        schedule.consume(3);
        assert_eq!(schedule.take_due(4), [2, 4, 7]);
    }
}
