//! Which of a job's samples a node keeps facts for.

use std::sync::Arc;

use awning_core::policy::SampleId;

/// Each has a slot, which is its place in the lists that are by sample.
#[derive(Clone, PartialEq)]
pub enum Held {
    /// The first so many, each in the slot that is its id.
    All(usize),
    /// Ascending.
    Some(Arc<[SampleId]>),
}

impl Held {
    pub fn count(&self) -> usize {
        match self {
            Self::All(count) => *count,
            Self::Some(ids) => ids.len(),
        }
    }

    #[inline]
    pub fn slot(&self, id: SampleId) -> Option<usize> {
        match self {
            Self::All(count) => Some(id as usize).filter(|slot| slot < count),
            Self::Some(ids) => ids.binary_search(&id).ok(),
        }
    }

    #[inline]
    pub fn id(&self, slot: usize) -> SampleId {
        match self {
            Self::All(_) => slot as SampleId,
            Self::Some(ids) => ids[slot],
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = SampleId> {
        (0..self.count()).map(|slot| self.id(slot))
    }
}
