//! A dataset: loose objects, or samples in shards.

use std::sync::{Arc, OnceLock};

use awning_core::policy::SampleId;
use awning_core::{Error, ObjectName, Result};
use awning_sampling::{Groups, Keys, SampleIndex};
use serde::{Serialize, Serializer};
use twox_hash::XxHash3_128;

use super::{Selection, Shards};

pub(crate) enum Samples {
    Objects(Keys),
    Shards(Box<Shards>),
}

pub(crate) struct Dataset {
    pub(crate) bucket: String,
    pub(crate) fingerprint: String,
    /// An estimate of what one sample costs the cache.
    pub(crate) sample_cost: u64,
    /// False if it is too large to keep facts for each sample.
    pub(crate) is_scored: bool,
    pub(crate) samples: Samples,
    /// Finds a sample by the hash of its own entry. For shards it is made when a job first needs it.
    index: OnceLock<SampleIndex>,
    /// Finds named samples in shards by key. Few trainers ask, so it too is made on demand.
    by_key: OnceLock<SampleIndex>,
}

/// Checkpoints hold fingerprints, so what goes into one, and how, is a format.
#[derive(Default)]
pub(crate) struct Fingerprint(XxHash3_128);

impl Fingerprint {
    pub(crate) fn add(&mut self, text: &[u8]) {
        self.0.write(&(text.len() as u32).to_le_bytes());
        self.0.write(text);
    }

    pub(crate) fn finish(&self) -> String {
        format!("{:032x}", self.0.finish_128())
    }

    pub(crate) fn of_keys(keys: &Keys) -> String {
        let mut fingerprint = Self::default();
        (0..keys.len() as SampleId).for_each(|id| fingerprint.add(keys.get(id).as_bytes()));
        fingerprint.finish()
    }
}

impl Dataset {
    /// Blocks.
    pub(crate) fn of_objects(
        bucket: String,
        fingerprint: String,
        sample_cost: u64,
        keys: Keys,
    ) -> Result<Self> {
        let mut name = ObjectName::new(&bucket, "");
        let hash = |id| {
            name.set_key(keys.parts(id));
            name.hash()
        };
        let index = SampleIndex::new((0..keys.len() as SampleId).map(hash).collect())
            .map_err(|id| Error::invalid(format!("the key {:?} is listed twice", keys.get(id))))?;
        let samples = Samples::Objects(keys);
        Ok(Self {
            bucket,
            fingerprint,
            sample_cost,
            is_scored: true,
            samples,
            index: index.into(),
            by_key: OnceLock::new(),
        })
    }

    pub(crate) fn of_shards(
        bucket: String,
        fingerprint: String,
        sample_cost: u64,
        is_scored: bool,
        shards: Shards,
    ) -> Self {
        let samples = Samples::Shards(Box::new(shards));
        Self {
            bucket,
            fingerprint,
            sample_cost,
            is_scored,
            samples,
            index: OnceLock::new(),
            by_key: OnceLock::new(),
        }
    }

    /// Some of its samples, which share its groups and cache entries. Blocks.
    pub(crate) fn subset(&self, ranges: &[(SampleId, SampleId)], most_scored: u64) -> Result<Self> {
        let selection = Selection::new(ranges, self.len())?;
        let bucket = self.bucket.clone();
        match &self.samples {
            Samples::Objects(all) => {
                let mut keys = Keys::default();
                for id in 0..selection.len() {
                    keys.push(&all.get(selection.place(id)))
                        .ok_or_else(|| Error::too_large("a job's keys may take at most 4 GiB"))?;
                }
                keys.shrink();
                Self::of_objects(bucket, Fingerprint::of_keys(&keys), self.sample_cost, keys)
            }
            Samples::Shards(all) => {
                let mut fingerprint = Fingerprint::default();
                fingerprint.add(self.fingerprint.as_bytes());
                fingerprint.add(&awning_core::log::encode(&ranges));
                let pairs = all.selection.narrowed(&selection).pairs();
                let shards = Shards::new(all.shards.clone(), all.aim, all.schema.clone(), Some(&pairs))?;
                let is_scored = self.is_scored || u64::from(selection.len()) <= most_scored;
                Ok(Self::of_shards(bucket, fingerprint.finish(), self.sample_cost, is_scored, shards))
            }
        }
    }

    pub(crate) fn len(&self) -> usize {
        match &self.samples {
            Samples::Objects(keys) => keys.len(),
            Samples::Shards(shards) => shards.selection.len() as usize,
        }
    }

    /// How many samples have facts of their own: all or none.
    pub(crate) fn scored_len(&self) -> usize {
        if self.is_scored { self.len() } else { 0 }
    }

    #[inline]
    pub(crate) fn shards(&self) -> Option<&Shards> {
        if let Samples::Shards(shards) = &self.samples { Some(shards) } else { None }
    }

    pub(crate) fn groups(&self) -> Arc<Groups> {
        self.shards().map(|shards| shards.groups.clone()).unwrap_or_default()
    }

    pub(crate) fn memory(&self) -> u64 {
        let own = match &self.samples {
            Samples::Objects(keys) => keys.memory() as u64,
            Samples::Shards(shards) => shards.memory(),
        };
        own + 16 * self.scored_len() as u64
    }

    pub(crate) fn describe(&self) -> serde_json::Value {
        self.shards().map_or_else(|| serde_json::json!({}), Shards::describe)
    }

    pub(crate) fn key(&self, id: SampleId) -> String {
        match &self.samples {
            Samples::Objects(keys) => keys.get(id),
            Samples::Shards(shards) => shards.key(id),
        }
    }

    /// For a dataset that is scored. The first call blocks.
    #[inline]
    pub(crate) fn index(&self) -> &SampleIndex {
        self.index.get_or_init(|| {
            let hashes = self.shards().map(|shards| {
                (0..self.scored_len() as SampleId).map(|id| shards.sample(id).sample).collect()
            });
            SampleIndex::with_repeats(hashes.unwrap_or_default())
        })
    }

    /// `None` until a job has a fact about one of its samples.
    #[inline]
    pub(crate) fn made_index(&self) -> Option<&SampleIndex> {
        self.index.get()
    }

    /// The hash that picks a sample's node in a cluster.
    pub(crate) fn place(&self, id: SampleId) -> u64 {
        self.shards().map_or_else(|| self.index().hash(id), |shards| shards.index.hash(shards.groups.of(id)))
    }

    pub(crate) fn check_ids(&self, ids: &[SampleId]) -> Result<()> {
        let len = self.len();
        match ids.iter().find(|&&id| id as usize >= len) {
            Some(id) => {
                Err(Error::invalid(format!("the id {id} is outside the job, whose ids end at {}", len - 1)))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn ids_of(&self, keys: &[String]) -> Result<Vec<SampleId>> {
        let hash = |key: &str| ObjectName::new(&self.bucket, key).hash();
        let by_key =
            || SampleIndex::with_repeats((0..self.len() as SampleId).map(|id| hash(&self.key(id))).collect());
        let find = |key: &String| {
            let id = match self.shards() {
                None => self.index().find(hash(key)),
                Some(shards) if shards.shards[0].layout.has_names() => {
                    self.by_key.get_or_init(by_key).find(hash(key))
                }
                Some(shards) => shards.id_of(key),
            };
            id.ok_or_else(|| Error::invalid(format!("the key {key:?} is not in the job")))
        };
        keys.iter().map(find).collect()
    }
}

/// Some samples' keys, or all. They are serialized one by one, and never held as a list of strings.
pub(crate) struct KeyList {
    pub(crate) dataset: Arc<Dataset>,
    pub(crate) ids: Option<Vec<SampleId>>,
}

impl Serialize for KeyList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let dataset = &self.dataset;
        match &self.ids {
            Some(ids) => serializer.collect_seq(ids.iter().map(|&id| dataset.key(id))),
            None => serializer.collect_seq((0..dataset.len() as SampleId).map(|id| dataset.key(id))),
        }
    }
}
