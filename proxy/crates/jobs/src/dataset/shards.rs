//! Samples that lie in shards, in groups. It takes memory for each group, and for a sample only if the
//! sample has a name.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use awning_core::policy::{GroupId, SampleId};
use awning_core::{Error, ObjectName, Result, Version};
use awning_formats::Layout;
use awning_reader::{Decoder, Decoding, Span};
use awning_sampling::{Groups, SampleIndex};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Selection;
use super::rows::{Cursors, RowDecoder};

/// A subset that holds less than this share of a group reads its samples singly.
const SPARSE: usize = 16;

#[derive(Clone)]
pub(crate) struct Shard {
    pub(crate) version: Arc<Version>,
    pub(crate) layout: Layout,
}

impl Shard {
    pub(crate) fn stored(&self) -> StoredShard {
        (self.version.name.key().to_owned(), self.version.etag.clone(), self.layout.clone())
    }

    pub(crate) fn load(bucket: &str, (key, etag, layout): StoredShard) -> Self {
        Self { version: Arc::new(Version { name: ObjectName::new(bucket, &key), etag }), layout }
    }
}

/// Its key, ETag and layout.
pub(crate) type StoredShard = (String, Vec<u8>, Layout);

/// Where a group lies. A subset may hold only some of its samples.
#[derive(Clone, Serialize, Deserialize)]
struct Place {
    shard: u32,
    samples: u32,
    range: Range<u64>,
    rows_per_part: u32,
}

/// How samples are numbered and grouped. With the shards, it is all that has no entry for each sample.
#[derive(Serialize, Deserialize)]
pub(super) struct Table {
    aim: u64,
    schema: Option<Vec<u8>>,
    selection: Selection,
    groups: Arc<Groups>,
    firsts: Vec<u32>,
    places: Vec<Place>,
}

pub(crate) struct Shards {
    pub(crate) shards: Arc<[Shard]>,
    /// The bytes that a group aims at.
    pub(crate) aim: u64,
    /// For rows: their columns, as an Arrow IPC stream.
    pub(crate) schema: Option<Vec<u8>>,
    /// Of all the shards' samples, end to end.
    pub(crate) selection: Selection,
    pub(crate) groups: Arc<Groups>,
    /// Finds a group by the hash that the cache knows it by.
    pub(crate) index: SampleIndex,
    /// The samples before each shard, and then of all.
    firsts: Vec<u32>,
    /// By shard, or empty.
    decoders: Vec<Arc<dyn Decoder>>,
    places: Vec<Place>,
}

impl Shards {
    /// With no `subset` it has all the samples. Blocks.
    pub(crate) fn new(
        shards: Arc<[Shard]>,
        aim: u64,
        schema: Option<Vec<u8>>,
        subset: Option<&[(u32, u32)]>,
    ) -> Result<Self> {
        let mut firsts = vec![0];
        let mut total = 0u32;
        for shard in shards.iter() {
            let sum = u32::try_from(shard.layout.samples()).ok().and_then(|count| total.checked_add(count));
            total = sum.ok_or_else(|| {
                Error::too_large(
                    "a job must have fewer than 2^32 samples; give it fewer files, or longer samples",
                )
            })?;
            firsts.push(total);
        }
        if total == 0 {
            return Err(Error::invalid("the job has no samples; check its bucket, prefix and suffixes"));
        }
        let selection = Selection::new(subset.unwrap_or(&[(0, total)]), total as usize)?;
        let mut groups = Groups::default();
        let mut places = Vec::new();
        for (number, shard) in shards.iter().enumerate() {
            let below = |sample: u32| selection.count_below(firsts[number] + sample);
            let mut has_earlier = false;
            for group in shard.layout.groups(aim) {
                let count = below(group.samples.end) - below(group.samples.start);
                if count > 0 {
                    groups.push(
                        count,
                        awning_cache::cost(group.size.min(1 << 40) as usize + 64),
                        group.follows && has_earlier,
                    );
                    places.push(Place {
                        shard: number as u32,
                        samples: group.samples.len() as u32,
                        range: shard.layout.range(group.samples),
                        rows_per_part: group.rows_per_part,
                    });
                }
                has_earlier = count > 0;
            }
        }
        Self::of_table(shards, Table { aim, schema, selection, groups: Arc::new(groups), firsts, places })
    }

    pub(super) fn table(&self) -> Table {
        Table {
            aim: self.aim,
            schema: self.schema.clone(),
            selection: self.selection.clone(),
            groups: self.groups.clone(),
            firsts: self.firsts.clone(),
            places: self.places.clone(),
        }
    }

    /// It does not look at a tar shard's index, which may be empty.
    pub(super) fn of_table(shards: Arc<[Shard]>, table: Table) -> Result<Self> {
        let Table { aim, schema, selection, groups, firsts, places } = table;
        let cursors = Arc::<Cursors>::default();
        let decoder = |shard: &Shard| match &shard.layout {
            Layout::Parquet(layout) => {
                Some(Arc::new(RowDecoder::new(layout.clone(), cursors.clone())) as Arc<dyn Decoder>)
            }
            _ => None,
        };
        let decoders = shards.iter().filter_map(decoder).collect();
        let mut this = Self {
            shards,
            aim,
            schema,
            selection,
            groups,
            index: SampleIndex::default(),
            firsts,
            decoders,
            places,
        };
        let hash = |group| {
            let span = this.unhashed_group(group);
            Span::new(span.version, span.range, span.decoding).sample
        };
        this.index =
            SampleIndex::new((0..this.groups.len() as GroupId).map(hash).collect()).map_err(|group| {
                Error::invalid(format!(
                    "the key {:?} is listed twice",
                    this.unhashed_group(group).version.name.key()
                ))
            })?;
        Ok(this)
    }

    pub(crate) fn memory(&self) -> u64 {
        let of_shards: u64 = self.shards.iter().map(|shard| 200 + shard.layout.memory()).sum();
        of_shards + 64 * self.groups.len() as u64
    }

    pub(crate) fn is_whole(&self) -> bool {
        Some(&self.selection.len()) == self.firsts.last()
    }

    /// Whether a sample can be fetched only with its group.
    pub(crate) fn is_decoded(&self) -> bool {
        !self.decoders.is_empty()
    }

    pub(crate) fn is_sparse(&self, group: GroupId) -> bool {
        self.groups.samples(group).len() * SPARSE < self.places[group as usize].samples as usize
    }

    /// A sample's shard, and its number there.
    fn find(&self, id: SampleId) -> (usize, u32) {
        let place = self.selection.place(id);
        let shard = self.firsts.partition_point(|&first| first <= place) - 1;
        (shard, place - self.firsts[shard])
    }

    /// Whether samples have names of their own, and so an entry each in their shard's layout.
    pub(super) fn has_names(&self) -> bool {
        self.shards[0].layout.has_names()
    }

    pub(super) fn name(&self, id: SampleId) -> Cow<'_, str> {
        let (shard, sample) = self.find(id);
        self.shards[shard].layout.name(sample)
    }

    pub(super) fn key(&self, id: SampleId, name: &str) -> String {
        format!("{}#{name}", self.shards[self.find(id).0].version.name.key())
    }

    /// For samples that have only numbers.
    pub(crate) fn id_of(&self, key: &str) -> Option<SampleId> {
        let (file, number) = key.rsplit_once('#')?;
        let shard = self.shards.iter().position(|shard| shard.version.name.key() == file)?;
        let number =
            number.parse::<u32>().ok().filter(|&it| u64::from(it) < self.shards[shard].layout.samples())?;
        self.selection.id(self.firsts[shard] + number)
    }

    /// A sample's bytes or rows in its shard.
    pub(super) fn range(&self, id: SampleId) -> Range<u64> {
        let (shard, sample) = self.find(id);
        self.shards[shard].layout.range(sample..sample + 1)
    }

    /// A sample as an entry of its own.
    pub(super) fn sample(&self, id: SampleId, range: Range<u64>) -> Span {
        let (shard, _) = self.find(id);
        let decoding =
            self.decoders.get(shard).map(|it| Decoding { decoder: it.clone(), rows_per_part: 1, size: 0 });
        Span::new(self.shards[shard].version.clone(), range, decoding)
    }

    fn unhashed_group(&self, group: GroupId) -> Span {
        let Place { shard, range, rows_per_part, .. } = &self.places[group as usize];
        let version = self.shards[*shard as usize].version.clone();
        let decoding = self.decoders.get(*shard as usize).map(|decoder| Decoding {
            decoder: decoder.clone(),
            rows_per_part: (*rows_per_part).into(),
            size: self.groups.sizes[group as usize].into(),
        });
        Span { version, range: range.clone(), decoding, sample: 0 }
    }

    pub(crate) fn group(&self, group: GroupId) -> Span {
        Span { sample: self.index.hash(group), ..self.unhashed_group(group) }
    }

    /// The error for a sample whose shard is no longer the version that was indexed.
    pub(crate) fn changed(&self, id: SampleId) -> Error {
        let name = &self.shards[self.find(id).0].version.name;
        Error::new(409, "ShardChanged", format!("the shard {name} was rewritten after the job indexed it"))
    }

    /// What a client needs to read the samples, and to name them.
    pub(crate) fn describe(&self) -> Value {
        let mut fields = json!({});
        if self.is_whole() {
            let file = |shard: &Shard| json!([shard.version.name.key(), shard.layout.samples()]);
            fields["files"] = self.shards.iter().map(file).collect();
        }
        if let Some(schema) = &self.schema {
            fields["schema"] = base64_simd::STANDARD.encode_to_string(schema).into();
        }
        if let Layout::Tokens(tokens) = &self.shards[0].layout {
            fields["dtype"] = tokens.dtype.name().into();
        }
        fields
    }
}
