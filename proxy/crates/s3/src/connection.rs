//! One connection to the data port.
//!
//! This loop reads each request's head. The hit path answers plain reads. Any other request is handed to
//! hyper, which sees only that request's bytes and is dropped once it has flushed the reply. If a request's
//! end cannot be told from its head, as with chunked bodies and HTTP/2, hyper keeps the connection.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;

use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use awning_engine::PEER_PREFACE;
use bytes::{Buf, BytesMut};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::activity::Busy;
use crate::hit::{Head, PlainRead, receive};
use crate::wire::{Replied, Wire};
use crate::{Activity, Service};

/// A longer head is left to hyper.
const LONGEST_HEAD: usize = 16 << 10;
/// hyper asks a body for more only while less than this is unsent. It also caps a request's head.
const HYPER_BUFFER: usize = 128 << 10;

pub trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {
    /// The socket, if bytes go to it as they are.
    fn socket(&self) -> Option<&TcpStream>;
    /// Whether the client is on this host.
    fn is_local(&self) -> bool;
}

enum Next {
    Hit(PlainRead, usize),
    /// A request of this many bytes.
    Once(u64),
    Rest,
}

impl Service {
    /// Once `stop` changes, the request in flight is the last. The caller closes a connection that is idle then.
    pub async fn serve(
        &'static self,
        transport: impl Transport,
        activity: Arc<Activity>,
        stop: watch::Receiver<()>,
    ) {
        let wire =
            Wire { transport, buffer: BytesMut::new(), allowance: 0, exchange: Arc::default(), activity };
        if let Err(error) = self.converse(wire, stop).await {
            tracing::debug!(%error, "a connection ended");
        }
    }

    async fn converse(
        &'static self,
        mut wire: Wire<impl Transport>,
        mut stop: watch::Receiver<()>,
    ) -> io::Result<()> {
        let (mut reply_head, activity) = (Vec::new(), wire.activity.clone());
        loop {
            let next = Head::parse(&mut wire.buffer, |head| match head {
                Some(head)
                    if head.body_length == 0
                        && let Some(read) = self.recognise(head) =>
                {
                    Next::Hit(read, head.length)
                }
                Some(head) => Next::Once(head.body_length.saturating_add(head.length as u64)),
                None => Next::Rest,
            });
            match next.or((wire.buffer.len() > LONGEST_HEAD).then_some(Next::Rest)) {
                Some(Next::Hit(read, length)) => {
                    wire.buffer.advance(length);
                    activity.begin();
                    self.answer(read, &mut reply_head, &mut wire).await?;
                    activity.end();
                }
                Some(Next::Once(length)) => {
                    let _busy = Busy::new(activity.clone());
                    if !Box::pin(self.hand_over_once(&mut wire, length)).await? {
                        return Ok(());
                    }
                }
                Some(Next::Rest) if wire.buffer.starts_with(PEER_PREFACE) => {
                    wire.buffer.advance(PEER_PREFACE.len());
                    wire.allowance = u64::MAX;
                    return Box::pin(self.serve_peer(wire, stop.changed())).await;
                }
                Some(Next::Rest) => return Box::pin(self.hand_over(wire, stop.changed())).await,
                None if stop.has_changed().unwrap_or(true) => break,
                None => {
                    activity.in_head.store(!wire.buffer.is_empty(), Relaxed);

                    if receive(&mut wire.transport, &mut wire.buffer).await? == 0 {
                        break;
                    }
                    continue;
                }
            }

            // Pipelined hits never wait, and must not keep the worker from its other connections.
            tokio::task::coop::consume_budget().await;
        }
        wire.transport.shutdown().await
    }

    /// A peer that is cut off here goes to the origin, so a stop need not wait for it.
    async fn serve_peer(&self, mut wire: Wire<impl Transport>, stopped: impl Future) -> io::Result<()> {
        self.engine.admit_peer(&mut wire).await?;
        wire.activity.begin();
        tokio::select! {
            ended = self.engine.clone().serve_peer(wire) => ended,
            _ = stopped => Ok(()),
        }
    }

    /// Says whether the connection can go on.
    async fn hand_over_once(&self, wire: &mut Wire<impl Transport>, length: u64) -> io::Result<bool> {
        (wire.allowance, wire.exchange) = (length, Arc::default());
        let (exchange, is_local) = (wire.exchange.clone(), wire.transport.is_local());
        let activity = wire.activity.clone();
        let service = service_fn(|request| async {
            let mut reply = self.handle(request, activity.clone(), is_local).await;
            reply.body_mut().on_drop = Some(Box::new(Replied(exchange.clone())));
            Ok::<_, Infallible>(reply)
        });
        let mut hyper = http1::Builder::new()
            .max_buf_size(HYPER_BUFFER)
            .serve_connection(TokioIo::new(&mut *wire), service);
        let is_open = std::future::poll_fn(|context| match Pin::new(&mut hyper).poll(context) {
            Poll::Ready(ended) => Poll::Ready(ended.map(|()| false).map_err(io::Error::other)),
            Poll::Pending if exchange.flushed.load(Relaxed) => Poll::Ready(Ok(true)),
            Poll::Pending => Poll::Pending,
        });
        let is_open = is_open.await?;
        drop(hyper);
        Ok(is_open && wire.allowance == 0)
    }

    async fn hand_over(
        &'static self,
        mut wire: Wire<impl Transport>,
        stopped: impl Future,
    ) -> io::Result<()> {
        wire.allowance = u64::MAX;
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().max_buf_size(HYPER_BUFFER);
        let (activity, is_local) = (wire.activity.clone(), wire.transport.is_local());
        let service = service_fn(move |request| {
            let (busy, activity) = (Busy::new(activity.clone()), activity.clone());
            async move {
                let mut reply = self.handle(request, activity, is_local).await;
                reply.body_mut().on_drop = Some(Box::new(busy));
                Ok::<_, Infallible>(reply)
            }
        });
        let mut hyper = pin!(builder.serve_connection(TokioIo::new(wire), service));
        tokio::select! {
            ended = &mut hyper => return ended.map_err(io::Error::other),
            _ = stopped => hyper.as_mut().graceful_shutdown(),
        }
        hyper.await.map_err(io::Error::other)
    }
}
