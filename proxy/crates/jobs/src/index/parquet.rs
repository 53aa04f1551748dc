//! Reads a Parquet file's footer.

use std::sync::Arc;

use awning_core::{Error, ErrorKind, Result, blocking};
use awning_formats::Layout;
use awning_formats::parquet::{Columns, TAIL, footer_length, read_footer};

use super::files::Files;
use crate::dataset::Shard;

/// Most footers come with the first request, which reads at most a 256th of a small file.
const GUESS: u64 = 64 << 10;

pub(super) async fn open(
    files: &Files<'_>,
    key: &str,
    names: Option<Vec<String>>,
) -> Result<(Shard, Columns)> {
    let file = files.current(key).await?;
    let size = file.size;
    let start = size.saturating_sub((size / 256).clamp(TAIL, GUESS));
    let mut end = files.read(&file, start..size).await?;
    let length = footer_length(&end, size)?;
    if size - TAIL - length < start {
        end = [files.read(&file, size - TAIL - length..start).await?, end].concat().into();
    }
    let footer = end.slice(end.len() - (TAIL + length) as usize..end.len() - TAIL as usize);
    let read = blocking(move || read_footer(&footer, size, names.as_deref())).await;
    // The library panics on some damage.
    let (layout, columns) = read.map_err(|error| {
        if error.kind() == ErrorKind::Internal { Error::invalid("its footer is damaged") } else { error }
    })?;
    Ok((Shard { version: file.version, layout: Layout::Parquet(Arc::new(layout)) }, columns))
}
