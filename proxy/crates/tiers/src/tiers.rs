//! Looking entries up, and admitting them.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use awning_cache::{Cached, Item, Partition};
use awning_core::policy::{Fault, Hints};
use awning_core::{Error, ObjectName, Result, key_hash};
use awning_numa::{Node, pinned_node};
use bytes::Bytes;
use quick_cache::sync::Cache;
use tokio::sync::{RwLock, mpsc};

use crate::disk::Disk;
use crate::memory::Memory;
use crate::shadow::{Event, Shadow};
use crate::{Data, DiskConfig, DiskPlace, PartitionKeeper, ReadCounts, Source};

/// Objects up to this size are cached whole, and larger ones in blocks of it.
pub const BLOCK: u64 = 1 << 20;
const LEAST_HEADS: u64 = 4 << 20;

/// Carries the identity of a policy that failed, and how.
pub type FaultSender = mpsc::UnboundedSender<(u64, Fault)>;

pub struct Config {
    pub memory: u64,
    /// The node of each partition.
    pub partitions: Vec<Node>,
    pub disk: DiskConfig,
    pub hints: Arc<dyn Hints>,
    pub faults: FaultSender,
}

/// The right to cache one key's bytes. A write of the object revokes it.
pub trait Permit: Send + 'static {
    fn key(&self) -> &Arc<[u8]>;
    fn is_revoked(&self) -> bool;
    /// Runs `store` unless the permit is revoked, which it cannot become meanwhile.
    fn unless_revoked(&self, store: impl FnOnce());
    /// Takes the bytes back, from the cache if they were admitted. If a keeper has died, the permit is
    /// dropped without this call.
    fn finish(self, data: Data);
}

#[derive(Clone, Copy)]
pub struct Admission {
    /// The hash by which jobs know the entry: its own, or that of its object, sample or group.
    pub sample: u64,
    pub to_memory: bool,
    pub to_disk: bool,
    /// Without this, it takes only memory that is free.
    pub may_evict: bool,
}

fn is_full_for(partition: &Partition, len: u64) -> bool {
    partition.used() + 2 * len > partition.capacity()
}

#[derive(Clone)]
pub(crate) struct HeadWeight;

impl quick_cache::Weighter<ObjectName, Data> for HeadWeight {
    fn weight(&self, name: &ObjectName, head: &Data) -> u64 {
        (name.as_bytes().len() + head.packed_meta().len() + 300) as u64
    }
}

pub struct Tiers {
    pub(crate) memory: Memory,
    pub(crate) disk: Disk,
    /// The headers of large objects, and of those that only a HEAD asked for. No policy ranks them: a
    /// cached block is useless without them.
    pub(crate) heads: Cache<ObjectName, Data, HeadWeight>,
    /// Invalidations share it. A copy from memory to disk needs it alone, or it could overtake one.
    pub(crate) invalidating: RwLock<()>,
    pub(crate) shadow: ArcSwapOption<Shadow>,
    pub(crate) hints: Arc<dyn Hints>,
    counts: ReadCounts,
}

impl Tiers {
    /// The caller runs the keepers.
    pub async fn open(config: Config) -> Result<(Arc<Self>, Vec<PartitionKeeper>)> {
        let Config { memory: capacity, partitions, disk, hints, faults } = config;
        let (memory, keepers) = Memory::new(capacity, &partitions, &hints, &faults).map_err(|error| {
            Error::internal(format!("cannot reserve the cache's memory: {error}; lower --memory"))
        })?;
        let tiers = Self {
            memory,
            disk: Disk::open(disk, &hints, &faults).await?,
            heads: Cache::with_weighter(1024, LEAST_HEADS.max(capacity / 256), HeadWeight),
            invalidating: RwLock::default(),
            shadow: ArcSwapOption::empty(),
            hints,
            counts: ReadCounts::new(),
        };
        Ok((Arc::new(tiers), keepers))
    }

    pub fn memory_capacity(&self) -> u64 {
        self.memory.capacity
    }

    pub fn disk_capacity(&self) -> u64 {
        self.disk.capacity
    }

    #[inline]
    pub fn counts(&self) -> &ReadCounts {
        &self.counts
    }

    #[inline]
    pub fn in_memory(&self, hash: u64, key: &[u8]) -> Option<Data> {
        self.memory.home(hash).partition.index.get(hash, key).map(Data::from)
    }

    pub fn on_disk(&self, hash: u64, key: &[u8]) -> Option<Data> {
        self.disk.get(hash, key).map(Data::from)
    }

    pub fn is_on_disk(&self, hash: u64) -> bool {
        self.disk.drive(hash).is_some_and(|drive| drive.index.find(hash).is_some())
    }

    /// What is cached of an object, however old.
    #[inline]
    pub fn object(&self, name: &ObjectName, hash: u64) -> Option<Data> {
        self.in_memory(hash, name.as_bytes())
            .or_else(|| self.on_disk(hash, name.as_bytes()))
            .or_else(|| self.heads.get(name))
    }

    /// The bytes of an entry on disk. `None` if they are damaged, and the entry is then gone.
    pub async fn load(&self, data: &Data) -> Option<Bytes> {
        let record = data.record()?;
        tracing::debug!("reading from the disk tier");
        self.disk.drive(record.hash())?.read(record.clone(), pinned_node()).await
    }

    /// For a client that reads the entry itself, which counts as a hit on it.
    pub fn place_on_disk(&self, data: &Data) -> Option<DiskPlace> {
        let record = data.record()?;
        let drive = self.disk.drive(record.hash())?;
        drive.index.record_hit(record);
        let (file, offset) = drive.place(record);
        Some(DiskPlace { file, offset, checksum: record.checksum() })
    }

    /// Tells the policy of a hit. It hears of a miss when the bytes are offered, but its shadow hears here.
    #[inline]
    pub fn record_read(&self, hash: u64, key_len: usize, data: &Data, source: Source) {
        tracing::debug!(source = source.name(), "the tier that served it");
        let hit = data.entry().filter(|_| source == Source::Hit);
        if let Some(entry) = hit {
            let home = self.memory.home(hash);
            home.partition.index.record_hit(entry);
            self.counts.add_locality(home.node.id != pinned_node());
        }
        if source != Source::Peer {
            self.tell_shadow(hash, || {
                let size = awning_cache::cost(key_len + data.packed_meta().len() + data.len()) as u32;
                Event::Read { key: hash, size, was_hit: hit.is_some() }
            });
        }
    }

    #[inline]
    pub(crate) fn tell_shadow(&self, key: u64, event: impl FnOnce() -> Event) {
        if let Some(shadow) = &*self.shadow.load() {
            shadow.tell(key, event);
        }
    }

    /// Whether jobs are using the cache, and this is a sample of none of them.
    pub fn is_stranger(&self, sample: u64) -> bool {
        self.hints.is_stranger(sample)
    }

    /// Whether admitting this many bytes under the key would evict something.
    pub fn is_full_for(&self, hash: u64, len: u64) -> bool {
        is_full_for(&self.memory.home(hash).partition, len)
    }

    /// Offers an entry to the policy of each tier that `admission` names, and then finishes the permit.
    pub fn admit(&self, permit: impl Permit, admission: Admission, data: Data) {
        let Admission { sample, to_memory, to_disk, may_evict } = admission;
        if to_disk {
            permit.unless_revoked(|| self.disk.write(permit.key(), sample, &data));
        }
        if !to_memory {
            return permit.finish(data);
        }
        let hash = key_hash(permit.key());
        let span = tracing::Span::current();
        let (home, bytes) = (self.memory.home(hash), data.to_bytes(0..data.len()));
        let staged =
            if may_evict { home.partition.stage(permit.key(), data.packed_meta(), &bytes) } else { None };
        home.order(move |keeper| {
            if permit.is_revoked() || (!may_evict && is_full_for(&keeper.partition, data.len() as u64)) {
                return permit.finish(data);
            }
            let (key, meta, checked) = (permit.key(), data.packed_meta(), data.checked());
            let entry = keeper.offer(&Item { key, hash, sample, meta, data: &bytes, checked }, staged);
            tracing::debug!(parent: &span, admitted = entry.is_some(), "the policy has decided");
            permit.finish(entry.map_or(data, Data::from));
        });
    }

    /// Keeps an object's headers. Those of a large one go to disk too, beside its blocks.
    pub fn admit_headers(&self, permit: impl Permit, name: &ObjectName, head: Data) {
        permit.unless_revoked(|| {
            if head.meta().size > BLOCK {
                self.disk.write(permit.key(), name.hash(), &head);
            }
            self.heads.insert(name.clone(), head.clone());
        });
        permit.finish(head);
    }

    /// For a reader that would rather wait than have its fills dropped.
    pub async fn wait_for_disk(&self) {
        while self.disk.is_busy() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}
