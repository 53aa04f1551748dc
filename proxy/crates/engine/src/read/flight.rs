//! One fetch that any number of readers share. It runs in a task of its own, so it outlives them.
//!
//! A flight stays in the table until its bytes have landed, so a reader finds one or the other. A write
//! cancels it and takes it out: those who wait still get its bytes, but the cache and later readers don't.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use awning_core::{Result, key_hash};
use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use crate::peers::Asked;
use crate::{Data, Engine, Source, Time};

const SHARDS: usize = 32;
/// How long prefetched bytes wait for their reader.
const PARKING: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub(crate) struct Filled {
    pub(crate) data: Data,
    pub(crate) source: Source,
    /// For a large object: the flights of its first blocks, which the same reply feeds.
    pub(crate) first_blocks: Vec<Arc<Flight>>,
}

impl Filled {
    pub(crate) fn new(data: Data, source: Source) -> Self {
        Self { data, source, first_blocks: Vec::new() }
    }
}

/// `None` sends each reader to the origin by itself, as when there is no memory for a fill.
pub(crate) type Outcome = Result<Option<Filled>>;

pub(crate) struct Flight {
    pub(super) began: Time,
    cancelled: AtomicBool,
    /// True for a prefetch until its first reader comes.
    unclaimed: AtomicBool,
    wake: Notify,
    outcome: SetOnce<Outcome>,
}

/// A read that has been started.
pub(crate) enum Ticket {
    Hit(Data),
    Waiting {
        flight: Arc<Flight>,
        was_prefetched: bool,
    },
    /// Another node owns it.
    Asked(Asked),
}

impl Ticket {
    pub(super) fn claim(flight: Arc<Flight>) -> Self {
        let was_prefetched = flight.unclaimed.swap(false, SeqCst);
        if was_prefetched {
            flight.wake.notify_one();
        }
        Self::Waiting { flight, was_prefetched }
    }

    pub(crate) fn is_ready(&self) -> bool {
        match self {
            Self::Hit(_) => true,
            Self::Waiting { flight, .. } => flight.outcome.initialized(),
            Self::Asked(asked) => asked.is_ready(),
        }
    }

    pub(crate) async fn wait(self) -> Outcome {
        match self {
            Self::Hit(data) => Ok(Some(Filled::new(data, Source::Hit))),
            Self::Asked(asked) => asked.wait().await,
            Self::Waiting { flight, was_prefetched } => {
                let mut filled = flight.outcome.wait().await.clone()?;
                if let Some(filled) = filled.as_mut().filter(|it| was_prefetched && it.source == Source::Miss)
                {
                    filled.source = Source::Prefetched;
                }
                Ok(filled)
            }
        }
    }
}

type Shard = Mutex<HashMap<Arc<[u8]>, Arc<Flight>>>;

#[derive(Default)]
pub(super) struct Flights([Shard; SHARDS]);

impl Flights {
    fn shard(&self, hash: u64) -> &Shard {
        &self.0[hash as usize % SHARDS]
    }

    /// The key's flight, and its pilot if the caller is the one to fly it.
    pub(super) fn board(
        self: &Arc<Self>,
        key: &[u8],
        now: Time,
        prefetch: bool,
    ) -> (Arc<Flight>, Option<Pilot>) {
        let hash = key_hash(key);
        let mut shard = self.shard(hash).lock();
        if let Some(flight) = shard.get(key) {
            return (flight.clone(), None);
        }
        let (cancelled, unclaimed) = (AtomicBool::new(false), AtomicBool::new(prefetch));
        let flight = Arc::new(Flight {
            began: now,
            cancelled,
            unclaimed,
            wake: Notify::new(),
            outcome: SetOnce::new(),
        });
        let key: Arc<[u8]> = key.into();
        shard.insert(key.clone(), flight.clone());
        (flight.clone(), Some(Pilot { flights: self.clone(), key, hash, flight }))
    }

    pub(super) fn cancel(&self, key: &[u8]) {
        self.shard(key_hash(key)).lock().remove(key).inspect(|flight| flight.cancel());
    }

    pub(super) fn cancel_prefix(&self, prefix: &[u8]) {
        for shard in &self.0 {
            shard.lock().extract_if(|key, _| key.starts_with(prefix)).for_each(|(_, flight)| flight.cancel());
        }
    }
}

impl Flight {
    fn cancel(&self) {
        self.cancelled.store(true, SeqCst);
        self.wake.notify_one();
    }
}

/// The duty to finish a flight. Dropping it sends the readers to the origin.
pub(super) struct Pilot {
    flights: Arc<Flights>,
    pub(super) key: Arc<[u8]>,
    pub(super) hash: u64,
    pub(super) flight: Arc<Flight>,
}

impl Pilot {
    pub(super) fn is_prefetch(&self) -> bool {
        self.flight.unclaimed.load(SeqCst)
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.flight.cancelled.load(SeqCst)
    }

    /// Waits for a prefetch's reader, and says whether one came.
    pub(super) async fn claimed(&self) -> bool {
        if self.is_prefetch() && !self.is_cancelled() {
            let _ = tokio::time::timeout(PARKING, self.flight.wake.notified()).await;
        }
        !self.is_prefetch()
    }

    /// Publishes something, unless a write has overtaken the flight. No write can do so meanwhile.
    pub(super) fn unless_cancelled(&self, publish: impl FnOnce()) {
        let _shard = self.flights.shard(self.hash).lock();
        if !self.is_cancelled() {
            publish();
        }
    }

    /// Leaves the table first, so that a reader who needs more than it brought can start another.
    pub(super) fn finish(&self, outcome: Outcome) {
        if !self.flight.outcome.initialized() {
            let mut shard = self.flights.shard(self.hash).lock();
            if !self.is_cancelled() {
                shard.remove(&self.key);
            }
            drop(shard);
            let _ = self.flight.outcome.set(outcome);
        }
    }
}

impl Drop for Pilot {
    fn drop(&mut self) {
        self.finish(Ok(None));
    }
}

impl Engine {
    /// Makes a prefetch wait its turn at the origin, unless its reader comes first.
    pub(super) async fn prefetch_turn(&self, pilot: &Pilot) -> Option<tokio::sync::SemaphorePermit<'_>> {
        if !pilot.is_prefetch() {
            return None;
        }
        tokio::select! {
            biased;
            turn = self.reads.prefetching.acquire() => turn.ok(),
            _ = pilot.claimed() => None,
        }
    }
}
