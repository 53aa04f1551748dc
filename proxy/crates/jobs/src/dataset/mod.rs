//! A job's fixed, ordered samples, and where each one lies.

mod excerpt;
mod rows;
mod samples;
mod selection;
mod shards;

pub(crate) use excerpt::{Excerpt, Frame};
pub(crate) use samples::{Dataset, Fingerprint, KeyList, Samples};
pub(crate) use selection::Selection;
pub(crate) use shards::{Shard, Shards, StoredShard};
