//! One fetch that any number of readers share. It runs in a task of its own, so it outlives them.
//!
//! A flight stays in the table until its bytes have landed, so a reader finds one or the other. A write
//! cancels it and takes it out: those who wait still get its bytes, but the cache and later readers don't.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use awning_cache::{Cached, Item, Shared};
use awning_core::{Result, key_hash};
use awning_disk::Record;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, SetOnce, oneshot};

use crate::data::{Held, Loose};
use crate::peers::Asked;
use crate::{Data, Engine, Source, Time};

const SHARDS: usize = 32;
/// How long prefetched bytes wait for their reader.
const PARKING: Duration = Duration::from_secs(120);
const CROWD: u64 = 4;
const PROMOTED_ONE_IN: u8 = 16;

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
    hash: u64,
    pub(super) flight: Arc<Flight>,
}

impl Pilot {
    pub(super) fn is_prefetch(&self) -> bool {
        self.flight.unclaimed.load(SeqCst)
    }

    /// Waits for a prefetch's reader, and says whether one came.
    pub(super) async fn claimed(&self) -> bool {
        if self.is_prefetch() && !self.flight.cancelled.load(SeqCst) {
            let _ = tokio::time::timeout(PARKING, self.flight.wake.notified()).await;
        }
        !self.is_prefetch()
    }

    /// Publishes something, unless a write has overtaken the flight. No write can do so meanwhile.
    pub(super) fn unless_cancelled(&self, publish: impl FnOnce()) {
        let _shard = self.flights.shard(self.hash).lock();
        if !self.flight.cancelled.load(SeqCst) {
            publish();
        }
    }

    /// Leaves the table first, so that a reader who needs more than it brought can start another.
    pub(super) fn finish(&self, outcome: Outcome) {
        if !self.flight.outcome.initialized() {
            let mut shard = self.flights.shard(self.hash).lock();
            if !self.flight.cancelled.load(SeqCst) {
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

#[derive(Clone, Copy)]
pub(super) struct Landing {
    /// The hash that jobs know it by.
    pub(super) sample: u64,
    /// Of the whole read. One that is larger than a tier would only flush it.
    pub(super) length: u64,
}

impl Engine {
    /// Offers bytes to the tiers, then gives them to the readers. Prefetched bytes stay outside the cache
    /// until they are read, so they displace nothing.
    pub(super) async fn land(
        &self,
        pilot: Pilot,
        Landing { sample, length }: Landing,
        loose: Loose,
        source: Source,
    ) {
        if !pilot.claimed().await {
            return;
        }
        let (nodes, checked) = (self.nodes() as u64, loose.checked.load(SeqCst));
        if source == Source::Miss && length < self.disk.capacity * nodes {
            pilot
                .unless_cancelled(|| self.disk.write(&pilot.key, sample, &loose.meta, &loose.bytes, checked));
        }
        if length > self.memory.capacity * nodes
            || (source == Source::Disk && self.skips_promotion(&pilot, &loose))
        {
            return pilot.finish(Ok(Some(Filled::new(loose.into(), source))));
        }
        self.memory.home(pilot.hash).order(move |keeper| {
            let (key, hash) = (&pilot.key, pilot.hash);
            let item = Item { key, hash, sample, meta: &loose.meta, data: &loose.bytes, checked };
            let entry = if pilot.flight.cancelled.load(SeqCst) { None } else { keeper.offer(&item) };
            let data = entry.map_or_else(|| loose.into(), |entry| Data(Held::Cached(entry)));
            pilot.finish(Ok(Some(Filled::new(data, source))));
        });
    }

    /// Copying a disk hit into a full partition costs more than reading it. So while other reads are under
    /// way only some are offered, and an entry that is read often soon gets its turn.
    fn skips_promotion(&self, pilot: &Pilot, loose: &Loose) -> bool {
        let (partition, len) = (&self.memory.home(pilot.hash).partition, loose.bytes.len() as u64);
        let is_crowded = self.reads.in_transit() > CROWD * len.next_multiple_of(1024);
        is_crowded && partition.used() + 2 * len > partition.capacity() && fastrand::u8(..PROMOTED_ONE_IN) > 0
    }

    /// Reads a record's data. If that is damaged, the record is gone and the permit comes back.
    pub(super) async fn load(
        &self,
        record: Shared<Record>,
        transit: OwnedSemaphorePermit,
    ) -> Result<Loose, OwnedSemaphorePermit> {
        let (reply, answer) = oneshot::channel();
        if let Some(drive) = self.disk.drive(record.hash()) {
            drive.read(record.clone(), |bytes| _ = reply.send(bytes));
        }
        match answer.await.ok().flatten() {
            Some(bytes) => Ok(Loose::new(record.meta().to_vec(), bytes, record.checked(), Some(transit))),
            None => Err(transit),
        }
    }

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
