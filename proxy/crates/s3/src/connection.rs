//! One connection to the data port.
//!
//! This loop reads each request's head. The direct path answers plain reads and batches. Any other request is handed to
//! hyper, which sees only that request's bytes and is dropped once it has flushed the reply. If a request's
//! end cannot be told from its head, as with chunked bodies and HTTP/2, hyper keeps the connection.

use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use awning_node::PEER_PREFACE;
use bytes::{Buf, BytesMut};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use crate::activity::Busy;
use crate::direct::{self, Batch};
use crate::head::Head;
use crate::read::ObjectRead;
use crate::receive::receive;
use crate::wire::{Replied, Wire};
use crate::{Activity, Service, Transport, dispatch, peer};

/// A longer head is left to hyper.
const LONGEST_HEAD: usize = 16 << 10;
/// hyper asks a body for more only while less than this is unsent. It also caps a request's head.
const HYPER_BUFFER: usize = 128 << 10;

/// What the buffer starts with.
enum Next<'a> {
    /// With the length of its head.
    Read(ObjectRead, usize),
    /// With the place of its body.
    Batch(Batch<'a>, Range<usize>),
    /// Another request, of this many bytes.
    Other(u64),
    /// A request whose end cannot be told from its head.
    Unbounded,
}

/// `None` while the head is incomplete.
fn look<'a>(service: &'a Service, buffer: &mut BytesMut) -> Option<Next<'a>> {
    let next = Head::parse(buffer, |head| {
        let Some(head) = head else { return Next::Unbounded };
        if let Some(read) = direct::recognise_read(&service.access, head) {
            return Next::Read(read, head.length);
        }
        let length = head.body_length.saturating_add(head.length as u64);
        match direct::recognise_batch(service, head) {
            Some(batch) => Next::Batch(batch, head.length..length as usize),
            None => Next::Other(length),
        }
    });
    next.or((buffer.len() > LONGEST_HEAD).then_some(Next::Unbounded))
}

/// Once `stop` changes, the request in flight is the last. The caller closes a connection that is idle then.
pub async fn serve(
    service: &'static Service,
    transport: impl Transport,
    activity: Arc<Activity>,
    stop: watch::Receiver<()>,
) {
    let wire = Wire { transport, buffer: BytesMut::new(), allowance: 0, exchange: Arc::default(), activity };
    if let Err(error) = converse(service, wire, stop).await {
        tracing::debug!(%error, "a connection ended");
    }
}

async fn converse(
    service: &'static Service,
    mut wire: Wire<impl Transport>,
    mut stop: watch::Receiver<()>,
) -> io::Result<()> {
    let activity = wire.activity.clone();
    let mut reply_head = Vec::new();
    loop {
        let is_open = match look(service, &mut wire.buffer) {
            Some(Next::Read(read, length)) => {
                wire.buffer.advance(length);
                activity.begin();
                direct::answer_read(service, read, &mut reply_head, &mut wire).await?;
                activity.end();
                true
            }
            Some(Next::Batch(batch, body)) => {
                Box::pin(take_batch(service, batch, body, &mut reply_head, &mut wire)).await?
            }
            Some(Next::Other(length)) => Box::pin(hand_over_once(service, &mut wire, length)).await?,
            Some(Next::Unbounded) if wire.buffer.starts_with(PEER_PREFACE) => {
                return Box::pin(peer::serve(service, wire, stop.changed())).await;
            }
            Some(Next::Unbounded) => return Box::pin(hand_over(service, wire, stop.changed())).await,
            None if stop.has_changed().unwrap_or(true) => break,
            None if read_more(&mut wire).await? => continue,
            None => break,
        };
        if !is_open {
            return Ok(());
        }
        // Pipelined hits never wait, and must not keep the worker from its other connections.
        tokio::task::coop::consume_budget().await;
    }
    wire.transport.shutdown().await
}

/// Says whether any bytes came. What is read here must come within the time that a head is given.
async fn read_more(wire: &mut Wire<impl Transport>) -> io::Result<bool> {
    wire.activity.in_head.store(!wire.buffer.is_empty(), Relaxed);
    Ok(receive(&mut wire.transport, &mut wire.buffer).await? > 0)
}

/// Says whether the connection can go on.
async fn take_batch(
    service: &Service,
    batch: Batch<'_>,
    body: Range<usize>,
    reply_head: &mut Vec<u8>,
    wire: &mut Wire<impl Transport>,
) -> io::Result<bool> {
    while wire.buffer.len() < body.end && read_more(wire).await? {}
    if !wire.buffer.get(body.clone()).is_some_and(|body| batch.allows(body)) {
        return hand_over_once(service, wire, body.end as u64).await;
    }
    let _busy = Busy::new(wire.activity.clone());
    let body = wire.buffer.split_to(body.end).freeze().slice(body);
    direct::answer_batch(service, batch, body, reply_head, wire).await.map(|()| true)
}

/// Says whether the connection can go on.
async fn hand_over_once(service: &Service, wire: &mut Wire<impl Transport>, length: u64) -> io::Result<bool> {
    let _busy = Busy::new(wire.activity.clone());
    wire.allowance = length;
    wire.exchange = Arc::default();
    let (exchange, is_local) = (wire.exchange.clone(), wire.transport.is_local());
    let activity = wire.activity.clone();
    let handler = service_fn(|request| async {
        let mut reply = dispatch::handle(service, request, activity.clone(), is_local).await;
        reply.body_mut().on_drop = Some(Box::new(Replied(exchange.clone())));
        Ok::<_, Infallible>(reply)
    });
    let mut hyper =
        http1::Builder::new().max_buf_size(HYPER_BUFFER).serve_connection(TokioIo::new(&mut *wire), handler);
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
    service: &'static Service,
    mut wire: Wire<impl Transport>,
    stopped: impl Future,
) -> io::Result<()> {
    wire.allowance = u64::MAX;
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(HYPER_BUFFER);
    let (activity, is_local) = (wire.activity.clone(), wire.transport.is_local());
    let handler = service_fn(move |request| {
        let (busy, activity) = (Busy::new(activity.clone()), activity.clone());
        async move {
            let mut reply = dispatch::handle(service, request, activity, is_local).await;
            reply.body_mut().on_drop = Some(Box::new(busy));
            Ok::<_, Infallible>(reply)
        }
    });
    let mut hyper = pin!(builder.serve_connection(TokioIo::new(wire), handler));
    tokio::select! {
        ended = &mut hyper => return ended.map_err(io::Error::other),
        _ = stopped => hyper.as_mut().graceful_shutdown(),
    }
    hyper.await.map_err(io::Error::other)
}
