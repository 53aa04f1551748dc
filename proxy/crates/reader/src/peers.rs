//! What the reader needs of other nodes. A node keeps no copy of what another owns.

use std::io;
use std::ops::Range;

use async_trait::async_trait;
use awning_core::{ObjectName, Result, Time, Version};
use awning_tiers::Source;
use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::net::TcpStream;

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

/// Reads at most so many bytes from a socket, without waiting, and says how many it read.
pub type Take<'a> = &'a mut (dyn FnMut(&TcpStream, usize) -> io::Result<usize> + Send);

/// A block whose bytes are still in the connection that a peer sends them on.
#[async_trait]
pub trait Inflow: Send {
    /// Waits for more of them, and gives how many were taken. `None` if the peer has failed.
    async fn take(&mut self, take: Take<'_>) -> Option<usize>;
}

/// As a `PeerAnswer`, with where the peer found the block.
pub type InflowAnswer = BoxFuture<'static, Option<Result<(Source, Box<dyn Inflow>)>>>;

/// Says of a path whether writes to it were sure to reach this node when it was made.
pub type Declared = Box<dyn Fn(&str) -> bool + Send + Sync>;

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

    /// The same on a connection of its own. `None` also if there is none just now.
    fn ask_for_inflow(
        &self,
        place: u64,
        version: &Version,
        range: Range<u64>,
        read_length: u64,
    ) -> Option<InflowAnswer>;

    /// Whether writes to an object reach this node. Its path is `bucket/key`. One that ends with a slash stands for
    /// all under it.
    fn is_declared(&self, path: &str) -> bool;

    /// Has them reach it. Nothing that the node has heard of the path before this may be kept.
    async fn declare(&self, path: &str);

    fn declared(&self) -> Declared;

    /// The node that holds an object's headers may not be the one that finds its version gone.
    async fn report_gone(&self, version: &Version);
}
