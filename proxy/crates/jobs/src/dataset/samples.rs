//! A dataset: loose objects, or samples in shards.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use awning_core::policy::SampleId;
use awning_core::{Error, ObjectName, Result};
use awning_reader::Span;
use awning_sampling::{Groups, Held, Keys, SampleIndex};
use serde::{Serialize, Serializer};
use twox_hash::XxHash3_128;

use super::{Selection, Shards};

/// Its lists are by slot.
pub(crate) enum Samples {
    Objects(Keys),
    Shards(Arc<Shards>),
    /// Some samples of tar shards whose indexes are not here: each one's name and bytes.
    Members(Arc<Shards>, Keys, Vec<Range<u64>>),
}

pub(crate) struct Dataset {
    pub(crate) bucket: String,
    pub(crate) fingerprint: String,
    /// An estimate of what one sample costs the cache.
    pub(crate) sample_cost: u64,
    /// False if it is too large to keep facts for each sample.
    pub(crate) is_scored: bool,
    pub(crate) samples: Samples,
    /// The samples that have facts of their own here: all or none, or in a cluster those of this node.
    pub(crate) held: Held,
    pub(super) count: usize,
    /// Finds a slot by the hash of its sample's own entry. It is made when a job first needs it.
    pub(super) index: OnceLock<SampleIndex>,
    /// Finds named samples in shards by key. Few trainers ask, so it too is made on demand.
    pub(super) by_key: OnceLock<SampleIndex>,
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
        Ok(Self {
            bucket,
            fingerprint,
            sample_cost,
            is_scored: true,
            held: Held::All(keys.len()),
            count: keys.len(),
            samples: Samples::Objects(keys),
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
        let count = shards.selection.len() as usize;
        Self {
            bucket,
            fingerprint,
            sample_cost,
            is_scored,
            samples: Samples::Shards(Arc::new(shards)),
            held: Held::All(if is_scored { count } else { 0 }),
            count,
            index: OnceLock::new(),
            by_key: OnceLock::new(),
        }
    }

    /// Some of its samples, which share its groups and cache entries. It must be whole. Blocks.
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
            Samples::Shards(all) | Samples::Members(all, ..) => {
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
        self.count
    }

    pub(crate) fn is_whole(&self) -> bool {
        matches!(self.held, Held::All(_))
    }

    /// Whether the two have the same samples in the same groups, whichever of them they hold.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        let aim = |it: &Self| it.shards().map(|shards| shards.aim);
        (&self.bucket, &self.fingerprint, self.is_scored, aim(self))
            == (&other.bucket, &other.fingerprint, other.is_scored, aim(other))
    }

    #[inline]
    pub(crate) fn shards(&self) -> Option<&Shards> {
        match &self.samples {
            Samples::Objects(_) => None,
            Samples::Shards(shards) | Samples::Members(shards, ..) => Some(shards),
        }
    }

    pub(crate) fn groups(&self) -> Arc<Groups> {
        self.shards().map(|shards| shards.groups.clone()).unwrap_or_default()
    }

    pub(crate) fn memory(&self) -> u64 {
        let own = match &self.samples {
            Samples::Objects(keys) => keys.memory() as u64,
            Samples::Shards(shards) => shards.memory(),
            Samples::Members(shards, names, ranges) => {
                shards.memory() + (names.memory() + 16 * ranges.len()) as u64
            }
        };
        own + 16 * self.held.count() as u64
    }

    pub(crate) fn describe(&self) -> serde_json::Value {
        self.shards().map_or_else(|| serde_json::json!({}), Shards::describe)
    }

    /// Whether it knows where a sample lies. The calls that take an id need that.
    pub(crate) fn locates(&self, id: SampleId) -> bool {
        matches!(self.samples, Samples::Shards(_)) || self.held.slot(id).is_some()
    }

    #[inline]
    pub(crate) fn slot(&self, id: SampleId) -> SampleId {
        self.held.slot(id).expect("the dataset locates the sample") as SampleId
    }

    pub(crate) fn key(&self, id: SampleId) -> String {
        match &self.samples {
            Samples::Objects(keys) => keys.get(self.slot(id)),
            Samples::Shards(shards) => shards.key(id, &shards.name(id)),
            Samples::Members(shards, names, _) => shards.key(id, &names.get(self.slot(id))),
        }
    }

    /// A sample's bytes or rows in its shard, which is one of these.
    pub(crate) fn range(&self, shards: &Shards, id: SampleId) -> Range<u64> {
        match &self.samples {
            Samples::Members(.., ranges) => ranges[self.slot(id) as usize].clone(),
            _ => shards.range(id),
        }
    }

    /// The same as an entry of its own.
    pub(crate) fn span(&self, shards: &Shards, id: SampleId) -> Span {
        shards.sample(id, self.range(shards, id))
    }

    /// Reads and keepers use the index, and must not be the ones to make it. The first call blocks.
    #[inline]
    pub(crate) fn index(&self) -> &SampleIndex {
        self.index.get_or_init(|| {
            let hash = |id| match self.shards() {
                Some(shards) => self.span(shards, id).sample,
                None => ObjectName::new(&self.bucket, &self.key(id)).hash(),
            };
            SampleIndex::with_repeats(self.held.ids().map(hash).collect())
        })
    }

    /// Whether a job has had a fact about one of its samples. Loose objects always have an index.
    pub(crate) fn has_index(&self) -> bool {
        self.index.get().is_some()
    }

    /// The hash of a sample's own entry, if the sample is held.
    #[inline]
    pub(crate) fn hash(&self, id: SampleId) -> Option<u64> {
        self.held.slot(id).map(|slot| self.index().hash(slot as SampleId))
    }

    /// The reverse, if it has an index.
    #[inline]
    pub(crate) fn find(&self, hash: u64) -> Option<SampleId> {
        Some(self.held.id(self.index.get()?.find(hash)? as usize))
    }

    /// The hash that picks a sample's node in a cluster.
    pub(crate) fn place(&self, id: SampleId) -> u64 {
        match self.shards() {
            Some(shards) => shards.index.hash(shards.groups.of(id)),
            None => self.index().hash(self.slot(id)),
        }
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

    /// It must locate every sample.
    pub(crate) fn ids_of(&self, keys: &[String]) -> Result<Vec<SampleId>> {
        let hash = |key: &str| ObjectName::new(&self.bucket, key).hash();
        let by_key =
            || SampleIndex::with_repeats((0..self.len() as SampleId).map(|id| hash(&self.key(id))).collect());
        let find = |key: &String| {
            let id = match self.shards() {
                None => self.index().find(hash(key)),
                Some(shards) if shards.has_names() => self.by_key.get_or_init(by_key).find(hash(key)),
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
