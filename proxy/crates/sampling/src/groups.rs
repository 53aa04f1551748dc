//! Which samples are fetched together.

use std::ops::Range;

use awning_core::policy::{GroupId, SampleId};

/// Divides a job's samples into runs of neighbours. A job of loose objects has none.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Groups {
    /// Where each ends.
    ends: Vec<SampleId>,
    /// What each costs the cache.
    pub sizes: Vec<u32>,
    /// 1 for a group that is cheap to fetch only after the one before it.
    pub follows: Vec<u8>,
}

impl Groups {
    /// Adds the next `count` samples, of which there must be some.
    pub fn push(&mut self, count: u32, size: u64, follows: bool) {
        self.ends.push(self.ends.last().map_or(count, |end| end + count));
        self.sizes.push(size.try_into().unwrap_or(u32::MAX));
        self.follows.push(follows.into());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn of(&self, sample: SampleId) -> GroupId {
        self.ends.partition_point(|&end| end <= sample) as GroupId
    }

    pub fn samples(&self, group: GroupId) -> Range<SampleId> {
        let start = group.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        start..self.ends[group as usize]
    }

    pub(crate) fn counts(&self) -> Vec<u32> {
        (0..self.len() as GroupId).map(|group| self.samples(group).len() as u32).collect()
    }
}
