//! All the origins behind one port. A bucket's name says which of them a request is for.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use awning_core::origin::{ByteStream, Opened, Origin, Page, PageStart};
use awning_core::{Error, Meta, ObjectName, Op, Result, Version};

use crate::{BucketStatus, Endpoint, Mount, PassThrough, Request, Response, copy_source, xml};

pub struct Origins {
    /// For every name that has no origin of its own.
    default: Option<Endpoint>,
    mounts: ArcSwap<BTreeMap<String, Arc<Mount>>>,
}

enum Chosen<'a> {
    Default(&'a Endpoint),
    Mount(Arc<Mount>),
}

impl std::ops::Deref for Chosen<'_> {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        match self {
            Self::Default(endpoint) => endpoint,
            Self::Mount(mount) => &mount.endpoint,
        }
    }
}

impl Origins {
    pub fn new(default: Option<Endpoint>) -> Self {
        Self { default, mounts: ArcSwap::default() }
    }

    /// A name keeps the origin that it was given first.
    pub fn add(&self, mount: Mount) {
        let mount = Arc::new(mount);
        self.mounts.rcu(|mounts| {
            let mut mounts = BTreeMap::clone(mounts);
            mounts.entry(mount.name.clone()).or_insert_with(|| mount.clone());
            mounts
        });
    }

    /// Whether any of them is read with the proxy's own credentials.
    pub fn has_credentials(&self) -> bool {
        self.default.as_ref().is_some_and(|it| it.has_credentials())
            || self.mounts.load().values().any(|mount| mount.endpoint.has_credentials())
    }

    pub fn statuses(&self) -> Vec<BucketStatus> {
        self.mounts
            .load()
            .values()
            .filter_map(|mount| mount.endpoint.meters.status(&mount.name, &mount.url))
            .collect()
    }

    fn of(&self, bucket: &str) -> Result<Chosen<'_>> {
        if let Some(mount) = self.mounts.load().get(bucket) {
            return Ok(Chosen::Mount(mount.clone()));
        }
        self.default.as_ref().map(Chosen::Default).ok_or_else(|| {
            let advice = "No --bucket has this name, and the proxy has no --origin.";
            Error::new(404, "NoSuchBucket", advice).with("BucketName", bucket)
        })
    }

    async fn list_buckets(&self, request: Request) -> Result<Response> {
        let mounts = self.mounts.load_full();
        let prefix = request.param("prefix").unwrap_or_default().to_owned();
        let is_first_page = request.param("continuation-token").is_none();
        let mut buckets = match &self.default {
            Some(default) if mounts.is_empty() => return default.send(request).await,
            Some(default) => xml::Buckets::parse(&default.send(request).await?.bytes().await?)?,
            None => xml::Buckets::default(),
        };
        buckets.retain(|name| !mounts.contains_key(name));
        buckets.add(mounts.keys().filter(|name| is_first_page && name.starts_with(&prefix)));
        Ok(Response::xml(buckets.write()))
    }
}

#[async_trait]
impl Origin for Origins {
    async fn stat(&self, name: &ObjectName) -> Result<Option<Vec<u8>>> {
        self.of(name.bucket())?.stat(name).await
    }

    async fn open(&self, name: &ObjectName, known: Option<Meta<'_>>) -> Result<Opened> {
        Origin::open(&*self.of(name.bucket())?, name, known).await
    }

    async fn get(&self, version: &Version, range: Range<u64>) -> Result<ByteStream> {
        self.of(version.name.bucket())?.get(version, range).await
    }

    async fn list(&self, bucket: &str, prefix: &str, start: PageStart<'_>) -> Result<Page> {
        self.of(bucket)?.list(bucket, prefix, start).await
    }

    fn identity(&self, bucket: &str) -> Option<String> {
        self.mounts.load().get(bucket).map(|mount| mount.identity.clone())
    }
}

#[async_trait]
impl PassThrough for Origins {
    async fn send(&self, request: Request) -> Result<Response> {
        if request.op == Op::ListBuckets {
            return self.list_buckets(request).await;
        }
        let origin = self.of(&request.bucket)?;
        if request.headers.contains_key("x-amz-copy-source")
            && !std::ptr::eq(&*origin, &*self.of(copy_source(&request.headers)?.0.bucket())?)
        {
            return Err(Error::not_implemented(
                "A copy cannot go from one origin to another. Download and upload it.",
            ));
        }
        origin.send(request).await
    }
}
