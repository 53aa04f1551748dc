//! A client's socket: TLS, and the timeouts that free what a silent client holds.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use awning_s3::{STALLED_WRITE, Transport};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// For a new connection's first bytes, and for its handshake.
const GREETING: Duration = Duration::from_secs(60);

pub(super) enum Stream {
    Tcp(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
    Unix(UnixStream),
}

impl Stream {
    pub(super) async fn secure(self, tls: Option<TlsAcceptor>) -> Option<Guarded> {
        if let Self::Tcp(socket) = &self {
            let _ = socket.set_nodelay(true);
        }
        let stream = match (self, tls) {
            (Self::Tcp(socket), Some(tls)) => {
                Self::Tls(Box::new(timeout(GREETING, tls.accept(socket)).await.ok()?.ok()?))
            }
            (plain, _) => plain,
        };
        Some(Guarded { stream, timer: Some(Box::pin(sleep(GREETING))), has_spoken: false })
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

/// A stream that fails when its client never speaks, or stops reading.
pub(super) struct Guarded {
    stream: Stream,
    timer: Option<Pin<Box<Sleep>>>,
    has_spoken: bool,
}

impl Guarded {
    pub(super) async fn serve_admin(self, router: awning_admin::Router, mut stop: watch::Receiver<()>) {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(10 * GREETING);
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
}

impl AsyncRead for Guarded {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let progress = pinned!(self.stream, poll_read(context, buffer));
        if self.has_spoken {
            return progress;
        }
        self.has_spoken = progress.is_ready();
        self.watch(context, progress)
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
