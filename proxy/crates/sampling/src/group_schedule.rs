//! Follows a job through the groups of its plan: each one's uses left, and which to prefetch next.
//!
//! Progress is the count of groups that have had their first read. So ranks and loader workers may run out
//! of order, and a node of a cluster can follow by its own groups alone. Nothing here takes a lock.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::policy::{GroupId, SampleId};

use crate::{Groups, Plan, Stretches};

/// Prefetch begins with this many groups, and then runs at most as far ahead as the job has come.
/// So the first batch does not compete with it.
const FIRST_AHEAD: usize = 4;

#[derive(Default)]
struct Visit {
    uses: u32,
    left: AtomicU32,
    /// Where its draws would begin if the groups were read one by one, from the start of the deal. They are
    /// spread to both sides of that.
    due: u32,
    /// For a paced plan, how far the order has come at its first draw and after its last. Runs count whole as
    /// soon as they enter.
    enters: u32,
    leaves: u32,
    /// Its samples that have come from the origin and have not been read yet.
    unread: AtomicU32,
    /// How often it was gone from the cache after its first read.
    losses: AtomicU32,
}

pub struct GroupSchedule {
    plan: Arc<Plan>,
    /// By group.
    visits: Vec<Visit>,
    /// The groups that have uses, by their first draw, and the bytes of those before each.
    order: Vec<GroupId>,
    bytes_before: Vec<u64>,
    /// The uses of all groups, and of this node's.
    uses: u64,
    own_uses: u64,
    spent: AtomicU32,
    started: AtomicU32,
    finished: AtomicU32,
    prefetched: AtomicU32,
    /// For a paced plan, the groups by when they leave. Each may be repeated until `released` passes that time.
    leaving: Vec<GroupId>,
    released: AtomicU32,
}

impl GroupSchedule {
    /// Covers the plan's runs from `start` on, and also the listed draws that are given with their positions.
    pub(crate) fn new(
        plan: Arc<Plan>,
        groups: &Groups,
        start: u32,
        listed_draws: Option<&mut dyn Iterator<Item = (u32, SampleId)>>,
        is_foreign: &dyn Fn(GroupId) -> bool,
    ) -> Self {
        let mut visits: Vec<Visit> =
            (0..groups.len()).map(|_| Visit { due: u32::MAX, ..Visit::default() }).collect();
        let mut order = Vec::new();
        let mut add = |group: GroupId, uses: u32, position: u32| {
            let visit = &mut visits[group as usize];
            if visit.uses == 0 {
                order.push(group);
            }
            visit.uses += uses;
            visit.due = visit.due.min(position.saturating_sub(start));
        };
        let (runs, listed, with_listed) = (&plan.runs, plan.listed as u32, listed_draws.is_some());
        for (position, id) in
            listed_draws.into_iter().flatten().filter(|(at, _)| (start..listed).contains(at))
        {
            add(groups.of(id), 1, position);
        }
        let mut from = start;
        if plan.dealing.is_some()
            && plan.stretches.is_none()
            && start > listed
            && (start as usize) < plan.size()
        {
            from = plan.window(start as usize).end as u32;
            plan.ids(start as usize..from as usize).into_iter().for_each(|id| add(groups.of(id), 1, start));
        }
        if !runs.is_empty() && (from as usize) < plan.size() {
            let (current, later) = runs.rest(from.saturating_sub(listed));
            for id in current {
                add(groups.of(id), 1, listed.max(start));
            }
            for (number, draws) in later {
                let run = runs.runs()[number];
                let position = listed + runs.draws_entered_before(runs.round_of(number, draws.start));
                let group = groups.of(run.first);
                if run.first + run.count <= groups.samples(group).end {
                    add(group, draws.len() as u32, position);
                } else if (draws.len() as u32).is_multiple_of(run.count) {
                    // It was planned for a cache of another size, and so for other groups.
                    let (laps, end) = (draws.len() as u32 / run.count, run.first + run.count);
                    for group in group..=groups.of(end - 1) {
                        let samples = groups.samples(group);
                        add(group, laps * (samples.end.min(end) - samples.start.max(run.first)), position);
                    }
                } else {
                    draws.for_each(|draw| add(groups.of(runs.sample(number, draw)), 1, position));
                }
            }
        }
        if plan.stretches.is_some() {
            note_stays(&plan, groups, &mut visits);
        }
        order.sort_by_key(|&group| visits[group as usize].due);
        let (mut uses, mut own_uses) = (0, 0);
        order.retain(|&group| {
            let visit = &mut visits[group as usize];
            if !with_listed {
                visit.due = listed.saturating_sub(start) + uses;
            }
            uses += visit.uses;
            let left = if is_foreign(group) { 0 } else { visit.uses };
            own_uses += left;
            *visit.left.get_mut() = left;
            left > 0
        });
        if with_listed {
            uses = listed.saturating_sub(start);
        }
        let mut bytes_before = vec![0];
        for &group in &order {
            bytes_before.push(bytes_before[bytes_before.len() - 1] + u64::from(groups.sizes[group as usize]));
        }
        let mut leaving = if plan.stretches.is_some() { order.clone() } else { Vec::new() };
        leaving.sort_unstable_by_key(|&group| visits[group as usize].leaves);
        let zero = || AtomicU32::new(0);
        let (uses, own_uses) = (uses.into(), own_uses.into());
        Self {
            plan,
            visits,
            order,
            bytes_before,
            uses,
            own_uses,
            spent: zero(),
            started: zero(),
            finished: zero(),
            prefetched: zero(),
            leaving,
            released: zero(),
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.finished.load(Relaxed) as usize == self.order.len()
    }

    /// The draws that have been read. A node of a cluster estimates that from its own groups.
    pub(crate) fn read(&self) -> u32 {
        (u64::from(self.spent.load(Relaxed)) * self.uses / self.own_uses.max(1)) as u32
    }

    /// The group's uses left, if it has any, and about where they begin from the start of the deal.
    pub fn uses(&self, group: GroupId) -> Option<(u32, u32)> {
        let visit = &self.visits[group as usize];
        let left = visit.left.load(Relaxed);
        let may_repeat = || {
            self.plan.stretches.as_ref().is_some_and(Stretches::has_repeats)
                && visit.uses > 0
                && visit.leaves >= self.released.load(Relaxed)
        };
        (left > 0 || may_repeat()).then_some((left.max(1), visit.due))
    }

    /// The groups that no repeat can come for any more. Each is given once.
    pub fn take_released(&self) -> &[GroupId] {
        let latest = self.started.load(Relaxed).checked_sub(1).map(|at| self.order[at as usize]);
        let Some((stretches, latest)) = self.plan.stretches.as_ref().zip(latest) else { return &[] };
        let until = self.visits[latest as usize].enters.saturating_sub(stretches.hold());
        let from = self.released.fetch_max(until, Relaxed);
        let left_before =
            |time| self.leaving.partition_point(|&group| self.visits[group as usize].leaves < time);
        if from < until && stretches.has_repeats() {
            &self.leaving[left_before(from)..left_before(until)]
        } else {
            &[]
        }
    }

    /// About where the group's uses begin, whichever node has it.
    pub fn due(&self, group: GroupId) -> Option<u32> {
        let visit = &self.visits[group as usize];
        (visit.uses > 0).then_some(visit.due)
    }

    /// Whether it has planned uses here, and none has been spent.
    pub fn is_unread(&self, group: GroupId) -> bool {
        let visit = &self.visits[group as usize];
        visit.uses > 0 && visit.left.load(Relaxed) == visit.uses
    }

    /// Counts a read of one of its samples, and says whether that was the group's last use.
    pub fn consume(&self, group: GroupId) -> bool {
        let visit = &self.visits[group as usize];
        let Ok(before) = visit.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)) else {
            return false;
        };
        self.spent.fetch_add(1, Relaxed);
        if before == visit.uses {
            self.started.fetch_add(1, Relaxed);
        }
        if before == 1 {
            self.finished.fetch_add(1, Relaxed);
        }
        before == 1
    }

    /// Says whether a read that is about to begin is a sample's first since its group came from the origin.
    /// `is_cached` is asked at the group's first read.
    pub fn take_unread(&self, group: GroupId, samples: u32, is_cached: impl FnOnce() -> bool) -> bool {
        let visit = &self.visits[group as usize];
        if visit.left.load(Relaxed) == visit.uses && !is_cached() {
            visit.unread.store(samples.min(visit.uses), Relaxed);
        }
        visit.unread.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    /// Notes that a group in use is gone from the cache, and says whether that has happened before.
    pub fn note_loss(&self, group: GroupId) -> bool {
        self.visits[group as usize].losses.fetch_add(1, Relaxed) > 0
    }

    pub(crate) fn prefetch_again(&self) {
        self.prefetched.store(0, Relaxed);
    }

    /// The groups that have come within `room` bytes of the job, and at least one. Each is given once.
    pub fn take_due(&self, room: u64) -> Vec<GroupId> {
        let started = self.started.load(Relaxed) as usize;
        let reach = self.bytes_before.partition_point(|&bytes| bytes < self.bytes_before[started] + room);
        let in_epoch =
            self.order.partition_point(|&group| self.visits[group as usize].enters < self.plan.reach());
        let until = reach.min(2 * started + FIRST_AHEAD).min(in_epoch);
        let from = self.prefetched.fetch_max(until as u32, Relaxed) as usize;
        self.order[from.min(until)..until].iter().copied().filter(|&group| self.is_unread(group)).collect()
    }
}

fn note_stays(plan: &Plan, groups: &Groups, visits: &mut [Visit]) {
    let time = |round| plan.listed as u32 + plan.runs.draws_entered_before(round);
    for run in plan.runs.runs() {
        for group in groups.of(run.first)..=groups.of(run.first + (run.count - 1)) {
            visits[group as usize].enters = time(run.enter);
            visits[group as usize].leaves = time(run.enter + run.stay);
        }
    }
}

#[cfg(test)]
mod tests {
    use awning_core::policy::Draws;

    use super::*;
    use crate::runs::Run;
    use crate::{Deal, Dealing, Places, Runs};

    /// Twenty runs of ten samples, last first, and groups of this size.
    fn planned(group_size: u32) -> (Arc<Plan>, Groups) {
        let run = |at| Run { first: 190 - 10 * at, count: 10, draws: 10, enter: at, stay: 4 };
        let runs = Runs::new(1, (0..20).map(run).collect()).unwrap();
        let mut groups = Groups::default();
        (0..200 / group_size).for_each(|_| groups.push(group_size, 100, false));
        (Plan::new(0, String::new(), 200, Draws::default(), 0, runs).unwrap().into(), groups)
    }

    #[test]
    fn a_resumed_plan_spends_every_group_exactly_whatever_their_size() {
        for (group_size, start) in [(10, 0), (10, 77), (4, 77), (25, 199)] {
            let (plan, groups) = planned(group_size);
            let schedule = GroupSchedule::new(plan.clone(), &groups, start, None, &|_| false);
            for id in plan.share(Deal { start, world: 1 }, 0, usize::MAX).ids {
                assert!(!schedule.is_finished() && schedule.uses(groups.of(id)).is_some());
                schedule.consume(groups.of(id));
            }
            assert!(schedule.is_finished());
        }
    }

    #[test]
    fn a_plan_that_is_dealt_by_home_is_mostly_local_and_resumes_exactly_from_its_saved_form() {
        let run = |at| Run { first: 50 * at, count: 50, draws: 50, enter: at, stay: 60 };
        let runs = Runs::new(1, (0..300).map(run).collect()).unwrap();
        let mut groups = Groups::default();
        (0..300).for_each(|_| groups.push(50, 100, false));
        let home = |id| Some(id / 50 % 3);
        let dealing = Dealing::new(&Places { ranks: &[Some(0), Some(1), Some(2)], home: &home }, &groups);
        let plan =
            Plan::new(0, String::new(), 15_000, Draws::default(), 0, runs).unwrap().dealt(dealing).unwrap();
        let own = plan.share(Deal { start: 0, world: 3 }, 1, usize::MAX).ids;
        assert!(own.iter().filter(|&&id| home(id) == Some(1)).count() > 4800);

        let restored = Arc::new(Plan::restore(0, 15_000, &plan.save()).unwrap());
        let schedule = GroupSchedule::new(restored.clone(), &groups, 7777, None, &|_| false);
        assert_eq!(restored.ids(0..15_000), plan.ids(0..15_000));
        for id in restored.ids(7777..15_000) {
            assert!(schedule.uses(groups.of(id)).is_some());
            schedule.consume(groups.of(id));
        }
        assert!(schedule.is_finished());
    }

    #[test]
    fn prefetch_gives_each_own_group_once_in_the_plans_order_and_within_its_room() {
        let (plan, groups) = planned(10);
        let schedule = GroupSchedule::new(plan.clone(), &groups, 0, None, &|group| group == 17);
        schedule.consume(19);
        assert_eq!((schedule.take_due(300), schedule.take_due(300)), (vec![18, 16, 15], vec![]));
        schedule.consume(18);
        assert_eq!(schedule.take_due(300), [14]);
    }
}
