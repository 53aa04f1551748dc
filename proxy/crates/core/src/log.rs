//! Where jobs and the policy are kept: each is a log of frames in postcard's encoding.

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A log as it was at one moment. The default is before it was ever written. Only logs that several nodes
/// share have any other.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// Differs once the store has lost its data.
    pub era: String,
    pub text: String,
}

impl Stamp {
    /// Whether the store lost its data between the two.
    pub fn is_from_before(&self, newer: &Self) -> bool {
        !self.era.is_empty() && self.era != newer.era
    }
}

#[derive(Clone, Copy)]
pub enum Commit<'a> {
    Replace,
    /// Only if there is no such log yet.
    Seed,
    /// Only if it is still as it was then.
    Append(&'a Stamp),
    Remove,
}

/// Where logs are shared, a write as the leader fails on any other node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Leader,
    Anyone,
}

/// What has become of a log since a stamp.
pub enum Log {
    /// These frames, perhaps none, were appended.
    Grown(Stamp, Vec<Bytes>),
    Replaced(Stamp, Vec<Bytes>),
    Removed,
    /// The store has lost it, or never had it.
    Missing,
}

#[async_trait]
pub trait Logs: Send + Sync {
    /// Fails if a write would be sure to.
    fn check(&self) -> Result<()>;

    async fn names(&self) -> Result<Vec<String>>;

    /// With `whole`, it is never merely `Grown`.
    async fn read(&self, name: &str, since: &Stamp, whole: bool) -> Result<Log>;

    /// Returns once it is durable. After an error the log's end is unknown, so it must be replaced.
    async fn write(
        &self,
        name: &str,
        commit: Commit<'_>,
        writer: Writer,
        frames: Vec<Bytes>,
    ) -> Result<Stamp>;

    /// Keeps a log that cannot be used, out of the way.
    async fn set_aside(&self, name: &str, why: &Error) -> Result<()>;
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    // It fails only for sequences of unknown length, and there are none.
    postcard::to_stdvec(value).unwrap_or_default()
}

pub fn decode<'a, T: Deserialize<'a>>(frame: &'a [u8]) -> Result<T> {
    postcard::from_bytes(frame).map_err(|_| damaged())
}

pub fn damaged() -> Error {
    Error::internal("the stored data is damaged")
}
