//! An epoch's order. After an epoch with repeats, the samples that it did not reach come first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use awning_policy::{Epoch, Group, GroupPlan, Groups, Id, Plan, pick, window};

/// The window's share of the cache. Repeats need a little more.
const WINDOW: f64 = 0.75;
/// Groups that have been away for this many epochs or more are equally due.
const OLDEST: u32 = 16;

/// Cached samples cost no fetch, so they are spread over the part of the order that `rate` will reach.
pub(crate) fn of_samples(epoch: &Epoch, rate: f64) -> Plan {
    let plan = Plan::streamed(epoch);
    if rate <= 1.0 && epoch.samples().all(|sample| sample.age == epoch.sample(0).age) {
        return plan;
    }
    let (cached, mut others): (Vec<Id>, Vec<Id>) =
        plan.ids.iter().partition(|&&id| epoch.sample(id).resident);
    others.sort_by_cached_key(|&id| Reverse(epoch.sample(id).age.unwrap_or(u32::MAX)));
    let reached = ((epoch.size() as f64 / rate) as u64).max(cached.len() as u64).max(1);
    let is_cached =
        |place: u64| (place + 1) * cached.len() as u64 / reached > place * cached.len() as u64 / reached;
    let (mut cached_left, mut others) = (cached.iter().copied(), others.into_iter());
    let draw = |place| if place < reached && is_cached(place) { cached_left.next() } else { others.next() };
    Plan::new((0..epoch.size() as u64).filter_map(draw).collect())
}

pub(crate) fn of_groups(groups: &Groups) -> GroupPlan {
    if groups.iter().all(|group| group.age == groups.get(0).age) {
        return GroupPlan::streamed(groups);
    }
    let turn = |group: &Group| match group.age {
        _ if group.resident => 0,
        None => 1,
        Some(age) => 2 + OLDEST.saturating_sub(age),
    };
    let mut samples_by_turn = BTreeMap::<u32, u32>::new();
    for group in groups.iter() {
        *samples_by_turn.entry(turn(&group)).or_default() += group.samples.len() as u32;
    }
    let mut rng = groups.epoch.rng();
    let mut is_placed = vec![false; groups.iter().len()];
    let mut order = Vec::new();
    let mut samples = 0;
    for more in samples_by_turn.into_values() {
        samples += more;
        for id in pick(groups, samples, &mut rng, |group| turn(group).into()) {
            if !std::mem::replace(&mut is_placed[id as usize], true) {
                order.push((id, groups.get(id).samples.len() as u32));
            }
        }
    }
    GroupPlan::new(window(groups, &order, WINDOW))
}
