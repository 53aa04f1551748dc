//! Everything that goes to the origin uncached, and the invalidation that writes need.

use std::sync::Arc;
use std::time::Duration;

use awning_core::{Effect, Error, ObjectName, Op, Result};
use awning_origin::{Payload, Request, Response, xml};
use futures::future::join_all;

use crate::Engine;

/// A write whose reply was lost may still commit later, so its objects are forgotten again after these.
const LATE_COMMITS: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(25)];

enum Changed {
    Objects(Vec<ObjectName>),
    Bucket(String),
}

impl Engine {
    /// A write that this has answered, in any way, is seen by every later read.
    pub async fn forward(self: &Arc<Self>, request: Request) -> Result<Response> {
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
            (Effect::ChangesObject, _) => {
                Changed::Objects(vec![ObjectName::new(&request.bucket, &request.key)])
            }
            (Effect::ChangesListed, Payload::Whole(document)) => {
                let listed = xml::Delete::parse(document)?.objects;
                Changed::Objects(
                    listed.iter().map(|object| ObjectName::new(&request.bucket, &object.key)).collect(),
                )
            }
            (Effect::ChangesListed | Effect::ChangesBucket, _) => Changed::Bucket(request.bucket.clone()),
        };
        // In a task of its own, so that a client that hangs up cannot skip the second invalidation.
        tokio::spawn(self.clone().write(request, changed)).await.map_err(Error::internal)?
    }

    async fn write(self: Arc<Self>, request: Request, changed: Changed) -> Result<Response> {
        self.forget_changed(&changed).await;
        // A copy or a completion sends its 200 at once, and commits before the end of the body.
        let outcome = match self.origin.send(request).await {
            Ok(mut response) => {
                response.bytes().await.map(|body| Response::new(response.status, response.headers, body))
            }
            failed => failed,
        };
        self.forget_changed(&changed).await;
        if outcome.as_ref().is_err_and(|error| error.status().is_server_error() && error.code() != "SlowDown")
        {
            tokio::spawn(async move {
                for pause in LATE_COMMITS {
                    tokio::time::sleep(pause).await;
                    self.forget_changed(&changed).await;
                }
            });
        }
        outcome
    }

    async fn forget_changed(&self, changed: &Changed) {
        match changed {
            Changed::Objects(names) => {
                names.iter().for_each(|name| {
                    self.listings.forget(name.bucket(), |prefix| name.key().starts_with(prefix))
                });
                join_all(names.iter().map(|name| self.forget(name))).await;
            }
            Changed::Bucket(bucket) => _ = self.invalidate(bucket, "").await,
        }
    }

    /// Forgets the objects and listings under a prefix, and counts the cache's entries among them.
    pub async fn invalidate(&self, bucket: &str, prefix: &str) -> Result<usize> {
        self.listings.forget(bucket, |listed| listed.starts_with(prefix) || prefix.starts_with(listed));
        self.forget_prefix(format!("{bucket}/{prefix}")).await
    }
}
