//! Bytes on their way to a client. A chunk refers to the arena itself, so a hit copies nothing.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use awning_cache::{Entry, Shared};
use awning_core::{Meta, Result};
use awning_disk::Record;
use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use tokio::sync::OwnedSemaphorePermit;

use crate::{Source, Time};

/// Bytes outside the cache: just fetched, turned away by the policy, or only an object's headers.
pub(crate) struct Loose {
    pub(crate) meta: Vec<u8>,
    pub(crate) bytes: Bytes,
    pub(crate) checked: AtomicU64,
    pub(crate) _transit: Option<OwnedSemaphorePermit>,
}

impl Loose {
    pub(crate) fn new(
        meta: Vec<u8>,
        bytes: Bytes,
        checked: Time,
        transit: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self { meta, bytes, checked: checked.into(), _transit: transit }
    }
}

impl From<Loose> for Data {
    fn from(loose: Loose) -> Self {
        Self(Held::Loose(Arc::new(loose)))
    }
}

#[derive(Clone)]
pub(crate) enum Held {
    Cached(Shared<Entry>),
    Loose(Arc<Loose>),
    /// Only the headers are at hand.
    Disk(Shared<Record>),
}

/// A small object, a part of a large one, or an object's headers alone.
#[derive(Clone)]
pub struct Data(pub(crate) Held);

impl Data {
    #[inline]
    pub fn meta(&self) -> Meta<'_> {
        Meta::unpack(self.packed_meta())
    }

    #[inline]
    pub(crate) fn packed_meta(&self) -> &[u8] {
        match &self.0 {
            Held::Cached(entry) => entry.meta(),
            Held::Loose(loose) => &loose.meta,
            Held::Disk(record) => record.meta(),
        }
    }

    pub(crate) fn headers_only(&self) -> Self {
        Loose::new(self.packed_meta().to_vec(), Bytes::new(), self.checked(), None).into()
    }

    /// Its record, if its bytes are on disk.
    pub(crate) fn on_disk(&self) -> Option<&Shared<Record>> {
        if let Held::Disk(record) = &self.0 { Some(record).filter(|it| it.data_len() > 0) } else { None }
    }

    pub(crate) fn len(&self) -> usize {
        match &self.0 {
            Held::Cached(entry) => entry.data_len(),
            Held::Loose(loose) => loose.bytes.len(),
            Held::Disk(_) => 0,
        }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.len() as u64 == self.meta().size
    }

    pub(crate) fn checked(&self) -> Time {
        match &self.0 {
            Held::Cached(entry) => entry.checked(),
            Held::Loose(loose) => loose.checked.load(Relaxed),
            Held::Disk(record) => record.checked(),
        }
    }

    pub(crate) fn renew(&self, checked: Time) {
        match &self.0 {
            Held::Cached(entry) => entry.renew(checked),
            Held::Loose(loose) => _ = loose.checked.fetch_max(checked, Relaxed),
            Held::Disk(record) => record.renew(checked),
        }
    }

    pub(crate) fn into_chunk(self) -> Chunk {
        let len = self.len();
        Kind::Held(self.0, 0..len).into()
    }

    pub(crate) fn chunk(&self, range: Range<usize>) -> Chunk {
        Kind::Held(self.0.clone(), range).into()
    }
}

impl Held {
    #[inline]
    fn contiguous(&self, range: &Range<usize>) -> &[u8] {
        let rest = match self {
            Self::Cached(entry) => entry.data_from(range.start),
            Self::Loose(loose) => &loose.bytes[range.start..],
            Self::Disk(_) => &[],
        };
        &rest[..rest.len().min(range.len())]
    }
}

enum Kind {
    Held(Held, Range<usize>),
    Bytes(Bytes),
    /// None is empty. The number is their length.
    Many(VecDeque<Chunk>, usize),
}

pub struct Chunk {
    kind: Kind,
    may_lend: bool,
}

impl From<Kind> for Chunk {
    fn from(kind: Kind) -> Self {
        Self { kind, may_lend: false }
    }
}

impl Chunk {
    /// Lent pages are costly to use again, and much that has just been cached is evicted unread.
    pub(crate) fn read_from(self, source: Source) -> Self {
        Self { may_lend: source == Source::Hit, ..self }
    }

    /// Its next contiguous bytes, if they are cached and at least `least`. Their whole pages will never be
    /// written again, so a socket may go on referring to them.
    pub fn lend(&self, least: usize) -> Option<&[u8]> {
        let Kind::Held(Held::Cached(entry), _) = &self.kind else { return None };
        Some(self.chunk())
            .filter(|bytes| self.may_lend && bytes.len() >= least)
            .inspect(|_| entry.mark_lent())
    }
}

impl From<Vec<Chunk>> for Chunk {
    fn from(mut chunks: Vec<Chunk>) -> Self {
        chunks.retain(Buf::has_remaining);
        let length = chunks.iter().map(Buf::remaining).sum();
        Kind::Many(chunks.into(), length).into()
    }
}

impl From<Bytes> for Chunk {
    fn from(bytes: Bytes) -> Self {
        Kind::Bytes(bytes).into()
    }
}

impl Buf for Chunk {
    #[inline]
    fn remaining(&self) -> usize {
        match &self.kind {
            Kind::Held(_, range) => range.len(),
            Kind::Bytes(bytes) => bytes.len(),
            Kind::Many(_, length) => *length,
        }
    }

    fn chunk(&self) -> &[u8] {
        match &self.kind {
            Kind::Held(held, range) => held.contiguous(range),
            Kind::Bytes(bytes) => bytes,
            Kind::Many(chunks, _) => chunks.front().map_or(&[], Buf::chunk),
        }
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let (held, mut rest) = match &self.kind {
            Kind::Held(held, range) => (held, range.clone()),
            Kind::Bytes(bytes) => return bytes.chunks_vectored(slices),
            Kind::Many(chunks, _) => {
                // Each takes a slice, and gives all of itself unless the slices run out.
                let each = chunks.iter().take(slices.len());
                return each.fold(0, |filled, chunk| filled + chunk.chunks_vectored(&mut slices[filled..]));
            }
        };
        let mut filled = 0;
        while !rest.is_empty() && filled < slices.len() {
            slices[filled] = IoSlice::new(held.contiguous(&rest));
            rest.start += slices[filled].len();
            filled += 1;
        }
        filled
    }

    fn advance(&mut self, mut count: usize) {
        match &mut self.kind {
            Kind::Held(_, range) => range.start = range.end.min(range.start + count),
            Kind::Bytes(bytes) => bytes.advance(count),
            Kind::Many(chunks, length) => {
                *length -= count;
                while let Some(sent) = chunks.pop_front_if(|first| first.remaining() <= count) {
                    count -= sent.remaining();
                }
                chunks.front_mut().into_iter().for_each(|first| first.advance(count));
            }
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
