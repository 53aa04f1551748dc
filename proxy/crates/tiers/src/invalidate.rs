//! Removing objects from every tier, and the copies from memory to disk that must not undo that.
//!
//! `revoke` is called around each step. A fill that begins meanwhile may find the old version in a tier that
//! still has it, and would otherwise copy it to one that has been cleared.

use std::sync::Arc;

use awning_cache::Cached;
use awning_core::{ObjectName, Result};
use awning_disk::Keeper;

use crate::shadow::Event;
use crate::{BLOCK, Data, Tiers, WriteGuard};

impl Tiers {
    /// Removes objects and their blocks. After an error they are gone too, but a restart could find them on
    /// disk.
    pub async fn forget(&self, names: &[ObjectName], revoke: impl Fn()) -> Result<()> {
        let _shared = self.invalidating.read().await;
        let hashes: Arc<[u64]> = names.iter().map(ObjectName::hash).collect();
        let on_disk = hashes.clone();
        revoke();
        let recorded = self.disk.forget(move |keeper| keeper.forget_objects(&on_disk)).await;
        revoke();
        for name in names {
            self.heads.remove(name);
            self.tell_shadow(name.hash(), || Event::Remove(name.hash()));
        }
        let remove = move |keeper: &mut awning_cache::Keeper| {
            for &hash in hashes.iter() {
                keeper.books.remove_object(hash);
            }
        };
        self.memory.ask_all(remove).await?;
        revoke();
        recorded.map(drop)
    }

    /// The same for every entry whose key starts so. Counts the entries in the fuller tier.
    pub async fn forget_prefix(&self, prefix: &str, revoke: impl Fn()) -> Result<usize> {
        let _shared = self.invalidating.read().await;
        let (on_disk, in_memory) = (prefix.to_owned(), prefix.to_owned());
        revoke();
        let recorded = self.disk.forget(move |keeper| keeper.forget_prefix(on_disk.as_bytes())).await;
        revoke();
        self.heads.retain(|name, _| !name.as_bytes().starts_with(prefix.as_bytes()));
        let remove = move |keeper: &mut awning_cache::Keeper| -> Vec<u64> {
            keeper.books.remove_prefix(in_memory.as_bytes()).iter().map(|entry| entry.hash()).collect()
        };
        let hashes = self.memory.ask_all(remove).await?.concat();
        revoke();
        for &hash in &hashes {
            self.tell_shadow(hash, || Event::Remove(hash));
        }
        Ok(recorded?.max(hashes.len()))
    }

    /// Drops headers that came without bytes, now that the bytes of that same version are at hand.
    pub fn forget_headers(&self, name: &ObjectName) {
        self.heads.remove(name);
    }

    pub fn keep_off_disk(&self, names: &[ObjectName]) -> WriteGuard {
        self.disk.guard(names.iter().map(ObjectName::hash).collect())
    }

    /// Offers the disk an entry that memory may hold alone, unless an invalidation is under way.
    pub fn copy_to_disk(&self, hash: u64, sample: u64) {
        if let Ok(_alone) = self.invalidating.try_write()
            && let Some(entry) = self.memory.home(hash).partition.index.find(hash)
        {
            self.disk.copy(&entry.key().into(), sample, &entry.into());
        }
    }

    /// Offers the drives what only memory holds, and makes them durable. No invalidation can follow it.
    pub async fn save_for_restart(&self) {
        if self.disk.drives.is_empty() {
            return;
        }
        std::mem::forget(self.invalidating.write().await);
        let residents = self.memory.ask_all(|keeper| keeper.books.residents()).await.unwrap_or_default();
        for resident in residents.into_iter().flatten() {
            let entry = self.memory.home(resident.key).partition.index.find(resident.key);
            if let Some(entry) = entry {
                self.save_entry(entry.key().into(), resident.sample, entry.into()).await;
            }
        }
        for (name, head) in self.heads.iter().collect::<Vec<_>>() {
            if head.meta().size > BLOCK {
                self.save_entry(name.as_bytes().into(), name.hash(), head).await;
            }
        }
        let _ = self.disk.ask_all(Keeper::save).await;
    }

    async fn save_entry(&self, key: Arc<[u8]>, sample: u64, data: Data) {
        self.disk.copy(&key, sample, &data);
        if self.disk.is_busy() {
            let _ = self.disk.ask_all(Keeper::write_all).await;
        }
    }
}
