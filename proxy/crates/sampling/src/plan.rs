//! A frozen epoch, and how it is dealt to ranks.

use awning_core::policy::{Draws, SampleId};

pub struct Plan {
    pub epoch: u32,
    /// Who made it.
    pub policy: String,
    /// The share of the samples that it draws.
    pub distinct: f64,
    pub(crate) size: usize,
    pub draws: Draws,
}

/// Which draws are dealt, and to how many ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deal {
    pub start: u32,
    pub world: u32,
}

impl Deal {
    pub const WHOLE: Self = Self { start: 0, world: 1 };
}

/// One rank's part of a plan.
pub struct Share {
    pub ids: Vec<SampleId>,
    pub weights: Vec<f32>,
    /// How many of the last draws only make up the count.
    pub padding: usize,
}

impl Plan {
    /// Checks the draws for a job of `size` samples. The error completes "the plan ...".
    pub fn new(epoch: u32, policy: String, size: usize, draws: Draws) -> Result<Self, String> {
        let Draws { ids, weights } = &draws;
        if !(size..=2 * size).contains(&ids.len()) {
            return Err(format!("has {} draws, but the job has {size} samples", ids.len()));
        }
        if let Some(id) = ids.iter().find(|&&id| id as usize >= size) {
            return Err(format!("draws id {id}, but the job's ids end at {}", size - 1));
        }
        if !weights.is_empty() && weights.len() != size {
            return Err(format!("has {} weights for {size} draws", weights.len()));
        }
        if let Some(weight) = weights.iter().find(|weight| !weight.is_finite() || **weight <= 0.0) {
            return Err(format!("has the weight {weight}, but weights are finite and above 0"));
        }
        let mut drawn = vec![false; size];
        ids[..size].iter().for_each(|&id| drawn[id as usize] = true);
        let distinct = drawn.iter().filter(|&&drawn| drawn).count() as f64 / size as f64;
        let mut plan = Self { epoch, policy, distinct, size, draws };
        plan.scale_weights();
        Ok(plan)
    }

    /// Weights that already average 1 keep their bits, so a plan that is installed again is the same.
    fn scale_weights(&mut self) {
        let weights = &mut self.draws.weights;
        let mean = weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() / self.size as f64;
        if (mean - 1.0).abs() > 1e-5 {
            weights
                .iter_mut()
                .for_each(|weight| *weight = ((f64::from(*weight) / mean) as f32).max(f32::MIN_POSITIVE));
        }
        if weights.iter().all(|&weight| weight == 1.0) {
            *weights = Vec::new();
        }
    }

    /// An exact permutation that depends only on the seed and the epoch.
    pub(crate) fn uniform(epoch: u32, policy: String, size: usize, seed: u64) -> Self {
        let mix = |number: u64| fastrand::Rng::with_seed(number).u64(..);
        let mut ids: Vec<SampleId> = (0..size as SampleId).collect();
        fastrand::Rng::with_seed(mix(seed) ^ mix(!u64::from(epoch))).shuffle(&mut ids);
        Self { epoch, policy, distinct: 1.0, size, draws: Draws { ids, weights: Vec::new() } }
    }

    pub(crate) fn ids(&self) -> &[SampleId] {
        &self.draws.ids[..self.size]
    }

    pub(crate) fn same_draws(&self, other: &Self) -> bool {
        self.ids() == other.ids() && self.draws.weights == other.draws.weights
    }

    /// Draws `start + rank`, `start + rank + world` and so on. Every rank gets the same count; one that
    /// runs past the end wraps round to the plan's first draws.
    pub fn share(&self, deal: Deal, rank: u32) -> Share {
        let (start, world) = (deal.start as usize, deal.world as usize);
        let count = self.size.saturating_sub(start).div_ceil(world);
        let positions = || (0..count).map(|step| start + rank as usize + step * world);
        Share {
            ids: positions().map(|at| self.draws.ids[at % self.size]).collect(),
            weights: positions()
                .map(|at| self.draws.weights.get(at % self.size).map_or(1.0, |&it| it))
                .collect(),
            padding: usize::from(positions().next_back().is_some_and(|at| at >= self.size)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_equal_and_hold_each_remaining_draw_once() {
        let plan = Plan::uniform(0, String::new(), 1001, 0);
        for (start, world, count) in [(0, 4, 251), (600, 3, 134), (1000, 8, 1), (1001, 2, 0)] {
            let shares: Vec<_> = (0..world).map(|rank| plan.share(Deal { start, world }, rank)).collect();
            assert!(shares.iter().all(|share| share.ids.len() == count));
            let steps = (0..count).flat_map(|step| shares.iter().map(move |share| (step, share)));
            let real = steps
                .filter(|(step, share)| step + share.padding < count)
                .map(|(step, share)| share.ids[step]);
            assert_eq!(real.collect::<Vec<_>>(), plan.ids()[start as usize..]);
        }
    }

    #[test]
    fn wrong_draws_are_refused_and_weights_average_one() {
        let plan = |ids: &[u32], weights: &[f32]| {
            Plan::new(0, String::new(), 2, Draws { ids: ids.to_vec(), weights: weights.to_vec() })
        };
        assert_eq!(
            plan(&[1, 1], &[1.0, 3.0]).map(|plan| (plan.distinct, plan.draws.weights)),
            Ok((0.5, vec![0.5, 1.5]))
        );
        for wrong in
            [plan(&[0], &[]), plan(&[0, 2], &[]), plan(&[0, 1], &[1.0]), plan(&[0, 1], &[1.0, f32::NAN])]
        {
            assert!(wrong.is_err());
        }
    }
}
