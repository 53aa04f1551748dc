//! Calls to one peer. Each worker has its own connection, on which calls that are ready together leave in
//! one write.
//!
//! A call may rightly take long, so it is the peer that is timed: while calls wait, pings must come back.
//! A peer that fails is down, and calls to it fail at once, until a probe reaches it again.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{MissedTickBehavior, timeout};

use crate::Member;
use crate::handshake::Dialer;
use crate::lines::Lines;
use crate::wire::{PING, Wire};

/// A node's connections for reads, to all peers together.
const CONNECTIONS: usize = 2048;
/// The patience is this many ticks. Counting ticks keeps a stall of this node from being blamed on the peer.
const TICKS: u32 = 4;
/// After this many bytes the callers get to send them on, while they are still in the CPU's cache.
const WARM: u64 = 256 << 10;

#[derive(Clone, Copy)]
pub enum Lane {
    Reads,
    /// For calls that may be long, which would hold reads up.
    Bulk,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

type Call = (Vec<u8>, oneshot::Sender<Bytes>);

pub struct Peer {
    pub member: Member,
    pub is_me: bool,
    dialer: Arc<Dialer>,
    /// The first is the bulk lane.
    links: Vec<Mutex<Option<mpsc::UnboundedSender<Call>>>>,
    pub(crate) lines: Lines,
    is_down: AtomicBool,
}

/// `None` if the peer failed. It may have acted on the call even so.
pub struct Answer(oneshot::Receiver<Bytes>);

impl Future for Answer {
    type Output = Option<Bytes>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(Result::ok)
    }
}

impl Peer {
    pub(crate) fn new(is_me: bool, member: Member, nodes: usize, dialer: Arc<Dialer>) -> Arc<Self> {
        let links = (0..=(CONNECTIONS / nodes.max(1)).clamp(1, 128)).map(|_| Mutex::default()).collect();
        Arc::new(Self {
            member,
            is_me,
            dialer,
            links,
            lines: Lines::new(nodes),
            is_down: AtomicBool::new(false),
        })
    }

    pub fn is_down(&self) -> bool {
        self.is_down.load(Relaxed)
    }

    /// The call is sent whether or not the answer is awaited. It is shorter than 4 GiB.
    pub fn call(self: &Arc<Self>, lane: Lane, payload: Vec<u8>) -> Answer {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local! {
            static THREAD: usize = THREADS.fetch_add(1, Relaxed);
        }
        let (reply, answer) = oneshot::channel();
        if !self.is_down() && u32::try_from(payload.len()).is_ok() {
            let mut link = match lane {
                Lane::Reads => self.links[1 + THREAD.with(|number| number % (self.links.len() - 1))].lock(),
                Lane::Bulk => self.links[0].lock(),
            };
            link.take_if(|link| link.is_closed());
            let _ = link.get_or_insert_with(|| self.open()).send((payload, reply));
        }
        Answer(answer)
    }

    pub(crate) async fn open_line(&self) -> io::Result<TcpStream> {
        let open = async {
            let mut socket = dial(&self.member).await?;
            self.dialer.greet(&mut socket, &self.member.id).await.map(|()| socket)
        };
        timeout(self.dialer.patience, open).await?
    }

    fn open(self: &Arc<Self>) -> mpsc::UnboundedSender<Call> {
        let (sender, mut calls) = mpsc::unbounded_channel();
        let (peer, member, dialer) = (Arc::downgrade(self), self.member.clone(), self.dialer.clone());
        tokio::spawn(async move {
            let mut waiting = HashMap::new();
            let outcome = match dialer.connect(&member).await {
                Ok(stream) => converse(Wire::new(stream), &mut calls, &mut waiting, dialer.patience).await,
                Err(error) => Err(error),
            };
            // Before the callers hear of it, so that none of them calls again.
            if let Err(error) = outcome
                && peer.upgrade().is_some_and(|peer| !peer.is_down.swap(true, Relaxed))
            {
                tracing::warn!(peer = member.address, %error, "a peer does not answer; its reads go to the origin");
                metrics::counter!("awning_peer_failures_total").increment(1);
                tokio::spawn(probe(peer, member, dialer));
            }
        });
        sender
    }
}

async fn probe(peer: Weak<Peer>, member: Member, dialer: Arc<Dialer>) {
    while peer.strong_count() > 0 && dialer.connect(&member).await.is_err() {
        tokio::time::sleep(dialer.patience / TICKS).await;
    }
    if let Some(peer) = peer.upgrade() {
        tracing::info!(peer = member.address, "a peer answers again");
        peer.is_down.store(false, Relaxed);
    }
}

async fn dial(member: &Member) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(&member.address).await?;
    socket.set_nodelay(true).map(|()| socket)
}

impl Dialer {
    async fn connect(&self, member: &Member) -> io::Result<Box<dyn Stream>> {
        let connect = async {
            let socket = dial(member).await?;
            let mut stream: Box<dyn Stream> = if member.is_tls {
                let host = awning_core::without_port(&member.address).trim_matches(['[', ']']).to_owned();
                let connector = tokio_rustls::TlsConnector::from(self.tls.clone());
                Box::new(connector.connect(host.try_into().map_err(io::Error::other)?, socket).await?)
            } else {
                Box::new(socket)
            };
            self.greet(&mut stream, &member.id).await.map(|()| stream)
        };
        timeout(self.patience, connect).await?
    }
}

async fn converse(
    mut wire: Wire<Box<dyn Stream>>,
    calls: &mut mpsc::UnboundedReceiver<Call>,
    waiting: &mut HashMap<u32, oneshot::Sender<Bytes>>,
    patience: Duration,
) -> io::Result<()> {
    let (mut ticks, requests) =
        (tokio::time::interval(patience / TICKS), metrics::counter!("awning_peer_requests_total"));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut last_id, mut seen, mut silent_ticks) = (PING, 0, 0);
    std::future::poll_fn(|context| {
        let before = wire.received;
        while let Poll::Ready((id, payload)) = wire.poll_frame(context)? {
            let _ = waiting.remove(&id).map(|reply| reply.send(payload));
            if wire.received - before > WARM {
                context.waker().wake_by_ref();
                break;
            }
        }
        while ticks.poll_tick(context).is_ready() {
            // A long call that is still going out cannot be answered yet, so its progress counts too.
            let progress = if wire.has_room() { wire.received } else { wire.received + wire.sent };
            let is_silent = std::mem::replace(&mut seen, progress) == progress && !waiting.is_empty();
            silent_ticks = if is_silent { silent_ticks + 1 } else { 0 };
            if silent_ticks > TICKS {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            if is_silent && wire.has_room() {
                wire.push(PING, &[], 0);
            }
        }
        loop {
            let first_id = last_id;
            while wire.has_room()
                && let Poll::Ready(call) = calls.poll_recv(context)
            {
                let Some((payload, reply)) = call else { return Poll::Ready(Ok(())) };
                last_id = last_id.checked_add(1).unwrap_or(1);
                waiting.insert(last_id, reply);
                wire.push(last_id, &payload, 0);
            }
            requests.increment(u64::from(last_id != first_id));
            ready!(wire.poll_send(context))?;
        }
    })
    .await
}
