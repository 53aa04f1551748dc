//! A job's fixed, ordered samples.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use awning_core::policy::SampleId;
use awning_core::{Error, ObjectName, Result};
use awning_sampling::{Keys, SampleIndex};
use serde::{Serialize, Serializer};

use super::shards::Shard;

/// Where a tar sample lies.
#[derive(Clone, Serialize, serde::Deserialize)]
pub(super) struct Span {
    pub(super) shard: u32,
    pub(super) range: Range<u64>,
}

pub(super) struct Dataset {
    pub(super) bucket: String,
    pub(super) fingerprint: String,
    pub(super) index: SampleIndex,
    /// An estimate of what one sample costs the cache.
    pub(super) sample_cost: u64,
    /// Both empty unless the format is tar.
    pub(super) shards: Vec<Shard>,
    pub(super) spans: Vec<Span>,
    pub(super) keys: Keys,
    /// Finds tar samples by key. Few trainers ask, so it is made on demand.
    pub(super) by_key: OnceLock<SampleIndex>,
}

impl Dataset {
    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn memory(&self) -> u64 {
        memory(&self.keys, &self.spans)
    }

    pub(super) fn name(&self, id: SampleId) -> ObjectName {
        ObjectName::new(&self.bucket, &self.keys.get(id))
    }

    pub(super) fn check_ids(&self, ids: &[SampleId]) -> Result<()> {
        match ids.iter().find(|&&id| id as usize >= self.len()) {
            Some(id) => Err(Error::invalid(format!(
                "the id {id} is outside the job, whose ids end at {}",
                self.len() - 1
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn ids_of(&self, keys: &[String]) -> Result<Vec<SampleId>> {
        let by_key = || {
            SampleIndex::new((0..self.len() as SampleId).map(|id| self.name(id).hash()).collect())
                .unwrap_or_default()
        };
        let index = if self.spans.is_empty() { &self.index } else { self.by_key.get_or_init(by_key) };
        let find = |key: &String| {
            index
                .find(ObjectName::new(&self.bucket, key).hash())
                .ok_or_else(|| Error::invalid(format!("the key {key:?} is not in the job")))
        };
        keys.iter().map(find).collect()
    }
}

pub(super) fn memory(keys: &Keys, spans: &[Span]) -> u64 {
    (keys.memory() + keys.len() * 16 + size_of_val(spans)) as u64
}

/// Some samples' keys, or all. They are serialized one by one, and never held as a list of strings.
pub(super) struct KeyList {
    pub(super) dataset: Arc<Dataset>,
    pub(super) ids: Option<Vec<SampleId>>,
}

impl Serialize for KeyList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let keys = &self.dataset.keys;
        match &self.ids {
            Some(ids) => serializer.collect_seq(ids.iter().map(|&id| keys.get(id))),
            None => serializer.collect_seq((0..keys.len() as SampleId).map(|id| keys.get(id))),
        }
    }
}
