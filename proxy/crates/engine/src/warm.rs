//! Reads a prefix into the cache ahead of its readers. The policy decides what stays, as for any read.

use std::sync::Arc;

use awning_core::{ObjectName, Op, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use parking_lot::Mutex;
use serde::Serialize;

use crate::read::Need;
use crate::{Engine, Read};

const AT_ONCE: usize = 32;

#[derive(Clone, Default, Serialize)]
pub struct WarmProgress {
    /// The objects found so far.
    listed: u64,
    objects: u64,
    bytes: u64,
    failed: u64,
    first_error: Option<String>,
    /// The cache's size, since more bytes than that cannot all stay.
    capacity: u64,
}

impl Engine {
    pub async fn warm(
        self: &Arc<Self>,
        bucket: &str,
        prefix: &str,
        progress: &Mutex<WarmProgress>,
    ) -> Result<()> {
        progress.lock().capacity = self.capacity();
        let mut token = None;
        loop {
            let page = self.origin.list(bucket, prefix, "", token.as_deref()).await?;
            progress.lock().listed += page.objects.len() as u64;
            let warm = |listed: awning_origin::xml::Listed| async move {
                let name = ObjectName::new(bucket, &listed.key);
                self.disk.wait_for_room().await;
                let outcome = self.read_through(&name).await;
                let mut progress = progress.lock();
                match outcome {
                    Ok(()) => {
                        (progress.objects, progress.bytes) =
                            (progress.objects + 1, progress.bytes + listed.size)
                    }
                    Err(error) => {
                        progress.failed += 1;
                        progress.first_error.get_or_insert_with(|| format!("{name}: {error}"));
                    }
                }
            };
            stream::iter(page.objects).for_each_concurrent(AT_ONCE, warm).await;
            token = page.next_token;
            if token.is_none() {
                return Ok(());
            }
        }
    }

    /// Of this node, or of the whole cluster.
    fn capacity(&self) -> u64 {
        match self.cluster() {
            Some(cluster) => cluster.view().nodes.iter().map(|node| node.member.capacity).sum(),
            None => self.memory.capacity.max(self.disk.capacity),
        }
    }

    async fn read_through(self: &Arc<Self>, name: &ObjectName) -> Result<()> {
        let want = self.want(Need::Bytes);
        match self
            .finish_read(name, Op::GetObject, &HeaderMap::new(), want, self.begin_object(name, want))
            .await?
        {
            Read::Object(object) if object.data.meta().size <= self.capacity() => {
                object.body.try_for_each(|_| async { Ok(()) }).await
            }
            _ => Err(awning_core::Error::too_large(
                "it cannot be cached: it is larger than the cache, or memory is short",
            )),
        }
    }
}
