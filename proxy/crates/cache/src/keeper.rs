//! The one writer of a partition. It keeps the arena and the books in step.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use awning_core::policy::Hints;

use crate::arena::Arena;
use crate::{Books, Entry, Index, Item, Shared, cost};

/// Victims that readers still hold free nothing yet, so an offer may need a few rounds.
const ROUNDS: u32 = 7;

/// The readers' side.
#[derive(Clone)]
pub struct Partition {
    pub index: Arc<Index<Entry>>,
    arena: Arc<Arena>,
}

impl Partition {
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
}

impl Keeper {
    pub fn new(capacity: u64, node: Option<u32>, hints: Arc<dyn Hints>) -> io::Result<Self> {
        let books = Books::new(hints);
        Ok(Self {
            partition: Partition { index: books.index().clone(), arena: Arena::new(capacity, node)? },
            books,
        })
    }

    /// Replaces whatever the key held, if the policy admits the item. Otherwise the key holds nothing.
    pub fn offer(&mut self, item: &Item<'_>) -> Option<Shared<Entry>> {
        self.books.remove_key(item.hash);
        let meta_at = u16::try_from(item.key.len()).ok()?;
        let data_at = u16::try_from(item.key.len() + item.meta.len()).ok()?;
        let size = cost(usize::from(data_at) + item.data.len());
        let arena = &self.partition.arena;
        for round in 0..ROUNDS {
            // Later rounds evict even where the budget has room, since that may all be in holes too small to use.
            let slack = ((1 << round) - 1) * (size / 16 + 256);
            let need = (arena.used() + size + slack).saturating_sub(arena.capacity()).max(slack);
            let held_by_readers = arena.used().saturating_sub(self.books.bytes());
            if need > 0 && held_by_readers > arena.capacity() / 4 {
                // Evicting more would empty the cache and free nothing.
                return None;
            }
            let (id, victims) = self.books.admit(item.hash, item.sample, size.try_into().ok()?, need)?;
            drop(victims);
            let Some(bytes) = arena.store(&[item.key, item.meta, item.data], data_at.into()) else {
                self.books.remove(&[id]);
                continue;
            };
            let checked = AtomicU64::new(item.checked);
            let entry = Shared::new(Entry { bytes, checked, id, meta_at, data_at });
            self.books.hold(entry.clone());
            self.books.publish(&entry);
            return Some(entry);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use awning_core::key_hash;
    use awning_core::policy::{Candidate, EntryId, Eviction, Fault, Hint, NoHints};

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
        keeper.offer(&Item { key: &key, hash, sample: hash, meta: b"meta", data: &data, checked: 0 })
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
