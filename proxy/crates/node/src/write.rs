//! Everything that goes to the origin uncached, and the invalidation that writes need.

use std::sync::Arc;
use std::time::Duration;

use awning_core::{Effect, Error, ObjectName, Op, Result, spawn, to_the_end};
use awning_jobs::JobTable;
use awning_origin::{PassThrough, Payload, Request, Response, xml};
use awning_reader::Reader;
use awning_tiers::Tiers;

use crate::listings::Listings;
use crate::messages::Changed;
use crate::peers::Peers;

/// A write whose reply was lost may still commit later, so its objects are forgotten again after these.
const LATE_COMMITS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(25)];

fn may_still_commit(error: &Error) -> bool {
    error.status().is_server_error() && !matches!(error.code(), "SlowDown" | "NotImplemented")
}

fn names(changed: &Changed) -> Vec<ObjectName> {
    let Changed::Objects { bucket, keys } = changed else { return Vec::new() };
    keys.iter().map(|key| ObjectName::new(bucket, key)).collect()
}

pub(crate) struct Forwarder {
    origin: Arc<dyn PassThrough>,
    reader: Arc<Reader>,
    tiers: Arc<Tiers>,
    peers: Option<Arc<Peers>>,
    jobs: Arc<JobTable>,
    listings: Listings,
}

impl Forwarder {
    pub(crate) fn new(
        origin: Arc<dyn PassThrough>,
        reader: Arc<Reader>,
        tiers: Arc<Tiers>,
        peers: Option<Arc<Peers>>,
        jobs: Arc<JobTable>,
    ) -> Arc<Self> {
        Arc::new(Self { origin, reader, tiers, peers, jobs, listings: Listings::new() })
    }

    pub(crate) async fn forward(self: &Arc<Self>, request: Request) -> Result<Response> {
        let origin = &self.origin;
        let bucket = request.bucket.clone();
        let changed = match (request.op.effect(), &request.body) {
            (Effect::Reads, _) if matches!(request.op, Op::ListObjects | Op::ListObjectsV2) => {
                return self.listings.list(&**origin, &self.reader, request).await;
            }
            (Effect::Reads | Effect::Stages, _) => return origin.send(request).await,
            (Effect::ChangesObject, _) => Changed::Objects { bucket, keys: vec![request.key.clone()] },
            (Effect::ChangesListed, Payload::Whole(document)) => {
                let listed = xml::Delete::parse(document)?.objects;
                Changed::Objects { bucket, keys: listed.into_iter().map(|object| object.key).collect() }
            }
            (Effect::ChangesListed | Effect::ChangesBucket, _) => {
                Changed::Prefix { bucket, prefix: String::new() }
            }
        };
        to_the_end(self.clone().write(request, changed)).await
    }

    async fn write(self: Arc<Self>, request: Request, changed: Changed) -> Result<Response> {
        let writing = self.tiers.keep_off_disk(&names(&changed));
        if self.peers.as_ref().is_none_or(|peers| peers.cluster.is_leased()) {
            self.forget_here(&changed).await?;
        } else {
            // It shows, while nothing has changed yet, whether the other nodes can be told without Valkey.
            self.forget_everywhere(&changed).await?;
        }
        let announced = match &self.peers {
            Some(peers) => peers.begin_write(&changed).await,
            None => None,
        };
        // A copy or a completion sends its 200 at once, and commits before the end of the body.
        let outcome = match self.origin.send(request).await {
            Ok(mut response) => {
                response.bytes().await.map(|body| Response::new(response.status, response.headers, body))
            }
            failed => failed,
        };
        let forgotten = self.forget_everywhere(&changed).await;
        if outcome.as_ref().is_err_and(may_still_commit) {
            spawn(async move {
                for pause in LATE_COMMITS {
                    tokio::time::sleep(pause).await;
                    let _ = self.forget_everywhere(&changed).await;
                }
                drop((writing, announced));
            });
        }
        forgotten.and(outcome)
    }

    pub(crate) async fn invalidate(self: &Arc<Self>, bucket: String, prefix: String) -> Result<usize> {
        let this = self.clone();
        to_the_end(async move { this.forget_everywhere(&Changed::Prefix { bucket, prefix }).await }).await
    }

    /// With `relay`, the peer could not reach Valkey, and may not know of every node that this one does.
    pub(crate) async fn forget_for_peer(&self, changed: &Changed, relay: bool) -> Result<()> {
        // What a failing drive would keep is revalidated after a restart, as all is when a node joins.
        let _ = self.forget_here(changed).await;
        match &self.peers {
            Some(peers) if relay && peers.cluster.is_leased() => peers.tell_to_forget(changed, true).await,
            _ => Ok(()),
        }
    }

    async fn forget_everywhere(&self, changed: &Changed) -> Result<usize> {
        let Some(peers) = &self.peers else { return self.forget_here(changed).await };
        let (here, elsewhere) = tokio::join!(self.forget_here(changed), peers.tell_to_forget(changed, false));
        elsewhere.and(here)
    }

    fn forget_listings(&self, bucket: &str, is_affected: impl Fn(&str) -> bool) {
        self.listings.forget(bucket, &is_affected);
        self.jobs.forget_listings(bucket, &is_affected);
    }

    /// Counts the entries, for a prefix.
    async fn forget_here(&self, changed: &Changed) -> Result<usize> {
        match changed {
            Changed::Objects { bucket, keys } => {
                self.forget_listings(bucket, |prefix| keys.iter().any(|key| key.starts_with(prefix)));
                self.reader.forget(&names(changed)).await.map(|()| 0)
            }
            Changed::Prefix { bucket, prefix } => {
                self.forget_listings(bucket, |listed| {
                    listed.starts_with(prefix) || prefix.starts_with(listed)
                });
                self.reader.forget_prefix(&format!("{bucket}/{prefix}")).await
            }
        }
    }
}
