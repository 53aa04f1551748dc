//! A run that is small enough to simulate, in which the cache holds the same share of the data.

use std::sync::Arc;

use awning_sampling::Groups;

use super::setting::{Dataset, Training};

/// About the draws of a whole miniature, and the samples that it may have whatever its epochs.
const DRAWS: u64 = 1 << 20;
const FEWEST_SAMPLES: u64 = 1 << 15;
const MOST_EPOCHS: u32 = 64;
/// Groups are dropped only while this many fit the cache, since a window of fewer would behave otherwise.
const CACHED_GROUPS: f64 = 64.0;
const GROUPS: (f64, f64) = (2048.0, 16384.0);
const FEWEST_IN_GROUP: u64 = 16;
/// A usual entry's key and headers.
const OVERHEAD: f64 = 128.0;
/// Sizes are scaled down to this, where they would not fit an entry.
const LARGEST_ENTRY: f64 = (1 << 30) as f64;

pub(super) struct Miniature {
    pub(super) samples: u32,
    pub(super) groups: Arc<Groups>,
    pub(super) epochs: u32,
    pub(super) batch: usize,
    pub(super) memory: u64,
    /// What all its data, and one sample, cost the cache.
    pub(super) size: u64,
    pub(super) sample_cost: u32,
    /// The real samples that each of its own stands for, and the bytes of a real one at the origin.
    pub(super) scale: f64,
    pub(super) stored_size: f64,
    pub(super) is_decoded: bool,
    pub(super) is_scanned: bool,
}

fn cost(bytes: f64) -> u64 {
    awning_cache::cost((bytes + OVERHEAD).min(1e15) as usize)
}

impl Miniature {
    pub(super) fn of(training: &Training) -> Self {
        let Dataset { samples: real, bytes, sharding } = training.dataset;
        let epochs = training.epochs.min(MOST_EPOCHS);
        let mut samples = real.min((DRAWS / u64::from(epochs)).max(FEWEST_SAMPLES));
        let (entries, decoded) = sharding.map_or((real, bytes), |it| (it.groups.clamp(1, real), it.decoded));
        let entry = decoded as f64 / entries as f64;
        let cached_share = training.memory as f64 / (entries as f64 * cost(entry) as f64);
        let entry = entry.min(LARGEST_ENTRY);

        let mut groups = Groups::default();
        let mut kept = samples;
        if let Some(sharding) = sharding {
            kept = entries.min((CACHED_GROUPS / cached_share).clamp(GROUPS.0, GROUPS.1) as u64);
            let in_real = (real as f64 * kept as f64 / entries as f64) as u64;
            samples = samples.max(FEWEST_IN_GROUP * kept).min(in_real).max(kept);
            for group in 0..kept {
                let count = (group + 1) * samples / kept - group * samples / kept;
                groups.push(count as u32, cost(entry), group % u64::from(sharding.pieces.unwrap_or(1)) > 0);
            }
        }
        let (size, scale) = (kept * cost(entry), real as f64 / samples as f64);
        Self {
            samples: samples as u32,
            groups: groups.into(),
            epochs,
            batch: ((f64::from(training.batch) / scale) as usize).max(training.batch.min(16) as usize),
            memory: (cached_share.min(2.0) * size as f64) as u64,
            size,
            sample_cost: cost(entry * kept as f64 / samples as f64) as u32,
            scale,
            stored_size: bytes as f64 / real as f64,
            is_decoded: sharding.is_some_and(|it| it.pieces.is_some()),
            is_scanned: sharding.is_some_and(|it| it.is_scanned),
        }
    }
}
