//! A client's socket: TLS, and the timeout that frees what a client who stops reading holds.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use awning_numa::SharedMemory;
use awning_s3::{STALLED_WRITE, Transport};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::lending::{self, Lent};

/// How many connections are being turned away at most, and for how long each.
static REFUSING: Semaphore = Semaphore::const_new(256);
const REFUSAL: Duration = Duration::from_secs(2);
const SLOW_DOWN: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?><Error><Code>SlowDown</Code>\
    <Message>The proxy has as many connections as --max-connections allows.</Message></Error>";

pub(super) enum Stream {
    Tcp(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
    Unix(UnixStream),
}

impl Stream {
    pub(super) fn is_local(&self) -> bool {
        let socket = match self {
            Self::Tcp(socket) => socket,
            Self::Tls(stream) => stream.get_ref().0,
            Self::Unix(_) => return true,
        };
        let ends = socket.peer_addr().ok().zip(socket.local_addr().ok());
        ends.is_some_and(|(peer, own)| peer.ip() == own.ip() || peer.ip().to_canonical().is_loopback())
    }

    /// Answers the first request with `SlowDown`.
    pub(super) fn refuse(self, tls: Option<TlsAcceptor>) {
        let Ok(turn) = REFUSING.try_acquire() else { return };
        tokio::spawn(timeout(REFUSAL, async move {
            let (_turn, mut stream) = (turn, self.secure(tls).await?);
            // A client may take a reply that comes before its request for a broken connection.
            stream.read_u8().await.ok()?;
            let head =
                "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-type: application/xml";
            stream
                .write_all(
                    format!("{head}\r\ncontent-length: {}\r\n\r\n{SLOW_DOWN}", SLOW_DOWN.len()).as_bytes(),
                )
                .await
                .ok()?;
            stream.shutdown().await.ok()?;
            // Closing with bytes unread would reset the connection, and the reply could be lost.
            tokio::io::copy(&mut stream.take(1 << 20), &mut tokio::io::sink()).await.ok()
        }));
    }

    pub(super) async fn secure(self, tls: Option<TlsAcceptor>) -> Option<Guarded> {
        if let Self::Tcp(socket) = &self {
            let _ = socket.set_nodelay(true);
        }
        let stream = match (self, tls) {
            (Self::Tcp(socket), Some(tls)) => Self::Tls(Box::new(tls.accept(socket).await.ok()?)),
            (plain, _) => plain,
        };
        Some(Guarded { is_local: stream.is_local(), stream, timer: None, lent: Lent::default() })
    }
}

macro_rules! pinned {
    ($stream:expr, $call:ident($($argument:expr),*)) => {
        match &mut $stream {
            Stream::Tcp(inner) => Pin::new(inner).$call($($argument),*),
            Stream::Tls(inner) => Pin::new(inner).$call($($argument),*),
            Stream::Unix(inner) => Pin::new(inner).$call($($argument),*),
        }
    };
}

/// A stream that fails when its client stops reading.
pub(super) struct Guarded {
    stream: Stream,
    timer: Option<Pin<Box<Sleep>>>,
    is_local: bool,
    lent: Lent,
}

impl Guarded {
    pub(super) async fn serve_admin(
        self,
        router: awning_admin::Router,
        patience: Duration,
        mut stop: watch::Receiver<()>,
    ) {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(patience);
        let mut connection =
            pin!(builder.serve_connection(TokioIo::new(self), TowerToHyperService::new(router)));
        tokio::select! {
            _ = &mut connection => return,
            _ = stop.changed() => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }

    fn watch<T>(&mut self, context: &mut Context<'_>, progress: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if progress.is_ready() {
            self.timer = None;
            return progress;
        }
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(STALLED_WRITE))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl Transport for Guarded {
    fn socket(&self) -> Option<&TcpStream> {
        if let Stream::Tcp(socket) = &self.stream { Some(socket) } else { None }
    }

    fn is_local(&self) -> bool {
        self.is_local
    }

    fn shared_memory(&mut self) -> io::Result<Arc<SharedMemory>> {
        self.lent.memory()
    }

    fn has_hung_up(&self) -> bool {
        matches!(&self.stream, Stream::Unix(socket) if lending::has_hung_up(socket))
    }
}

impl AsyncRead for Guarded {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Self { stream: Stream::Unix(socket), lent, .. } = &mut *self {
            return lent.poll_read(socket, context, buffer);
        }
        pinned!(self.stream, poll_read(context, buffer))
    }
}

impl AsyncWrite for Guarded {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let progress = pinned!(self.stream, poll_write_vectored(context, slices));
        self.watch(context, progress)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// Only TLS can wait here. A flush that is done at once is no sign that a waiting write has moved.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match pinned!(self.stream, poll_flush(context)) {
            Poll::Pending => self.watch(context, Poll::Pending),
            done => done,
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let progress = pinned!(self.stream, poll_shutdown(context));
        self.watch(context, progress)
    }
}
