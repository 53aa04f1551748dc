//! Makes a job's dataset: gathers its keys, and reads from each shard what its format needs.

mod budget;
mod files;
mod indexer;
mod keys;
mod manifest;
mod parquet;
mod parse;
mod tar;
mod tokens;
mod warmer;

pub(crate) use budget::Budget;
pub(crate) use indexer::Indexer;
