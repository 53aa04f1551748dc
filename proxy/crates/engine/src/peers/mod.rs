//! This node among the others: what it asks of them, and in [`answer`] what it does when asked.
//!
//! A node keeps no copy of what another owns, and never passes on a read that a peer asked for.

mod answer;
mod messages;

use std::sync::Arc;
use std::time::Instant;

use awning_cluster::{Answer, Lane, Peer};
use awning_core::{Error, ObjectName, Result};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
pub(crate) use messages::{Call, Found, read_reply};
use serde::de::DeserializeOwned;

use crate::data::Loose;
use crate::read::{Filled, Need, Outcome, Part, Want, is_gone};
use crate::store::encode;
use crate::write::Changed;
use crate::{Engine, Source, Time};

/// A read that its owner has been asked for.
pub(crate) struct Asked {
    answer: Answer,
    began: Time,
    /// Of a part.
    length: Option<u64>,
}

impl Asked {
    pub(crate) fn is_ready(&self) -> bool {
        self.answer.is_ready()
    }

    /// `None` if this node should try for itself.
    pub(crate) async fn wait(self) -> Outcome {
        match self.answer.await.and_then(read_reply::<Option<Found>>) {
            Some(Ok((Some(found), bytes)))
                if self.length.is_none_or(|length| length == bytes.len() as u64) =>
            {
                let loose = Loose::new(found.meta, bytes, self.began.saturating_sub(found.age), None);
                Ok(Some(Filled::new(loose.into(), found.source.max(Source::Peer))))
            }
            // Any other error may be the owner's own, as with expired credentials.
            Some(Err(error)) if is_gone(&error) => Err(error),
            _ => Ok(None),
        }
    }
}

impl awning_cluster::Cache for Engine {
    fn apply(self: Arc<Self>, notice: Bytes) -> BoxFuture<'static, ()> {
        self.answer_peer(notice).map(drop).boxed()
    }

    fn distrust(&self) {
        self.clock.distrust();
    }

    fn trust_until(&self, until: Instant) {
        self.clock.trust_until(until);
    }
}

impl Engine {
    pub(crate) async fn join_cluster(self: &Arc<Self>) -> Result<()> {
        let Some(cluster) = self.cluster().cloned() else { return Ok(()) };
        cluster.join(self.clone()).await.map_err(Error::internal)?;
        let _ = self.sync_policy().await;
        let this = self.clone();
        tokio::spawn(async move {
            loop {
                if cluster.is_leased() {
                    tokio::join!(this.keep_policy_in_step(&cluster), this.keep_jobs_in_step(&cluster));
                }
                cluster.beaten().await;
            }
        });
        Ok(())
    }

    pub(crate) fn nodes(&self) -> usize {
        self.cluster().map_or(1, |cluster| cluster.view().nodes.len())
    }

    /// The node that owns a hash, if that is another one and it answers.
    pub(crate) fn owner(&self, hash: u64) -> Option<Arc<Peer>> {
        let view = self.cluster()?.view();
        view.nodes.get(view.owner(hash)).filter(|peer| !peer.is_me && !peer.is_down()).cloned()
    }

    pub(crate) fn ask_for_object(&self, name: &ObjectName, want: Want) -> Option<Asked> {
        self.cluster().filter(|_| !want.is_local)?;
        let (peer, began) = (self.owner(name.hash())?, self.clock.now());
        // The owner's floor is the one that counts for its entries, so this node's own is left out.
        let since =
            if want.since == self.clock.floor() { began.saturating_sub(self.clock.ttl) } else { want.since };
        let max_age = if self.clock.checks_every_read() { 0 } else { began.saturating_sub(since) };
        let call = Call::Object {
            bucket: name.bucket(),
            key: name.key(),
            wants_bytes: want.need == Need::Bytes,
            max_age,
        };
        Some(Asked { answer: peer.call(Lane::Reads, encode(&call)), began, length: None })
    }

    pub(crate) fn ask_for_part(&self, name: &ObjectName, etag: &[u8], part: &Part) -> Option<Asked> {
        let (peer, range) = (self.owner(part.place())?, part.range.clone());
        let length = Some(range.end - range.start);
        let call = Call::Part {
            bucket: name.bucket(),
            key: name.key(),
            etag,
            range,
            read_length: part.read_length(),
        };
        Some(Asked { answer: peer.call(Lane::Reads, encode(&call)), began: 0, length })
    }

    /// The node that holds an object's headers may not be the one that finds its version gone.
    pub(crate) async fn tell_owner_of_change(&self, name: &ObjectName, etag: &[u8]) {
        if let Some(peer) = self.owner(name.hash()) {
            peer.call(Lane::Reads, encode(&Call::Outdated { bucket: name.bucket(), key: name.key(), etag }))
                .await;
        }
    }

    pub(crate) async fn tell_peers_to_forget(&self, changed: &Changed, is_relayed: bool) -> Result<()> {
        let Some(cluster) = self.cluster() else { return Ok(()) };
        let [notice, relayed] =
            [false, !is_relayed].map(|relay| encode(&Call::Forget { changed: changed.clone(), relay }));
        Ok(cluster.notify(&notice, &relayed).await?)
    }

    /// Asks all other nodes, and gives the answers that come within two leases.
    pub(crate) async fn ask_peers<T: DeserializeOwned>(&self, call: &Call<'_>) -> Vec<(Arc<Peer>, T)> {
        let Some(cluster) = self.cluster() else { return Vec::new() };
        let (peers, call) = (cluster.view().nodes.clone(), encode(call));
        let ask = |peer: Arc<Peer>| {
            let answer = tokio::time::timeout(2 * cluster.me().lease, peer.call(Lane::Bulk, call.clone()));
            async move { Some((peer, read_reply(answer.await.ok()??)?.ok()?.0)) }
        };
        join_all(peers.into_iter().filter(|peer| !peer.is_me).map(ask)).await.into_iter().flatten().collect()
    }

    /// Has the other nodes read a log now. One that misses this does so at its next heartbeat.
    pub(crate) async fn tell_peers_to_sync(&self, log: &str) {
        if let Some(cluster) = self.cluster() {
            cluster.refresh().await;
            self.ask_peers::<()>(&Call::Sync { log }).await;
        }
    }
}
