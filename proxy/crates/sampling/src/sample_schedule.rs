//! Follows the ranks through a plan's listed draws: each sample's uses left, and what to prefetch next.
//!
//! A read does not say which draw it serves, so it counts as its sample's earliest unread one. A rank's
//! progress is a count of such reads, so loader workers may run out of order, and a stray read moves it
//! by one. Nothing here takes a lock.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};

use awning_core::policy::SampleId;

use crate::course::Course;
use crate::{Held, Stretches};

const NEVER: u32 = u32::MAX;

/// Counted in the lane's own draws.
#[derive(Default)]
struct Lane {
    read: AtomicU32,
    prefetched: AtomicU32,
}

pub struct SampleSchedule {
    course: Course,
    held: Held,
    /// By draw: the next draw of the same sample.
    later: Vec<u32>,
    /// By sample: its earliest unread draw, and how many are unread.
    next: Vec<AtomicU32>,
    left: Vec<AtomicU16>,
    lanes: Vec<Lane>,
    spent: AtomicU32,
    /// For a paced plan, each sample's draw. A sample that was read may be repeated until `released` passes that.
    draws: Vec<u32>,
    released: AtomicU32,
}

impl SampleSchedule {
    pub(crate) fn new(course: Course, held: Held) -> Self {
        let mut later = vec![NEVER; course.ids().len()];
        let mut next = vec![NEVER; held.count()];
        let mut left = vec![0u16; held.count()];
        for (number, &id) in course.ids().iter().enumerate().skip(course.first as usize).rev() {
            if let Some(slot) = held.slot(id) {
                later[number] = std::mem::replace(&mut next[slot], number as u32);
                left[slot] = left[slot].saturating_add(1);
            }
        }
        Self {
            lanes: (0..course.lanes()).map(|_| Lane::default()).collect(),
            draws: if course.plan.stretches.is_some() { next.clone() } else { Vec::new() },
            released: course.first.into(),
            course,
            held,
            later,
            next: next.into_iter().map(AtomicU32::new).collect(),
            left: left.into_iter().map(AtomicU16::new).collect(),
            spent: AtomicU32::new(0),
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.course.first + self.spent.load(Relaxed) >= self.course.end
    }

    /// The draws that have been read. A node of a cluster judges that by how far it has come through its own.
    pub(crate) fn read(&self) -> u32 {
        let (course, next) = (&self.course, self.course.first + self.spent.load(Relaxed));
        let position = if next < course.end { course.position(next) } else { course.plan.listed as u32 };
        position - course.deal.start
    }

    /// The sample's uses left, if it has any, and the position of the first from the start of the deal.
    pub fn uses(&self, id: SampleId) -> Option<(u32, u32)> {
        let slot = self.held.slot(id)?;
        let next = self.next[slot].load(Relaxed);
        if next == NEVER {
            return self.may_repeat(slot).then(|| (1, self.read()));
        }
        let left = self.left[slot].load(Relaxed).max(1);
        Some((left.into(), self.course.position(next) - self.course.deal.start))
    }

    fn may_repeat(&self, slot: usize) -> bool {
        self.course.plan.stretches.as_ref().is_some_and(Stretches::has_repeats)
            && (self.released.load(Relaxed)..NEVER).contains(&self.draws[slot])
    }

    /// The samples that no repeat can come for any more. Each is given once.
    pub fn take_released(&self) -> &[SampleId] {
        let course = &self.course;
        let Some(stretches) = &course.plan.stretches else { return &[] };
        let until = course.number_at((course.deal.start + self.read()).saturating_sub(stretches.hold()));
        let from = self.released.fetch_max(until, Relaxed);
        course
            .ids()
            .get(from as usize..until as usize)
            .filter(|_| stretches.has_repeats())
            .unwrap_or_default()
    }

    /// Counts a read, and says whether the plan held one.
    #[inline]
    pub fn consume(&self, id: SampleId) -> bool {
        let Some(slot) = self.held.slot(id) else { return false };
        let advance = |number: u32| (number < self.course.end).then(|| self.later[number as usize]);
        let Ok(number) = self.next[slot].fetch_update(Relaxed, Relaxed, advance) else { return false };
        let _ = self.left[slot].fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        self.lanes[self.course.lane_of(number)].read.fetch_add(1, Relaxed);
        self.spent.fetch_add(1, Relaxed);
        true
    }

    pub(crate) fn prefetch_again(&self) {
        self.lanes.iter().for_each(|lane| lane.prefetched.store(0, Relaxed));
    }

    /// The draws that have come within `window` of the ranks that are reading. Each is given once.
    pub fn take_due(&self, window: u32) -> Vec<SampleId> {
        let course = &self.course;
        let reading = || self.lanes.iter().enumerate().filter(|(_, lane)| lane.read.load(Relaxed) > 0);
        let weight = reading().map(|(at, _)| course.weight(at)).sum::<u64>().max(1);
        let reach = course.number_at(course.plan.reach()).min(course.end);
        let mut due = Vec::new();
        for (at, lane) in reading() {
            let ahead = (u64::from(window) * course.weight(at)).div_ceil(weight).min(window.into()) as u32;
            let read = lane.read.load(Relaxed);
            let until = read.saturating_add(ahead).min(course.steps_before(at, reach));
            let steps = lane.prefetched.fetch_max(until, Relaxed).max(read)..until;
            due.extend(steps.map(|step| course.draw(at, step)).filter(|&number| self.is_unread(number)));
        }
        due.sort_unstable();
        due.into_iter().map(|number| course.ids()[number as usize]).collect()
    }

    fn is_unread(&self, number: u32) -> bool {
        let slot = self.held.slot(self.course.ids()[number as usize]);
        slot.is_some_and(|slot| self.next[slot].load(Relaxed) <= number)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use awning_core::policy::Draws;

    use super::*;
    use crate::{Deal, OwnDraws, Plan, Runs};

    fn plan(size: usize, ids: &[u32]) -> Arc<Plan> {
        let draws = Draws { ids: ids.to_vec(), weights: Vec::new() };
        Arc::new(Plan::new(0, String::new(), size, draws, size, Runs::default()).unwrap())
    }

    fn schedule(size: usize, ids: &[u32], deal: Deal) -> SampleSchedule {
        SampleSchedule::new(Course::new(plan(size, ids), deal, None), Held::All(size))
    }

    /// Of a plan that draws the ids in order, on a node that has only its outline.
    fn of_own(size: u32, deal: Deal, is_own: fn(u32) -> bool) -> SampleSchedule {
        let plan = plan(size as usize, &Vec::from_iter(0..size));
        let outline = Arc::new(Plan::of_outline(plan.outline(0)).unwrap());
        let course = Course::new(outline, deal, Some(OwnDraws::of(&plan, is_own)));
        SampleSchedule::new(course, Held::Some((0..size).filter(|&id| is_own(id)).collect()))
    }

    #[test]
    fn a_node_follows_a_rank_by_the_reads_of_its_own_samples() {
        let schedule = of_own(12, Deal { start: 2, world: 1 }, |id| id % 3 == 1);
        assert_eq!([0, 1, 4].map(|id| schedule.consume(id)), [false, false, true]);
        assert_eq!((schedule.read(), schedule.take_due(1), schedule.uses(10)), (5, vec![7], Some((1, 8))));
        assert!(schedule.consume(7) && schedule.consume(10) && schedule.is_finished());
    }

    #[test]
    fn ranks_with_few_draws_on_a_node_are_prefetched_for_together() {
        // All of rank 0's draws are here, and two of each other rank's.
        let schedule = of_own(1000, Deal { start: 0, world: 10 }, |id| id % 10 == 0 || id / 10 % 50 == 0);
        schedule.consume(0);
        assert_eq!(schedule.take_due(3), [10, 20, 30]);
        schedule.consume(1);
        assert_eq!(schedule.take_due(6), [2, 40, 50, 60]);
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
