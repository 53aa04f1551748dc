//! Answers peers. A read that a peer asks for is never passed on to a third node.
//!
//! The node that its client asked counts a read, and the owner tells the policy.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use awning_cluster::{Lane, Outlet, Peer, Piece, RELAYED, load_piece};
use awning_core::log::{decode, encode};
use awning_core::{ObjectName, Result, Version};
use awning_jobs::{Caller, Document, Request, Route};
use awning_reader::{Need, Outcome};
use awning_tiers::Chunk;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use metrics::counter;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::messages::{Call, Found, read_reply, reply};
use crate::status::node_status;
use crate::{Node, leader, policy};

/// The encoded outcome, and any bytes that follow it.
type Reply = (Vec<u8>, Option<Chunk>);

/// Checks that a connection which began with the preface is a peer's.
pub async fn admit_peer(node: &Node, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> io::Result<()> {
    node.peers.as_ref().ok_or(io::ErrorKind::Unsupported)?.cluster.admit(stream).await
}

/// Runs until the peer hangs up.
pub fn serve_peer(
    node: Arc<Node>,
    stream: impl Outlet<Chunk> + Send + 'static,
) -> BoxFuture<'static, io::Result<()>> {
    Box::pin(awning_cluster::serve(stream, move |call| answer(node.clone(), call)))
}

impl awning_cluster::Cache for Node {
    fn apply(self: Arc<Self>, notice: Bytes) -> BoxFuture<'static, ()> {
        answer(self, notice).map(drop).boxed()
    }

    fn distrust(&self) {
        self.reader.freshness().distrust();
    }

    fn trust_until(&self, until: Instant) {
        self.reader.freshness().trust_until(until);
    }

    fn ask_for_piece(&self, peer: &Arc<Peer>, log: &str, piece: Piece) -> BoxFuture<'static, Option<Bytes>> {
        let answer = peer.call(Lane::Bulk, encode(&Call::Piece { log, piece }));
        Box::pin(async move {
            let (is_found, bytes): (bool, _) = read_reply(answer.await?)?.ok()?;
            // A copy, since a part of the connection's buffer would keep all of that alive.
            is_found.then(|| Bytes::copy_from_slice(&bytes))
        })
    }
}

async fn answer(node: Arc<Node>, message: Bytes) -> Reply {
    match decode(&message) {
        Ok(Call::Object { bucket, key, wants_bytes, max_age }) => {
            let name = ObjectName::new(bucket, key);
            let need = if wants_bytes { Need::Bytes } else { Need::Headers };
            let spend = || {
                if wants_bytes {
                    node.jobs.note_read(name.hash());
                }
            };
            found(&node, node.reader.object_for_peer(&name, need, max_age, spend).await)
        }
        // Boxed, or each read of an object would carry room for them all.
        Ok(call) => Box::pin(answer_other(&node, call, &message)).await,
        Err(error) => (reply(Result::<()>::Err(error)), None),
    }
}

async fn answer_other(node: &Node, call: Call<'_>, message: &Bytes) -> Reply {
    let version =
        |bucket, key, etag: &[u8]| Version { name: ObjectName::new(bucket, key), etag: etag.to_vec() };
    let outcome = match call {
        Call::Part { bucket, key, etag, range, read_length: Some(length) } => {
            return found(node, node.reader.block_for_peer(version(bucket, key, etag), range, length).await);
        }
        Call::Object { .. } | Call::Part { .. } => reply(Ok(None::<Found>)),
        Call::Sample { job, fingerprint, id, offset } => {
            match node.jobs.sample_for_peer(job, fingerprint, id, offset).await {
                Ok((source, bytes)) => {
                    return (reply(Ok(Some(Found { meta: Vec::new(), source, age: 0 }))), Some(bytes));
                }
                Err(error) => reply(Result::<()>::Err(error)),
            }
        }
        Call::Outdated { bucket, key, etag } => {
            node.reader.forget_version(&version(bucket, key, etag)).await;
            reply(Ok(()))
        }
        Call::Forget { changed, relay } => reply(node.forwarder.forget_for_peer(&changed, relay).await),
        Call::Train { route, caller, buckets, machine, body } => {
            let caller = Caller { id: caller, buckets: buckets.as_deref() };
            let outcome = train(node, &caller, route, message.slice_ref(body), machine).await;
            let body = outcome.iter().flatten().next().map(|document| Chunk::from(document.body.clone()));
            return (reply(outcome), body);
        }
        Call::Sync { log: policy::LOG } => reply(node.policies.sync().await),
        Call::Sync { log } => reply(node.jobs.sync(log).await),
        Call::Holdings { job } => reply(node.jobs.holdings_for_peer(job).await),
        Call::Scores { bucket, scores } => reply(node.jobs.take_scores(bucket, scores).await),
        Call::Piece { log, piece } => {
            let bytes = match &node.peers {
                Some(peers) => load_piece(&peers.cluster, log, piece).await.ok().flatten(),
                None => None,
            };
            counter!(RELAYED).increment(bytes.as_ref().map_or(0, |it| it.len() as u64));
            return (reply(Ok(bytes.is_some())), bytes.map(Chunk::from));
        }
        Call::Holder { log, question } => {
            let answer = node.jobs.answer_peer(log, question).await;
            let bytes = answer.as_ref().ok().cloned().flatten();
            counter!(RELAYED).increment(bytes.as_ref().map_or(0, |it| it.len() as u64));
            return (reply(answer.map(|it| it.is_some())), bytes.map(Chunk::from));
        }
        Call::Idle { job } => reply(Ok(node.jobs.idle_time(job))),
        Call::Pace { job } => reply(node.jobs.pace_for_peer(job)),
        Call::Status => reply(Ok(node_status(&node.tiers))),
    };
    (outcome, None)
}

async fn train(
    node: &Node,
    caller: &Caller<'_>,
    route: Route,
    body: Bytes,
    machine: &str,
) -> Result<Option<Document>> {
    let Some(peers) = &node.peers else { return Ok(None) };
    leader::answer(&node.jobs, &peers.cluster, caller, Request::parse(route, body).await?, machine).await
}

fn found(node: &Node, outcome: Result<Outcome>) -> Reply {
    let Ok(Outcome::Found(awning_reader::Found { data, source, .. })) = outcome else {
        return (reply(outcome.map(|_| None::<Found>)), None);
    };
    let age = node.reader.freshness().now().saturating_sub(data.checked());
    let found = Found { meta: data.packed_meta().to_vec(), source, age };
    (reply(Ok(Some(found))), Some(Chunk::whole(data).read_from(source)))
}
