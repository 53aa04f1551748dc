//! Cuts ranges, in order, out of the body of the origin's reply.

use std::ops::Range;

use awning_core::{Error, Result};
use awning_origin::ByteStream;
use bytes::{Buf, Bytes, BytesMut};
use futures::TryStreamExt;

pub(crate) struct Reader {
    body: ByteStream,
    /// What the body has still to give, `rest` included.
    left: Range<u64>,
    rest: Bytes,
}

impl Reader {
    pub(super) fn new(body: ByteStream, covers: Range<u64>) -> Self {
        Self { body, left: covers, rest: Bytes::new() }
    }

    /// The first bytes of a range that is not empty.
    pub(crate) async fn next(&mut self, range: Range<u64>) -> Result<Bytes> {
        loop {
            let skipped = range.start.saturating_sub(self.left.start).min(self.rest.len() as u64);
            self.rest.advance(skipped as usize);
            self.left.start += skipped;
            if !self.rest.is_empty() {
                let bytes =
                    self.rest.split_to((range.end - range.start).min(self.rest.len() as u64) as usize);
                self.left.start += bytes.len() as u64;
                // A connection goes back to the pool only once its body has been read to the end.
                if self.left.is_empty() {
                    let _ = self.body.try_next().await;
                }
                return Ok(bytes);
            }
            self.rest = self.body.try_next().await?.ok_or_else(cut_short)?;
        }
    }

    /// A copy, since a piece of the connection's buffer would keep all of that alive.
    pub(crate) async fn take(&mut self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = BytesMut::with_capacity((range.end - range.start) as usize);
        while range.start + (bytes.len() as u64) < range.end {
            bytes.extend_from_slice(&self.next(range.start + bytes.len() as u64..range.end).await?);
        }
        Ok(bytes.freeze())
    }
}

fn cut_short() -> Error {
    Error::unavailable("The origin's reply ended before its last byte.")
}
