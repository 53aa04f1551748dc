//! A seeded generator, and weighted draws with and without replacement.

use crate::Id;

/// A fast seeded generator. It gives the same numbers natively and in WebAssembly.
#[derive(Clone)]
pub struct Rng(fastrand::Rng);

impl Rng {
    /// Starts from a seed.
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// 64 random bits.
    pub fn next_u64(&mut self) -> u64 {
        self.0.u64(..)
    }

    /// A number from 0 up to, but not including, `bound`, which must be above 0.
    pub fn below(&mut self, bound: u32) -> u32 {
        self.0.u32(..bound)
    }

    /// A number from 0 up to, but not including, 1.
    pub fn unit(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Puts the items in random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in 1..items.len() {
            items.swap(last, self.below(last as u32 + 1) as usize);
        }
    }
}

/// Draws ids in proportion to their weights, which are finite and at least 0.
pub struct Weighted(Vec<f32>);

impl FromIterator<f32> for Weighted {
    /// The first weight is id 0's.
    fn from_iter<I: IntoIterator<Item = f32>>(weights: I) -> Self {
        Self(weights.into_iter().collect())
    }
}

impl Weighted {
    /// `count` independent draws, in random order. None if every weight is 0.
    pub fn with_replacement(&self, count: usize, rng: &mut Rng) -> Vec<Id> {
        let Some(last) = self.0.iter().rposition(|&weight| weight > 0.0) else { return Vec::new() };
        // The running sums of exponential gaps, scaled by their total, are sorted uniform points. So
        // one pass over the weights serves all draws, and replaying the generator gives the total.
        let gap = |rng: &mut Rng| f64::from(exponential(rng));
        let mut replay = rng.clone();
        let gaps: f64 = (0..=count).map(|_| gap(rng)).sum();
        let scale = self.0.iter().map(|&weight| f64::from(weight)).sum::<f64>() / gaps;
        let (mut ids, mut point) = (Vec::with_capacity(count), 0.0);
        let (mut id, mut reach) = (0, f64::from(self.0[0]));
        for _ in 0..count {
            point += gap(&mut replay) * scale;
            while reach <= point && id < last {
                id += 1;
                reach += f64::from(self.0[id]);
            }
            ids.push(id as Id);
        }
        rng.shuffle(&mut ids);
        ids
    }

    /// Up to `count` different ids, in the order drawn. Ids of weight 0 are never drawn.
    pub fn without_replacement(&self, count: usize, rng: &mut Rng) -> Vec<Id> {
        // Each id arrives after an exponential wait at its own rate, and the earliest win. The bits of
        // a positive float sort as it does.
        let mut waits = Vec::with_capacity(count.min(self.0.len()) * 2);
        let keep_earliest = |waits: &mut Vec<(u32, Id)>| {
            if waits.len() > count {
                waits.select_nth_unstable(count);
                waits.truncate(count);
            }
        };
        for (id, &weight) in (0..).zip(&self.0).filter(|(_, weight)| **weight > 0.0) {
            if waits.len() == waits.capacity() {
                keep_earliest(&mut waits);
            }
            waits.push(((exponential(rng) / weight).to_bits(), id));
        }
        keep_earliest(&mut waits);
        waits.sort_unstable();
        waits.into_iter().map(|(_, id)| id).collect()
    }
}

fn exponential(rng: &mut Rng) -> f32 {
    ((1.0 - rng.unit()) as f32).ln().abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_with_replacement_follow_the_weights() {
        let ids = Weighted::from_iter([0.0, 1.0, 0.0, 3.0, 0.0]).with_replacement(40_000, &mut Rng::new(3));
        let count = |id| ids.iter().filter(|&&drawn| drawn == id).count();
        assert_eq!(count(1) + count(3), 40_000);
        assert!(count(1).abs_diff(10_000) < 400, "{}", count(1));
    }

    #[test]
    fn draws_without_replacement_are_distinct_and_favour_heavy_ids() {
        let weights: Weighted = (0..3000).map(|id| [0.0, 1.0, 9.0][id % 3]).collect();
        let mut ids = weights.without_replacement(200, &mut Rng::new(4));
        assert!(ids.iter().all(|id| id % 3 != 0));
        assert!((165..195).contains(&ids.iter().filter(|&id| id % 3 == 2).count()));
        ids.sort_unstable();
        ids.dedup();
        assert_eq!(ids.len(), 200);
    }
}
