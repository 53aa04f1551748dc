//! The readers' side of a partition: a sharded index, and the queues that lead to its keeper.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use awning_core::policy::EntryId;
use crossbeam_queue::{ArrayQueue, SegQueue};
use hashbrown::HashTable;
use parking_lot::RwLock;

use crate::Entry;
use crate::arena::Arena;

/// Enough that growing one shard stalls its readers for milliseconds at most.
const SHARDS: usize = 256;
const HIT_BUFFER: usize = 1 << 16;

/// Aligned, so that readers of neighbouring shards share no cache line.
#[derive(Default)]
#[repr(align(64))]
struct Shard(RwLock<HashTable<Arc<Entry>>>);

pub struct Partition {
    pub(crate) arena: Arc<Arena>,
    shards: Box<[Shard]>,
    pub(crate) hits: ArrayQueue<EntryId>,
    pub(crate) changed_samples: SegQueue<u64>,
    pub(crate) holds_blocks: AtomicBool,
    pub(crate) objects: AtomicU64,
    pub(crate) evictions: AtomicU64,
    pub(crate) policy_memory: AtomicU64,
}

impl Partition {
    pub(crate) fn new(arena: Arc<Arena>) -> Self {
        Self {
            arena,
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            hits: ArrayQueue::new(HIT_BUFFER),
            changed_samples: SegQueue::new(),
            holds_blocks: AtomicBool::new(false),
            objects: AtomicU64::new(0),
            evictions: AtomicU64::new(0),
            policy_memory: AtomicU64::new(0),
        }
    }

    /// The table uses a hash's lowest and highest bits, and the choice of partition those from 40 up.
    fn shard(&self, hash: u64) -> &RwLock<HashTable<Arc<Entry>>> {
        &self.shards[(hash >> 32) as usize % SHARDS].0
    }

    pub fn get(&self, hash: u64, key: &[u8]) -> Option<Arc<Entry>> {
        self.shard(hash).read().find(hash, |entry| entry.hash == hash && entry.key() == key).cloned()
    }

    /// Tells the policy of a read, soon. Dropped if the keeper is far behind.
    pub fn record_hit(&self, entry: &Entry) {
        let _ = self.hits.push(entry.id);
    }

    /// Tells the policy, soon and without fail, that a sample's score or planned uses changed.
    pub fn record_hint(&self, sample: u64) {
        self.changed_samples.push(sample);
    }

    /// Whether it holds entries whose sample has its home elsewhere.
    pub fn holds_blocks(&self) -> bool {
        self.holds_blocks.load(Relaxed)
    }

    pub fn capacity(&self) -> u64 {
        self.arena.capacity()
    }

    /// Includes evicted entries that readers still hold.
    pub fn used(&self) -> u64 {
        self.arena.used()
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

    pub(crate) fn publish(&self, entry: Arc<Entry>) {
        self.shard(entry.hash).write().insert_unique(entry.hash, entry, |entry| entry.hash);
        self.objects.fetch_add(1, Relaxed);
    }

    /// The caller holds the entry, so its memory is freed outside the lock.
    pub(crate) fn withdraw(&self, entry: &Arc<Entry>) {
        if let Ok(found) = self.shard(entry.hash).write().find_entry(entry.hash, |it| Arc::ptr_eq(it, entry))
        {
            found.remove();
            self.objects.fetch_sub(1, Relaxed);
        }
    }
}
