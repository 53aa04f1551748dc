//! One client connection: TLS, HTTP/1.1 or HTTP/2, and the timeouts that free what a silent client holds.

use std::error::Error;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Request, Response};
use http_body::Body;
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;

/// For a new connection's first bytes, and for its handshake.
const GREETING: Duration = Duration::from_secs(60);
/// Between requests. A trainer may pause for a long validation.
const IDLE: Duration = Duration::from_secs(600);
const STALLED_WRITE: Duration = Duration::from_secs(60);
/// hyper asks a body for more only while less than this is unsent. It also caps a request's head.
const BUFFER: usize = 128 << 10;

pub(super) struct Connections {
    tls: Option<TlsAcceptor>,
    shutdown: GracefulShutdown,
}

impl Connections {
    pub(super) fn new(tls: Option<TlsAcceptor>) -> Self {
        Self { tls, shutdown: GracefulShutdown::new() }
    }

    pub(super) fn prepare<S>(&self, service: S) -> Connection<S> {
        Connection { service, tls: self.tls.clone(), watcher: self.shutdown.watcher() }
    }

    /// Closes idle connections, and waits for the requests on the others.
    pub(super) async fn drain(self) {
        self.shutdown.shutdown().await;
    }
}

pub(super) struct Connection<S> {
    service: S,
    tls: Option<TlsAcceptor>,
    watcher: Watcher,
}

impl<S, B> Connection<S>
where
    S: Service<
            Request<Incoming>,
            Response = Response<B>,
            Future: Send + 'static,
            Error: Into<Box<dyn Error + Send + Sync>>,
        > + Send
        + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    pub(super) async fn serve(mut self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let stream = Guarded { stream, timer: Some(Box::pin(sleep(GREETING))), has_spoken: false };
        match self.tls.take() {
            None => self.speak(stream).await,
            Some(tls) => {
                if let Ok(Ok(stream)) = timeout(GREETING, tls.accept(stream)).await {
                    self.speak(stream).await;
                }
            }
        }
    }

    async fn speak(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let mut builder = Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(BUFFER);
        builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE);
        if let Err(error) =
            self.watcher.watch(builder.serve_connection(TokioIo::new(stream), self.service)).await
        {
            tracing::debug!(%error, "a connection ended");
        }
    }
}

/// A socket that fails when its client never speaks, or stops reading.
struct Guarded {
    stream: TcpStream,
    timer: Option<Pin<Box<Sleep>>>,
    has_spoken: bool,
}

impl Guarded {
    fn watch<T>(&mut self, context: &mut Context<'_>, progress: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if progress.is_ready() {
            self.timer = None;
            return progress;
        }
        ready!(self.timer.get_or_insert_with(|| Box::pin(sleep(STALLED_WRITE))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Guarded {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let progress = Pin::new(&mut self.stream).poll_read(context, buffer);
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
        let progress = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.watch(context, progress)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
