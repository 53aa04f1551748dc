//! The origin of a node in a cluster. The node declares each path before it asks about it, so that later writes
//! to the path reach it.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use awning_core::origin::{ByteStream, Opened, Origin, Page, PageStart};
use awning_core::{Meta, ObjectName, Result, Version};

use crate::Peers;

async fn declare_object(peers: &dyn Peers, name: &ObjectName) {
    if !peers.is_declared(name.path()) {
        peers.declare(name.path()).await;
    }
}

/// Declares the folder that holds every key with this prefix.
pub(crate) async fn declare_prefix(peers: &dyn Peers, bucket: &str, prefix: &str) {
    peers.declare(&format!("{bucket}/{}", &prefix[..prefix.rfind('/').map_or(0, |slash| slash + 1)])).await;
}

pub(crate) struct Declaring {
    pub(crate) origin: Arc<dyn Origin>,
    pub(crate) peers: Arc<dyn Peers>,
}

#[async_trait]
impl Origin for Declaring {
    async fn stat(&self, name: &ObjectName) -> Result<Option<Vec<u8>>> {
        declare_object(&*self.peers, name).await;
        self.origin.stat(name).await
    }

    async fn open(&self, name: &ObjectName, known: Option<Meta<'_>>) -> Result<Opened> {
        declare_object(&*self.peers, name).await;
        self.origin.open(name, known).await
    }

    async fn get(&self, version: &Version, range: Range<u64>) -> Result<ByteStream> {
        declare_object(&*self.peers, &version.name).await;
        self.origin.get(version, range).await
    }

    async fn list(&self, bucket: &str, prefix: &str, start: PageStart<'_>) -> Result<Page> {
        declare_prefix(&*self.peers, bucket, prefix).await;
        self.origin.list(bucket, prefix, start).await
    }

    fn identity(&self, bucket: &str) -> Option<String> {
        self.origin.identity(bucket)
    }
}
