//! Replays reads, or whole training runs, through the cache's own ledger and the Wasm host, with no bytes and no network.

mod belady;
mod chart;
mod trace;
mod training;
mod workload;

use std::sync::Arc;
use std::time::Instant;

use awning_cache::Model;
use awning_core::policy::Policy as _;
use awning_core::policy::{Fault, NoHints};
use awning_wasm::Policy;
pub use chart::{Bars, bar_chart, chart};
use serde::Serialize;
pub use trace::{Trace, TraceError};
pub use training::{Cost, Dataset, Link, Sharding, Training};
pub use workload::Workload;

const BELADY: &str = "belady";

#[derive(Serialize)]
pub struct Outcome {
    pub policy: String,
    pub capacity: u64,
    pub misses: u64,
    pub hit_ratio: f64,
    pub byte_hit_ratio: f64,
    pub reads_per_second: f64,
}

impl Trace {
    /// A policy without eviction fills the cache and keeps it, as it would in the proxy.
    pub fn replay(&self, policy: &Policy, capacity: u64, seed: u64) -> Result<Outcome, Fault> {
        let mut model = Model::new(capacity, Arc::new(NoHints));
        model.install(policy.eviction(capacity, seed)?)?;
        let outcome = self.tally(
            policy.name(),
            capacity,
            self.reads.iter().map(|read| model.read(read.key, read.size)),
        );
        model.health().map(|()| outcome)
    }

    /// The most hits that any eviction can have, if all objects are of one size; otherwise nearly so.
    pub fn belady(&self, capacity: u64) -> Outcome {
        self.tally(BELADY, capacity, belady::hits(&self.reads, capacity))
    }

    fn tally(&self, policy: &str, capacity: u64, hits: impl Iterator<Item = bool>) -> Outcome {
        let (began, mut misses, mut bytes, mut hit_bytes) = (Instant::now(), 0, 0, 0);
        for (read, hit) in self.reads.iter().zip(hits) {
            misses += u64::from(!hit);
            bytes += u64::from(read.size);
            hit_bytes += u64::from(hit) * u64::from(read.size);
        }
        let reads = self.reads.len() as f64;
        Outcome {
            policy: policy.to_owned(),
            capacity,
            misses,
            hit_ratio: 1.0 - misses as f64 / reads,
            byte_hit_ratio: hit_bytes as f64 / bytes as f64,
            reads_per_second: reads / began.elapsed().as_secs_f64(),
        }
    }
}

/// These counts change only when a built-in policy's decisions do.
#[test]
fn each_built_in_has_its_pinned_misses_and_none_beats_belady() {
    let trace = Workload::Zipf.generate(10_000, 100_000, 1000, 1);
    let misses =
        |name| trace.replay(&Policy::new(awning_wasm::builtin(name).unwrap()), 1_000_000, 1).unwrap().misses;
    let pinned = [
        ("shade", 32476),
        ("auto", 32663),
        ("carousel", 32663),
        ("stream", 32663),
        ("lru", 32663),
        ("lfu", 27336),
        ("s3fifo", 26977),
        ("keep", 32476),
    ];
    assert_eq!(awning_wasm::builtin_names().map(|name| (name, misses(name))), pinned);
    assert!(pinned.iter().all(|&(_, misses)| misses > trace.belady(1_000_000).misses));
}
