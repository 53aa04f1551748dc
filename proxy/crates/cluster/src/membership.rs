//! This node's lease. A heartbeat renews it and declares the node's interests, and brings the roster, the logs'
//! stamps and any notices.
//!
//! The node applies those notices before it counts the lease as renewed, and counts it from before it
//! asked. So while it trusts its cache, no write has been acknowledged without its knowledge.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use redis::Script;

use crate::member::{PROTOCOL, token};
use crate::standing::Heartbeats;
use crate::valkey::{invoke, script};
use crate::{Cache, Cluster, Error, Paths, View};

static BEAT: LazyLock<Script> = LazyLock::new(|| script(include_str!("scripts/beat.lua")));

const BEATS_PER_LEASE: u32 = 5;
/// Allows for clocks that run at slightly different rates.
const TRUSTED_SHARE: f32 = 0.95;

type Reply = (
    String,
    String,
    bool,
    i64,
    String,
    Vec<String>,
    String,
    HashMap<String, String>,
    u64,
    Vec<Vec<u8>>,
    String,
);

impl Cluster {
    /// Fails only if the cluster refuses this node. If Valkey is down, the node joins when it is back.
    pub async fn join(self: &Arc<Self>, cache: Arc<dyn Cache>) -> Result<(), Error> {
        let _ = self.cache.set(cache);
        if let Err(refusal @ Error::Refused(_)) = self.beat().await {
            return Err(refusal);
        }
        let this = self.clone();
        tokio::spawn(async move {
            let mut was_leased = None;
            loop {
                if was_leased.replace(this.is_leased()) != Some(this.is_leased()) {
                    match this.check_lease() {
                        Ok(()) => tracing::info!(nodes = this.view().nodes.len(), "in the cluster"),
                        Err(error) => {
                            tracing::warn!(%error, "each read is revalidated until the node can join")
                        }
                    }
                }
                tokio::time::sleep(this.me.lease / BEATS_PER_LEASE).await;
                if this.beat().await.is_ok() && this.owes_notice.swap(false, SeqCst) {
                    this.owes_notice.fetch_or(this.announce(&[]).await.is_err(), SeqCst);
                }
                this.beaten.notify_one();
                this.view().nodes.iter().for_each(|peer| peer.lines.close_idle());
            }
        });
        Ok(())
    }

    /// Gives the lease up at once, so that no write waits for it to lapse.
    pub async fn leave(&self) {
        let mut beats = self.heartbeats.lock().await;
        beats.has_left = true;
        self.set_lease(Instant::now());
        let _ = self.ask(&beats, Duration::ZERO, &Paths::default()).await;
    }

    /// Returns after the next heartbeat, or at once if there was one since the last call.
    pub async fn beaten(&self) {
        self.beaten.notified().await;
    }

    pub fn is_leased(&self) -> bool {
        self.standing.lock().until.is_some_and(|until| Instant::now() < until)
    }

    /// Whether Valkey has been empty so lately that nodes may not have given it their logs yet.
    pub fn is_young(&self) -> bool {
        self.standing.lock().settled.is_some_and(|settled| Instant::now() < settled)
    }

    pub fn check_lease(&self) -> Result<(), Error> {
        if self.is_leased() {
            return Ok(());
        }
        let why =
            self.standing.lock().error.as_ref().map_or_else(|| "it has lapsed".to_owned(), Error::to_string);
        Err(Error::Unavailable(format!("this node has no lease in the cluster: {why}")))
    }

    fn set_lease(&self, until: Instant) {
        self.cache.get().inspect(|cache| cache.trust_until(until));
        self.standing.lock().until = Some(until);
    }

    /// Brings the view up to date as of this call. Callers that come together share one heartbeat.
    pub(crate) async fn beat(&self) -> Result<(), Error> {
        let (asked, mut beats) = (Instant::now(), self.heartbeats.lock().await);
        if let Some((_, outcome)) = beats.last.as_ref().filter(|(began, _)| *began > asked) {
            return outcome.clone();
        }
        let began = Instant::now();
        let mut outcome = self.renew(&mut beats, began).await;
        // Giving up on an interest costs all trust in the cache, and the connection may merely have been closed.
        if outcome.is_err() && self.interests.is_behind() && began.elapsed() < self.dialer.patience {
            beats.last = Some((began, outcome));
            outcome = self.renew(&mut beats, began).await;
        }
        if outcome.is_err() && self.interests.is_behind() {
            self.cache.get().inspect(|cache| cache.trust_until(began));
            self.interests.waive();
        }
        self.standing.lock().error = outcome.clone().err();
        beats.last = Some((began, outcome.clone()));
        outcome
    }

    async fn ask(&self, beats: &Heartbeats, lease: Duration, interests: &Paths) -> Result<Reply, Error> {
        let mut call = invoke(&BEAT);
        call.arg(&self.me.id).arg(serde_json::json!(self.me).to_string()).arg(lease.as_millis() as u64);
        call.arg(PROTOCOL).arg(&self.origin).arg(self.dialer.secret.fingerprint()).arg(token());
        call.arg(&self.view().token).arg(&beats.logs).arg(beats.notice).arg(&self.buckets);
        call.arg(interests.version).arg(self.interests.declared().version).arg(interests.codes());
        // Whatever broke this connection has most likely broken the other.
        self.control.run(&call).await.inspect_err(|_| self.bulk.reset())
    }

    async fn renew(&self, beats: &mut Heartbeats, began: Instant) -> Result<(), Error> {
        if beats.has_left {
            return Err(Error::Unavailable("the node is stopping".into()));
        }
        let interests = self.interests.wanted();
        let (refusal, era, joined, age, roster, members, logs, stamps, notice, unseen, since) =
            self.ask(beats, self.me.lease, &interests).await?;
        if !refusal.is_empty() {
            return Err(self.refusal(&refusal, &era));
        }
        let old = self.view.load_full();
        // A reply that said "joined" may have been lost, but then the roster has changed unseen too.
        let was_out = joined || (roster != old.token && !matches!(beats.last, Some((_, Ok(())))));
        let was_lost = std::mem::replace(&mut beats.declared_since, since) != beats.declared_since;
        let was_unknown = self.interests.confirm(interests) || was_lost;
        if let Some(cache) = self.cache.get() {
            if was_out || was_unknown || notice < beats.notice || unseen.iter().any(Vec::is_empty) {
                cache.distrust();
            }
            for notice in unseen.into_iter().filter(|notice| !notice.is_empty()) {
                cache.clone().apply(Bytes::from(notice)).await;
            }
        }
        beats.notice = notice;
        if roster != old.token {
            let members = members.iter().filter_map(|member| serde_json::from_str(member).ok()).collect();
            let view = View::new(roster, members, &self.me, &old.nodes, &self.dialer);
            if !was_out {
                view.keep_leaders(&old);
            }
            self.view.store(Arc::new(view));
        }
        let mut standing = self.standing.lock();
        if std::mem::replace(&mut beats.logs, logs) != beats.logs {
            standing.stamps = stamps;
        }
        standing.era = era;
        standing.settled =
            Some(Instant::now() + self.me.lease.saturating_sub(Duration::from_millis(age.max(0) as u64)));
        drop(standing);
        if old.token.is_empty() && beats.last.is_some() {
            beats.known_from = Some(began + self.me.lease);
        }
        if beats.known_from.take_if(|from| *from < began).is_some() {
            self.cache.get().inspect(|cache| cache.distrust());
        }
        let until = began + self.me.lease.mul_f32(TRUSTED_SHARE);
        match beats.known_from {
            Some(_) => self.standing.lock().until = Some(until),
            None => self.set_lease(until),
        }
        Ok(())
    }

    fn refusal(&self, what: &str, theirs: &str) -> Error {
        Error::Refused(match what {
            "protocol" => format!(
                "the cluster speaks protocol version {theirs:?}, but this node speaks only 1 to {PROTOCOL}; run one version of Awning on all nodes"
            ),
            "origin" => format!(
                "the cluster caches another origin, {theirs:?}, not {:?}; give the same --origin, or another Valkey database",
                self.origin
            ),
            "buckets" => format!(
                "the cluster serves the buckets {theirs:?}, not {:?}; give all nodes the same --bucket, or stop them all to change it",
                self.buckets
            ),
            _ => "the cluster has another secret; set the same AWNING_CLUSTER_SECRET on all nodes".to_owned(),
        })
    }
}
