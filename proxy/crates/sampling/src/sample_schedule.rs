//! Follows the ranks through a plan's listed draws: each sample's uses left, and what to prefetch next.
//!
//! A read does not say which draw it serves, so it counts as its sample's earliest unread one. A rank's
//! progress is a count of such reads, so loader workers may run out of order, and a stray read moves it
//! by one. A node of a cluster sees only the reads of its own samples, so it steps over the other draws.
//! Nothing here takes a lock.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};

use awning_core::policy::SampleId;

use crate::{Deal, Plan, Stretches};

const NEVER: u32 = u32::MAX;

/// Counted in the rank's own draws.
#[derive(Default)]
struct Rank {
    read: AtomicU32,
    prefetched: AtomicU32,
}

pub struct SampleSchedule {
    plan: Arc<Plan>,
    deal: Deal,
    /// By draw: the next draw of the same sample.
    later: Vec<u32>,
    /// By sample: its earliest unread draw, and how many are unread.
    next: Vec<AtomicU32>,
    left: Vec<AtomicU16>,
    /// By sample, or empty: whether another node owns it.
    foreign: Vec<bool>,
    ranks: Vec<Rank>,
    read: AtomicU32,
    /// For a paced plan, each sample's place. A sample that was read may be repeated until `released` passes that.
    places: Vec<u32>,
    released: AtomicU32,
}

impl SampleSchedule {
    pub(crate) fn new(plan: Arc<Plan>, samples: usize, deal: Deal, foreign: Vec<bool>) -> Self {
        let ids = &plan.draws.ids;
        let mut later = vec![NEVER; ids.len()];
        let mut next = vec![NEVER; samples];
        let mut left = vec![0u16; samples];
        for (at, &id) in ids.iter().enumerate().skip(deal.start as usize).rev() {
            if foreign.get(id as usize) != Some(&true) {
                later[at] = std::mem::replace(&mut next[id as usize], at as u32);
                left[id as usize] = left[id as usize].saturating_add(1);
            }
        }
        let schedule = Self {
            ranks: (0..(deal.world as usize).min(plan.listed)).map(|_| Rank::default()).collect(),
            places: if plan.stretches.is_some() { next.clone() } else { Vec::new() },
            released: deal.start.into(),
            plan,
            deal,
            later,
            next: next.into_iter().map(AtomicU32::new).collect(),
            left: left.into_iter().map(AtomicU16::new).collect(),
            foreign,
            read: AtomicU32::new(0),
        };
        let skipped = (0..schedule.ranks.len() as u32).map(|rank| schedule.foreign_from(deal.start + rank));
        schedule.read.store(skipped.sum(), Relaxed);
        schedule
    }

    /// How many of a rank's draws in a row, from this one on, are other nodes'.
    #[inline]
    fn foreign_from(&self, at: u32) -> u32 {
        if self.foreign.is_empty() {
            return 0;
        }
        let draws = self.plan.listed().iter().skip(at as usize).step_by(self.deal.world as usize);
        draws.take_while(|&&id| self.foreign[id as usize]).count() as u32
    }

    pub(crate) fn is_finished(&self) -> bool {
        (self.deal.start + self.read()) as usize >= self.plan.listed
    }

    /// The draws that have been read or stepped over.
    pub(crate) fn read(&self) -> u32 {
        self.read.load(Relaxed)
    }

    /// The sample's uses left, if it has any, and the position of the first from the start of the deal.
    pub fn uses(&self, id: SampleId) -> Option<(u32, u32)> {
        let next = self.next[id as usize].load(Relaxed);
        if next == NEVER {
            return self.may_repeat(id).then(|| (1, self.read()));
        }
        let left = self.left[id as usize].load(Relaxed).max(1);
        Some((left.into(), next - self.deal.start))
    }

    fn may_repeat(&self, id: SampleId) -> bool {
        self.plan.stretches.as_ref().is_some_and(Stretches::has_repeats)
            && (self.released.load(Relaxed)..NEVER).contains(&self.places[id as usize])
    }

    /// The samples that no repeat can come for any more. Each is given once.
    pub fn take_released(&self) -> &[SampleId] {
        let Some(stretches) = &self.plan.stretches else { return &[] };
        let until = (self.deal.start + self.read()).saturating_sub(stretches.hold());
        let from = self.released.fetch_max(until, Relaxed);
        self.plan
            .listed()
            .get(from as usize..until as usize)
            .filter(|_| stretches.has_repeats())
            .unwrap_or_default()
    }

    /// Counts a read, and says whether the plan held one.
    #[inline]
    pub fn consume(&self, id: SampleId) -> bool {
        let advance = |at: u32| ((at as usize) < self.plan.listed).then(|| self.later[at as usize]);
        let Ok(at) = self.next[id as usize].fetch_update(Relaxed, Relaxed, advance) else { return false };
        let _ = self.left[id as usize].fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        let number = (at - self.deal.start) % self.deal.world;
        let steps = 1 + self.foreign_from(at.saturating_add(self.deal.world));
        let rank = &self.ranks[number as usize];
        if rank.read.fetch_add(steps, Relaxed) == 0 {
            rank.read.fetch_add(self.foreign_from(self.deal.start + number), Relaxed);
        }
        self.read.fetch_add(steps, Relaxed);
        true
    }

    pub(crate) fn prefetch_again(&self) {
        self.ranks.iter().for_each(|rank| rank.prefetched.store(0, Relaxed));
    }

    /// The draws that have come within `window` of the ranks that are reading. Each is given once.
    pub fn take_due(&self, window: u32) -> Vec<SampleId> {
        let reading = self.ranks.iter().filter(|rank| rank.read.load(Relaxed) > 0).count().max(1) as u32;
        let mut due = Vec::new();
        for (number, rank) in self.ranks.iter().enumerate() {
            let read = rank.read.load(Relaxed);
            if read == 0 {
                continue;
            }
            let reach = self.plan.reach().saturating_sub(self.deal.start);
            let until = read.saturating_add(window.div_ceil(reading)).min(reach);
            for step in rank.prefetched.fetch_max(until, Relaxed).max(read)..until {
                let at = self.deal.start as usize + number + step as usize * self.deal.world as usize;
                let Some(&id) = self.plan.listed().get(at) else { break };
                if self.next[id as usize].load(Relaxed) as usize <= at {
                    due.push((at, id));
                }
            }
        }
        due.sort_unstable();
        due.into_iter().map(|(_, id)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use awning_core::policy::Draws;

    use super::*;
    use crate::Runs;

    fn schedule(size: usize, ids: &[u32], deal: Deal) -> SampleSchedule {
        let plan = Plan::new(
            0,
            String::new(),
            size,
            Draws { ids: ids.to_vec(), weights: Vec::new() },
            size,
            Runs::default(),
        );
        SampleSchedule::new(Arc::new(plan.unwrap()), size, deal, Vec::new())
    }

    #[test]
    fn a_node_follows_a_rank_by_the_reads_of_its_own_samples() {
        let plan = schedule(8, &[0, 1, 2, 3, 4, 5, 6, 7], Deal { start: 0, world: 1 }).plan;
        let schedule =
            SampleSchedule::new(plan, 8, Deal { start: 0, world: 1 }, (0..8).map(|id| id % 3 != 1).collect());
        assert_eq!([0, 1].map(|id| schedule.consume(id)), [false, true]);
        assert_eq!((schedule.read(), schedule.take_due(3)), (4, vec![4]));
        assert!(schedule.consume(4) && schedule.consume(7) && schedule.is_finished());
    }

    #[test]
    fn reads_spend_uses_but_never_the_forecast() {
        let schedule = schedule(4, &[3, 1, 2, 1, 1], Deal { start: 1, world: 1 });
        assert_eq!((schedule.uses(1), schedule.uses(3)), (Some((3, 0)), None));
        assert_eq!([1, 3, 1, 1].map(|id| schedule.consume(id)), [true, false, true, false]);
        assert_eq!((schedule.uses(1), schedule.is_finished()), (Some((1, 3)), false));
        assert!(schedule.consume(2) && schedule.is_finished());
    }

    #[test]
    fn threads_that_read_together_spend_each_draw_once() {
        let ids: Vec<u32> = (0..4000).map(|at| at % 10).collect();
        let schedule = schedule(4000, &ids, Deal::WHOLE);
        let spend = || ids.iter().filter(|&&id| schedule.consume(id)).count();
        let spent =
            std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(spend)).map(|it| it.join().unwrap()));
        assert_eq!((spent.iter().sum::<usize>(), schedule.read(), schedule.uses(3)), (4000, 4000, None));
    }

    #[test]
    fn prefetch_follows_each_rank_that_reads() {
        let schedule = schedule(10, &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9], Deal { start: 0, world: 2 });
        assert_eq!(schedule.take_due(2).len(), 0);
        schedule.consume(1);
        assert_eq!(schedule.take_due(2), [3, 5]);
        assert_eq!(schedule.take_due(2).len(), 0);
        schedule.consume(0);
        schedule.consume(3);
        assert_eq!(schedule.take_due(4), [2, 4, 7]);
    }
}
