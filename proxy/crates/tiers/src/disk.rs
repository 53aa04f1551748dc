//! The disk tier: which drive holds an entry, and what may be written.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use awning_cache::Shared;
use awning_core::policy::{Fault, Hints};
use awning_core::{Error, Placement, Result, blocking, key_hash};
use awning_disk::{Drive, Folder, Keeper, Record, Set};
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::Data;

#[derive(Default)]
pub struct DiskConfig {
    /// One for each drive. With none there is no disk tier.
    pub folders: Vec<Folder>,
    pub capacity: u64,
    pub write_rate: u64,
    /// Whether clients may read the files themselves.
    pub is_shared: bool,
    pub index_memory: u64,
    pub buffer_memory: u64,
}

/// Where an entry's bytes lie, for as long as its [`Data`] is held.
pub struct DiskPlace {
    pub file: PathBuf,
    pub offset: u64,
    pub checksum: u64,
}

/// Counts the writes in flight, by the hash of the object's name.
type Writes = Arc<Mutex<HashMap<u64, u32>>>;

/// Keeps objects off the disk while the origin may still commit a write of them. A copy of the old version
/// made meanwhile would outlive a crash that came before the second invalidation.
pub struct WriteGuard {
    writes: Writes,
    hashes: Vec<u64>,
}

impl Drop for WriteGuard {
    fn drop(&mut self) {
        let mut writes = self.writes.lock();
        for hash in &self.hashes {
            if let Some(count @ 2..) = writes.remove(hash) {
                writes.insert(*hash, count - 1);
            }
        }
    }
}

pub(crate) struct Disk {
    pub(crate) drives: Vec<Drive>,
    /// What the policies may fill.
    pub(crate) capacity: u64,
    /// By the drives' ids, so that the order of the flags doesn't matter, and a new drive moves little.
    placement: Arc<Placement>,
    writes: Writes,
}

fn stopped() -> Error {
    Error::internal("the keeper of a drive has stopped; restart the proxy")
}

impl Disk {
    pub(crate) async fn open(
        config: DiskConfig,
        hints: &Arc<dyn Hints>,
        faults: &mpsc::UnboundedSender<(u64, Fault)>,
    ) -> Result<Self> {
        awning_disk::describe_metrics();
        let count = config.folders.len() as u64;
        let set = Set::of(&config.folders);
        let placement = Arc::new(Placement::new(config.folders.iter().map(|it| (it.id(), 1))));
        let open = |(number, folder): (usize, Folder)| {
            let placement = placement.clone();
            let drive = awning_disk::Config {
                capacity: config.capacity / count,
                write_rate: config.write_rate,
                index_memory: config.index_memory / count,
                buffer_memory: config.buffer_memory / count,
                is_shared: config.is_shared,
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
        let mut disk = Self { drives, capacity: 0, placement, writes: Writes::default() };
        for joined in disk.ask_all(move |keeper| keeper.join(set)).await? {
            joined.map_err(Error::internal)?;
        }
        disk.capacity = disk.ask_all(|keeper| keeper.budget()).await?.into_iter().sum();
        Ok(disk)
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.drives.iter().all(Drive::is_running) { Ok(()) } else { Err(stopped()) }
    }

    #[inline]
    pub(crate) fn drive(&self, hash: u64) -> Option<&Drive> {
        self.drives.get(if self.drives.len() > 1 { self.placement.owner(hash) } else { 0 })
    }

    pub(crate) fn get(&self, hash: u64, key: &[u8]) -> Option<Shared<Record>> {
        self.drive(hash)?.index.get(hash, key)
    }

    pub(crate) fn guard(&self, hashes: Vec<u64>) -> WriteGuard {
        let mut writes = self.writes.lock();
        for &hash in &hashes {
            *writes.entry(hash).or_default() += 1;
        }
        WriteGuard { writes: self.writes.clone(), hashes }
    }

    /// Queues an entry, unless its object is being written.
    pub(crate) fn write(&self, key: &Arc<[u8]>, sample: u64, data: &Data) {
        let hash = key_hash(key);
        if let Some(drive) = self.drive(hash).filter(|_| !self.writes.lock().contains_key(&hash)) {
            let bytes = data.to_bytes(0..data.len());
            drive.write(key.clone(), sample, data.packed_meta().to_vec(), bytes, data.checked());
        }
    }

    /// Like `write`, but only renews an entry that the disk has already.
    pub(crate) fn copy(&self, key: &Arc<[u8]>, sample: u64, data: &Data) {
        match self.get(key_hash(key), key) {
            Some(record) if record.meta() == data.packed_meta() => record.renew(data.checked()),
            _ => self.write(key, sample, data),
        }
    }

    pub(crate) fn is_busy(&self) -> bool {
        self.drives.iter().any(Drive::is_busy)
    }

    pub(crate) async fn ask_all<T: Send + 'static>(
        &self,
        order: impl FnOnce(&mut Keeper) -> T + Clone + Send + 'static,
    ) -> Result<Vec<T>> {
        let answers: Vec<_> = self.drives.iter().map(|drive| drive.ask(order.clone())).collect();
        try_join_all(answers).await.map_err(|_| stopped())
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
}
