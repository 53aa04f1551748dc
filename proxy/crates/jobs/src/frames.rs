//! The frames of a reply to `/batch`, gathered into writes of a good size.

use awning_core::Result;
use awning_tiers::{Body, Chunk};
use bytes::{Buf, BufMut, BytesMut};
use futures::StreamExt;
use tokio::sync::mpsc;

/// Data up to this size is copied beside its header, which is cheaper than a slice of its own in the write.
const COPIED: usize = 2 << 10;
const BUFFER: usize = 16 << 10;
const WRITE: usize = 256 << 10;
/// Less than this is not worth a packet while more is to come.
const WORTH_SENDING: usize = 16 << 10;

/// The client has gone, or its connection must be broken.
pub(crate) struct Stop;

pub(crate) struct Frames {
    output: mpsc::Sender<Result<Chunk>>,
    gathered: Vec<Chunk>,
    /// Comes after `gathered`.
    buffer: BytesMut,
    length: usize,
}

impl Frames {
    pub(crate) fn new() -> (Self, Body) {
        let (output, mut chunks) = mpsc::channel(2);
        let body = Body::Stream(futures::stream::poll_fn(move |context| chunks.poll_recv(context)).boxed());
        (Self { output, gathered: Vec::new(), buffer: BytesMut::new(), length: 0 }, body)
    }

    fn add_header(&mut self, label: u32, status: u16, length: u64) {
        if self.buffer.capacity() - self.buffer.len() < 16 + COPIED {
            self.cut();
            self.buffer = BytesMut::with_capacity(BUFFER);
        }
        self.buffer.put_u128_le(u128::from(label) | (u128::from(status) << 32) | (u128::from(length) << 64));
        self.length += 16;
    }

    /// Says whether it is time to flush.
    pub(crate) fn add_whole(&mut self, label: u32, data: Chunk) -> bool {
        self.add_header(label, 200, data.remaining() as u64);
        self.add(data);
        self.length >= WRITE
    }

    pub(crate) async fn send(
        &mut self,
        label: u32,
        status: u16,
        length: u64,
        mut body: Body,
    ) -> Result<(), Stop> {
        self.add_header(label, status, length);
        while let Some(chunk) = body.next().await {
            match chunk {
                Ok(chunk) => self.add(chunk),
                // Past a frame's header, a failure can only be told by breaking the connection.
                failure => {
                    self.flush().await?;
                    let _ = self.output.send(failure).await;
                    return Err(Stop);
                }
            }
            if self.length >= WRITE {
                self.flush().await?;
            }
        }
        Ok(())
    }

    fn add(&mut self, chunk: Chunk) {
        self.length += chunk.remaining();
        if chunk.remaining() <= COPIED {
            return self.buffer.put(chunk);
        }
        self.cut();
        self.gathered.push(chunk);
    }

    fn cut(&mut self) {
        self.gathered.push(self.buffer.split().freeze().into());
    }

    /// For a caller who is about to wait.
    pub(crate) async fn flush_if_worthwhile(&mut self) -> Result<(), Stop> {
        if self.length >= WORTH_SENDING { self.flush().await } else { Ok(()) }
    }

    pub(crate) async fn flush(&mut self) -> Result<(), Stop> {
        if std::mem::take(&mut self.length) == 0 {
            return Ok(());
        }
        self.cut();
        let gathered = Vec::with_capacity(self.gathered.len());
        self.output.send(Ok(std::mem::replace(&mut self.gathered, gathered).into())).await.map_err(|_| Stop)
    }
}
