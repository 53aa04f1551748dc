//! Counts reads. Each thread has counters of its own, which a scrape adds up.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use serde::{Deserialize, Serialize};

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
    pub const ALL: [Self; 5] = [Self::Hit, Self::Disk, Self::Peer, Self::Prefetched, Self::Miss];

    pub fn name(self) -> &'static str {
        ["hit", "disk", "peer", "prefetched", "miss"][self as usize]
    }

    pub fn is_cached(self) -> bool {
        self <= Self::Peer
    }
}

static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES;
}

#[derive(Default)]
#[repr(align(128))]
struct Stripe {
    /// These two are by source.
    reads: [AtomicU64; 5],
    bytes: [AtomicU64; 5],
    /// Hits on the worker's own NUMA node, and on another.
    localities: [AtomicU64; 2],
}

pub struct ReadCounts(Vec<Stripe>);

impl ReadCounts {
    pub(crate) fn new() -> Self {
        Self((0..STRIPES).map(|_| Stripe::default()).collect())
    }

    #[inline]
    fn own(&self) -> &Stripe {
        &self.0[STRIPE.with(|stripe| *stripe)]
    }

    fn total(&self, of: impl Fn(&Stripe) -> &AtomicU64) -> u64 {
        self.0.iter().map(|stripe| of(stripe).load(Relaxed)).sum()
    }

    #[inline]
    pub fn add(&self, source: Source, bytes: u64) {
        let own = self.own();
        own.reads[source as usize].fetch_add(1, Relaxed);
        own.bytes[source as usize].fetch_add(bytes, Relaxed);
    }

    #[inline]
    pub(crate) fn add_locality(&self, is_remote: bool) {
        self.own().localities[usize::from(is_remote)].fetch_add(1, Relaxed);
    }

    pub fn reads(&self, source: Source) -> u64 {
        self.total(|stripe| &stripe.reads[source as usize])
    }

    pub fn bytes(&self, source: Source) -> u64 {
        self.total(|stripe| &stripe.bytes[source as usize])
    }

    /// Hits whose worker and memory shared a NUMA node, and the others.
    pub fn localities(&self) -> [u64; 2] {
        [0, 1].map(|at| self.total(|stripe| &stripe.localities[at]))
    }
}
