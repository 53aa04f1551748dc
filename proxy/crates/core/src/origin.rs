//! All that the reader and the jobs know of a store.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

use crate::{Meta, ObjectName, Result, Version};

/// Ends with an error, never early, if bytes are missing.
pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// An origin retries what is transient until its timeout, but not a body that breaks off. Its errors are
/// `Missing`, `Changed`, `OutOfRange`, `Transient` or `Refused`.
#[async_trait]
pub trait Origin: Send + Sync {
    /// The current version's packed [`Meta`], or `None` if the origin does not say its size.
    async fn stat(&self, name: &ObjectName) -> Result<Option<Vec<u8>>>;

    /// The current version, unless that is `known`. It spares a miss the round trip of a `stat`.
    async fn open(&self, name: &ObjectName, known: Option<Meta<'_>>) -> Result<Opened>;

    /// Exactly these bytes of exactly this version. The range is not empty.
    async fn get(&self, version: &Version, range: Range<u64>) -> Result<ByteStream>;

    /// A page of the keys under `prefix`, in byte order.
    async fn list(&self, bucket: &str, prefix: &str, start: PageStart<'_>) -> Result<Page>;

    /// Names the store behind a bucket that has one of its own.
    fn identity(&self, _bucket: &str) -> Option<String> {
        None
    }
}

pub enum Opened {
    Unchanged,
    /// `meta` is a packed [`Meta`].
    Sized {
        meta: Vec<u8>,
        body: ByteStream,
    },
    /// The origin does not say how long it is.
    Unsized(ByteStream),
}

#[derive(Clone, Copy)]
pub enum PageStart<'a> {
    /// After this key, or at the first if it is empty.
    After(&'a str),
    /// Where the page that gave this token ended.
    Token(&'a str),
}

impl<'a> PageStart<'a> {
    pub fn first_or(token: Option<&'a str>) -> Self {
        token.map_or(Self::After(""), Self::Token)
    }
}

pub struct Page {
    pub objects: Vec<Listed>,
    pub next_token: Option<String>,
}

pub struct Listed {
    pub key: String,
    pub size: u64,
    /// Empty if the origin gave none.
    pub etag: String,
    /// Seconds since 1970.
    pub modified: Option<u64>,
}
