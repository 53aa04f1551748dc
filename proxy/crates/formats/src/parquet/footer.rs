//! Reads a file's footer, which is all that indexing needs of it.

use awning_core::{Error, Result};
use parquet::basic::{CompressionCodec, Type};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter,
};

use super::layout::{ColumnChunk, RowGroup};
use super::nesting::check_nesting;
use super::schema::unreadable;
use super::{Columns, ParquetLayout};

/// The footer's length and the magic number, with which a file ends.
pub const TAIL: u64 = 8;
const MAX_FOOTER: u64 = 64 << 20;

/// From the last bytes of a file of this size.
pub fn footer_length(end: &[u8], size: u64) -> Result<u64> {
    let length = match end.last_chunk().filter(|_| size >= TAIL + 4) {
        Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([a, b, c, d])),
        Some([.., b'P', b'A', b'R', b'E']) => {
            return Err(Error::invalid("it is encrypted, which Awning cannot read"));
        }
        _ => return Err(Error::invalid("it is not a Parquet file, or is cut short")),
    };
    if length > MAX_FOOTER {
        return Err(Error::too_large(format!("its footer claims {length} bytes, and the limit is 64 MiB")));
    }
    if length + TAIL + 4 > size {
        return Err(Error::invalid("it is not a Parquet file, or is cut short"));
    }
    Ok(length)
}

/// The layout of the named columns, or of all.
pub fn read_footer(footer: &[u8], size: u64, names: Option<&[String]>) -> Result<(ParquetLayout, Columns)> {
    check_nesting(footer)?;
    let metadata = ParquetMetaDataReader::decode_metadata(footer).map_err(unreadable)?;
    let file = metadata.file_metadata();
    let (chosen, columns) = Columns::choose(file, names)?;
    let leaves = 0..file.schema_descr().num_columns();
    let is_chosen = |&leaf: &usize| columns.contains(&(file.schema_descr().get_column_root_idx(leaf) as u32));
    let leaves: Vec<usize> = leaves.filter(is_chosen).collect();

    let mut row_groups = Vec::new();
    let mut start = 0u64;
    for group in metadata.row_groups().iter().filter(|group| group.num_rows() != 0) {
        let rows = u64::try_from(group.num_rows()).map_err(unreadable)?;
        let chunks = leaves
            .iter()
            .map(|&leaf| group.columns().get(leaf).ok_or_else(|| unreadable("a column is missing")));
        let chunks: Vec<_> = chunks.collect::<Result<_>>()?;
        row_groups.push(RowGroup {
            rows: start..start.checked_add(rows).ok_or_else(|| unreadable("it has too many rows"))?,
            size: chunks
                .iter()
                .fold(rows.saturating_mul(4), |size, chunk| size.saturating_add(decoded_size(chunk))),
            chunks: chunks.into_iter().map(|chunk| place(chunk, size)).collect::<Result<_>>()?,
        });
        start += rows;
    }
    Ok((ParquetLayout { schema: without_row_groups(file)?, columns, row_groups }, chosen))
}

fn place(chunk: &ColumnChunkMetaData, file_size: u64) -> Result<ColumnChunk> {
    // Some writers give 0 for a dictionary page that is not there.
    let start =
        chunk.dictionary_page_offset().filter(|&offset| offset > 0).unwrap_or(chunk.data_page_offset());
    let place = u64::try_from(start).ok().zip(u64::try_from(chunk.compressed_size()).ok());
    let bytes = place.map(|(start, length)| start..start + length).filter(|bytes| bytes.end <= file_size);
    let bytes = bytes.ok_or_else(|| {
        unreadable(format_args!("the column {} lies outside the file", chunk.column_path()))
    })?;
    if chunk.compression_codec() == CompressionCodec::LZO {
        return Err(unreadable("it is compressed with LZO"));
    }
    let values = chunk.num_values().try_into().map_err(unreadable)?;
    Ok(ColumnChunk { bytes, codec: chunk.compression_codec() as u8, values })
}

fn decoded_size(chunk: &ColumnChunkMetaData) -> u64 {
    let column = chunk.column_descr();
    let (width, data) = match chunk.column_type() {
        Type::BOOLEAN => (1, 0),
        Type::INT32 | Type::FLOAT => (4, 0),
        Type::INT64 | Type::INT96 | Type::DOUBLE => (8, 0),
        Type::FIXED_LEN_BYTE_ARRAY => (column.type_length().unsigned_abs().into(), 0),
        Type::BYTE_ARRAY => {
            (4, chunk.unencoded_byte_array_data_bytes().unwrap_or_else(|| guess_bytes(chunk)))
        }
    };
    let presence = u64::from(column.max_rep_level() == 0);
    chunk.num_values().unsigned_abs().saturating_mul(width + presence).saturating_add(data.unsigned_abs())
}

/// A dictionary holds each value once, however often it occurs. The least and the greatest show their length.
fn guess_bytes(chunk: &ColumnChunkMetaData) -> i64 {
    let bounds = chunk.statistics().and_then(|it| it.min_bytes_opt().zip(it.max_bytes_opt()));
    let length = bounds.map_or(0, |(least, greatest)| least.len().min(greatest.len()));
    chunk.uncompressed_size().max(chunk.num_values().saturating_mul(length as i64))
}

/// Keeps the schema and Arrow's types for it, and none of the writer's other metadata.
fn without_row_groups(file: &FileMetaData) -> Result<Vec<u8>> {
    let arrow = file
        .key_value_metadata()
        .map(|all| all.iter().filter(|it| it.key == "ARROW:schema").cloned().collect());
    let bare = FileMetaData::new(file.version(), 0, None, arrow, file.schema_descr_ptr(), None);
    let mut footer = Vec::new();
    ParquetMetaDataWriter::new(&mut footer, &ParquetMetaData::new(bare, Vec::new()))
        .finish()
        .map_err(unreadable)?;
    footer.truncate(footer.len() - TAIL as usize);
    Ok(footer)
}
