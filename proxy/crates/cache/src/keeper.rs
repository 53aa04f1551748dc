//! The one writer of a partition. It keeps the arena and the books in step.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use awning_core::policy::{EntryId, Hints};

use crate::arena::{Allocation, Arena};
use crate::{Books, Entry, Index, Item, Shared, cost};

/// Victims that readers still hold free nothing yet, so an offer may need a few rounds.
const ROUNDS: u32 = 7;

/// A smaller item takes the keeper less time to copy than a second look at the allocator takes.
const WORTH_STAGING: usize = 16 << 10;
/// A full partition keeps room free for staging: for this many items, within this part of its capacity.
const STAGING_ROOM: (u64, u64) = (64, 64);

/// An item's bytes in the arena, before the policy has admitted it. They count against the budget.
pub struct Staged(Allocation);

/// The readers' side.
#[derive(Clone)]
pub struct Partition {
    pub index: Arc<Index<Entry>>,
    arena: Arc<Arena>,
    /// Whether the last item that was worth staging got in. A copy of one that is turned away is wasted.
    is_admitting: Arc<AtomicBool>,
}

impl Partition {
    /// Copies an item into free memory on the caller's thread, so that the keeper only has to decide.
    pub fn stage(&self, key: &[u8], meta: &[u8], data: &[u8]) -> Option<Staged> {
        if data.len() < WORTH_STAGING || !self.is_admitting.load(Relaxed) {
            return None;
        }
        self.arena.store_together(&[key, meta, data]).map(Staged)
    }

    pub fn capacity(&self) -> u64 {
        self.arena.capacity()
    }

    /// Includes evicted entries that readers still hold.
    pub fn used(&self) -> u64 {
        self.arena.used()
    }
}

pub struct Keeper {
    pub books: Books<Entry>,
    pub partition: Partition,
    /// Whether it has had to evict. Until then it keeps no room free, so that data which just fits is all cached.
    is_full: bool,
}

impl Keeper {
    pub fn new(capacity: u64, node: Option<u32>, hints: Arc<dyn Hints>) -> io::Result<Self> {
        let books = Books::new(hints);
        let (index, arena) = (books.index().clone(), Arena::new(capacity, node)?);
        Ok(Self {
            partition: Partition { index, arena, is_admitting: Arc::new(true.into()) },
            books,
            is_full: false,
        })
    }

    /// Replaces whatever the key held, if the policy admits the item. Otherwise the key holds nothing.
    pub fn offer(&mut self, item: &Item<'_>, staged: Option<Staged>) -> Option<Shared<Entry>> {
        self.books.remove_key(item.hash);
        let meta_at = u16::try_from(item.key.len()).ok()?;
        let data_at = u16::try_from(item.key.len() + item.meta.len()).ok()?;
        let size = cost(usize::from(data_at) + item.data.len());
        let admitted = match staged {
            Some(Staged(bytes)) => self.adopt(item, size).map(|id| (id, bytes)),
            None => self.copy_in(item, size),
        };
        if item.data.len() >= WORTH_STAGING {
            self.partition.is_admitting.store(admitted.is_some(), Relaxed);
        }
        let (id, bytes) = admitted?;
        let checked = AtomicU64::new(item.checked);
        let entry = Shared::new(Entry { bytes, checked, id, meta_at, data_at });
        self.books.hold(entry.clone());
        self.books.publish(&entry);
        Some(entry)
    }

    /// The bytes to evict so that staging has room again once an entry of this size is in.
    fn staging_need(&self, size: u64) -> u64 {
        let capacity = self.partition.capacity();
        let room = (STAGING_ROOM.0 * size).min(capacity / STAGING_ROOM.1);
        if !self.is_full || size < WORTH_STAGING as u64 || room < size {
            return 0;
        }
        (self.books.bytes() + size + room).saturating_sub(capacity).min(2 * size)
    }

    fn adopt(&mut self, item: &Item<'_>, size: u64) -> Option<EntryId> {
        let need = self.staging_need(size);
        self.books.admit(item.hash, item.sample, size.try_into().ok()?, need).map(|(id, _)| id)
    }

    fn copy_in(&mut self, item: &Item<'_>, size: u64) -> Option<(EntryId, Allocation)> {
        for round in 0..ROUNDS {
            let arena = &self.partition.arena;
            // Later rounds evict even where the budget has room, since that may all be in holes too small to use.
            let slack = ((1 << round) - 1) * (size / 16 + 256);
            let need = (arena.used() + size + slack).saturating_sub(arena.capacity()).max(slack);
            let held_by_readers = arena.used().saturating_sub(self.books.bytes());
            if need > 0 && held_by_readers > arena.capacity() / 4 {
                // Evicting more would empty the cache and free nothing.
                return None;
            }
            let need = need.max(self.staging_need(size));
            let (id, victims) = self.books.admit(item.hash, item.sample, size.try_into().ok()?, need)?;
            self.is_full |= !victims.is_empty();
            drop(victims);
            match arena.store(&[item.key, item.meta, item.data], item.key.len() + item.meta.len()) {
                Some(bytes) => return Some((id, bytes)),
                None => drop(self.books.remove(&[id])),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use awning_core::key_hash;
    use awning_core::policy::{Candidate, Eviction, Fault, Hint, NoHints};

    use super::*;
    use crate::Cached;

    type Lie = fn(&mut Vec<EntryId>);

    /// Evicts at random, which is the worst order for fragmentation. `lie` edits its answers.
    struct Random {
        entries: Vec<Candidate>,
        rng: fastrand::Rng,
        lie: Lie,
    }

    impl Eviction for Random {
        fn restore(&mut self, entries: &[Candidate]) -> Result<(), Fault> {
            self.entries.extend(entries);
            Ok(())
        }
        fn offer(&mut self, candidate: &Candidate, need: u64) -> Result<Option<Vec<EntryId>>, Fault> {
            let (mut victims, mut freed) = (Vec::new(), 0);
            while freed < need {
                let victim = self.entries.swap_remove(self.rng.usize(..self.entries.len()));
                freed += u64::from(victim.size);
                victims.push(victim.id);
            }
            if need > 0 {
                (self.lie)(&mut victims);
            }
            self.entries.push(*candidate);
            Ok(Some(victims))
        }
        fn hit(&mut self, _: &[EntryId]) -> Result<(), Fault> {
            Ok(())
        }
        fn remove(&mut self, ids: &[EntryId]) -> Result<(), Fault> {
            self.entries.retain(|entry| !ids.contains(&entry.id));
            Ok(())
        }
        fn update(&mut self, _: &[(EntryId, Hint)]) -> Result<(), Fault> {
            Ok(())
        }
        fn memory(&self) -> usize {
            0
        }
    }

    fn keeper(capacity: u64, lie: Lie) -> Keeper {
        let mut keeper = Keeper::new(capacity, None, Arc::new(NoHints)).unwrap();
        keeper
            .books
            .install(Some(Box::new(Random { entries: Vec::new(), rng: fastrand::Rng::with_seed(1), lie })), 1)
            .unwrap();
        keeper
    }

    fn offer(keeper: &mut Keeper, number: u32, len: usize) -> Option<Shared<Entry>> {
        let key = format!("b/{number}").into_bytes();
        let (hash, data) = (key_hash(&key), vec![number as u8; len]);
        let staged = keeper.partition.stage(&key, b"meta", &data);
        keeper.offer(&Item { key: &key, hash, sample: hash, meta: b"meta", data: &data, checked: 0 }, staged)
    }

    #[test]
    fn a_full_partition_keeps_room_for_staging_but_data_that_just_fits_is_all_cached() {
        let mut keeper = keeper(1000 * cost(20_010), |_| {});
        (1000..2000).for_each(|number| drop(offer(&mut keeper, number, 20_000)));
        assert_eq!(keeper.partition.index.objects(), 1000);
        (2000..2100).for_each(|number| drop(offer(&mut keeper, number, 20_000)));
        let staged: Vec<_> =
            std::iter::from_fn(|| keeper.partition.stage(b"b/1000", b"meta", &[0; 20_000])).collect();
        assert!((12..=16).contains(&staged.len()) && keeper.partition.used() <= keeper.partition.capacity());
    }

    #[test]
    fn the_budget_stays_full_of_data_while_sizes_shift() {
        let mut keeper = keeper(32 << 20, |_| {});
        let mut number = 0;
        for len in [1024, 1 << 20, 110 << 10, 1024, 1 << 20, 1024] {
            for _ in 0..(96 << 20) / len {
                number += 1;
                assert!(offer(&mut keeper, number, len).is_some(), "{len} bytes were turned away");
                assert!(keeper.partition.used() <= 32 << 20);
            }
            let data: usize = keeper.books.entries().map(|entry| entry.data_len()).sum();
            assert!(data as f64 > 0.83 * f64::from(32 << 20), "{data} bytes of data after objects of {len}");
        }
    }

    #[test]
    fn a_reader_keeps_its_bytes_and_their_share_of_the_budget_after_eviction() {
        let mut keeper = keeper(1 << 20, |_| {});
        let held = offer(&mut keeper, 1, 100_000).unwrap();
        (2..500).for_each(|number| drop(offer(&mut keeper, number, 100_000).unwrap()));
        assert!(keeper.partition.index.get(held.hash(), b"b/1").is_none());
        assert_eq!(
            (held.key(), held.meta(), held.data_from(0)),
            (&b"b/1"[..], &b"meta"[..], &[1; 100_000][..])
        );
        assert_eq!(keeper.books.remove_prefix(b"b/").len(), 9);
        assert_eq!(keeper.partition.used(), cost(100_007));
    }

    #[test]
    fn a_wrong_answer_is_a_fault_that_evicts_nothing() {
        let lies: [(Lie, &str); 3] = [
            (|victims| victims.push(9999), "not cached"),
            (|victims| victims.push(victims[0]), "twice"),
            (Vec::clear, "are needed"),
        ];
        for (lie, reason) in lies {
            let mut keeper = keeper(10_000, lie);
            let admitted = (0..20).filter(|&number| offer(&mut keeper, number, 1000).is_some()).count();
            assert!(keeper.books.take_fault().unwrap().1.message.contains(reason));
            assert_eq!((admitted, keeper.partition.index.objects()), (8, 8));
        }
    }
}
