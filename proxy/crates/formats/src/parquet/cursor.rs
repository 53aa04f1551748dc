//! Decodes one row group from front to back. It can be kept between the pieces of a large one.

use std::ops::Range;
use std::sync::Arc;

use awning_core::{Error, Result};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::CompressionCodec;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};

use super::chunks::Chunks;
use super::encode::encode_rows;
use super::layout::RowGroup;
use super::schema::unreadable;
use super::{Fetch, ParquetLayout};

/// The most that one call may decode, whatever the footer led us to expect.
const MAX_DECODED: usize = 1 << 30;
/// The bytes of the file that a cursor holds between pieces.
const HELD: u64 = 4 << 20;
const CODECS: [CompressionCodec; 8] = [
    CompressionCodec::UNCOMPRESSED,
    CompressionCodec::SNAPPY,
    CompressionCodec::GZIP,
    CompressionCodec::LZO,
    CompressionCodec::BROTLI,
    CompressionCodec::LZ4,
    CompressionCodec::ZSTD,
    CompressionCodec::LZ4_RAW,
];

/// Its calls block while bytes are on their way. After an error it is of no more use.
pub struct Cursor {
    reader: ParquetRecordBatchReader,
    chunks: Chunks,
    /// For each column of a row, its place in the reader's batches.
    order: Vec<usize>,
    /// The rows of the file that it has still to give.
    left: Range<u64>,
    rows_per_part: u64,
}

impl Cursor {
    /// For these rows of one row group and, unless they are all of it, for those after them.
    pub fn open(layout: &ParquetLayout, rows: &Range<u64>, rows_per_part: u64, fetch: Fetch) -> Result<Self> {
        let group =
            layout.row_group_at(rows.start).ok_or_else(|| Error::internal("a row lies outside its file"))?;
        let places = group.chunks.iter().map(|chunk| chunk.bytes.clone()).collect();
        let chunks = Chunks::new(places, *rows == group.rows, HELD, fetch);
        let skipped = (rows.start - group.rows.start) as usize;
        let reader = reader(layout, group, chunks.clone()).and_then(|builder| {
            let builder = builder.with_batch_size(rows_per_part as usize);
            if skipped > 0 { builder.with_offset(skipped) } else { builder }.build()
        });
        let reader = reader.map_err(|error| chunks.take_failure().unwrap_or_else(|| unreadable(error)))?;
        let order =
            layout.columns.iter().map(|own| layout.columns.iter().filter(|&other| other < own).count());
        Ok(Self { reader, chunks, order: order.collect(), left: rows.start..group.rows.end, rows_per_part })
    }

    /// Whether it can give these rows without starting again.
    pub fn reaches(&self, rows: &Range<u64>, rows_per_part: u64) -> bool {
        self.rows_per_part == rows_per_part
            && self.left.contains(&rows.start)
            && (rows.start - self.left.start).is_multiple_of(rows_per_part)
    }

    /// The parts of rows that it reaches. A part is the offsets of its rows, and then the rows.
    pub fn read(&mut self, rows: &Range<u64>) -> Result<Vec<Bytes>> {
        let mut parts = Vec::new();
        let mut decoded = 0;
        while self.left.start < rows.end {
            let expected = self.rows_per_part.min(self.left.end - self.left.start);
            let batch = match self.reader.next() {
                Some(Ok(batch)) if batch.num_rows() as u64 == expected => batch,
                Some(Err(error)) => {
                    return Err(self.chunks.take_failure().unwrap_or_else(|| unreadable(error)));
                }
                _ => return Err(unreadable("a row group has fewer rows than the footer says")),
            };
            if self.left.start >= rows.start {
                let part = encode_rows(&batch, &self.order, MAX_DECODED - decoded)?;
                decoded += part.len();
                parts.push(part);
            }
            self.left.start += expected;
        }
        Ok(parts)
    }
}

/// Makes the metadata of a file that holds only this row group.
fn reader(
    layout: &ParquetLayout,
    group: &RowGroup,
    chunks: Chunks,
) -> Result<ParquetRecordBatchReaderBuilder<Chunks>, ParquetError> {
    let bare = ParquetMetaDataReader::decode_metadata(&layout.schema)?;
    let file = bare.file_metadata();
    let schema = file.schema_descr_ptr();
    let mask = ProjectionMask::roots(&schema, layout.columns.iter().map(|&column| column as usize));
    let mut chosen = group.chunks.iter();
    let mut columns = Vec::new();
    for (leaf, column) in schema.columns().iter().enumerate() {
        let mut builder = ColumnChunkMetaData::builder(column.clone());
        if mask.leaf_included(leaf)
            && let Some(chunk) = chosen.next()
        {
            builder = builder
                .set_compression_codec(CODECS[usize::from(chunk.codec) % CODECS.len()])
                .set_num_values(chunk.values as i64)
                .set_data_page_offset(chunk.bytes.start as i64)
                .set_total_compressed_size((chunk.bytes.end - chunk.bytes.start) as i64);
        }
        columns.push(builder.build()?);
    }
    let rows = (group.rows.end - group.rows.start) as i64;
    let row_group =
        RowGroupMetaData::builder(schema.clone()).set_num_rows(rows).set_column_metadata(columns).build()?;
    // The library caps a batch at the file's count of rows.
    let file = parquet::file::metadata::FileMetaData::new(
        file.version(),
        rows,
        None,
        file.key_value_metadata().cloned(),
        schema,
        None,
    );
    let metadata = Arc::new(ParquetMetaData::new(file, vec![row_group]));
    let metadata = ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new())?;
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, metadata).with_projection(mask))
}
