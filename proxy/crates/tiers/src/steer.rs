//! What steers the tiers, and what they say of themselves: the policy, its shadow, hints and usage.

use std::sync::Arc;

use awning_cache::Resident;
use awning_core::policy::{Fault, Policy};
use awning_core::{Result, blocking};
use awning_disk::Drive;
use awning_numa::Node;
use serde::{Deserialize, Serialize};

use crate::shadow::{Event, Shadow};
use crate::{ShadowCounts, Tiers};

/// How full a partition, a drive or a tier is. Peers exchange it, so its fields' order is a format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub capacity: u64,
    pub bytes: u64,
    pub objects: u64,
    pub evictions: u64,
}

/// Every cached entry, by tier.
pub struct Residents {
    pub memory: Vec<Resident>,
    pub disk: Vec<Resident>,
}

impl Tiers {
    /// Fails once a keeper has died.
    pub fn check(&self) -> Result<()> {
        self.memory.check().and(self.disk.check())
    }

    /// Gives each partition and each drive an instance of its own, into which it replays its entries. `None`
    /// never evicts. A keeper whose instance fails keeps its old one. The outer error is a dead keeper's.
    pub async fn install(&self, policy: Option<Arc<dyn Policy>>) -> Result<Result<(), Fault>> {
        let identity = policy.as_ref().map_or(0, |policy| policy.identity());
        let open = move |capacity| match &policy {
            Some(policy) => policy.eviction(capacity, fastrand::u64(..)),
            None => Ok(None),
        };
        let open_too = open.clone();
        let (memory, disk) = tokio::join!(
            self.memory
                .ask_all(move |keeper| keeper.books.install(open(keeper.partition.capacity())?, identity)),
            self.disk.ask_all(move |keeper| keeper.books.install(open_too(keeper.budget())?, identity)),
        );
        self.tell_shadow(0, || Event::Swap);
        Ok(memory?.into_iter().chain(disk?).collect())
    }

    /// A sample's or a group's score or planned uses changed.
    #[inline]
    pub fn record_hint(&self, sample: u64) {
        self.memory.record_hint(sample);
        for drive in &self.disk.drives {
            drive.index.record_hint(sample);
        }
        self.tell_shadow(sample, || Event::Hint(sample));
    }

    /// A plan or a job came or went.
    pub fn record_all_hints(&self) {
        for partition in &self.memory.partitions {
            partition.order(|keeper| keeper.books.rehint_all());
        }
        for drive in &self.disk.drives {
            drop(drive.ask(|keeper| keeper.books.rehint_all()));
        }
        self.tell_shadow(0, || Event::AllHints);
    }

    pub async fn residents(&self) -> Result<Residents> {
        let memory = self.memory.ask_all(|keeper| keeper.books.residents()).await?;
        let disk = self.disk.ask_all(|keeper| keeper.books.residents()).await?;
        Ok(Residents {
            memory: memory.into_iter().flatten().collect(),
            disk: disk.into_iter().flatten().collect(),
        })
    }

    /// Takes the place of any earlier shadow. The inner error is the policy's.
    pub async fn start_shadow(&self, policy: Arc<dyn Policy>) -> Result<Result<(), Fault>> {
        let residents = self.memory.ask_all(|keeper| keeper.books.residents()).await?;
        let residents: Vec<_> = residents.into_iter().flatten().collect();
        let (capacity, hints) = (self.memory.capacity, self.hints.clone());
        let shadow = blocking(move || Shadow::start(policy, capacity, &residents, hints)).await?;
        Ok(shadow.map(|shadow| self.shadow.store(Some(Arc::new(shadow)))))
    }

    pub fn shadow(&self) -> Option<ShadowCounts> {
        self.shadow.load().as_ref().map(|shadow| shadow.counts())
    }

    pub fn stop_shadow(&self) {
        self.shadow.store(None);
    }

    /// The NUMA node of a key's partition.
    pub fn node_of(&self, hash: u64) -> Option<u32> {
        self.memory.home(hash).node.id
    }

    pub fn partitions(&self) -> impl ExactSizeIterator<Item = (&Node, Usage)> {
        self.memory.partitions.iter().map(|handle| {
            let partition = &handle.partition;
            let (objects, evictions) = (partition.index.objects(), partition.index.evictions());
            (
                &handle.node,
                Usage { capacity: partition.capacity(), bytes: partition.used(), objects, evictions },
            )
        })
    }

    pub fn drives(&self) -> impl Iterator<Item = (&Drive, Usage)> {
        self.disk.drives.iter().map(|drive| {
            let (objects, evictions) = (drive.index.objects(), drive.index.evictions());
            (drive, Usage { capacity: drive.capacity, bytes: drive.index.bytes(), objects, evictions })
        })
    }

    /// Bytes that all eviction instances hold.
    pub fn policy_memory(&self) -> u64 {
        let in_memory = self.memory.partitions.iter().map(|it| it.partition.index.policy_memory());
        in_memory.chain(self.disk.drives.iter().map(|drive| drive.index.policy_memory())).sum()
    }
}
