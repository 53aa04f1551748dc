//! The transport as hyper sees it: only as many bytes as it is allowed, and a sign when its reply is out.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use crate::{Activity, Transport};

pub(crate) const READ: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Exchange {
    /// hyper has taken the whole reply.
    replied: AtomicBool,
    /// And has written it.
    pub(crate) flushed: AtomicBool,
}

pub(crate) struct Replied(pub(crate) Arc<Exchange>);

impl Drop for Replied {
    fn drop(&mut self) {
        self.0.replied.store(true, Relaxed);
    }
}

/// The transport, with the bytes that were read from it but not yet used.
pub(crate) struct Wire<T> {
    pub(crate) transport: T,
    pub(crate) buffer: BytesMut,
    /// How many more bytes hyper may see.
    pub(crate) allowance: u64,
    pub(crate) exchange: Arc<Exchange>,
    pub(crate) activity: Arc<Activity>,
}

impl<T: Transport> AsyncRead for Wire<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { transport, buffer, allowance, activity, .. } = self.get_mut();
        if buffer.is_empty() && *allowance >= out.remaining() as u64 {
            let before = out.filled().len();
            ready!(Pin::new(transport).poll_read(context, out))?;
            *allowance -= (out.filled().len() - before) as u64;
            activity.in_head.store(true, Relaxed);
            return Poll::Ready(Ok(()));
        }
        if buffer.is_empty() {
            // Even past the request's end, since that is how hyper learns that the client has gone.
            buffer.reserve((*allowance as usize).max(READ));
            if ready!(pin!(transport.read_buf(buffer)).poll(context))? == 0 {
                return Poll::Ready(Ok(()));
            }
        }
        let count = (*allowance).min(buffer.len().min(out.remaining()) as u64);
        if count == 0 {
            // These are the next request's. Writing the reply wakes the task.
            return Poll::Pending;
        }
        out.put_slice(&buffer.split_to(count as usize));
        *allowance -= count;
        Poll::Ready(Ok(()))
    }
}

impl<T: Transport> AsyncWrite for Wire<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.as_mut().poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let progress = Pin::new(&mut self.transport).poll_write_vectored(context, slices);
        self.activity.note_write(progress)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes only once its own buffer is empty.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.transport).poll_flush(context))?;
        self.exchange.flushed.store(self.exchange.replied.load(Relaxed), Relaxed);
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.transport).poll_shutdown(context)
    }
}
