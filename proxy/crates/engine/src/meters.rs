//! Counters of reads.

use std::cell::Cell;

use metrics::{Counter, counter, describe_counter};

use crate::Engine;

/// Where a read's bytes came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Hit,
    Prefetched,
    Miss,
}

impl Source {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Prefetched => "prefetched",
            Self::Miss => "miss",
        }
    }
}

thread_local! {
    static NODE: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Says which node the calling thread is pinned to.
pub fn set_worker_node(node: Option<u32>) {
    NODE.set(node);
}

pub(crate) struct Meters {
    /// Reads and bytes, by source.
    sources: [(Counter, Counter); 3],
    local: Counter,
    remote: Counter,
}

impl Meters {
    pub(crate) fn new() -> Self {
        describe_counter!(
            "awning_reads_total",
            "Object reads and batch items, by where their bytes came from"
        );
        describe_counter!("awning_read_bytes_total", "Bytes of those reads");
        describe_counter!(
            "awning_numa_reads_total",
            "Hits, by whether the worker and the memory share a node"
        );
        let source = |name| {
            (
                counter!("awning_reads_total", "source" => name),
                counter!("awning_read_bytes_total", "source" => name),
            )
        };
        // Always zero, so that a query over all of the header's values finds each.
        let _ = ["disk", "peer"].map(source);
        let [local, remote] =
            ["local", "remote"].map(|it| counter!("awning_numa_reads_total", "locality" => it));
        Self {
            sources: [Source::Hit, Source::Prefetched, Source::Miss].map(|it| source(it.name())),
            local,
            remote,
        }
    }

    pub(crate) fn count_read(&self, source: Source, bytes: u64) {
        let (reads, read_bytes) = &self.sources[source as usize];
        reads.increment(1);
        read_bytes.increment(bytes);
    }
}

impl Engine {
    /// Tells the policy, its shadow and the metrics that an entry was read.
    pub(crate) fn record_hit(&self, hash: u64, entry: &awning_cache::Entry) {
        let home = self.memory.home(hash);
        home.partition.record_hit(entry);
        if home.node.id == NODE.get() { &self.meters.local } else { &self.meters.remote }.increment(1);
        self.policies.shadow_read(hash, entry.key().len() + entry.meta().len() + entry.data_len(), true);
    }
}
