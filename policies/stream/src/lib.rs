//! Stream: each sample exactly once an epoch, in the order that is cheapest to fetch.

use awning_policy::{Epoch, GroupPlan, Grouping, Groups, Job, Plan, Planned, Rng, Sampling, Setup, policy};

/// How far a job strays from the order of the one that it keeps step with, as a share of its part of the cache.
const STRAY: f64 = 0.5;

struct Stream;

impl Sampling for Stream {
    fn new(_: &Setup, _: Job) -> Self {
        Self
    }

    /// Loose objects cost the same in any order, and planned uses keep those that are cached until their turn.
    /// Those that another job is about to fetch come first, at about the same time but in an order of their own.
    fn plan(&mut self, epoch: &Epoch) -> Plan {
        let mut plan = Plan::shuffled(epoch);
        if epoch.samples().any(|sample| sample.shared.is_some()) {
            let mut rng = Rng::new(epoch.rng().next_u64());
            let mut stray = |wait: u32| u64::from(wait) + (rng.unit() * STRAY * f64::from(epoch.fit)) as u64;
            plan.ids.sort_by_cached_key(|&id| epoch.sample(id).shared.map_or(u64::MAX, &mut stray));
        }
        plan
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
