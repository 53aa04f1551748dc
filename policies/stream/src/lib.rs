//! Stream: each sample exactly once an epoch, in the order that is cheapest to fetch.

use awning_policy::{Epoch, GroupPlan, Grouping, Groups, Job, Plan, Planned, Sampling, Setup, policy};

struct Stream;

impl Sampling for Stream {
    fn new(_: &Setup, _: Job) -> Self {
        Self
    }

    fn plan(&mut self, epoch: &Epoch) -> Plan {
        Plan::streamed(epoch)
    }
}

impl Grouping for Stream {
    fn plan_groups(&mut self, groups: &Groups) -> GroupPlan {
        GroupPlan::streamed(groups)
    }
}

policy! {
    name: "stream",
    summary: "Draws each sample once an epoch, and fetches each byte at most once",
    eviction: Planned,
    sampling: Stream,
    grouping: Stream,
}

#[test]
fn every_group_is_visited_once_and_in_another_order_each_epoch() {
    let counts: Vec<u32> = (1..200).collect();
    let mut job = awning_policy::testing::GroupTrainer::<Stream>::new(&Setup::default(), &counts, 2000, None);
    let [mut first, second] =
        [(); 2].map(|()| job.plan().visits.iter().map(|it| (it.group, it.draws)).collect::<Vec<_>>());
    assert_ne!(first, second);
    first.sort_unstable();
    assert!(first.into_iter().eq((0..).zip(counts)));
}

#[test]
fn it_joins_another_job_where_that_is() {
    let mut job =
        awning_policy::testing::GroupTrainer::<Stream>::new(&Setup::default(), &[10; 200], 200, None);
    job.set_shared(|group| group.checked_sub(50).map(|ahead| 10 * ahead));
    assert!(job.plan().visits[..150].iter().map(|it| it.group).eq(50..200));

    let mut job = awning_policy::testing::Trainer::<Stream>::new(&Setup::default(), 2000, 100, None);
    job.set_shared(|id| id.checked_sub(500));
    let ids = job.plan().ids;
    assert!(
        (500..).zip(&ids[..1500]).all(|(theirs, &id)| id.abs_diff(theirs) < 50) && !ids[..1500].is_sorted()
    );
}
