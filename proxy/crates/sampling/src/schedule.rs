//! How far trainers have come in the plan that a job follows. Readers share it, and it takes no lock.

use std::sync::Arc;

use awning_core::policy::SampleId;

use crate::{Deal, GroupSchedule, Groups, Plan, SampleSchedule};

type IsForeign<'a> = &'a dyn Fn(u32) -> bool;

pub struct Following<'a> {
    pub deal: Deal,
    /// The time, shared by all jobs, of draw `deal.start`.
    pub begins: u64,
    /// 0 if the job is too large to follow sample by sample.
    pub samples: usize,
    pub groups: &'a Groups,
    /// Whether a sample can be fetched only with its group.
    pub needs_groups: bool,
    /// Whether another node owns a sample, and a group. `None` on a single machine.
    pub foreign: Option<(IsForeign<'a>, IsForeign<'a>)>,
}

pub struct Schedule {
    plan: Arc<Plan>,
    deal: Deal,
    begins: u64,
    /// The draws that are fetched one by one, and those that are fetched by group.
    pub samples: Option<SampleSchedule>,
    pub groups: Option<GroupSchedule>,
}

impl Schedule {
    pub fn new(plan: Arc<Plan>, following: &Following<'_>) -> Self {
        let &Following { deal, begins, samples, groups, needs_groups, foreign } = following;
        let lists_groups = needs_groups && plan.runs.is_empty();
        let by_sample = (samples > 0 && !lists_groups && (deal.start as usize) < plan.listed).then(|| {
            let foreign = foreign.map(|(is_foreign, _)| (0..samples as SampleId).map(is_foreign).collect());
            SampleSchedule::new(plan.clone(), samples, deal, begins, foreign.unwrap_or_default())
        });
        let by_group = (lists_groups || (plan.runs.is_by_group && !groups.is_empty())).then(|| {
            let is_foreign = |group| foreign.is_some_and(|(_, is_foreign)| is_foreign(group));
            GroupSchedule::new(&plan, groups, deal.start, lists_groups, begins, &is_foreign)
        });
        Self { plan, deal, begins, samples: by_sample, groups: by_group }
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

    /// How far the job has come, in the time that all jobs share.
    pub fn now(&self) -> u64 {
        let by_sample = self.samples.as_ref().map(SampleSchedule::read);
        self.begins + u64::from(by_sample.max(self.groups.as_ref().map(GroupSchedule::read)).unwrap_or(0))
    }
}
