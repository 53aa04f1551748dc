//! Where the samples of one version of a shard lie, and the file that keeps that.

use std::io::Read;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// What `awning index` adds to a shard's key.
pub const INDEX_SUFFIX: &str = ".awning-index";
/// The name of the format, and its version.
const MAGIC: &[u8] = b"AWTARIX\x01";
const MAX_UNPACKED: u64 = 1 << 30;

/// The key of a shard's index: beside it if `folder` is empty, and otherwise under that.
pub fn index_key(folder: &str, shard: &str) -> String {
    match folder.trim_end_matches('/') {
        "" => format!("{shard}{INDEX_SUFFIX}"),
        folder => format!("{folder}/{shard}{INDEX_SUFFIX}"),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TarIndex {
    /// Of the shard.
    pub size: u64,
    /// Each sample's members with their headers, in order.
    pub ranges: Vec<Range<u64>>,
    /// The samples' names, joined, and where each ends.
    names: String,
    ends: Vec<u32>,
}

/// Distances and lengths, which compress far better than places.
#[derive(Serialize, Deserialize)]
struct Packed {
    etag: Vec<u8>,
    size: u64,
    gaps: Vec<u64>,
    lengths: Vec<u64>,
    name_lengths: Vec<u32>,
    names: String,
}

impl TarIndex {
    /// `None` once the names pass 4 GiB.
    pub fn push(&mut self, name: &str, range: Range<u64>) -> Option<()> {
        self.ends.push(u32::try_from(self.names.len() + name.len()).ok()?);
        self.names.push_str(name);
        self.ranges.push(range);
        Some(())
    }

    pub fn name(&self, sample: u32) -> &str {
        let start = sample.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.names[start as usize..self.ends[sample as usize] as usize]
    }

    pub fn memory(&self) -> u64 {
        (self.names.len() + 20 * self.ranges.len() + 200) as u64
    }

    pub(crate) fn is_sound(&self) -> bool {
        self.ends.len() == self.ranges.len()
            && self.ends.is_sorted()
            && self.ends.iter().all(|&end| self.names.is_char_boundary(end as usize))
            && self.ranges.iter().all(|range| range.start < range.end && range.end <= self.size)
            && self.ranges.is_sorted_by(|before, next| before.end <= next.start)
    }

    /// The file that describes the version with this ETag.
    pub fn to_file(&self, etag: &[u8]) -> Vec<u8> {
        let ends_before = std::iter::once(0).chain(self.ranges.iter().map(|range| range.end));
        let packed = Packed {
            etag: etag.to_vec(),
            size: self.size,
            gaps: self.ranges.iter().zip(ends_before).map(|(range, before)| range.start - before).collect(),
            lengths: self.ranges.iter().map(|range| range.end - range.start).collect(),
            name_lengths: (0..self.ranges.len() as u32)
                .map(|sample| self.name(sample).len() as u32)
                .collect(),
            names: self.names.clone(),
        };
        // It fails only if reading from memory does.
        let body = zstd::encode_all(&awning_core::log::encode(&packed)[..], 3).unwrap_or_default();
        [MAGIC, &awning_core::key_hash(&body).to_le_bytes(), &body].concat()
    }

    /// `None` if the file is damaged, is in a newer format, or describes another version of the shard.
    pub fn from_file(file: &[u8], etag: &[u8]) -> Option<Self> {
        let (checksum, body) = file.strip_prefix(MAGIC)?.split_first_chunk()?;
        if u64::from_le_bytes(*checksum) != awning_core::key_hash(body) {
            return None;
        }
        let mut plain = Vec::new();
        zstd::Decoder::new(body).ok()?.take(MAX_UNPACKED).read_to_end(&mut plain).ok()?;
        Self::unpack(&plain, etag)
    }

    fn unpack(plain: &[u8], etag: &[u8]) -> Option<Self> {
        let packed: Packed = postcard::from_bytes(plain).ok()?;
        let mut index = Self { size: packed.size, ..Self::default() };
        let mut end = 0u64;
        let mut names = packed.names.as_str();
        for (at, &gap) in packed.gaps.iter().enumerate() {
            let start = end.checked_add(gap)?;
            end = start.checked_add(*packed.lengths.get(at)?)?;
            let (name, rest) = names.split_at_checked(*packed.name_lengths.get(at)? as usize)?;
            names = rest;
            index.push(name, start..end)?;
        }
        (awning_core::same_etag(&packed.etag, etag) && index.is_sound()).then_some(index)
    }
}

/// Divides a shard into stretches of about the aim. A sample belongs to the one in which it begins, so a
/// scan knows each group as soon as it has passed it.
#[derive(Clone, Copy)]
pub struct Cuts {
    step: u64,
}

impl Cuts {
    pub fn new(size: u64, aim: u64) -> Self {
        Self { step: size.div_ceil((size.saturating_add(aim / 2) / aim).max(1)).max(1) }
    }

    /// Whether two neighbours share a group. A sample that is as large as a group is one by itself.
    pub fn joins(self, before: &Range<u64>, next: &Range<u64>) -> bool {
        before.start / self.step == next.start / self.step && next.end - next.start < self.step
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index() -> TarIndex {
        let mut index = TarIndex { size: 9000, ..TarIndex::default() };
        index.push("a/고", 512..2048).and(index.push("b", 2048..4096)).unwrap();
        index
    }

    #[test]
    fn a_file_is_used_only_whole_and_for_its_own_version() {
        let file = index().to_file(b"\"v1\"");
        assert_eq!(TarIndex::from_file(&file, b"\"v1\""), Some(index()));
        assert_eq!(TarIndex::from_file(&file, b"\"v2\""), None);
        assert!((0..file.len()).all(|length| TarIndex::from_file(&file[..length], b"\"v1\"").is_none()));
    }

    #[test]
    fn fuzz_an_index_that_is_accepted_lies_within_its_shard() {
        let plain = zstd::decode_all(&index().to_file(b"e")[16..]).unwrap();
        awning_testing::fuzz!(&[&plain], |bytes| {
            let Some(index) = TarIndex::unpack(bytes, b"e") else { return };
            for (sample, range) in (0..).zip(&index.ranges) {
                assert!(
                    index.name(sample).len() < bytes.len() && !range.is_empty() && range.end <= index.size
                );
            }
        });
    }
}
