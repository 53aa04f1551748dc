//! What is kept of a footer: the schema, and where the chosen columns of each row group lie.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A row group of up to this many aims, and at most `LARGEST_WHOLE` bytes, is one group.
const WHOLE_AIMS: u64 = 8;
const LARGEST_WHOLE: u64 = 16 << 20;
/// About the size of a cache entry.
const PART: u64 = 256 << 10;

#[derive(Serialize, Deserialize)]
pub struct ParquetLayout {
    /// The file's footer, without its row groups.
    pub(super) schema: Vec<u8>,
    /// The chosen columns, by their places in the schema, in the order that rows have them.
    pub(super) columns: Vec<u32>,
    pub(super) row_groups: Vec<RowGroup>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct RowGroup {
    /// Not empty.
    pub(super) rows: Range<u64>,
    /// An estimate of its bytes, once decoded.
    pub(super) size: u64,
    /// The leaves of the chosen columns, in the schema's order.
    pub(super) chunks: Vec<ColumnChunk>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ColumnChunk {
    pub(super) bytes: Range<u64>,
    /// As the format numbers them.
    pub(super) codec: u8,
    pub(super) values: u64,
}

pub(crate) struct RowRun {
    pub(crate) rows: Range<u32>,
    pub(crate) size: u64,
    pub(crate) rows_per_part: u32,
    pub(crate) follows: bool,
}

impl ParquetLayout {
    pub(crate) fn rows(&self) -> u64 {
        self.row_groups.last().map_or(0, |last| last.rows.end)
    }

    pub(crate) fn size(&self) -> u64 {
        self.row_groups.iter().fold(0, |size, group| size.saturating_add(group.size))
    }

    /// The bytes that the chosen columns take in the file.
    pub fn stored_size(&self) -> u64 {
        let chunks = self.row_groups.iter().flat_map(|group| &group.chunks);
        chunks.fold(0, |size, chunk| size.saturating_add(chunk.bytes.end - chunk.bytes.start))
    }

    pub(crate) fn memory(&self) -> u64 {
        let of_groups: usize = self.row_groups.iter().map(|group| 48 + 32 * group.chunks.len()).sum();
        (self.schema.len() + of_groups) as u64
    }

    pub(crate) fn is_sound(&self) -> bool {
        let starts = std::iter::once(0).chain(self.row_groups.iter().map(|group| group.rows.end));
        self.row_groups
            .iter()
            .zip(starts)
            .all(|(group, start)| group.rows.start == start && start < group.rows.end)
    }

    /// Differs between choices of columns.
    pub fn variant(&self) -> [u8; 8] {
        awning_core::key_hash(&awning_core::log::encode(&self.columns)).to_le_bytes()
    }

    pub(super) fn row_group_at(&self, row: u64) -> Option<&RowGroup> {
        self.row_groups.get(self.row_groups.partition_point(|group| group.rows.end <= row))
    }

    /// The rows of the row group that holds a row.
    pub fn rows_around(&self, row: u64) -> Option<Range<u64>> {
        self.row_group_at(row).map(|group| group.rows.clone())
    }

    /// A row group that is too large for a window is read in pieces, each of which follows the one before.
    pub(crate) fn groups(&self, aim: u64) -> impl Iterator<Item = RowRun> {
        let largest = (WHOLE_AIMS * aim).min(LARGEST_WHOLE.max(aim));
        self.row_groups.iter().flat_map(move |group| {
            let (first, end) = (group.rows.start, group.rows.end);
            let row_size = group.size.div_ceil(end - first).max(1);
            let rows_per_part = (PART.min(largest / 2) / row_size).clamp(1, end - first);
            let parts = (largest / 2 / row_size / rows_per_part).max(1);
            let step = if group.size <= largest { end - first } else { parts * rows_per_part };
            (first..end).step_by(step as usize).map(move |start| {
                let stop = end.min(start + step);
                RowRun {
                    rows: start as u32..stop as u32,
                    size: (stop - start).saturating_mul(row_size),
                    rows_per_part: rows_per_part as u32,
                    follows: start > first,
                }
            })
        })
    }
}
