//! Where bytes lie, and the entries that they are cached in.

use std::ops::Range;
use std::sync::Arc;

use awning_core::{Error, ObjectName, Result, Version, key_hash};
use awning_tiers::{BLOCK, Data};
use bytes::Bytes;
use futures::future::BoxFuture;

use crate::RangeSource;

pub enum Location<'a> {
    /// All of an object, in whichever version is current.
    Object(&'a ObjectName),
    /// Some of a span. A read fails once the span's version is no longer current.
    Within {
        span: Span,
        wanted: Range<u64>,
        /// Whether a miss fetches all of the span, because the rest will be read soon.
        with_rest: bool,
    },
}

/// A stretch of one version that is cached and ranked as one: a large object, a sample or a group. It is
/// counted in bytes, or in rows if it has a decoding, and it is cached in parts cut from its start.
#[derive(Clone)]
pub struct Span {
    pub version: Arc<Version>,
    /// Not empty.
    pub range: Range<u64>,
    pub decoding: Option<Decoding>,
    /// The hash by which jobs know it.
    pub sample: u64,
}

#[derive(Clone)]
pub struct Decoding {
    pub decoder: Arc<dyn Decoder>,
    pub rows_per_part: u64,
    /// An estimate of the whole span's bytes, once decoded.
    pub size: u64,
}

/// Turns a file into rows. A part of `n` rows is `n + 1` little-endian `u32` offsets from the part's start,
/// and then the rows that lie between them.
pub trait Decoder: Send + Sync {
    /// Differs between decoders that make different rows of one file.
    fn variant(&self) -> [u8; 8];

    /// Gives each part of these rows. It is called in the order in which the spans are asked for, and the
    /// future is then run to its end or dropped.
    fn decode(
        &self,
        source: RangeSource,
        rows: Range<u64>,
        rows_per_part: u64,
    ) -> BoxFuture<'static, Result<Vec<Bytes>>>;
}

/// One entry of a span.
pub(crate) struct Part {
    pub(crate) key: Vec<u8>,
    pub(crate) hash: u64,
    pub(crate) range: Range<u64>,
}

impl Part {
    pub(crate) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Span {
    /// A sample or a group. If it has one part, jobs know it by that part's own hash.
    pub fn new(version: Arc<Version>, range: Range<u64>, decoding: Option<Decoding>) -> Self {
        let mut span = Self { version, range, decoding, sample: 0 };
        span.sample = key_hash(&span.key_of(&span.range));
        span
    }

    pub(crate) fn of_object(name: &ObjectName, head: &Data) -> Self {
        let meta = head.meta();
        let version = Arc::new(Version { name: name.clone(), etag: meta.etag.to_vec() });
        Self { sample: name.hash(), version, range: 0..meta.size, decoding: None }
    }

    /// In bytes, once decoded.
    pub fn size(&self) -> u64 {
        self.decoding.as_ref().map_or(self.range.end - self.range.start, |decoding| decoding.size)
    }

    fn step(&self) -> u64 {
        self.decoding.as_ref().map_or(BLOCK, |decoding| decoding.rows_per_part)
    }

    fn key_of(&self, range: &Range<u64>) -> Vec<u8> {
        match &self.decoding {
            Some(decoding) => self.version.range_key(range, &decoding.decoder.variant()),
            None => self.version.range_key(range, &[]),
        }
    }

    /// The numbers of the parts that hold a range within it.
    pub fn parts_of(&self, range: &Range<u64>) -> Range<u64> {
        (range.start - self.range.start) / self.step()..(range.end - self.range.start).div_ceil(self.step())
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = Part> {
        self.parts_of(&self.range).map(|number| self.part(number))
    }

    pub(crate) fn part(&self, number: u64) -> Part {
        let start = self.range.start + number * self.step();
        let range = start..self.range.end.min(start.saturating_add(self.step()));
        self.piece(range)
    }

    /// The entry that holds just this range.
    pub(crate) fn piece(&self, range: Range<u64>) -> Part {
        let key = self.key_of(&range);
        Part { hash: key_hash(&key), key, range }
    }

    /// Where the wanted bytes or rows lie in a part's data.
    pub(crate) fn cut(&self, part: &Part, data: &Data, wanted: &Range<u64>) -> Result<Range<usize>> {
        let start = (wanted.start.max(part.range.start) - part.range.start) as usize;
        let end = (wanted.end.min(part.range.end) - part.range.start) as usize;
        let offset = |row: usize| {
            let bytes = (4 * row + 4 <= data.len()).then(|| data.to_bytes(4 * row..4 * row + 4))?;
            Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize)
        };
        let range = match self.decoding {
            Some(_) => offset(start).zip(offset(end)).map(|(start, end)| start..end),
            None => Some(start..end),
        };
        let range = range.filter(|range| range.start <= range.end && range.end <= data.len());
        range.ok_or_else(|| Error::internal("a cached part is shorter than its key says"))
    }
}
