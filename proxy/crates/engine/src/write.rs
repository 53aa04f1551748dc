//! Everything that goes to the origin uncached, and the invalidation that writes need.

use std::sync::Arc;
use std::time::Duration;

use awning_core::{Effect, ObjectName, Op, Result};
use awning_origin::{Payload, Request, Response, xml};
use serde::{Deserialize, Serialize};

use crate::{Engine, to_the_end};

/// A write whose reply was lost may still commit later, so its objects are forgotten again after these.
const LATE_COMMITS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(25)];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Changed {
    Objects { bucket: String, keys: Vec<String> },
    Prefix { bucket: String, prefix: String },
}

impl Changed {
    fn names(&self) -> Vec<ObjectName> {
        let Self::Objects { bucket, keys } = self else { return Vec::new() };
        keys.iter().map(|key| ObjectName::new(bucket, key)).collect()
    }
}

impl Engine {
    /// A write that this has answered, in any way, is seen by every later read.
    pub async fn forward(self: &Arc<Self>, request: Request) -> Result<Response> {
        let bucket = request.bucket.clone();
        let changed = match (request.op.effect(), &request.body) {
            (Effect::Reads, _) if matches!(request.op, Op::ListObjects | Op::ListObjectsV2) => {
                return self.list(request).await;
            }
            (Effect::Reads | Effect::Stages, _) => {
                let is_read = request.op == Op::GetObject;
                let response = self.origin.send(request).await?;
                is_read.then(|| self.count_uncached(&response));
                return Ok(response);
            }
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
        let writing = self.keep_off_disk(changed.names().iter().map(ObjectName::hash).collect());
        match self.store.check() {
            Ok(()) => self.forget_here(&changed).await?,
            // It shows, while nothing has changed yet, whether the other nodes can be told without Valkey.
            Err(_) => self.forget_everywhere(&changed).await?,
        };
        // A copy or a completion sends its 200 at once, and commits before the end of the body.
        let outcome = match self.origin.send(request).await {
            Ok(mut response) => {
                response.bytes().await.map(|body| Response::new(response.status, response.headers, body))
            }
            failed => failed,
        };
        let forgotten = self.forget_everywhere(&changed).await;
        if outcome.as_ref().is_err_and(|error| error.status().is_server_error() && error.code() != "SlowDown")
        {
            tokio::spawn(async move {
                for pause in LATE_COMMITS {
                    tokio::time::sleep(pause).await;
                    let _ = self.forget_everywhere(&changed).await;
                }
                drop(writing);
            });
        }
        forgotten.and(outcome)
    }

    async fn forget_everywhere(&self, changed: &Changed) -> Result<usize> {
        let (here, elsewhere) =
            tokio::join!(self.forget_here(changed), self.tell_peers_to_forget(changed, false));
        elsewhere.and(here)
    }

    /// Counts the entries, for a prefix.
    pub(crate) async fn forget_here(&self, changed: &Changed) -> Result<usize> {
        match changed {
            Changed::Objects { bucket, keys } => {
                self.listings.forget(bucket, |prefix| keys.iter().any(|key| key.starts_with(prefix)));
                self.forget(&changed.names()).await.map(|()| 0)
            }
            Changed::Prefix { bucket, prefix } => {
                self.listings
                    .forget(bucket, |listed| listed.starts_with(prefix) || prefix.starts_with(listed));
                self.forget_prefix(format!("{bucket}/{prefix}")).await
            }
        }
    }

    /// Forgets the objects and listings under a prefix, and counts this node's entries among them.
    pub async fn invalidate(self: &Arc<Self>, bucket: String, prefix: String) -> Result<usize> {
        let this = self.clone();
        to_the_end(async move { this.forget_everywhere(&Changed::Prefix { bucket, prefix }).await }).await
    }
}
