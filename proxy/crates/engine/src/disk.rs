//! The disk tier: which drive holds an entry, and what may be written.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use awning_cache::{Cached, Shared};
use awning_cluster::Placement;
use awning_core::policy::Hints;
use awning_core::{Error, Result, key_hash};
use awning_disk::{Drive, Folder, Keeper, Record, Set};
use bytes::{Buf, Bytes};
use futures::future::try_join_all;
use parking_lot::Mutex;

use crate::data::Held;
use crate::leases::Leases;
use crate::policy::FaultSender;
use crate::read::BLOCK;
use crate::{Data, Engine, Time, blocking};

pub struct DiskConfig {
    /// One for each drive. With none there is no disk tier.
    pub folders: Vec<Folder>,
    pub capacity: u64,
    pub write_rate: u64,
    /// How long a direct read may take. `None` allows none.
    pub lease: Option<Duration>,
}

pub(crate) struct Disk {
    pub(crate) drives: Vec<Drive>,
    /// What the policies may fill.
    pub(crate) capacity: u64,
    pub(crate) lease: Option<Duration>,
    /// By the drives' ids, so that the order of the flags doesn't matter, and a new drive moves little.
    placement: Arc<Placement>,
    /// Counts the writes in flight, by the hash of the object's name.
    writing: Mutex<HashMap<u64, u32>>,
    /// Shared by invalidations.
    pub(crate) invalidating: tokio::sync::RwLock<()>,
    pub(crate) leases: Leases,
}

/// Keeps objects off the disk while the origin may still commit a write of them. A copy of the old version
/// made meanwhile would outlive a crash that came before the second invalidation.
pub(crate) struct Writing(Arc<Engine>, Vec<u64>);

impl Drop for Writing {
    fn drop(&mut self) {
        let mut writing = self.0.disk.writing.lock();
        for hash in &self.1 {
            if let Some(count @ 2..) = writing.remove(hash) {
                writing.insert(*hash, count - 1);
            }
        }
    }
}

impl Disk {
    pub(crate) async fn open(
        config: DiskConfig,
        hints: Arc<dyn Hints>,
        index_memory: u64,
        buffer_memory: u64,
        faults: &FaultSender,
    ) -> Result<Self> {
        awning_disk::describe_metrics();
        let count = config.folders.len() as u64;
        let (set, placement) = (
            Set::of(&config.folders),
            Arc::new(Placement::new(config.folders.iter().map(|it| (it.id(), 1)))),
        );
        let open = |(number, folder): (usize, Folder)| {
            let placement = placement.clone();
            let drive = awning_disk::Config {
                capacity: config.capacity / count,
                write_rate: config.write_rate,
                index_memory: index_memory / count,
                buffer_memory: buffer_memory / count,
                is_shared: config.lease.is_some(),
                set,
                is_own: Box::new(move |hash| count == 1 || placement.owner(hash) == number),
                node: awning_numa::node_of_file(folder.path()),
                hints: hints.clone(),
            };
            let faults = faults.clone();
            blocking(move || {
                Drive::open(folder, &drive, move |fault| _ = faults.send(fault)).map_err(Error::internal)
            })
        };
        let drives = try_join_all(config.folders.into_iter().enumerate().map(open)).await?;

        let (writing, invalidating, leases) = Default::default();
        let mut disk =
            Self { drives, capacity: 0, lease: config.lease, placement, writing, invalidating, leases };
        disk.ask_all(move |keeper| keeper.join(set))
            .await?
            .into_iter()
            .collect::<Result<(), _>>()
            .map_err(Error::internal)?;
        disk.capacity = disk.ask_all(|keeper| keeper.budget()).await?.into_iter().sum();
        Ok(disk)
    }

    pub(crate) fn drive(&self, hash: u64) -> Option<&Drive> {
        self.drives.get(if self.drives.len() > 1 { self.placement.owner(hash) } else { 0 })
    }

    pub(crate) fn get(&self, hash: u64, key: &[u8]) -> Option<Shared<Record>> {
        self.drive(hash)?.index.get(hash, key)
    }

    pub(crate) fn holds(&self, hash: u64) -> bool {
        self.drive(hash).is_some_and(|drive| drive.index.find(hash).is_some())
    }

    pub(crate) fn write(&self, key: &Arc<[u8]>, sample: u64, meta: &[u8], data: &Bytes, checked: Time) {
        let hash = key_hash(key);
        if let Some(drive) = self.drive(hash).filter(|_| !self.writing.lock().contains_key(&hash)) {
            drive.write(key.clone(), sample, meta.to_vec(), data.clone(), checked);
        }
    }

    pub(crate) async fn ask_all<T: Send + 'static>(
        &self,
        order: impl FnOnce(&mut Keeper) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        let answers =
            try_join_all(self.drives.iter().map(|drive| drive.ask(order.clone())).collect::<Vec<_>>());
        answers.await.map_err(|_| Error::internal("a drive has stopped"))
    }

    /// Runs an invalidation on every drive, and adds up the entries that went.
    pub(crate) async fn forget(
        &self,
        order: impl FnOnce(&mut Keeper) -> std::io::Result<usize> + Clone + Send + 'static,
    ) -> Result<usize> {
        let failed =
            |error| Error::unavailable(format!("The disk tier cannot record an invalidation: {error}."));
        self.ask_all(order).await?.into_iter().sum::<std::io::Result<_>>().map_err(failed)
    }

    /// For a reader that would rather wait than have its fills dropped.
    pub(crate) async fn wait_for_room(&self) {
        while self.drives.iter().any(Drive::is_busy) {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}

impl Engine {
    pub(crate) fn keep_off_disk(self: &Arc<Self>, hashes: Vec<u64>) -> Writing {
        let mut writing = self.disk.writing.lock();
        hashes.iter().for_each(|&hash| *writing.entry(hash).or_default() += 1);
        Writing(self.clone(), hashes)
    }

    /// Offers the drives what only memory holds, and makes them durable.
    pub(crate) async fn save_memory(&self) {
        if self.disk.drives.is_empty() {
            return;
        }
        // A copy could overtake a write's invalidation, so those in flight end first, and no more begin.
        std::mem::forget(self.disk.invalidating.write().await);
        let residents = self.memory.ask_all(|keeper| keeper.books.residents()).await.unwrap_or_default();
        for resident in residents.into_iter().flatten() {
            let entry = self.memory.home(resident.key).partition.index.find(resident.key);
            if let Some(entry) = entry {
                self.save_entry(entry.key().into(), resident.sample, Data(Held::Cached(entry))).await;
            }
        }
        for (name, head) in self.reads.heads.iter().collect::<Vec<_>>() {
            let head = Data(Held::Loose(head));
            if head.meta().size > BLOCK {
                self.save_entry(name.as_bytes().into(), name.hash(), head).await;
            }
        }
        let _ = self.disk.ask_all(Keeper::save).await;
    }

    async fn save_entry(&self, key: Arc<[u8]>, sample: u64, data: Data) {
        self.copy_to_disk(&key, sample, &data);
        if self.disk.drives.iter().any(Drive::is_busy) {
            let _ = self.disk.ask_all(Keeper::write_all).await;
        }
    }

    /// Offers the disk an entry that memory may hold alone, unless an invalidation is under way.
    pub(crate) fn offer_to_disk(&self, hash: u64, sample: u64) {
        if let Ok(_alone) = self.disk.invalidating.try_write()
            && let Some(entry) = self.memory.home(hash).partition.index.find(hash)
        {
            self.copy_to_disk(&entry.key().into(), sample, &Data(Held::Cached(entry)));
        }
    }

    fn copy_to_disk(&self, key: &Arc<[u8]>, sample: u64, data: &Data) {
        match self.disk.get(key_hash(key), key) {
            Some(record) if record.meta() == data.packed_meta() => record.renew(data.checked()),
            _ => {
                let bytes = data.chunk(0..data.len()).copy_to_bytes(data.len());
                self.disk.write(key, sample, data.packed_meta(), &bytes, data.checked());
            }
        }
    }
}
