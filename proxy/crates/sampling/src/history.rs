//! How often and how recently plans drew each sample, or each group of a job that is too large for that.

use std::ops::Range;

use awning_core::policy::{GroupId, JobShape, SampleId};

use crate::{Groups, Plan};

#[derive(Default)]
pub(crate) struct History {
    is_by_group: bool,
    pub(crate) draws: Vec<u16>,
    /// 1 for the newest plan, and 0 for never.
    pub(crate) ages: Vec<u16>,
}

impl History {
    pub(crate) fn new(shape: JobShape) -> Self {
        let size = if shape.is_scored { shape.samples } else { shape.groups } as usize;
        Self { is_by_group: !shape.is_scored, draws: vec![0; size], ages: vec![0; size] }
    }

    fn note(&mut self, at: u32, draws: u32) {
        let at = at as usize;
        self.draws[at] = self.draws[at].saturating_add(draws.try_into().unwrap_or(u16::MAX));
        self.ages[at] = 1;
    }

    pub(crate) fn add(&mut self, plan: &Plan, groups: &Groups) {
        for age in self.ages.iter_mut().filter(|age| **age > 0) {
            *age = age.saturating_add(1);
        }
        if plan.stretches.is_some() {
            return self.add_stretches(plan, 0..plan.made(), groups);
        }
        for &id in plan.listed() {
            self.note(if self.is_by_group { groups.of(id) } else { id }, 1);
        }
        for (number, run) in plan.runs.runs().iter().enumerate() {
            let (passes, last) = (run.draws / run.count, run.first + (run.count - 1));
            if self.is_by_group {
                (groups.of(run.first)..=groups.of(last)).for_each(|group| self.note(group, passes.max(1)));
                continue;
            }
            if passes > 0 {
                (run.first..=last).for_each(|id| self.note(id, passes));
            }
            (0..run.draws % run.count).for_each(|draw| self.note(plan.runs.sample(number, draw), 1));
        }
    }

    /// Counts positions of a paced plan. A group counts once the fresh draws have left it.
    pub(crate) fn add_stretches(&mut self, plan: &Plan, positions: Range<usize>, groups: &Groups) {
        let Some(stretches) = plan.stretches.as_ref().filter(|_| self.is_by_group) else {
            return plan.ids(positions).into_iter().for_each(|id| self.note(id, 1));
        };
        let rounds_past = |position: usize| match stretches.place_at(position as u32) {
            place if place as usize == plan.size() => u32::MAX,
            place => plan.runs.round_at(place.saturating_sub(plan.listed as u32)),
        };
        let (before, after) = (rounds_past(positions.start), rounds_past(positions.end));
        for run in plan
            .runs
            .runs()
            .iter()
            .filter(|run| before < run.enter + run.stay && run.enter + run.stay <= after)
        {
            (groups.of(run.first)..=groups.of(run.first + (run.count - 1)))
                .for_each(|group| self.note(group, 1));
        }
    }

    /// The share that some plan drew.
    pub(crate) fn coverage(&self) -> f64 {
        self.draws.iter().filter(|&&draws| draws > 0).count() as f64 / self.draws.len() as f64
    }

    /// A group is as old as its oldest sample, and new while one has never been drawn.
    pub(crate) fn group_ages(&self, groups: &Groups) -> Vec<u16> {
        if self.is_by_group {
            return self.ages.clone();
        }
        let age = |group| {
            let ages = groups.samples(group).map(|id: SampleId| self.ages[id as usize]);
            ages.max_by_key(|age| age.wrapping_sub(1)).unwrap_or(0)
        };
        (0..groups.len() as GroupId).map(age).collect()
    }
}
