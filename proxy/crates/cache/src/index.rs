//! The readers' side of a partition or a drive: a sharded table, and the queues that lead to its keeper.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use awning_core::policy::EntryId;
use crossbeam_queue::{ArrayQueue, SegQueue};
use hashbrown::HashTable;
use parking_lot::RwLock;

use crate::Shared;

/// An entry of any tier.
pub trait Cached {
    fn id(&self) -> EntryId;
    /// Of the key.
    fn hash(&self) -> u64;
    fn key(&self) -> &[u8];
}

/// Enough that growing one shard stalls its readers for milliseconds at most.
const SHARDS: usize = 256;
const HIT_BUFFER: usize = 1 << 16;

/// Aligned, so that readers of neighbouring shards share no cache line.
#[repr(align(64))]
struct Shard<T>(RwLock<HashTable<Shared<T>>>);

pub struct Index<T> {
    shards: Box<[Shard<T>]>,
    pub(crate) hits: ArrayQueue<EntryId>,
    pub(crate) changed_samples: SegQueue<u64>,
    pub(crate) holds_blocks: AtomicBool,
    objects: AtomicU64,
    pub(crate) bytes: AtomicU64,
    pub(crate) evictions: AtomicU64,
    pub(crate) policy_memory: AtomicU64,
}

impl<T: Cached> Index<T> {
    pub(crate) fn new() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| Shard(RwLock::default())).collect(),
            hits: ArrayQueue::new(HIT_BUFFER),
            changed_samples: SegQueue::new(),
            holds_blocks: AtomicBool::new(false),
            objects: AtomicU64::new(0),
            bytes: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
            policy_memory: AtomicU64::new(0),
        }
    }

    /// The table uses a hash's lowest and highest bits, and the choice of partition those from 40 up.
    fn shard(&self, hash: u64) -> &RwLock<HashTable<Shared<T>>> {
        &self.shards[(hash >> 32) as usize % SHARDS].0
    }

    pub fn get(&self, hash: u64, key: &[u8]) -> Option<Shared<T>> {
        self.shard(hash).read().find(hash, |entry| entry.key() == key).cloned()
    }

    pub fn find(&self, hash: u64) -> Option<Shared<T>> {
        self.shard(hash).read().find(hash, |entry| entry.hash() == hash).cloned()
    }

    /// Tells the policy of a read, soon. Dropped if the keeper is far behind.
    pub fn record_hit(&self, entry: &T) {
        let _ = self.hits.push(entry.id());
    }

    /// Tells the policy, soon and without fail, that a sample's score or planned uses changed.
    pub fn record_hint(&self, sample: u64) {
        self.changed_samples.push(sample);
    }

    /// Whether it holds entries whose sample has its home elsewhere.
    pub fn holds_blocks(&self) -> bool {
        self.holds_blocks.load(Relaxed)
    }

    /// What its entries cost the budget.
    pub fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    pub fn objects(&self) -> u64 {
        self.objects.load(Relaxed)
    }

    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    /// Bytes that its eviction instance holds.
    pub fn policy_memory(&self) -> u64 {
        self.policy_memory.load(Relaxed)
    }

    pub(crate) fn publish(&self, entry: Shared<T>) {
        self.shard(entry.hash()).write().insert_unique(entry.hash(), entry, |entry| entry.hash());
        self.objects.fetch_add(1, Relaxed);
    }

    /// Hides it from readers. The caller holds the entry, so its memory is freed outside the lock.
    pub fn withdraw(&self, entry: &Shared<T>) {
        if let Ok(found) =
            self.shard(entry.hash()).write().find_entry(entry.hash(), |it| Shared::ptr_eq(it, entry))
        {
            found.remove();
            self.objects.fetch_sub(1, Relaxed);
        }
    }
}
