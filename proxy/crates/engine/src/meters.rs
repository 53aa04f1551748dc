//! Counts reads. Each thread has counters of its own, which a scrape adds up.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use awning_cache::{Cached, Entry};
use metrics::{counter, describe_counter};
use serde::{Deserialize, Serialize};

use crate::Engine;

const STRIPES: usize = 256;

/// Where a read's bytes came from, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Source {
    Hit,
    Disk,
    Peer,
    Prefetched,
    Miss,
}

impl Source {
    const ALL: [Self; 5] = [Self::Hit, Self::Disk, Self::Peer, Self::Prefetched, Self::Miss];

    pub fn name(self) -> &'static str {
        ["hit", "disk", "peer", "prefetched", "miss"][self as usize]
    }

    pub(crate) fn is_cached(self) -> bool {
        self <= Self::Peer
    }
}

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static NODE: Cell<Option<u32>> = const { Cell::new(None) };
    static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES;
}

/// Says which node the calling thread is pinned to.
pub fn set_worker_node(node: Option<u32>) {
    NODE.set(node);
}

pub(crate) fn worker_node() -> Option<u32> {
    NODE.get()
}

#[derive(Default)]
#[repr(align(128))]
struct Stripe {
    /// By source.
    reads: [AtomicU64; 5],
    bytes: [AtomicU64; 5],
    /// Hits that were local, and remote.
    localities: [AtomicU64; 2],
}

pub(crate) struct Meters(Vec<Stripe>);

impl Meters {
    pub(crate) fn new() -> Self {
        Self((0..STRIPES).map(|_| Stripe::default()).collect())
    }

    fn own(&self) -> &Stripe {
        &self.0[STRIPE.with(|stripe| *stripe)]
    }

    fn total(&self, of: impl Fn(&Stripe) -> &AtomicU64) -> u64 {
        self.0.iter().map(|stripe| of(stripe).load(Relaxed)).sum()
    }

    pub(crate) fn count_read(&self, source: Source, bytes: u64) {
        let own = self.own();
        own.reads[source as usize].fetch_add(1, Relaxed);
        own.bytes[source as usize].fetch_add(bytes, Relaxed);
    }

    /// All reads, and those that some cache had.
    pub(crate) fn reads(&self) -> (u64, u64) {
        let counts = Source::ALL.map(|source| self.total(|stripe| &stripe.reads[source as usize]));
        (counts.iter().sum(), counts[..=Source::Peer as usize].iter().sum())
    }

    pub(crate) fn record(&self) {
        describe_counter!(
            "awning_reads_total",
            "Object reads and batch items, by where their bytes came from"
        );
        describe_counter!("awning_read_bytes_total", "Bytes of those reads");
        describe_counter!(
            "awning_numa_reads_total",
            "Hits, by whether the worker and the memory share a node"
        );
        for (at, source) in Source::ALL.into_iter().enumerate() {
            counter!("awning_reads_total", "source" => source.name())
                .absolute(self.total(|it| &it.reads[at]));
            counter!("awning_read_bytes_total", "source" => source.name())
                .absolute(self.total(|it| &it.bytes[at]));
        }
        for (at, locality) in ["local", "remote"].into_iter().enumerate() {
            counter!("awning_numa_reads_total", "locality" => locality)
                .absolute(self.total(|it| &it.localities[at]));
        }
    }
}

impl Engine {
    /// Tells the policy, its shadow and the metrics that an entry was read.
    pub(crate) fn record_hit(&self, hash: u64, entry: &Entry) {
        let home = self.memory.home(hash);
        home.partition.index.record_hit(entry);
        self.meters.own().localities[usize::from(home.node.id != worker_node())].fetch_add(1, Relaxed);
        self.policies.shadow_read(hash, || entry.key().len() + entry.meta().len() + entry.data_len(), true);
    }
}
