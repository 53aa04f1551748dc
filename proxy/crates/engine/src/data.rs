//! Bytes on their way to a client. A chunk refers to the arena itself, so a hit copies nothing.

use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use awning_cache::Entry;
use awning_core::{Meta, Result};
use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use tokio::sync::OwnedSemaphorePermit;

use crate::Time;

/// Bytes outside the cache: just fetched, turned away by the policy, or only an object's headers.
pub(crate) struct Loose {
    pub(crate) meta: Vec<u8>,
    pub(crate) bytes: Bytes,
    pub(crate) checked: AtomicU64,
    pub(crate) _transit: Option<OwnedSemaphorePermit>,
}

#[derive(Clone)]
pub(crate) enum Held {
    Cached(Arc<Entry>),
    Loose(Arc<Loose>),
}

/// A small object, a part of a large one, or an object's headers alone.
#[derive(Clone)]
pub struct Data(pub(crate) Held);

impl Data {
    pub fn meta(&self) -> Meta<'_> {
        Meta::unpack(match &self.0 {
            Held::Cached(entry) => entry.meta(),
            Held::Loose(loose) => &loose.meta,
        })
    }

    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Held::Cached(entry) => entry.data_len(),
            Held::Loose(loose) => loose.bytes.len(),
        }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.len() as u64 == self.meta().size
    }

    pub(crate) fn checked(&self) -> Time {
        match &self.0 {
            Held::Cached(entry) => entry.checked(),
            Held::Loose(loose) => loose.checked.load(Relaxed),
        }
    }

    pub(crate) fn renew(&self, checked: Time) {
        match &self.0 {
            Held::Cached(entry) => entry.renew(checked),
            Held::Loose(loose) => _ = loose.checked.fetch_max(checked, Relaxed),
        }
    }

    pub(crate) fn chunk(&self, range: Range<usize>) -> Chunk {
        Chunk(Kind::Held(self.0.clone(), range))
    }
}

impl Held {
    fn contiguous(&self, range: &Range<usize>) -> &[u8] {
        let rest = match self {
            Self::Cached(entry) => entry.data_from(range.start),
            Self::Loose(loose) => &loose.bytes[range.start..],
        };
        &rest[..rest.len().min(range.len())]
    }
}

enum Kind {
    Held(Held, Range<usize>),
    Bytes(Bytes),
}

pub struct Chunk(Kind);

impl Chunk {
    /// Its next contiguous bytes, if they are cached and at least `least`. Their whole pages will never be
    /// written again, so a socket may go on referring to them.
    pub fn lend(&self, least: usize) -> Option<&[u8]> {
        let Kind::Held(Held::Cached(entry), _) = &self.0 else { return None };
        Some(self.chunk()).filter(|bytes| bytes.len() >= least).inspect(|_| entry.mark_lent())
    }
}

impl From<Bytes> for Chunk {
    fn from(bytes: Bytes) -> Self {
        Self(Kind::Bytes(bytes))
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        match &self.0 {
            Kind::Held(_, range) => range.len(),
            Kind::Bytes(bytes) => bytes.len(),
        }
    }

    fn chunk(&self) -> &[u8] {
        match &self.0 {
            Kind::Held(held, range) => held.contiguous(range),
            Kind::Bytes(bytes) => bytes,
        }
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let (held, mut rest) = match &self.0 {
            Kind::Held(held, range) => (held, range.clone()),
            Kind::Bytes(bytes) => return bytes.chunks_vectored(slices),
        };
        let mut filled = 0;
        while !rest.is_empty() && filled < slices.len() {
            slices[filled] = IoSlice::new(held.contiguous(&rest));
            rest.start += slices[filled].len();
            filled += 1;
        }
        filled
    }

    fn advance(&mut self, count: usize) {
        match &mut self.0 {
            Kind::Held(_, range) => range.start = range.end.min(range.start + count),
            Kind::Bytes(bytes) => bytes.advance(count),
        }
    }
}

pub enum Body {
    Ready(Option<Chunk>),
    /// An error in mid-stream must break the client's connection.
    Stream(BoxStream<'static, Result<Chunk>>),
}

impl Body {
    pub const EMPTY: Self = Self::Ready(None);

    pub fn from_origin(bytes: awning_origin::ByteStream) -> Self {
        use futures::{StreamExt, TryStreamExt};
        Self::Stream(bytes.map_ok(Chunk::from).boxed())
    }
}

impl futures::Stream for Body {
    type Item = Result<Chunk>;

    fn poll_next(
        self: std::pin::Pin<&mut Self>,
        cx: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Option<Self::Item>> {
        match self.get_mut() {
            Self::Ready(chunk) => std::task::Poll::Ready(chunk.take().map(Ok)),
            Self::Stream(stream) => stream.as_mut().poll_next(cx),
        }
    }
}
