//! What the reader needs of other nodes. A node keeps no copy of what another owns.

use std::ops::Range;

use async_trait::async_trait;
use awning_core::{ObjectName, Result, Time, Version};
use awning_tiers::Source;
use bytes::Bytes;
use futures::future::BoxFuture;

use crate::Need;

pub struct PeerData {
    /// Empty for a block.
    pub meta: Vec<u8>,
    pub bytes: Bytes,
    pub source: Source,
    /// How long ago the origin vouched for it.
    pub age: Time,
}

/// The call has been sent already. `None` if the peer is silent, or could not give the bytes.
pub type PeerAnswer = BoxFuture<'static, Option<Result<PeerData>>>;

#[async_trait]
pub trait Peers: Send + Sync {
    /// This one included.
    fn count(&self) -> usize;

    /// Whether another node owns the hash, and answers.
    fn is_foreign(&self, hash: u64) -> bool;

    /// `None` unless the object is foreign.
    fn ask_for_object(&self, name: &ObjectName, need: Need, max_age: Time) -> Option<PeerAnswer>;

    /// `None` unless `place` is foreign. `read_length` is that of the whole read that the block is for.
    fn ask_for_block(
        &self,
        place: u64,
        version: &Version,
        range: Range<u64>,
        read_length: u64,
    ) -> Option<PeerAnswer>;

    /// The node that holds an object's headers may not be the one that finds its version gone.
    async fn report_gone(&self, version: &Version);
}
