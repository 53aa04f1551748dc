//! Reads a prefix into the cache ahead of its readers. The policy decides what stays, as for any read.

use awning_core::origin::{Listed, PageStart};
use awning_core::{Error, ObjectName, Result};
use awning_reader::{Query, Served};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Serialize;

use crate::Node;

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

pub async fn warm(node: &Node, bucket: &str, prefix: &str, progress: &Mutex<WarmProgress>) -> Result<()> {
    progress.lock().capacity = capacity(node);
    let warm_one = |listed: Listed| async move {
        let name = ObjectName::new(bucket, &listed.key);
        node.tiers.wait_for_disk().await;
        let outcome = read_through(node, &name).await;
        let mut progress = progress.lock();
        match outcome {
            Ok(()) => {
                progress.objects += 1;
                progress.bytes += listed.size;
            }
            Err(error) => {
                progress.failed += 1;
                progress.first_error.get_or_insert_with(|| format!("{name}: {error}"));
            }
        }
    };
    let mut token = None;
    loop {
        let page = node.reader.origin().list(bucket, prefix, PageStart::first_or(token.as_deref())).await?;
        progress.lock().listed += page.objects.len() as u64;
        stream::iter(page.objects).for_each_concurrent(AT_ONCE, warm_one).await;
        token = page.next_token;
        if token.is_none() {
            return Ok(());
        }
    }
}

/// Of this node, or of the whole cluster.
fn capacity(node: &Node) -> u64 {
    match &node.peers {
        Some(peers) => peers.cluster.view().nodes.iter().map(|node| node.member.capacity).sum(),
        None => node.tiers.memory_capacity().max(node.tiers.disk_capacity()),
    }
}

async fn read_through(node: &Node, name: &ObjectName) -> Result<()> {
    match node.reader.get(name, &Query::default(), |_| {}).await? {
        Served::Object(object) if object.data.meta().size <= capacity(node) => {
            object.body.try_for_each(|_| async { Ok(()) }).await
        }
        _ => Err(Error::too_large("it cannot be cached: it is larger than the cache, or memory is short")),
    }
}
