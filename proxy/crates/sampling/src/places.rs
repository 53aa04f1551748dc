//! Reorders a plan so that each rank is dealt samples whose home is its own node.
//!
//! Draws move only within a short window, and keep their order within a home. So the epoch holds the same
//! draws, and each step's minibatches together are still a fair sample of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use awning_core::policy::{Draws, GroupId, SampleId};
use serde::{Deserialize, Serialize};

use crate::Groups;

/// With two homes, about 2% of a window's draws find no place on their own.
const LEAST_WINDOW: usize = 512;
const LEAST_STEPS: usize = 16;

pub struct Places<'a> {
    /// Each rank's node, if it is on one.
    pub ranks: &'a [Option<u32>],
    pub home: &'a dyn Fn(SampleId) -> Option<u32>,
}

fn window_length(world: usize) -> usize {
    LEAST_WINDOW.div_ceil(world).max(LEAST_STEPS) * world
}

impl Places<'_> {
    /// `size` draws are dealt; a forecast beyond them stays as it is.
    pub(crate) fn arrange(&self, Draws { ids, weights }: &mut Draws, size: usize) {
        let window = window_length(self.ranks.len());
        for start in (0..size).step_by(window) {
            let positions = start..size.min(start + window);
            let order = self.order(&ids[positions.clone()], start);
            permute(&mut ids[positions.clone()], &order);
            permute(weights.get_mut(positions).unwrap_or_default(), &order);
        }
    }

    /// Which of a window's draws each of its positions gets. Checkpoints rely on this, so it is a format.
    fn order(&self, ids: &[SampleId], start: usize) -> Vec<usize> {
        let mut by_home = BTreeMap::<Option<u32>, VecDeque<usize>>::new();
        (0..).zip(ids).for_each(|(at, &id)| by_home.entry((self.home)(id)).or_default().push_back(at));
        let local = |at: usize| by_home.get_mut(&Some(self.ranks[at % self.ranks.len()]?))?.pop_front();
        let chosen: Vec<Option<usize>> = (start..start + ids.len()).map(local).collect();
        let mut spare: Vec<usize> = by_home.into_values().flatten().collect();
        spare.sort_unstable_by_key(|&at| std::cmp::Reverse(at));
        chosen.into_iter().filter_map(|at| at.or_else(|| spare.pop())).collect()
    }
}

/// The same for draws that are computed on demand: the homes of the ranks and groups, as they were when the plan
/// was made. It is stored, so its fields' order is a format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Dealing {
    ranks: Vec<Option<u32>>,
    /// Where each group ends, and its home.
    ends: Vec<SampleId>,
    homes: Vec<Option<u32>>,
}

impl Dealing {
    pub(crate) fn new(places: &Places<'_>, groups: &Groups) -> Self {
        let samples = (0..groups.len() as GroupId).map(|group| groups.samples(group));
        let (ends, homes) = samples.map(|samples| (samples.end, (places.home)(samples.start))).unzip();
        Self { ranks: places.ranks.to_vec(), ends, homes }
    }

    pub(crate) fn is_sound(&self) -> bool {
        (1..=1 << 20).contains(&self.ranks.len())
    }

    /// The window that holds a position, among those that divide `all`.
    pub(crate) fn window(&self, position: usize, all: Range<usize>) -> Range<usize> {
        let length = window_length(self.ranks.len());
        let start = position - (position - all.start) % length;
        start..all.end.min(start + length)
    }

    pub(crate) fn arrange(&self, ids: &mut [SampleId], start: usize) {
        let home = |id| *self.homes.get(self.ends.partition_point(|&end| end <= id))?;
        let order = Places { ranks: &self.ranks, home: &home }.order(ids, start);
        permute(ids, &order);
    }
}

fn permute<T: Copy>(window: &mut [T], order: &[usize]) {
    let before = window.to_vec();
    window.iter_mut().zip(order).for_each(|(slot, &from)| *slot = before[from]);
}

#[test]
fn most_draws_become_local_and_none_moves_far_or_loses_its_weight() {
    let home = |id: SampleId| Some([0, 4][awning_core::key_hash(&id.to_le_bytes()) as usize % 2]);
    for ranks in [&[Some(0), Some(4)][..], &[Some(4), Some(4), None, Some(0), Some(0)]] {
        let mut draws =
            Draws { ids: (0..10_001).collect(), weights: (0..10_001).map(|id| id as f32).collect() };
        Places { ranks, home: &home }.arrange(&mut draws, 10_001);
        let dealt = || draws.ids.iter().zip(ranks.iter().cycle()).filter(|(_, node)| node.is_some());
        assert!(dealt().filter(|(id, node)| home(**id) == **node).count() * 100 >= dealt().count() * 95);
        assert!(
            (0..)
                .zip(&draws.ids)
                .zip(&draws.weights)
                .all(|((at, &id), &weight)| id.abs_diff(at) < 520 && weight == id as f32)
        );
        draws.ids.sort_unstable();
        assert!(draws.ids.into_iter().eq(0..10_001));
    }
}
