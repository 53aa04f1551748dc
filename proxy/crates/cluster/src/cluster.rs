//! This node's handle on the cluster, and what the cluster needs of its cache.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures::future::BoxFuture;
use metrics::{counter, describe_counter};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::handshake::{Dialer, Secret};
use crate::interests::{Interests, NOTIFIED};
use crate::long_call::PASSED;
use crate::relay::{RECEIVED, RELAYED, Recent};
use crate::standing::{Heartbeats, Standing};
use crate::valkey::{Target, Valkey};
use crate::{Error, Member, Peer, Piece, View};

pub struct Config {
    pub url: String,
    pub ca_file: Option<PathBuf>,
    /// For peers.
    pub tls: Arc<rustls::ClientConfig>,
    pub secret: String,
    pub origin: String,
    /// The buckets that have origins of their own. Nodes that run together must agree on it.
    pub buckets: String,
    pub member: Member,
}

/// The cache that the cluster keeps right.
pub trait Cache: Send + Sync {
    /// Applies a notice that did not reach it as a call.
    fn apply(self: Arc<Self>, notice: Bytes) -> BoxFuture<'static, ()>;
    /// It may have missed notices, so all that it holds must be revalidated.
    fn distrust(&self);
    /// No write will be acknowledged without its knowledge before this time.
    fn trust_until(&self, until: Instant);
    /// Has the peer call [`load_piece`](crate::load_piece).
    fn ask_for_piece(&self, peer: &Arc<Peer>, log: &str, piece: Piece) -> BoxFuture<'static, Option<Bytes>>;
}

pub struct Cluster {
    pub(crate) me: Member,
    pub(crate) origin: String,
    pub(crate) buckets: String,
    pub(crate) dialer: Arc<Dialer>,
    /// Heartbeats have a connection of their own, so that no log holds them up.
    pub(crate) control: Valkey,
    pub(crate) bulk: Valkey,
    pub(crate) cache: OnceLock<Arc<dyn Cache>>,
    pub(crate) recent: Recent,
    pub(crate) interests: Interests,
    pub(crate) view: ArcSwap<View>,
    pub(crate) heartbeats: tokio::sync::Mutex<Heartbeats>,
    pub(crate) standing: Mutex<Standing>,
    /// Told after each heartbeat.
    pub(crate) beaten: tokio::sync::Notify,
    /// Whether a write went by without Valkey, so that a node unknown here may have missed it.
    pub(crate) owes_notice: AtomicBool,
}

pub fn describe_metrics() {
    describe_counter!("awning_peer_requests_total", "Messages sent to peers, each of one or more calls");
    describe_counter!("awning_peer_failures_total", "Times that a peer was found dead or silent");
    describe_counter!(RECEIVED, "Bytes of jobs and policies received, from a peer or from Valkey");
    describe_counter!(RELAYED, "Bytes of jobs and policies passed on to peers");
    describe_counter!(PASSED, "Bytes that went from a peer's connection to a client's without a copy");
    describe_counter!(NOTIFIED, "Calls that told another node of a write");
    counter!(PASSED).increment(0);
    counter!(NOTIFIED).increment(0);
    counter!(RELAYED).increment(0);
    counter!(RECEIVED, "from" => "peer").increment(0);
    counter!(RECEIVED, "from" => "valkey").increment(0);
    counter!("awning_peer_requests_total").increment(0);
    counter!("awning_peer_failures_total").increment(0);
}

impl Cluster {
    /// Connects to nothing until `join`.
    pub fn new(config: Config) -> Result<Arc<Self>, Error> {
        let Config { url, ca_file, tls, secret, origin, buckets, member } = config;
        let target = Arc::new(Target::parse(&url, ca_file.as_deref())?);
        let patience = member.lease.mul_f32(0.4);
        let dialer = Arc::new(Dialer { tls, secret: Secret::new(&secret), patience });
        Ok(Arc::new(Self {
            view: ArcSwap::from_pointee(View::new(
                String::new(),
                vec![member.clone()],
                &member,
                &[],
                &dialer,
            )),
            control: Valkey::new(target.clone(), patience),
            bulk: Valkey::new(target, patience),
            me: member,
            origin,
            buckets,
            dialer,
            cache: OnceLock::new(),
            recent: Recent::default(),
            interests: Interests::default(),
            heartbeats: Default::default(),
            standing: Mutex::default(),
            beaten: Default::default(),
            owes_notice: AtomicBool::new(false),
        }))
    }

    pub fn me(&self) -> &Member {
        &self.me
    }

    pub fn view(&self) -> arc_swap::Guard<Arc<View>> {
        self.view.load()
    }

    /// Checks that a connection, whose preface has been read, is a peer's.
    pub async fn admit(&self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
        tokio::time::timeout(self.dialer.patience, self.dialer.welcome(stream, &self.me.id)).await?
    }
}
