//! A dataset that holds only some of its samples, and how it travels to the node that needs it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use awning_core::log::damaged;
use awning_core::policy::SampleId;
use awning_core::{Error, Result};
use awning_formats::Layout;
use awning_sampling::{Held, Keys};
use serde::{Deserialize, Serialize};

use super::shards::Table;
use super::{Dataset, Samples, Shard, Shards, StoredShard};

/// All of a dataset that has no entry for each sample.
#[derive(Serialize, Deserialize)]
pub(crate) struct Frame {
    bucket: String,
    fingerprint: String,
    sample_cost: u64,
    count: usize,
    shards: Option<(Vec<StoredShard>, Table)>,
}

/// The entries of some samples. Those that follow from arithmetic have no name and no range.
#[derive(Serialize, Deserialize)]
pub(crate) struct Excerpt {
    ids: Arc<[SampleId]>,
    names: Keys,
    ranges: Vec<Range<u64>>,
}

/// The dataset is whole for `frame` and `excerpt`, and scored for all of these.
impl Dataset {
    pub(crate) fn frame(&self) -> Frame {
        let without_index = |shard: &Shard| match shard.stored() {
            (key, etag, Layout::Tar(_)) => (key, etag, Layout::Tar(Arc::default())),
            stored => stored,
        };
        Frame {
            bucket: self.bucket.clone(),
            fingerprint: self.fingerprint.clone(),
            sample_cost: self.sample_cost,
            count: self.count,
            shards: self.shards().map(|it| (it.shards.iter().map(without_index).collect(), it.table())),
        }
    }

    /// The ids ascend.
    pub(crate) fn excerpt(&self, ids: Arc<[SampleId]>) -> Result<Excerpt> {
        self.check_ids(&ids)?;
        let (mut names, mut ranges) = (Keys::default(), Vec::new());
        match &self.samples {
            Samples::Objects(keys) => names = keys.select(&ids),
            Samples::Shards(shards) if shards.has_names() => {
                for &id in ids.iter() {
                    names.push(&shards.name(id)).ok_or_else(|| Error::too_large("the names pass 4 GiB"))?;
                    ranges.push(shards.range(id));
                }
            }
            _ => {}
        }
        Ok(Excerpt { ids, names, ranges })
    }

    /// One that holds no sample.
    pub(crate) fn of_frame(Frame { bucket, fingerprint, sample_cost, count, shards }: Frame) -> Result<Self> {
        let samples = match shards {
            None => Samples::Objects(Keys::default()),
            Some((shards, table)) => {
                let shards = shards.into_iter().map(|shard| Shard::load(&bucket, shard)).collect();
                match Arc::new(Shards::of_table(shards, table)?) {
                    shards if shards.has_names() => Samples::Members(shards, Keys::default(), Vec::new()),
                    shards => Samples::Shards(shards),
                }
            }
        };
        let (held, index, by_key) = (Held::Some(Arc::default()), OnceLock::new(), OnceLock::new());
        Ok(Self { bucket, fingerprint, sample_cost, is_scored: true, samples, held, count, index, by_key })
    }

    /// One that holds these samples in place of its own.
    pub(crate) fn holding(&self, Excerpt { ids, names, ranges }: Excerpt) -> Result<Self> {
        let has_names = names.is_sound() && names.len() == ids.len();
        let samples = match &self.samples {
            Samples::Objects(_) if has_names => Samples::Objects(names),
            Samples::Members(shards, ..) if has_names && ranges.len() == ids.len() => {
                Samples::Members(shards.clone(), names, ranges)
            }
            Samples::Shards(shards) => Samples::Shards(shards.clone()),
            _ => return Err(damaged()),
        };
        Ok(Self {
            bucket: self.bucket.clone(),
            fingerprint: self.fingerprint.clone(),
            samples,
            held: Held::Some(ids),
            index: OnceLock::new(),
            by_key: OnceLock::new(),
            ..*self
        })
    }
}
