//! Bytes on their way to a client. A chunk refers to the arena itself, so a hit copies nothing.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use awning_core::Result;
use awning_core::origin::ByteStream;
use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::{Data, Source};

enum Kind {
    Data(Data, Range<usize>),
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
    #[inline]
    pub fn of(data: Data, range: Range<usize>) -> Self {
        Kind::Data(data, range).into()
    }

    #[inline]
    pub fn whole(data: Data) -> Self {
        let len = data.len();
        Self::of(data, 0..len)
    }

    /// Only a hit may be lent. Lent pages are costly to use again, and much that has just been cached is
    /// evicted unread.
    #[inline]
    pub fn read_from(self, source: Source) -> Self {
        Self { may_lend: source == Source::Hit, ..self }
    }

    /// Its next contiguous bytes, if they are cached and at least `least`. Their whole pages will never be
    /// written again, so a socket may go on referring to them.
    pub fn lend(&self, least: usize) -> Option<&[u8]> {
        let Kind::Data(data, _) = &self.kind else { return None };
        let entry = data.entry()?;
        if !self.may_lend || self.chunk().len() < least {
            return None;
        }
        entry.mark_lent();
        Some(self.chunk())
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
            Kind::Data(_, range) => range.len(),
            Kind::Bytes(bytes) => bytes.len(),
            Kind::Many(_, length) => *length,
        }
    }

    fn chunk(&self) -> &[u8] {
        match &self.kind {
            Kind::Data(data, range) => data.contiguous(range),
            Kind::Bytes(bytes) => bytes,
            Kind::Many(chunks, _) => chunks.front().map_or(&[], Buf::chunk),
        }
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let (data, mut rest) = match &self.kind {
            Kind::Data(data, range) => (data, range.clone()),
            Kind::Bytes(bytes) => return bytes.chunks_vectored(slices),
            Kind::Many(chunks, _) => {
                // Each takes a slice, and gives all of itself unless the slices run out.
                let each = chunks.iter().take(slices.len());
                return each.fold(0, |filled, chunk| filled + chunk.chunks_vectored(&mut slices[filled..]));
            }
        };
        let mut filled = 0;
        while !rest.is_empty() && filled < slices.len() {
            slices[filled] = IoSlice::new(data.contiguous(&rest));
            rest.start += slices[filled].len();
            filled += 1;
        }
        filled
    }

    fn advance(&mut self, mut count: usize) {
        match &mut self.kind {
            Kind::Data(_, range) => range.start = range.end.min(range.start + count),
            Kind::Bytes(bytes) => bytes.advance(count),
            Kind::Many(chunks, length) => {
                *length -= count;
                while let Some(sent) = chunks.pop_front_if(|first| first.remaining() <= count) {
                    count -= sent.remaining();
                }
                if let Some(first) = chunks.front_mut() {
                    first.advance(count);
                }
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

    pub fn from_origin(bytes: ByteStream) -> Self {
        Self::Stream(bytes.map_ok(Chunk::from).boxed())
    }
}

impl futures::Stream for Body {
    type Item = Result<Chunk>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        match self.get_mut() {
            Self::Ready(chunk) => Poll::Ready(chunk.take().map(Ok)),
            Self::Stream(stream) => stream.as_mut().poll_next(cx),
        }
    }
}
