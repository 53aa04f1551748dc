//! Finds the tokens of a file. A raw one needs no read at all.

use std::ops::Range;

use awning_core::{Error, Result};
use awning_formats::Layout;
use awning_formats::tokens::{self, Dtype, IDX_HEAD, MegatronIndex, NPY_HEAD, TokenLayout};

use super::files::{File, Files};
use crate::api::JobRequest;
use crate::dataset::Shard;

pub(super) async fn open(files: &Files<'_>, key: &str, request: &JobRequest) -> Result<Shard> {
    let file = files.current(key).await?;
    let index = match key.strip_suffix(".bin") {
        Some(stem) => files.optional(&format!("{stem}.idx")).await?,
        None => None,
    };
    let (dtype, bytes) = match index {
        Some(index) => megatron(files, &file, &index).await?,
        None if key.to_lowercase().ends_with(".npy") => {
            tokens::npy(&files.read(&file, 0..NPY_HEAD).await?, file.size)?
        }
        None => tokens::raw(key, file.size, request.dtype)?,
    };
    if let Some(given) = request.dtype.filter(|&given| given != dtype) {
        return Err(Error::invalid(format!(
            "it holds {} tokens, but dtype is {}",
            dtype.name(),
            given.name()
        )));
    }
    let length = request.length.unwrap_or(1);
    let layout = TokenLayout { dtype, bytes, length, stride: request.stride.unwrap_or(length) };
    Ok(Shard { version: file.version, layout: Layout::Tokens(layout) })
}

async fn megatron(files: &Files<'_>, file: &File, index: &File) -> Result<(Dtype, Range<u64>)> {
    let head = MegatronIndex::parse(&files.read(index, 0..IDX_HEAD).await?, index.size)
        .map_err(|error| error.about(format_args!("its index {}", index.version.name)))?;
    let [length, place] = head.last_sequence().unwrap_or_default();
    let (length, place) = tokio::try_join!(files.read(index, length), files.read(index, place))?;
    head.check_size(&length, &place, file.size)?;
    Ok((head.dtype, 0..file.size))
}

/// One job gives one type of token.
pub(super) fn check_alike(shards: &[Shard]) -> Result<()> {
    let dtype = |shard: &Shard| {
        if let Layout::Tokens(tokens) = &shard.layout { tokens.dtype.name() } else { String::new() }
    };
    match shards.iter().find(|shard| dtype(shard) != dtype(&shards[0])) {
        Some(odd) => Err(Error::invalid(format!(
            "the file {} holds {} tokens, but {} holds {}",
            odd.version.name,
            dtype(odd),
            shards[0].version.name,
            dtype(&shards[0])
        ))),
        None => Ok(()),
    }
}
