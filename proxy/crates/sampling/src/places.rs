//! Reorders a plan so that each rank is dealt samples whose home is its own node.
//!
//! Draws move only within a short window, and keep their order within a home. So the epoch holds the same
//! draws, and each step's minibatches together are still a fair sample of them.

use std::collections::{BTreeMap, VecDeque};

use awning_core::policy::{Draws, SampleId};

/// With two homes, about 2% of a window's draws find no place on their own.
const LEAST_WINDOW: usize = 512;
const LEAST_STEPS: usize = 16;

pub struct Places<'a> {
    /// Each rank's node, if it is on one.
    pub ranks: &'a [Option<u32>],
    pub home: &'a dyn Fn(SampleId) -> Option<u32>,
}

impl Places<'_> {
    /// `size` draws are dealt; a forecast beyond them stays as it is.
    pub(crate) fn arrange(&self, Draws { ids, weights }: &mut Draws, size: usize) {
        let world = self.ranks.len();
        let window = LEAST_WINDOW.div_ceil(world).max(LEAST_STEPS) * world;
        for start in (0..size).step_by(window) {
            let positions = start..size.min(start + window);
            let mut by_home = BTreeMap::<Option<u32>, VecDeque<usize>>::new();
            positions.clone().for_each(|at| by_home.entry((self.home)(ids[at])).or_default().push_back(at));
            let local = |at: usize| by_home.get_mut(&Some(self.ranks[at % world]?))?.pop_front();
            let chosen: Vec<Option<usize>> = positions.clone().map(local).collect();
            let mut spare: Vec<usize> = by_home.into_values().flatten().collect();
            spare.sort_unstable_by_key(|&at| std::cmp::Reverse(at));
            let order: Vec<usize> = chosen.into_iter().filter_map(|at| at.or_else(|| spare.pop())).collect();
            permute(&mut ids[positions.clone()], &order, start);
            permute(weights.get_mut(positions).unwrap_or_default(), &order, start);
        }
    }
}

fn permute<T: Copy>(window: &mut [T], order: &[usize], start: usize) {
    let before = window.to_vec();
    window.iter_mut().zip(order).for_each(|(slot, &from)| *slot = before[from - start]);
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
