//! Keeps a tier's ledger and its index in step. Whatever leaves is handed back to the caller.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use awning_core::policy::{EntryId, Eviction, Fault, Hints};

use crate::ledger::{Admitted, Ledger};
use crate::{Cached, Index, Resident, Shared};

pub struct Books<T> {
    index: Arc<Index<T>>,
    ledger: Ledger,
    entries: Vec<Option<Shared<T>>>,
    /// The identity of the policy that it runs.
    policy: u64,
    renewal: Option<Renewal>,
}

/// A round of sending every entry's hint. It takes at most half of the keeper's time, so that misses go on.
struct Renewal {
    next_slot: usize,
    slots_left: usize,
    rests_until: Instant,
}

impl<T: Cached> Books<T> {
    pub fn new(hints: Arc<dyn Hints>) -> Self {
        Self {
            index: Arc::new(Index::new()),
            ledger: Ledger::new(hints),
            entries: Vec::new(),
            policy: 0,
            renewal: None,
        }
    }

    pub fn index(&self) -> &Arc<Index<T>> {
        &self.index
    }

    pub fn bytes(&self) -> u64 {
        self.ledger.bytes()
    }

    pub fn get(&self, id: EntryId) -> Option<&Shared<T>> {
        self.entries.get(id as usize)?.as_ref()
    }

    pub fn find(&self, hash: u64) -> Option<&Shared<T>> {
        self.get(self.ledger.find(hash)?)
    }

    pub fn holds(&self, entry: &Shared<T>) -> bool {
        self.get(entry.id()).is_some_and(|held| Shared::ptr_eq(held, entry))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Shared<T>> {
        self.entries.iter().flatten()
    }

    pub fn residents(&self) -> Vec<Resident> {
        self.ledger.residents()
    }

    /// Passes the readers' hits and hint changes on to the policy. Call it before each change, and often.
    pub fn catch_up(&mut self) {
        let Index { hits, changed_samples, policy_memory, .. } = &*self.index;
        policy_memory.store(self.ledger.policy_memory() as u64, Relaxed);
        // Only what is there now, or busy readers would keep the keeper here for ever.
        std::iter::from_fn(|| hits.pop()).take(hits.len()).for_each(|id| self.ledger.hit(id));
        self.ledger.tell_hits();
        self.ledger.rehint(std::iter::from_fn(|| changed_samples.pop()).take(changed_samples.len()));
        self.renew_hints();
    }

    /// Asks the policy for room for a key that is not cached. Gives the victims, and an id to `hold` or
    /// `remove`.
    pub fn admit(
        &mut self,
        hash: u64,
        sample: u64,
        size: u32,
        need: u64,
    ) -> Option<(EntryId, Vec<Shared<T>>)> {
        let Admitted { id, victims } = self.ledger.offer(hash, sample, size, need)?;
        self.index.evictions.fetch_add(victims.len() as u64, Relaxed);
        Some((id, self.release(&victims)))
    }

    pub fn hold(&mut self, entry: Shared<T>) {
        let at = entry.id() as usize;
        self.entries.resize(self.entries.len().max(at + 1), None);
        self.entries[at] = Some(entry);
    }

    /// Shows readers an entry that it holds.
    pub fn publish(&self, entry: &Shared<T>) {
        self.index.publish(entry.clone());
    }

    pub fn remove(&mut self, ids: &[EntryId]) -> Vec<Shared<T>> {
        self.ledger.remove(ids);
        self.release(ids)
    }

    pub(crate) fn remove_key(&mut self, hash: u64) {
        self.remove(self.ledger.find(hash).as_slice());
    }

    /// Removes an object, whole or in blocks, by the hash of its name.
    pub fn remove_object(&mut self, hash: u64) -> Vec<Shared<T>> {
        self.remove(&self.ledger.entries_of(hash).collect::<Vec<_>>())
    }

    pub fn remove_prefix(&mut self, prefix: &[u8]) -> Vec<Shared<T>> {
        let matching = self.entries().filter(|entry| entry.key().starts_with(prefix));
        self.remove(&matching.map(|entry| entry.id()).collect::<Vec<_>>())
    }

    fn release(&mut self, ids: &[EntryId]) -> Vec<Shared<T>> {
        self.index.holds_blocks.store(self.ledger.holds_blocks(), Relaxed);
        self.index.bytes.store(self.ledger.bytes(), Relaxed);
        let gone = ids.iter().filter_map(|&id| self.entries.get_mut(id as usize)?.take());
        gone.inspect(|entry| self.index.withdraw(entry)).collect()
    }

    /// Replays the entries into a new policy and switches to it. If that fails, the old one stays.
    pub fn install(&mut self, policy: Option<Box<dyn Eviction>>, identity: u64) -> Result<(), Fault> {
        self.ledger.install(policy).map(|()| self.policy = identity)
    }

    /// Sends the first piece now, and the others as it catches up.
    pub fn rehint_all(&mut self) {
        let next_slot = self.renewal.as_ref().map_or(0, |renewal| renewal.next_slot);
        self.renewal =
            Some(Renewal { next_slot, slots_left: self.ledger.slots(), rests_until: Instant::now() });
        self.renew_hints();
    }

    fn renew_hints(&mut self) {
        let Some(renewal) = self.renewal.take_if(|it| it.rests_until <= Instant::now()) else { return };
        let (began, first) = (Instant::now(), renewal.next_slot);
        let end = self.ledger.rehint_piece(first);
        self.renewal = (renewal.slots_left > end - first).then(|| Renewal {
            next_slot: if end == self.ledger.slots() { 0 } else { end },
            slots_left: renewal.slots_left - (end - first),
            rests_until: Instant::now() + began.elapsed(),
        });
    }

    /// The identity of a policy that was dropped and its fault, once.
    pub fn take_fault(&mut self) -> Option<(u64, Fault)> {
        self.ledger.take_fault().map(|fault| (self.policy, fault))
    }
}
