//! Moves a flight's bytes between the tiers: up from disk, and into those that will have them.

use std::sync::atomic::Ordering::SeqCst;

use awning_cache::{Cached, Item, Shared};
use awning_disk::Record;
use tokio::sync::OwnedSemaphorePermit;

use super::Filled;
use super::flight::Pilot;
use crate::data::{Held, Loose};
use crate::meters::worker_node;
use crate::{Data, Engine, Source};

const CROWD: u64 = 4;
const PROMOTED_ONE_IN: u8 = 16;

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
            let entry = if pilot.is_cancelled() { None } else { keeper.offer(&item) };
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
        let Some(drive) = self.disk.drive(record.hash()) else { return Err(transit) };
        match drive.read(record.clone(), worker_node()).await {
            Some(bytes) => Ok(Loose::new(record.meta().to_vec(), bytes, record.checked(), Some(transit))),
            None => Err(transit),
        }
    }
}
