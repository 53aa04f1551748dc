//! Orders groups so that they are cheap to fetch, and lays them out in a window that fits the cache.

use std::ops::Range;

use crate::{Group, GroupPlan, Groups, Id, Rng, Visit};

/// The window's share of the cache in an exact epoch. The rest is slack for loaders that read ahead.
const STREAM_SHARE: f64 = 0.8;
/// How many chains of groups that follow each other are read at a time.
const CHAINS: usize = 8;
/// A window of more groups mixes no better, and costs the host more to deal.
const MOST_GROUPS: f64 = 1024.0;
/// The groups that an empty cache starts with.
const FIRST_GROUPS: f64 = 8.0;
/// While the window grows, this many bytes are fetched for each one read.
const GROWTH: f64 = 1.3;
const DRAWS_PER_ROUND: f64 = 16_384.0;
const MOST_ROUNDS: f64 = (1 << 21) as f64;

impl GroupPlan {
    /// Every sample once, and every byte fetched at most once. What is cached is read first.
    pub fn streamed(groups: &Groups) -> Self {
        let mut rng = groups.epoch.rng();
        let mut ranks = Rng::new(rng.next_u64());
        let order = pick(groups, groups.samples(), &mut rng, |_| ranks.unit());
        let once_each: Vec<_> =
            order.into_iter().map(|id| (id, groups.get(id).samples.len() as u32)).collect();
        Self::new(window(groups, &once_each, STREAM_SHARE))
    }
}

/// Picks the groups of lowest `rank` until they hold `samples`, and gives them in the order that is cheapest
/// to fetch. Those that another job is about to fetch come first, in its order. Then come the resident ones and
/// then the others, each in a random order that spans the job evenly. Groups that follow each other, and are
/// equally old, go by the rank of the first and stay in order.
pub fn pick(groups: &Groups, samples: u32, rng: &mut Rng, mut rank: impl FnMut(&Group) -> f64) -> Vec<Id> {
    let mut chains: Vec<(f64, Range<Id>)> = Vec::new();
    for group in groups.iter() {
        let is_apart = |group: &Group| group.resident || group.shared.is_some();
        let continues = |before: Group| !is_apart(&before) && !is_apart(&group) && before.age == group.age;
        match chains.last_mut() {
            Some((_, chain)) if group.follows && continues(groups.get(group.id - 1)) => chain.end += 1,
            _ => chains.push((rank(&group), group.id..group.id + 1)),
        }
    }
    chains.sort_unstable_by(|one, other| one.0.total_cmp(&other.0));

    let mut left = samples;
    let mut order = Vec::new();
    let mut resident = Vec::new();
    let mut fetched = Vec::new();
    for (_, chain) in chains {
        let mut end = chain.start;
        while end < chain.end && left > 0 {
            left = left.saturating_sub(groups.get(end).samples.len() as u32);
            end += 1;
        }
        if groups.get(chain.start).shared.is_some() {
            order.extend(chain.start..end);
        } else if groups.get(chain.start).resident {
            resident.extend(chain.start..end);
        } else if end > chain.start {
            fetched.push(chain.start..end);
        }
    }
    order.sort_unstable_by_key(|&id| groups.get(id).shared);
    resident.sort_unstable();
    fetched.sort_unstable_by_key(|chain| chain.start);
    spread(&mut resident, &mut Vec::new(), rng);
    spread(&mut fetched, &mut Vec::new(), rng);

    order.extend(resident);
    let mut open: Vec<Range<Id>> = Vec::new();
    loop {
        open.extend(fetched.drain(fetched.len().saturating_sub(CHAINS - open.len())..));
        if open.is_empty() {
            return order;
        }
        let at = rng.below(open.len() as u32) as usize;
        order.extend(open[at].next());
        open.retain(|chain| !chain.is_empty());
    }
}

/// Shuffles so that every stretch of the result comes evenly from all over the input. Data is often sorted
/// by class or by source, and a window of groups that were merely drawn at random would lack some of those.
fn spread<T: Clone>(items: &mut [T], scratch: &mut Vec<T>, rng: &mut Rng) {
    if items.len() < 2 {
        return;
    }
    // The half that goes first gets the odd one.
    let is_swapped = rng.below(2) == 1;
    let middle = if is_swapped { items.len() / 2 } else { items.len().div_ceil(2) };
    spread(&mut items[..middle], scratch, rng);
    spread(&mut items[middle..], scratch, rng);
    scratch.clear();
    scratch.extend_from_slice(items);
    let (low, high) = scratch.split_at(middle);
    let halves = if is_swapped { [high, low] } else { [low, high] };
    for (at, item) in items.iter_mut().enumerate() {
        *item = halves[at % 2][at / 2].clone();
    }
}

/// Lays out groups, each with its draws, so that they enter in this order and those in use never take more
/// than `share` of the room. The window starts with what is resident, or with a few groups, and then grows.
/// The last groups all end together, so an epoch's end is as well mixed as its middle.
pub fn window(groups: &Groups, order: &[(Id, u32)], share: f64) -> Vec<Visit> {
    // Time is counted in the bytes that have been used up. Read one by one, a group would begin at `start`.
    let size = |id: Id| f64::from(groups.get(id).size.max(1));
    let total: f64 = order.iter().map(|&(id, _)| size(id)).sum();
    let usual = total / order.len().max(1) as f64;
    let room =
        if total <= groups.room as f64 { 2.0 * total } else { share * groups.room as f64 - 2.0 * usual };
    let half = room.clamp(usual, MOST_GROUPS * usual) / 2.0;
    let resident = order.iter().take_while(|&&(id, _)| groups.get(id).resident);
    let at_once = resident.map(|&(id, _)| size(id)).sum::<f64>().max(FIRST_GROUPS * usual);

    let densest = order.iter().map(|&(id, draws)| f64::from(draws) / size(id)).fold(0.0, f64::max);
    let round = usual.min(DRAWS_PER_ROUND / densest).min(half / 4.0).max(total / MOST_ROUNDS);
    let mut start = 0.0;
    let visit = |&(group, draws): &(Id, u32)| {
        let enter = (start - half).max((start - at_once) / GROWTH).max(0.0);
        let leave = (2.0 * start + size(group) - enter).max(enter + half.min(at_once)).min(total);
        start += size(group);
        let enter = (enter / round) as u32;
        Visit { group, draws, enter, stay: ((leave / round) as u32).saturating_sub(enter).max(1) }
    };
    order.iter().map(visit).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(count: u32, room: u64, resident: impl Fn(Id) -> bool, follows: impl Fn(Id) -> bool) -> Groups {
        let mut groups = Groups { room, ..Groups::default() };
        (0..count).for_each(|id| groups.push(10, 500 + id * 7 % 1000, 0, resident(id), follows(id)));
        groups
    }

    fn in_use(plan: &GroupPlan, round: u32) -> impl Iterator<Item = Id> {
        plan.visits
            .iter()
            .filter(move |it| (it.enter..it.enter + it.stay).contains(&round))
            .map(|it| it.group)
    }

    #[test]
    fn the_window_starts_small_fits_the_cache_and_ends_wide() {
        let groups = groups(2560, 256_000, |_| false, |_| false);
        let plan = GroupPlan::streamed(&groups);
        let rounds = plan.visits.iter().map(|it| it.enter + it.stay).max().unwrap();
        let bytes = |round| in_use(&plan, round).map(|id| groups.get(id).size).sum::<u32>();
        assert!((190_000..=210_000).contains(&(0..rounds).map(bytes).max().unwrap()));
        assert!(in_use(&plan, 0).count() < 16 && in_use(&plan, rounds - 1).count() > 90);
    }

    #[test]
    fn every_stretch_of_the_order_holds_groups_from_all_over_the_job() {
        let order = pick(&groups(2500, 0, |_| false, |_| false), 25_000, &mut Rng::new(1), |_| 0.0);
        for stretch in order.windows(100) {
            let tenths = (0..10).map(|tenth| stretch.iter().filter(|&&id| id / 250 == tenth).count());
            assert!(tenths.into_iter().all(|count| (6..=14).contains(&count)));
        }
    }

    #[test]
    fn resident_groups_come_first_and_fill_the_window_at_once() {
        let plan = GroupPlan::streamed(&groups(2560, 256_000, |id| id % 10 == 0, |_| false));
        assert!(plan.visits[..256].iter().all(|it| it.group % 10 == 0) && in_use(&plan, 0).count() > 90);
    }

    #[test]
    fn groups_that_follow_each_other_keep_their_order_and_few_chains_are_open() {
        let order = pick(&groups(1000, 0, |_| false, |id| id % 50 > 0), 10_000, &mut Rng::new(1), |_| 0.0);
        let mut next = std::collections::HashMap::new();
        for &id in &order {
            assert_eq!(next.insert(id / 50, id + 1).unwrap_or(id / 50 * 50), id);
            assert!(next.values().filter(|&&next| next % 50 > 0).count() <= CHAINS);
        }
        assert_eq!(order.len(), 1000);
    }
}
