//! Writes a reply. On plain TCP, the whole pages of a cached block are lent to the socket, not copied.

use std::io::{self, IoSlice};
use std::time::Duration;

use awning_engine::{Body, Chunk};
use awning_numa::{Pipe, whole_pages};
use bytes::Buf;
use futures::TryStreamExt;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use crate::Transport;
use crate::reply::broken;

/// Below this, the two more system calls cost more than the copy.
const WORTH_LENDING: usize = 24 << 10;
const SLICES: usize = 32;

/// A client that takes no bytes for this long is cut off, which frees the blocks that it holds.
pub const STALLED_WRITE: Duration = Duration::from_secs(60);

/// `head` lacks its empty line.
pub(super) async fn with_length(
    transport: &mut impl Transport,
    head: &mut Vec<u8>,
    mut body: Body,
    mut left: u64,
) -> io::Result<()> {
    head.extend_from_slice(b"\r\n");
    let mut head = &head[..];
    while left > 0 {
        let chunk = body.try_next().await.map_err(|error| io::Error::other(broken(error)))?;
        let mut chunk =
            chunk.filter(|chunk| chunk.remaining() as u64 <= left).ok_or(io::ErrorKind::InvalidData)?;
        left -= chunk.remaining() as u64;
        if let Some(socket) = transport.socket().filter(|_| chunk.remaining() >= WORTH_LENDING) {
            Box::pin(lend(socket, &mut head, &mut chunk)).await?;
        }
        copy(transport, &mut head, &mut chunk).await?;
    }
    // An origin's connection goes back to its pool only once the body has been read to the end.
    let _ = body.try_next().await;
    transport.write_all(head).await?;
    transport.flush().await
}

/// For an origin that gave no length.
pub(super) async fn chunked(
    transport: &mut impl Transport,
    head: &mut Vec<u8>,
    mut body: Body,
) -> io::Result<()> {
    head.extend_from_slice(b"transfer-encoding: chunked\r\n\r\n");
    while let Some(mut chunk) = body.try_next().await.map_err(|error| io::Error::other(broken(error)))? {
        if chunk.has_remaining() {
            head.extend_from_slice(format!("{:x}\r\n", chunk.remaining()).as_bytes());
            copy(transport, &mut &head[..], &mut chunk).await?;
            head.splice(.., *b"\r\n");
        }
    }
    head.extend_from_slice(b"0\r\n\r\n");
    transport.write_all(head).await?;
    transport.flush().await
}

fn advance(head: &mut &[u8], chunk: &mut Chunk, written: usize) {
    let of_head = written.min(head.len());
    head.advance(of_head);
    chunk.advance(written - of_head);
}

async fn copy(transport: &mut impl Transport, head: &mut &[u8], chunk: &mut Chunk) -> io::Result<()> {
    while chunk.has_remaining() {
        let written = std::future::poll_fn(|context| {
            let mut slices = [IoSlice::new(head); SLICES];
            let count = 1 + chunk.chunks_vectored(&mut slices[1..]);
            std::pin::Pin::new(&mut *transport).poll_write_vectored(context, &slices[..count])
        });
        match written.await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => advance(head, chunk, written),
        }
    }
    Ok(())
}

/// Sends as much of the chunk as is worth lending, and always leaves some for a last write to push out.
/// The bytes before the first page boundary share their page with a neighbour, so they are copied.
async fn lend(socket: &TcpStream, head: &mut &[u8], chunk: &mut Chunk) -> io::Result<()> {
    while let Some(bytes) = chunk.lend(WORTH_LENDING) {
        let pages = whole_pages(&bytes[..bytes.len().min(chunk.remaining() - 1)]);
        let Some(mut pipe) = Pipe::take() else { break };
        let (mut edge, mut lent) = (&bytes[..pages.start], &bytes[pages.clone()]);
        while head.len() + edge.len() > 0 {
            let (slices, flags) =
                ([IoSlice::new(head), IoSlice::new(edge)], SendFlags::MORE | SendFlags::NOSIGNAL);
            let written =
                write(socket, || Ok(sendmsg(socket, &slices, &mut SendAncillaryBuffer::default(), flags)?))
                    .await?;
            Buf::chain(&mut *head, &mut edge).advance(written);
        }
        while !lent.is_empty() {
            // A sandbox may forbid the call. Nothing of these pages has been sent, so they can still be copied.
            let Ok(taken) = pipe.lend(lent) else { break };
            lent.advance(taken);
            while !pipe.is_empty() {
                write(socket, || pipe.drain_into(socket)).await?;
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

async fn write(socket: &TcpStream, attempt: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    tokio::time::timeout(STALLED_WRITE, socket.async_io(Interest::WRITABLE, attempt)).await?
}
