//! Where one shard's samples lie, whatever its format.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::parquet::ParquetLayout;
use crate::tar::{Cuts, TarIndex};
use crate::tokens::TokenLayout;

/// Samples are numbered from 0 within the shard. It is stored, so the order of its variants and of all
/// their fields is a format.
#[derive(Clone, Serialize, Deserialize)]
pub enum Layout {
    Tar(Arc<TarIndex>),
    Tokens(TokenLayout),
    Parquet(Arc<ParquetLayout>),
}

/// Samples that are fetched together.
pub struct Group {
    pub samples: Range<u32>,
    /// In bytes. For rows it is an estimate.
    pub size: u64,
    /// For rows: how many share a cache entry. 0 for bytes.
    pub rows_per_part: u32,
    /// Whether it is cheap to fetch only after the group before it.
    pub follows: bool,
}

/// The bytes of a group. A small cache has smaller ones, so that its window still mixes well.
pub fn group_aim(memory: u64) -> u64 {
    (memory / 256).clamp(1, 8 << 20)
}

impl Layout {
    pub fn samples(&self) -> u64 {
        match self {
            Self::Tar(index) => index.ranges.len() as u64,
            Self::Tokens(tokens) => tokens.samples(),
            Self::Parquet(parquet) => parquet.rows(),
        }
    }

    /// About the bytes of all its samples, once decoded.
    pub fn size(&self) -> u64 {
        match self {
            Self::Tar(index) => index.size,
            Self::Tokens(tokens) => tokens.bytes.end - tokens.bytes.start,
            Self::Parquet(parquet) => parquet.size(),
        }
    }

    /// Where some samples lie: in bytes, or in rows if it is Parquet.
    pub fn range(&self, samples: Range<u32>) -> Range<u64> {
        let (first, last) = (samples.start, samples.end - 1);
        match self {
            Self::Tar(index) => index.ranges[first as usize].start..index.ranges[last as usize].end,
            Self::Tokens(tokens) => tokens.range(first).start..tokens.range(last).end,
            Self::Parquet(_) => first.into()..samples.end.into(),
        }
    }

    /// What follows the `#` in a sample's key.
    pub fn name(&self, sample: u32) -> Cow<'_, str> {
        match self {
            Self::Tar(index) => index.name(sample).into(),
            _ => sample.to_string().into(),
        }
    }

    /// Whether samples have names of their own, and not only numbers.
    pub fn has_names(&self) -> bool {
        matches!(self, Self::Tar(_))
    }

    /// Divides the samples into groups of about `aim` bytes. It must have fewer than 2^32 of them.
    pub fn groups(&self, aim: u64) -> Vec<Group> {
        let of_bytes = |samples: Range<u32>| {
            let range = self.range(samples.clone());
            Group { samples, size: range.end - range.start, rows_per_part: 0, follows: false }
        };
        let count = self.samples();
        match self {
            Self::Parquet(parquet) => parquet
                .groups(aim)
                .map(|it| Group {
                    samples: it.rows,
                    size: it.size,
                    rows_per_part: it.rows_per_part,
                    follows: it.follows,
                })
                .collect(),
            Self::Tokens(_) => {
                let groups = ((self.size() + aim / 2) / aim).max(1).min(count);
                let start = |group: u64| (group * count / groups) as u32;
                (0..groups).map(|group| of_bytes(start(group)..start(group + 1))).collect()
            }
            Self::Tar(index) => {
                let cuts = Cuts::new(index.size, aim);
                let mut start = 0;
                let of_run = |run: &[Range<u64>]| {
                    start += run.len() as u32;
                    of_bytes(start - run.len() as u32..start)
                };
                index.ranges.chunk_by(|before, next| cuts.joins(before, next)).map(of_run).collect()
            }
        }
    }

    /// For a layout that was read back.
    pub fn is_sound(&self) -> bool {
        match self {
            Self::Tar(index) => index.is_sound(),
            Self::Tokens(tokens) => tokens.is_sound(),
            Self::Parquet(parquet) => parquet.is_sound(),
        }
    }

    pub fn memory(&self) -> u64 {
        match self {
            Self::Tar(index) => index.memory(),
            Self::Tokens(_) => 0,
            Self::Parquet(parquet) => parquet.memory(),
        }
    }
}
