//! Each sample's score, which keepers read without a lock.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicU32};

use awning_core::policy::SampleId;

use crate::Held;

/// NaN stands for no score. It takes no memory until the first is set.
pub struct Scores {
    held: Held,
    bits: OnceLock<Box<[AtomicU32]>>,
    count: AtomicIsize,
}

impl Scores {
    pub(crate) fn new(held: Held) -> Self {
        Self { held, bits: OnceLock::new(), count: 0.into() }
    }

    pub fn get(&self, id: SampleId) -> f32 {
        let found = self.bits.get().zip(self.held.slot(id));
        found.map_or(f32::NAN, |(bits, slot)| f32::from_bits(bits[slot].load(Relaxed)))
    }

    /// Nothing is kept of a sample that is not held.
    pub fn set(&self, id: SampleId, score: f32) {
        let Some(slot) = self.held.slot(id).filter(|_| !score.is_nan() || self.bits.get().is_some()) else {
            return;
        };
        let unscored = || (0..self.held.count()).map(|_| AtomicU32::new(f32::NAN.to_bits())).collect();
        let before = f32::from_bits(self.bits.get_or_init(unscored)[slot].swap(score.to_bits(), Relaxed));
        if before.is_nan() != score.is_nan() {
            self.count.fetch_add(if score.is_nan() { -1 } else { 1 }, Relaxed);
        }
    }

    pub(crate) fn to_vec(&self) -> Vec<f32> {
        self.held.ids().map(|id| self.get(id)).collect()
    }

    fn known(&self) -> impl Iterator<Item = f32> {
        let all = self.bits.get().into_iter().flatten().map(|bits| f32::from_bits(bits.load(Relaxed)));
        all.filter(|score| !score.is_nan())
    }

    /// How many samples have a score.
    pub fn count(&self) -> usize {
        self.count.load(Relaxed).max(0) as usize
    }

    /// How many scores fall into each of `N` equal steps from 0 to 1.
    pub fn histogram<const N: usize>(&self) -> [u32; N] {
        let mut counts = [0; N];
        for score in self.known() {
            counts[((score * N as f32) as usize).min(N - 1)] += 1;
        }
        counts
    }
}
