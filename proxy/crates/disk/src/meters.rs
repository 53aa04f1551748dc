//! Counts what went wrong on a drive.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use metrics::{counter, describe_counter};

#[derive(Clone, Copy)]
pub(crate) enum Trouble {
    Checksum,
    Read,
    Write,
    Index,
}

const KINDS: [&str; 4] = ["checksum", "read", "write", "index"];

pub fn describe_metrics() {
    describe_counter!("awning_disk_errors_total", "Damage and failed calls on the disk tier");
    describe_counter!("awning_disk_dropped_writes_total", "Fills that found the write queue full");
    KINDS.iter().for_each(|&kind| counter!("awning_disk_errors_total", "kind" => kind).increment(0));
    count_dropped(0);
}

pub(crate) fn count_dropped(fills: u64) {
    counter!("awning_disk_dropped_writes_total").increment(fills);
}

impl Trouble {
    /// A failing drive fails often, so the log hears of it ever more rarely.
    pub(crate) fn report(self, path: &std::path::Path, cause: impl std::fmt::Display) {
        static SEEN: [AtomicU64; 4] = [const { AtomicU64::new(0) }; 4];
        let (kind, count) = (KINDS[self as usize], SEEN[self as usize].fetch_add(1, Relaxed) + 1);
        counter!("awning_disk_errors_total", "kind" => kind).increment(1);
        if count.is_power_of_two() {
            tracing::warn!(kind, count, ?path, %cause, "the disk tier had an error; reads go on");
        }
    }
}
