//! Makes one cache of many nodes. Valkey holds all that they share, and they call each other directly.
//!
//! [`membership`] keeps this node's lease and its [`View`] of the others, [`notices`] spreads
//! invalidations, and [`logs`] holds jobs and the policy. What a call or a log means is the engine's affair.

mod handshake;
mod link;
mod logs;
mod membership;
mod notices;
mod placement;
mod serve;
mod valkey;
mod view;
mod wire;

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures::future::BoxFuture;
pub use handshake::PREFACE;
pub use link::{Answer, Lane, Peer};
pub use logs::{Commit, Log, Stamp};
use metrics::{counter, describe_counter};
use parking_lot::Mutex;
pub use placement::Placement;
pub use serve::Outlet;
pub use view::{Member, View};

/// Nodes of different versions cannot read each other's calls or logs.
const PROTOCOL: u8 = 1;

pub struct Config {
    pub url: String,
    pub ca_file: Option<PathBuf>,
    /// For peers.
    pub tls: Arc<rustls::ClientConfig>,
    pub secret: String,
    pub origin: String,
    pub member: Member,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Trying again will not help.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

impl From<Error> for awning_core::Error {
    fn from(error: Error) -> Self {
        Self::new(503, "ClusterUnavailable", error.to_string())
    }
}

/// The cache that the cluster keeps right.
pub trait Cache: Send + Sync {
    /// Applies a notice that did not reach it as a call.
    fn apply(self: Arc<Self>, notice: Bytes) -> BoxFuture<'static, ()>;
    /// It may have missed notices, so all that it holds must be revalidated.
    fn distrust(&self);
    /// No write will be acknowledged without its knowledge before this time.
    fn trust_until(&self, until: Instant);
}

pub struct Cluster {
    me: Member,
    origin: String,
    dialer: Arc<link::Dialer>,
    /// Heartbeats have a connection of their own, so that no log holds them up.
    control: valkey::Valkey,
    bulk: valkey::Valkey,
    cache: OnceLock<Arc<dyn Cache>>,
    view: ArcSwap<View>,
    heart: tokio::sync::Mutex<membership::Heart>,
    standing: Mutex<membership::Standing>,
    /// Told after each heartbeat.
    beaten: tokio::sync::Notify,
    /// Whether a write went by without Valkey, so that a node unknown here may have missed it.
    owes_notice: AtomicBool,
}

pub fn describe_metrics() {
    describe_counter!("awning_peer_requests_total", "Messages sent to peers, each of one or more calls");
    describe_counter!("awning_peer_failures_total", "Times that a peer was found dead or silent");
    counter!("awning_peer_requests_total").increment(0);
    counter!("awning_peer_failures_total").increment(0);
}

impl Cluster {
    /// Connects to nothing until `join`.
    pub fn new(config: Config) -> Result<Arc<Self>, Error> {
        let Config { url, ca_file, tls, secret, origin, member } = config;
        let target = Arc::new(valkey::Target::parse(&url, ca_file.as_deref())?);
        let patience = member.lease.mul_f32(0.4);
        let dialer = Arc::new(link::Dialer { tls, secret: handshake::Secret::new(&secret), patience });
        Ok(Arc::new(Self {
            view: ArcSwap::from_pointee(View::new(
                String::new(),
                vec![member.clone()],
                &member,
                &[],
                &dialer,
            )),
            control: valkey::Valkey::new(target.clone(), patience),
            bulk: valkey::Valkey::new(target, patience),
            me: member,
            origin,
            dialer,
            cache: OnceLock::new(),
            heart: Default::default(),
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
}

fn token() -> String {
    format!("{:016x}", fastrand::u64(..))
}
