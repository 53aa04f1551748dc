//! The frames of a reply to `/batch`, gathered into writes of a good size.

use awning_core::Result;
use awning_tiers::{Body, Chunk};
use bytes::{Buf, BufMut, BytesMut};
use futures::StreamExt;
use tokio::sync::mpsc;

use crate::Placer;

/// Data up to this size is copied beside its header, which is cheaper than a slice of its own in the write.
const COPIED: usize = 2 << 10;
const BUFFER: usize = 16 << 10;
const WRITE: usize = 256 << 10;
/// Less than this is not worth a packet while more is to come.
const WORTH_SENDING: usize = 16 << 10;

/// The status of a frame whose data is in the client's buffer.
const PLACED: u16 = 201;
/// Placed data counts as this part of its length. A flush only lets other tasks run, and wakes the client early.
const PLACED_PART: usize = 64;

/// The client has gone, or its connection must be broken.
pub(crate) struct Stop;

pub(crate) struct Frames {
    output: mpsc::Sender<Result<Chunk>>,
    gathered: Vec<Chunk>,
    /// Comes after `gathered`.
    buffer: BytesMut,
    length: usize,
    placer: Option<Placer>,
}

impl Frames {
    pub(crate) fn new(placer: Option<Placer>) -> (Self, Body) {
        let (output, mut chunks) = mpsc::channel(2);
        let body = Body::Stream(futures::stream::poll_fn(move |context| chunks.poll_recv(context)).boxed());
        (Self { output, gathered: Vec::new(), buffer: BytesMut::new(), length: 0, placer }, body)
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
    pub(crate) fn add_whole(&mut self, label: u32, data: Chunk) -> Result<bool, Stop> {
        let length = data.remaining() as u64;
        if self.is_placed(length) {
            self.place(data)?;
            self.add_header(label, PLACED, length);
        } else {
            self.add_header(label, 200, length);
            self.add(data);
        }
        Ok(self.length >= WRITE)
    }

    fn is_placed(&mut self, length: u64) -> bool {
        self.placer.as_mut().is_some_and(|placer| placer.begin(length))
    }

    fn place(&mut self, chunk: Chunk) -> Result<(), Stop> {
        self.length += chunk.remaining() / PLACED_PART;
        self.placer.as_mut().and_then(|placer| placer.write(chunk)).ok_or(Stop)
    }

    /// The header follows the data, so that a client never looks at a sample that is half there.
    async fn place_all(&mut self, label: u32, length: u64, mut body: Body) -> Result<(), Stop> {
        while let Some(chunk) = body.next().await {
            self.place(chunk.map_err(|_| Stop)?)?;
            if self.length >= WRITE {
                self.flush().await?;
                tokio::task::yield_now().await;
            }
        }
        self.add_header(label, PLACED, length);
        Ok(())
    }

    pub(crate) async fn send(
        &mut self,
        label: u32,
        status: u16,
        length: u64,
        mut body: Body,
    ) -> Result<(), Stop> {
        if status == 200 && self.is_placed(length) {
            return self.place_all(label, length, body).await;
        }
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
