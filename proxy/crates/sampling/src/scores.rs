//! Each sample's score, which keepers read without a lock.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::policy::SampleId;

/// NaN stands for no score. It takes no memory until the first is set.
pub struct Scores {
    size: usize,
    bits: OnceLock<Box<[AtomicU32]>>,
}

impl Scores {
    pub(crate) fn new(size: usize) -> Self {
        Self { size, bits: OnceLock::new() }
    }

    pub fn get(&self, id: SampleId) -> f32 {
        self.bits.get().map_or(f32::NAN, |bits| f32::from_bits(bits[id as usize].load(Relaxed)))
    }

    pub fn set(&self, id: SampleId, score: f32) {
        if score.is_nan() && self.bits.get().is_none() {
            return;
        }
        let unscored = || (0..self.size).map(|_| AtomicU32::new(f32::NAN.to_bits())).collect();
        self.bits.get_or_init(unscored)[id as usize].store(score.to_bits(), Relaxed);
    }

    pub(crate) fn to_vec(&self) -> Vec<f32> {
        (0..self.size as SampleId).map(|id| self.get(id)).collect()
    }

    fn known(&self) -> impl Iterator<Item = f32> {
        let all = self.bits.get().into_iter().flatten().map(|bits| f32::from_bits(bits.load(Relaxed)));
        all.filter(|score| !score.is_nan())
    }

    /// How many samples have a score.
    pub fn count(&self) -> usize {
        self.known().count()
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
