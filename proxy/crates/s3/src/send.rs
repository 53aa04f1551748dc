//! Writes a reply. On plain TCP, the whole pages of a cached block are lent to the socket, not copied,
//! and a peer's block is passed on from its connection.
//!
//! `unsent` holds the few bytes that go out with the next write: the head, or the end of a block.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::time::Duration;

use awning_numa::{lend_pages, pass_on, whole_pages};
use awning_reader::{Passed, Passing};
use awning_tiers::{Body, Chunk};
use bytes::{Buf, BufMut, Bytes};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use tokio::io::{AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use crate::reply::broken;
use crate::wire::Wire;
use crate::{Activity, Transport};

/// Below this, the two more system calls cost more than the copy.
const WORTH_LENDING: usize = 24 << 10;
/// A batch takes two for each sample.
const SLICES: usize = 160;

/// A client that takes no bytes for this long is cut off, which frees the blocks that it holds.
pub const STALLED_WRITE: Duration = Duration::from_secs(60);

/// `unsent` is the whole head.
pub(crate) async fn with_length(
    wire: &mut Wire<impl Transport>,
    unsent: &mut Vec<u8>,
    mut body: Body,
    mut left: u64,
) -> io::Result<()> {
    while left > 0 {
        let chunk = next(&mut body).await?.filter(|chunk| chunk.remaining() as u64 <= left);
        let chunk = chunk.ok_or(io::ErrorKind::InvalidData)?;
        left -= chunk.remaining() as u64;
        send_chunk(wire, unsent, chunk, left > 0).await?;
    }
    // An origin's connection goes back to its pool only once the body has been read to the end.
    let _ = body.try_next().await;
    wire.write_all(unsent).await?;
    wire.flush().await
}

/// With `has_more`, its last few bytes may be left in `unsent`.
#[inline]
async fn send_chunk(
    wire: &mut Wire<impl Transport>,
    unsent: &mut Vec<u8>,
    mut chunk: Chunk,
    has_more: bool,
) -> io::Result<()> {
    if let Some(socket) = wire.transport.socket().filter(|_| chunk.remaining() >= WORTH_LENDING) {
        Box::pin(lend(socket, &wire.activity, unsent, &mut chunk)).await?;
        if has_more && chunk.remaining() < WORTH_LENDING {
            unsent.put(&mut chunk);
        }
    }
    copy(wire, unsent, &mut chunk).await
}

/// The transport is a plain socket, and `unsent` is the whole head.
pub(crate) async fn passing(
    wire: &mut Wire<impl Transport>,
    unsent: &mut Vec<u8>,
    mut body: Passing,
) -> io::Result<()> {
    while let Some(next) = body.next().await.map_err(|error| io::Error::other(broken(error)))? {
        match next {
            Passed::Chunk(chunk) => send_chunk(wire, unsent, chunk, true).await?,
            Passed::Waiting => {
                wire.write_all(unsent).await?;
                unsent.clear();
                let (client, activity) =
                    (wire.transport.socket().ok_or(io::ErrorKind::Unsupported)?, &wire.activity);
                let mut rest = Vec::new();
                body.take(&mut |peer, most| {
                    pass_on(peer, client, most, &mut rest).inspect(|&count| _ = activity.count(count))
                })
                .await;
                wire.write_all(&rest).await?;
                // While both ends keep up, nothing here waits.
                tokio::task::coop::consume_budget().await;
            }
        }
    }
    wire.write_all(unsent).await?;
    wire.flush().await
}

/// For a body of unknown length. `unsent` is the head without its last line.
pub(crate) async fn chunked(
    wire: &mut Wire<impl Transport>,
    unsent: &mut Vec<u8>,
    body: Body,
) -> io::Result<()> {
    unsent.extend_from_slice(b"transfer-encoding: chunked\r\n\r\n");
    let mut body = pin!(body.try_filter(|chunk| std::future::ready(chunk.has_remaining())).peekable());
    while let Some(mut chunk) = next(&mut body).await? {
        unsent.extend_from_slice(format!("{:x}\r\n", chunk.remaining()).as_bytes());
        // The end goes out with the last bytes if it is known by now.
        let is_last = matches!(body.as_mut().peek().now_or_never(), Some(None));
        let end: &[u8] = if is_last { b"\r\n0\r\n\r\n" } else { b"\r\n" };
        chunk = vec![chunk, Bytes::from_static(end).into()].into();
        copy(wire, unsent, &mut chunk).await?;
        wire.flush().await?;
        if is_last {
            return Ok(());
        }
    }
    unsent.extend_from_slice(b"0\r\n\r\n");
    wire.write_all(unsent).await?;
    wire.flush().await
}

async fn next(
    body: &mut (impl Stream<Item = awning_core::Result<Chunk>> + Unpin),
) -> io::Result<Option<Chunk>> {
    body.try_next().await.map_err(|error| io::Error::other(broken(error)))
}

/// Counts written bytes against `unsent`, and returns the rest.
fn consume(unsent: &mut Vec<u8>, written: usize) -> usize {
    written - unsent.drain(..written.min(unsent.len())).len()
}

async fn copy(wire: &mut Wire<impl Transport>, unsent: &mut Vec<u8>, chunk: &mut Chunk) -> io::Result<()> {
    // The usual small hit. This call skips libc and the file layer; if it cannot finish, the loop does.
    if let Some(socket) =
        wire.transport.socket().filter(|_| chunk.has_remaining() && chunk.chunk().len() == chunk.remaining())
    {
        let slices = [IoSlice::new(unsent), IoSlice::new(chunk.chunk())];
        let written =
            sendmsg(socket, &slices, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL).unwrap_or(0);
        chunk.advance(consume(unsent, written));
    }
    while chunk.has_remaining() {
        let written = poll_fn(|context| {
            let mut slices = [IoSlice::new(unsent); SLICES];
            let count = 1 + chunk.chunks_vectored(&mut slices[1..]);
            Pin::new(&mut *wire).poll_write_vectored(context, &slices[..count])
        });
        match written.await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => chunk.advance(consume(unsent, written)),
        }
    }
    Ok(())
}

/// Sends as much of the chunk as is worth lending, and always leaves some for a last write to push out.
/// The bytes before the first page boundary share their page with a neighbour, so they are copied.
async fn lend(
    socket: &TcpStream,
    activity: &Activity,
    unsent: &mut Vec<u8>,
    chunk: &mut Chunk,
) -> io::Result<()> {
    while let Some(bytes) = chunk.lend(WORTH_LENDING) {
        let pages = whole_pages(&bytes[..bytes.len().min(chunk.remaining() - 1)]);
        if pages.is_empty() {
            break;
        }
        let (mut edge, mut lent) = (&bytes[..pages.start], &bytes[pages.clone()]);
        while unsent.len() + edge.len() > 0 {
            let (slices, flags) =
                ([IoSlice::new(unsent), IoSlice::new(edge)], SendFlags::MORE | SendFlags::NOSIGNAL);
            let written = write(socket, activity, || {
                Ok(sendmsg(socket, &slices, &mut SendAncillaryBuffer::default(), flags)?)
            })
            .await?;
            edge.advance(consume(unsent, written));
        }
        while !lent.is_empty() {
            match write(socket, activity, || lend_pages(lent, socket)).await? {
                0 => break,
                sent => lent.advance(sent),
            }
        }
        let (sent, refused) = (pages.end - lent.len(), !lent.is_empty());
        chunk.advance(sent);
        if refused {
            break;
        }
    }
    Ok(())
}

async fn write(
    socket: &TcpStream,
    activity: &Activity,
    mut attempt: impl FnMut() -> io::Result<usize>,
) -> io::Result<usize> {
    match socket.try_io(Interest::WRITABLE, &mut attempt) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            let mut write = pin!(socket.async_io(Interest::WRITABLE, attempt));
            let noted = poll_fn(|context| activity.note_write(write.as_mut().poll(context)));
            tokio::time::timeout(STALLED_WRITE, noted).await?
        }
        done => done.inspect(|&bytes| _ = activity.count(bytes)),
    }
}
