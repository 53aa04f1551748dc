//! Frames between peers: a little-endian `u32` id and `u32` length, then the payload.
//!
//! An answer carries its call's id, and answers come in any order. Id 0 is a ping, or its echo.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

pub(crate) const PING: u32 = 0;
const HEAD: usize = 8;
const READ: usize = 64 << 10;
/// Room grows in steps of this, so a length alone reserves little.
const LARGEST_READ: usize = 2 << 20;
/// A longer tail is written from where it lies.
const COPIED: usize = 16 << 10;
const BACKLOG: usize = 128 << 10;

pub(crate) struct Wire<S, B> {
    stream: S,
    input: BytesMut,
    output: BytesMut,
    /// Goes out after `output`.
    tail: Option<B>,
    /// Bytes so far.
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

/// Takes a whole frame off the front, or says how many bytes are missing.
fn take_frame(input: &mut BytesMut) -> Result<(u32, Bytes), usize> {
    let mut head = input.get(..HEAD).ok_or(HEAD)?;
    let (id, length) = (head.get_u32_le(), HEAD + head.get_u32_le() as usize);
    match length.saturating_sub(input.len()) {
        0 => Ok((id, input.split_to(length).freeze().slice(HEAD..))),
        missing => Err(missing),
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin, B: Buf> Wire<S, B> {
    pub(crate) fn new(stream: S) -> Self {
        Self { stream, input: BytesMut::new(), output: BytesMut::new(), tail: None, sent: 0, received: 0 }
    }

    pub(crate) fn has_room(&self) -> bool {
        self.tail.is_none() && self.output.len() < BACKLOG
    }

    /// Only while it `has_room`. The payload is `head` and then `tail`, and is shorter than 4 GiB.
    pub(crate) fn push(&mut self, id: u32, head: &[u8], tail: Option<B>) {
        self.output.put_u32_le(id);
        self.output.put_u32_le((head.len() + tail.as_ref().map_or(0, Buf::remaining)) as u32);
        self.output.put_slice(head);
        match tail {
            Some(short) if short.remaining() <= COPIED => self.output.put(short),
            tail => self.tail = tail,
        }
    }

    pub(crate) fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.output.is_empty() || self.tail.is_some() {
            let written = match &mut self.tail {
                Some(tail) => {
                    pin!(self.stream.write_buf(&mut Buf::chain(&mut self.output, tail))).poll(context)
                }
                None => pin!(self.stream.write_buf(&mut self.output)).poll(context),
            };
            match ready!(written)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.sent += written as u64,
            }
            self.tail.take_if(|tail| !tail.has_remaining());
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    pub(crate) fn poll_frame(&mut self, context: &mut Context<'_>) -> Poll<io::Result<(u32, Bytes)>> {
        loop {
            match take_frame(&mut self.input) {
                Ok(frame) => return Poll::Ready(Ok(frame)),
                Err(missing) if self.input.capacity() - self.input.len() < missing.min(LARGEST_READ) => {
                    self.input.reserve(missing.clamp(READ, LARGEST_READ));
                }
                Err(_) => {}
            }
            match ready!(pin!(self.stream.read_buf(&mut self.input)).poll(context))? {
                0 => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
                read => self.received += read as u64,
            }
        }
    }
}

#[test]
fn fuzz_frames_account_for_every_byte() {
    awning_fuzz::run(&[b"\x01\0\0\0\x03\0\0\0abc\0\0\0\0\0\0\0\0\x02\0\0\0\x01\0\0\0d"], |bytes| {
        let (mut input, mut taken) = (BytesMut::from(bytes), 0);
        while let Ok((_, payload)) = take_frame(&mut input) {
            assert_eq!(payload, bytes[taken + HEAD..][..payload.len()]);
            taken += HEAD + payload.len();
        }
        assert_eq!(input, bytes[taken..]);
    });
}
