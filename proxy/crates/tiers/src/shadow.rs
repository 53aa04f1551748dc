//! A candidate policy that runs on live reads and holds no bytes.
//!
//! It follows the keys in a fixed slice of the hash space, with the same slice of the capacity, which
//! keeps the hit ratio and bounds the cost. It starts from what the cache holds, as a swap would.

use std::sync::Arc;
use std::time::Duration;

use awning_cache::{Model, Resident};
use awning_core::policy::{Fault, Hints, Policy};
use awning_core::{Error, Result};
use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::Mutex;
use serde::Serialize;

/// The slice is chosen to hold at least this many entries, which bounds the error at about a point.
const ENTRIES: u64 = 16_384;
/// It holds at least this many of those that are cached at the start.
const LEAST_ENTRIES: u64 = 1024;
/// Stands for an entry's size while the cache is empty.
const LARGEST_USUAL: u64 = 1 << 20;
const QUEUE: usize = 1 << 16;
/// The thread polls, since waking it would cost each read a system call.
const POLL: Duration = Duration::from_millis(20);

pub(crate) enum Event {
    Read {
        key: u64,
        size: u32,
        was_hit: bool,
    },
    Remove(u64),
    Hint(u64),
    AllHints,
    /// Another policy is in force, so the counts begin again.
    Swap,
}

#[derive(Clone, Default, Serialize)]
pub struct ShadowCounts {
    /// The share of the keys that it follows.
    sample_rate: f64,
    reads: u64,
    pub hit_ratio: f64,
    /// The policy in force, on the same reads.
    pub active_hit_ratio: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

/// Its thread ends when it is dropped, or when its policy fails.
pub(crate) struct Shadow {
    one_in: u64,
    events: Sender<Event>,
    counts: Arc<Mutex<ShadowCounts>>,
}

fn follows(key: u64, one_in: u64) -> bool {
    (key >> 16) & (one_in - 1) == 0
}

impl Shadow {
    /// Blocks. The inner error is the policy's.
    pub(crate) fn start(
        policy: Arc<dyn Policy>,
        capacity: u64,
        residents: &[Resident],
        hints: Arc<dyn Hints>,
    ) -> Result<Result<Self, Fault>> {
        // A cache that is not full yet will hold more entries than it does now.
        let count = residents.len() as u64;
        let bytes: u64 = residents.iter().map(|it| u64::from(it.size)).sum();
        let usual_size = bytes.checked_div(count).unwrap_or(LARGEST_USUAL).max(1);
        let one_in = 1 << (capacity / usual_size / ENTRIES).clamp(1, (count / LEAST_ENTRIES).max(1)).ilog2();

        let mut model = Model::new(capacity / one_in, hints);
        for resident in residents.iter().filter(|it| follows(it.key, one_in)) {
            model.read(resident.key, resident.size);
        }
        let eviction = policy.eviction(capacity / one_in, fastrand::u64(..));
        if let Err(fault) = eviction.and_then(|eviction| model.install(eviction)) {
            return Ok(Err(fault));
        }
        let (events, queue) = bounded(QUEUE);
        let counts = ShadowCounts { sample_rate: 1.0 / one_in as f64, ..ShadowCounts::default() };
        let shadow = Self { one_in, events, counts: Arc::new(Mutex::new(counts)) };
        let counts = shadow.counts.clone();
        let thread = std::thread::Builder::new().name("shadow".into());
        thread.spawn(move || run(model, policy.name(), &queue, &counts)).map_err(Error::internal)?;
        Ok(Ok(shadow))
    }

    pub(crate) fn tell(&self, key: u64, event: impl FnOnce() -> Event) {
        if follows(key, self.one_in) {
            let _ = self.events.try_send(event());
        }
    }

    pub(crate) fn counts(&self) -> ShadowCounts {
        self.counts.lock().clone()
    }
}

fn run(mut model: Model, policy: &str, queue: &Receiver<Event>, counts: &Arc<Mutex<ShadowCounts>>) {
    let mut reads = 0;
    let mut hits = 0;
    let mut active_hits = 0;
    while Arc::strong_count(counts) > 1 {
        std::thread::sleep(POLL);
        for event in queue.try_iter().take(QUEUE) {
            match event {
                Event::Read { key, size, was_hit } => {
                    reads += 1;
                    hits += u64::from(model.read(key, size));
                    active_hits += u64::from(was_hit);
                }
                Event::Remove(key) => model.remove(key),
                Event::Hint(key) => model.rehint(key),
                Event::AllHints => model.rehint_all(),
                Event::Swap => (reads, hits, active_hits) = (0, 0, 0),
            }
        }
        if let Err(fault) = model.health() {
            tracing::warn!(policy, %fault, "the shadow policy failed");
            counts.lock().fault = Some(fault.to_string());
            return;
        }
        let mut counts = counts.lock();
        counts.reads = reads;
        counts.hit_ratio = hits as f64 / reads.max(1) as f64;
        counts.active_hit_ratio = active_hits as f64 / reads.max(1) as f64;
    }
}
