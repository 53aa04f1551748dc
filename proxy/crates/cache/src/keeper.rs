//! The one writer of a partition. It keeps the arena, the index and the ledger in step.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::policy::{EntryId, Eviction, Fault, Hints};

use crate::arena::Arena;
use crate::ledger::{Admitted, Ledger};
use crate::{Entry, Item, Partition, Resident, cost};

/// Victims that readers still hold free nothing yet, so an offer may need a few rounds.
const ROUNDS: u32 = 7;

pub struct Keeper {
    partition: Arc<Partition>,
    ledger: Ledger,
    entries: Vec<Option<Arc<Entry>>>,
}

impl Keeper {
    pub fn new(capacity: u64, node: Option<u32>, hints: Arc<dyn Hints>) -> io::Result<Self> {
        let partition = Arc::new(Partition::new(Arena::new(capacity, node)?));
        Ok(Self { partition, ledger: Ledger::new(hints), entries: Vec::new() })
    }

    pub fn partition(&self) -> &Arc<Partition> {
        &self.partition
    }

    /// Passes the readers' hits and hint changes on to the policy. Call it before each change, and often.
    pub fn catch_up(&mut self) {
        let Partition { hits, changed_samples, policy_memory, .. } = &*self.partition;
        policy_memory.store(self.ledger.policy_memory() as u64, Relaxed);
        // Only what is there now, or busy readers would keep the keeper here for ever.
        std::iter::from_fn(|| hits.pop()).take(hits.len()).for_each(|id| self.ledger.hit(id));
        self.ledger.tell_hits();
        self.ledger.rehint(std::iter::from_fn(|| changed_samples.pop()).take(changed_samples.len()));
    }

    /// Replaces whatever the key held, if the policy admits the item. Otherwise the key holds nothing.
    pub fn offer(&mut self, item: &Item<'_>) -> Option<Arc<Entry>> {
        self.remove(self.ledger.find(item.hash).as_slice());
        let meta_at = u16::try_from(item.key.len()).ok()?;
        let data_at = u16::try_from(item.key.len() + item.meta.len()).ok()?;
        let size = cost(usize::from(data_at) + item.data.len());
        let arena = self.partition.arena.clone();
        for round in 0..ROUNDS {
            // Later rounds also make room for a split allocation's headers, and for holes too small to use.
            let slack = ((1 << round) - 1) * (size / 16 + 256);
            let need = (arena.used() + size + slack).saturating_sub(arena.capacity());
            let held_by_readers = arena.used().saturating_sub(self.ledger.bytes());
            if need > 0 && held_by_readers > arena.capacity() / 4 {
                // Evicting more would empty the cache and free nothing.
                return None;
            }
            let Admitted { id, victims } =
                self.ledger.offer(item.hash, item.sample, size.try_into().ok()?, need)?;
            self.partition.evictions.fetch_add(victims.len() as u64, Relaxed);
            self.release(&victims);
            let Some(bytes) = arena.store(&[item.key, item.meta, item.data], data_at.into()) else {
                self.ledger.remove(&[id]);
                continue;
            };
            let checked = AtomicU64::new(item.checked);
            let entry = Arc::new(Entry { bytes, hash: item.hash, checked, id, meta_at, data_at });
            self.entries.resize(self.entries.len().max(id as usize + 1), None);
            self.entries[id as usize] = Some(entry.clone());
            self.partition.publish(entry.clone());
            return Some(entry);
        }
        None
    }

    /// Removes an object, whole or in blocks, by the hash of its name.
    pub fn remove_object(&mut self, hash: u64) {
        self.remove(&self.ledger.entries_of(hash).collect::<Vec<_>>());
    }

    /// Removes every entry whose key starts so, and gives their hashes.
    pub fn remove_prefix(&mut self, prefix: &[u8]) -> Vec<u64> {
        let matching = self.entries.iter().flatten().filter(|entry| entry.key().starts_with(prefix));
        let (ids, hashes): (Vec<_>, _) = matching.map(|entry| (entry.id, entry.hash)).unzip();
        self.remove(&ids);
        hashes
    }

    fn remove(&mut self, ids: &[EntryId]) {
        self.ledger.remove(ids);
        self.release(ids);
    }

    fn release(&mut self, ids: &[EntryId]) {
        for entry in ids.iter().filter_map(|&id| self.entries[id as usize].take()) {
            self.partition.withdraw(&entry);
        }
        self.partition.holds_blocks.store(self.ledger.holds_blocks(), Relaxed);
    }

    /// Replays the entries into a new policy and switches to it. If that fails, the old one stays.
    pub fn install(&mut self, policy: Option<Box<dyn Eviction>>) -> Result<(), Fault> {
        self.ledger.install(policy)
    }

    pub fn rehint_all(&mut self) {
        self.ledger.rehint_all();
    }

    pub fn residents(&self) -> Vec<Resident> {
        self.ledger.residents()
    }

    /// The fault for which the policy was dropped, once.
    pub fn take_fault(&mut self) -> Option<Fault> {
        self.ledger.take_fault()
    }
}

#[cfg(test)]
mod tests {
    use awning_core::key_hash;
    use awning_core::policy::{Candidate, Hint, NoHints};

    use super::*;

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
            .install(Some(Box::new(Random { entries: Vec::new(), rng: fastrand::Rng::with_seed(1), lie })))
            .unwrap();
        keeper
    }

    fn offer(keeper: &mut Keeper, number: u32, len: usize) -> Option<Arc<Entry>> {
        let key = format!("b/{number}").into_bytes();
        let (hash, data) = (key_hash(&key), vec![number as u8; len]);
        keeper.offer(&Item { key: &key, hash, sample: hash, meta: b"meta", data: &data, checked: 0 })
    }

    #[test]
    fn the_budget_stays_full_of_data_while_sizes_shift() {
        let mut keeper = keeper(32 << 20, |_| {});
        let mut number = 0;
        for len in [1024, 1 << 20, 110 << 10, 1024, 1 << 20] {
            for _ in 0..(96 << 20) / len {
                number += 1;
                assert!(offer(&mut keeper, number, len).is_some(), "{len} bytes were turned away");
                assert!(keeper.partition.used() <= 32 << 20);
            }
            let data: usize = keeper.entries.iter().flatten().map(|entry| entry.data_len()).sum();
            assert!(data as f64 > 0.83 * f64::from(32 << 20), "{data} bytes of data after objects of {len}");
        }
    }

    #[test]
    fn a_reader_keeps_its_bytes_and_their_share_of_the_budget_after_eviction() {
        let mut keeper = keeper(1 << 20, |_| {});
        let held = offer(&mut keeper, 1, 100_000).unwrap();
        (2..500).for_each(|number| drop(offer(&mut keeper, number, 100_000).unwrap()));
        assert!(keeper.partition.get(held.hash, b"b/1").is_none());
        assert_eq!(
            (held.key(), held.meta(), held.data_from(0)),
            (&b"b/1"[..], &b"meta"[..], &[1; 100_000][..])
        );
        assert_eq!(keeper.remove_prefix(b"b/").len(), 9);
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
            assert!(keeper.take_fault().unwrap().message.contains(reason));
            assert_eq!((admitted, keeper.partition.objects()), (8, 8));
        }
    }
}
