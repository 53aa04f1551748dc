//! A reader with all that it needs.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use awning_core::origin::Origin;
use awning_core::policy::NoHints;
use awning_core::{Clock, Meta, ObjectName, Result, Version};
use awning_numa::Node;
use awning_testing::{FifoPolicy, ScriptedOrigin};
use awning_tiers::{Body, DiskConfig, PartitionKeeper, Source, Tiers};
use bytes::BufMut;
use futures::TryStreamExt;

use crate::{Config, Location, Query, Reader, Served, Span};

pub(super) struct Rig {
    pub(super) origin: Arc<ScriptedOrigin>,
    pub(super) tiers: Arc<Tiers>,
    pub(super) reader: Arc<Reader>,
    pub(super) keepers: Vec<PartitionKeeper>,
}

impl Rig {
    pub(super) async fn new(memory: u64, ttl: Duration) -> Self {
        let config = awning_tiers::Config {
            memory,
            partitions: vec![Node { id: None, cpus: Vec::new() }; 2],
            disk: DiskConfig::default(),
            hints: Arc::new(NoHints),
            faults: tokio::sync::mpsc::unbounded_channel().0,
        };
        let (tiers, keepers) = Tiers::open(config).await.unwrap();
        let origin = Arc::new(ScriptedOrigin::default());
        let config = Config {
            origin: origin.clone(),
            terms: crate::Terms { ttl, connections: 100 }.into(),
            tiers: tiers.clone(),
            peers: None,
            clock: Clock::start(),
            serve_stale: Duration::ZERO,
        };
        Self { origin, tiers, reader: Arc::new(Reader::new(config)), keepers }
    }

    /// From now on the keepers run by themselves, with a policy that evicts.
    pub(super) async fn running(mut self) -> Self {
        let mut keepers = std::mem::take(&mut self.keepers);
        tokio::spawn(async move {
            loop {
                for keeper in &mut keepers {
                    while keeper.step() {}
                }
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        });
        self.tiers.install(Some(Arc::new(FifoPolicy::default()))).await.unwrap().unwrap();
        self
    }

    pub(super) async fn current(&self, key: &str) -> Arc<Version> {
        let meta = self.origin.stat(&name(key)).await.unwrap().unwrap();
        self.origin.take_calls();
        Arc::new(Version { name: name(key), etag: Meta::unpack(&meta).etag.to_vec() })
    }
}

pub(super) fn name(key: &str) -> ObjectName {
    ObjectName::new("b", key)
}

/// Bytes that differ from place to place.
pub(super) fn pattern(size: u64) -> Vec<u8> {
    (0..size).map(|at| (at % 251) as u8).collect()
}

pub(super) async fn collect(mut body: Body) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(chunk) = body.try_next().await? {
        bytes.put(chunk);
    }
    Ok(bytes)
}

/// As a client's request, which the cache must be able to take.
pub(super) async fn get(reader: &Reader, key: &str, query: Query) -> Result<(Source, Vec<u8>)> {
    let Served::Object(object) = reader.get(&name(key), &query, |_| {}).await? else {
        panic!("{key} went past the cache")
    };
    Ok((object.source, collect(object.body).await?))
}

pub(super) async fn read(reader: &Reader, location: Location<'_>) -> Result<(Source, Vec<u8>)> {
    let read = reader.reads(name("").bucket(), None).now(location, || {});
    let delivery = read.finish().await?;
    Ok((delivery.source, collect(delivery.body).await?))
}

pub(super) fn in_group(version: &Arc<Version>, group: Range<u64>, wanted: Range<u64>) -> Location<'static> {
    Location::Within { span: Span::new(version.clone(), group, None), wanted, with_rest: true }
}
