//! Drops what this node knows of objects.
//!
//! Flights are cancelled around each step, since one that begins meanwhile may find the old version in a
//! tier that still has it, and copy it to one that has been cleared.

use awning_cache::Cached;
use awning_core::{ObjectName, Result};

use crate::Engine;

impl Engine {
    /// After an error they are gone too, but a restart could find them on disk.
    pub(crate) async fn forget(&self, names: &[ObjectName]) -> Result<()> {
        self.discard(names, || names.iter().for_each(|name| self.reads.flights.cancel(name.as_bytes()))).await
    }

    /// The same, but the caller says which flights to cancel.
    pub(super) async fn discard(&self, names: &[ObjectName], cancel: impl Fn()) -> Result<()> {
        let _turn = self.disk.invalidating.read().await;
        let hashes: std::sync::Arc<[u64]> = names.iter().map(ObjectName::hash).collect();
        let on_disk = hashes.clone();
        cancel();
        let recorded = self.disk.forget(move |keeper| keeper.forget_objects(&on_disk)).await;
        cancel();
        names.iter().for_each(|name| _ = self.reads.heads.remove(name));
        hashes.iter().for_each(|&hash| self.policies.shadow_remove(hash));
        self.memory
            .ask_all(move |keeper| hashes.iter().for_each(|&hash| _ = keeper.books.remove_object(hash)))
            .await?;
        cancel();
        recorded.map(drop)
    }

    /// The same for every object whose `bucket/key` starts so. Counts the entries in the fuller tier.
    pub(crate) async fn forget_prefix(&self, prefix: String) -> Result<usize> {
        let _turn = self.disk.invalidating.read().await;
        let (on_disk, in_memory) = (prefix.clone(), prefix.clone());
        let cancel = || self.reads.flights.cancel_prefix(prefix.as_bytes());
        cancel();
        let recorded = self.disk.forget(move |keeper| keeper.forget_prefix(on_disk.as_bytes())).await;
        cancel();
        self.reads.heads.retain(|name, _| !name.as_bytes().starts_with(prefix.as_bytes()));
        let hashes = self.memory.ask_all(move |keeper| {
            keeper
                .books
                .remove_prefix(in_memory.as_bytes())
                .iter()
                .map(|entry| entry.hash())
                .collect::<Vec<_>>()
        });
        let hashes = hashes.await?.concat();
        cancel();
        hashes.iter().for_each(|&hash| self.policies.shadow_remove(hash));
        Ok(recorded?.max(hashes.len()))
    }
}
