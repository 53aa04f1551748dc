//! Frames between peers: a little-endian `u32` id and `u32` length, then the payload.
//!
//! An answer carries its call's id, and answers come in any order. Id 0 is a ping, or its echo.

use std::io;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use awning_core::Pooled;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub(crate) const PING: u32 = 0;
pub(crate) const HEAD: usize = 8;
const READ: usize = 64 << 10;
/// After a large payload another is likely, and what is read of it with its head must be copied.
const READ_AFTER_LARGE: usize = 512;
/// Such a payload is read into a buffer of its own. A longer one is rare, and gets its room as it comes.
pub(crate) const LARGE: Range<usize> = 32 << 10..(1 << 20) + (64 << 10);
const BACKLOG: usize = 128 << 10;

pub(crate) fn frame(id: u32, payload: &[u8]) -> Vec<u8> {
    [&id.to_le_bytes(), &(payload.len() as u32).to_le_bytes(), payload].concat()
}

struct Large {
    id: u32,
    buffer: Pooled,
    missing: Range<usize>,
}

pub(crate) struct Wire<S> {
    pub(crate) stream: S,
    input: BytesMut,
    large: Option<Large>,
    was_large: bool,
    pub(crate) output: BytesMut,
    /// Bytes so far.
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub(crate) fn new(stream: S) -> Self {
        let (input, output) = Default::default();
        Self { stream, input, large: None, was_large: false, output, sent: 0, received: 0 }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.output.len() < BACKLOG
    }

    /// The payload is `start` and then `more` bytes that the caller sends, and is shorter than 4 GiB.
    pub(crate) fn push(&mut self, id: u32, start: &[u8], more: usize) {
        self.output.put_u32_le(id);
        self.output.put_u32_le((start.len() + more) as u32);
        self.output.put_slice(start);
    }

    /// Ready once it has room again, if it had none. So the caller loops on that.
    pub(crate) fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let was_full = !self.has_room();
        let _ = self.poll_flush(context)?;
        if was_full && self.has_room() { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            self.sent += moved(ready!(pin!(self.stream.write_buf(&mut self.output)).poll(context)))? as u64;
        }
        if self.output.capacity() > 4 * BACKLOG {
            self.output = BytesMut::new();
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    pub(crate) fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<(u32, Bytes)>> {
        loop {
            if let Some(frame) = self.take_frame() {
                return Poll::Ready(Ok(frame));
            }
            let count = match &mut self.large {
                Some(Large { buffer, missing, .. }) => {
                    let count =
                        moved(ready!(pin!(self.stream.read(&mut buffer[missing.clone()])).poll(context)))?;
                    missing.start += count;
                    count
                }
                None => {
                    if self.input.capacity() - self.input.len() < READ / 8 {
                        self.input.reserve(READ);
                    }
                    let most =
                        if self.was_large && self.input.len() < HEAD { READ_AFTER_LARGE } else { usize::MAX };
                    moved(ready!(
                        pin!(self.stream.read_buf(&mut (&mut self.input).limit(most))).poll(context)
                    ))?
                }
            };
            self.received += count as u64;
        }
    }

    fn take_frame(&mut self) -> Option<(u32, Bytes)> {
        if self.large.is_some() {
            let Large { id, buffer, missing } = self.large.take_if(|large| large.missing.is_empty())?;
            return Some((id, buffer.freeze(0..missing.end)));
        }
        let (mut head, start) = self.input.split_at_checked(HEAD)?;
        let (id, length) = (head.get_u32_le(), head.get_u32_le() as usize);
        self.was_large = LARGE.contains(&length);
        if start.len() >= length {
            self.input.advance(HEAD);
            let payload = self.input.split_to(length).freeze();
            if length >= LARGE.end {
                // Or the connection would keep all that room.
                self.input = self.input[..].into();
            }
            return Some((id, payload));
        }
        if self.was_large {
            let mut buffer = Pooled::new(length);
            buffer[..start.len()].copy_from_slice(start);
            self.large = Some(Large { id, buffer, missing: start.len()..length });
            self.input.clear();
        }
        None
    }
}

fn moved(count: io::Result<usize>) -> io::Result<usize> {
    Some(count?).filter(|&count| count > 0).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

#[test]
fn fuzz_frames_are_the_bytes_that_came() {
    let mut sent = Wire::new(io::Cursor::new(Vec::new()));
    let large: Vec<u8> = (0..70_000u32).map(|at| (at % 251) as u8).collect();
    [&b"abc"[..], b"", &large, b"d"].iter().for_each(|payload| sent.push(7, payload, 0));
    awning_testing::fuzz!(&[&sent.output, &sent.output[..19]], |bytes| {
        let (mut wire, mut rest) = (Wire::new(io::Cursor::new(bytes.to_vec())), bytes);
        while let Poll::Ready(Ok((id, payload))) =
            wire.poll_frame(&mut Context::from_waker(std::task::Waker::noop()))
        {
            assert_eq!((id, payload.len() as u32), (rest.get_u32_le(), rest.get_u32_le()));
            assert_eq!(payload, rest.split_off(..payload.len()).unwrap());
        }
        assert!(rest.len() < HEAD || rest.len() - HEAD < (&rest[4..]).get_u32_le() as usize);
    });
}
