//! How far trainers have come in the plan that a job follows. Readers share it, and it takes no lock.
//!
//! Eviction compares the planned uses of all jobs, so a schedule turns positions into a time that they share.
//! Its unit is a draw of the fastest job.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};

use awning_core::policy::GroupId;

use crate::course::Course;
use crate::{Deal, GroupSchedule, Groups, Held, OwnDraws, Plan, SampleSchedule};

/// The `step` of the fastest job, and the longest of any.
const STEP: u32 = 16;
const LONGEST_STEP: u64 = 1 << 20;

pub struct Following<'a> {
    pub deal: Deal,
    /// The time, shared by all jobs, of draw `deal.start`.
    pub begins: u64,
    /// None if the job is too large to follow sample by sample.
    pub held: Held,
    pub groups: &'a Groups,
    /// Whether a sample can be fetched only with its group.
    pub needs_groups: bool,
    /// The draws of this node's samples. `None` on a single machine.
    pub own: Option<OwnDraws>,
    /// Whether another node owns a group.
    pub is_foreign: &'a dyn Fn(GroupId) -> bool,
}

pub struct Schedule {
    plan: Arc<Plan>,
    deal: Deal,
    /// Where the deal begins in the plan's order.
    start: u32,
    /// The shared time of the deal's first draw, and how long `STEP` draws take.
    begins: AtomicI64,
    step: AtomicU32,
    /// The draws that are fetched one by one, and those that are fetched by group.
    pub samples: Option<SampleSchedule>,
    pub groups: Option<GroupSchedule>,
}

impl Schedule {
    pub fn new(plan: Arc<Plan>, following: Following<'_>) -> Self {
        let Following { deal, begins, held, groups, needs_groups, own, is_foreign } = following;
        // A paced plan is followed through its order, where the ranks do not take turns.
        let in_order =
            plan.stretches.as_ref().map_or(deal, |it| Deal { start: it.place_at(deal.start), world: 1 });
        let lists_groups = needs_groups && plan.runs.is_empty();
        let by_group = (lists_groups || (plan.runs.is_by_group && !groups.is_empty())).then(|| {
            let mut listed: Box<dyn Iterator<Item = _>> = match own.as_ref().filter(|_| plan.is_outline()) {
                Some(OwnDraws(own)) => Box::new(own.iter().copied()),
                None => Box::new((0..).zip(plan.listed().iter().copied())),
            };
            let listed = lists_groups.then_some(&mut listed as _);
            GroupSchedule::new(plan.clone(), groups, in_order.start, listed, is_foreign)
        });
        let by_sample = (held.count() > 0 && !lists_groups && (in_order.start as usize) < plan.listed)
            .then(|| SampleSchedule::new(Course::new(plan.clone(), in_order, own), held));
        Self {
            plan,
            deal,
            start: in_order.start,
            begins: (begins as i64).into(),
            step: STEP.into(),
            samples: by_sample,
            groups: by_group,
        }
    }

    pub fn plan(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// Whether a request for this deal finds the ranks where they are. One for the whole plan is taken
    /// as a look at it, which a trainer needs for a checkpoint.
    pub fn serves(&self, plan: &Arc<Plan>, deal: Deal) -> bool {
        Arc::ptr_eq(plan, &self.plan) && [self.deal, Deal::WHOLE].contains(&deal) && !self.is_finished()
    }

    pub fn is_finished(&self) -> bool {
        self.samples.as_ref().is_none_or(SampleSchedule::is_finished)
            && self.groups.as_ref().is_none_or(GroupSchedule::is_finished)
    }

    /// The draws that have been read since the deal began.
    pub fn read(&self) -> u32 {
        let by_sample = self.samples.as_ref().map_or(0, SampleSchedule::read);
        by_sample.saturating_add(self.groups.as_ref().map_or(0, GroupSchedule::read))
    }

    pub fn left(&self) -> usize {
        self.plan.size().saturating_sub(self.place())
    }

    /// How far into the plan's order the ranks have come.
    pub fn place(&self) -> usize {
        self.start as usize + self.read() as usize
    }

    /// When a draw is expected, by its position from the start of the deal.
    pub fn time_of(&self, position: u32) -> u64 {
        self.length_of(position).saturating_add_signed(self.begins.load(Relaxed))
    }

    pub fn now(&self) -> u64 {
        self.time_of(self.read())
    }

    fn length_of(&self, draws: u32) -> u64 {
        u64::from(draws) * u64::from(self.step.load(Relaxed)) / u64::from(STEP)
    }

    /// Expects the next draw at `now`, and the others at this pace. Paces are draws a second, above 0.
    pub fn retime(&self, now: u64, pace: u64, fastest: u64) {
        self.step.store((u64::from(STEP) * fastest / pace).min(LONGEST_STEP) as u32, Relaxed);
        self.begins.store(now as i64 - self.length_of(self.read()) as i64, Relaxed);
    }

    /// Makes what was prefetched, and has not been read, due again.
    pub fn prefetch_again(&self) {
        self.samples.iter().for_each(SampleSchedule::prefetch_again);
        self.groups.iter().for_each(GroupSchedule::prefetch_again);
    }
}
