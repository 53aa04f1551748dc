//! The record of what is cached, and the only caller of the eviction policy.
//!
//! No answer is applied before it is checked. After a fault the policy is dropped, and the ledger admits
//! only while there is room, as it does for a policy that has no eviction.

use std::sync::Arc;

use awning_core::policy::{Candidate, EntryId, Eviction, Fault, Hint, Hints};
use hashbrown::{HashMap, HashSet, HashTable};

/// Entries per call, so that no call is long and none needs much of the instance's memory.
const PIECE: usize = 8192;

#[derive(Clone, Copy, Default)]
struct Slot {
    key: u64,
    /// 0 if the slot is free.
    size: u32,
    /// Wraps, which only blurs the order of entries idle for four billion reads.
    read_at: u32,
}

/// A cached entry as a planner sees it.
pub struct Resident {
    pub key: u64,
    pub sample: u64,
    pub size: u32,
}

pub(crate) struct Admitted {
    pub(crate) id: EntryId,
    pub(crate) victims: Vec<EntryId>,
}

pub(crate) struct Ledger {
    slots: Vec<Slot>,
    spare: Vec<EntryId>,
    by_key: HashTable<EntryId>,
    /// The entries of each sample that is cached in blocks.
    blocks: HashMap<u64, HashSet<EntryId>>,
    /// The sample of each of those entries. Any other is its own.
    samples: HashMap<EntryId, u64>,
    bytes: u64,
    clock: u32,
    untold_hits: Vec<EntryId>,
    hints: Arc<dyn Hints>,
    policy: Option<Box<dyn Eviction>>,
    fault: Option<Fault>,
}

impl Ledger {
    pub(crate) fn new(hints: Arc<dyn Hints>) -> Self {
        let (slots, spare, by_key, blocks, samples, untold_hits) = Default::default();
        Self {
            slots,
            spare,
            by_key,
            blocks,
            samples,
            bytes: 0,
            clock: 0,
            untold_hits,
            hints,
            policy: None,
            fault: None,
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn holds_blocks(&self) -> bool {
        !self.blocks.is_empty()
    }

    pub(crate) fn policy_memory(&self) -> usize {
        self.policy.as_ref().map_or(0, |policy| policy.memory())
    }

    pub(crate) fn take_fault(&mut self) -> Option<Fault> {
        self.fault.take()
    }

    pub(crate) fn find(&self, key: u64) -> Option<EntryId> {
        self.by_key.find(key, |&id| self.slots[id as usize].key == key).copied()
    }

    /// The entry that holds a sample whole, and those that hold blocks of it.
    pub(crate) fn entries_of(&self, sample: u64) -> impl Iterator<Item = EntryId> {
        self.find(sample).into_iter().chain(self.blocks.get(&sample).into_iter().flatten().copied())
    }

    fn live(&self) -> impl Iterator<Item = (EntryId, &Slot)> {
        (0..).zip(&self.slots).filter(|(_, slot)| slot.size > 0)
    }

    pub(crate) fn residents(&self) -> Vec<Resident> {
        self.live()
            .map(|(id, slot)| Resident { key: slot.key, sample: self.sample(id), size: slot.size })
            .collect()
    }

    /// Replays the entries into a new policy and switches to it. If that fails, the old one stays.
    pub(crate) fn install(&mut self, mut policy: Option<Box<dyn Eviction>>) -> Result<(), Fault> {
        if let Some(policy) = &mut policy {
            let mut order: Vec<_> =
                self.live().map(|(id, slot)| (!self.clock.wrapping_sub(slot.read_at), id)).collect();
            order.sort_unstable();
            for piece in order.chunks(PIECE / 8) {
                // A worker that wakes on this core would otherwise wait out the keeper's whole time slice.
                std::thread::yield_now();
                let candidate =
                    |&(_, id): &(u32, EntryId)| self.candidate(id, &self.slots[id as usize], self.sample(id));
                policy.restore(&piece.iter().map(candidate).collect::<Vec<_>>())?;
            }
        }
        self.untold_hits.clear();
        (self.policy, self.fault) = (policy, None);
        Ok(())
    }

    fn sample(&self, id: EntryId) -> u64 {
        self.samples.get(&id).copied().unwrap_or(self.slots[id as usize].key)
    }

    fn candidate(&self, id: EntryId, slot: &Slot, sample: u64) -> Candidate {
        Candidate { id, key: slot.key, size: slot.size, hint: self.hints.hint(sample) }
    }

    /// The entry may have left since it was read.
    pub(crate) fn hit(&mut self, id: EntryId) {
        if let Some(slot) = self.slots.get_mut(id as usize).filter(|slot| slot.size > 0) {
            self.clock = self.clock.wrapping_add(1);
            slot.read_at = self.clock;
            self.untold_hits.push(id);
            if self.untold_hits.len() == PIECE {
                self.tell_hits();
            }
        }
    }

    pub(crate) fn tell_hits(&mut self) {
        if !self.untold_hits.is_empty() {
            let mut hits = std::mem::take(&mut self.untold_hits);
            self.ask(|policy| policy.hit(&hits));
            hits.clear();
            self.untold_hits = hits;
        }
    }

    /// Runs a call on the policy, if there is one, after the hits that came before it.
    fn ask<T>(&mut self, call: impl FnOnce(&mut dyn Eviction) -> Result<T, Fault>) -> Option<T> {
        self.tell_hits();
        call(self.policy.as_deref_mut()?).map_err(|fault| self.fail(fault)).ok()
    }

    fn fail(&mut self, fault: Fault) {
        (self.policy, self.fault) = (None, Some(fault));
    }

    /// Asks whether to cache `key`, which is not cached, at the price of evicting `need` bytes.
    pub(crate) fn offer(&mut self, key: u64, sample: u64, size: u32, need: u64) -> Option<Admitted> {
        if need > self.bytes {
            return None;
        }
        self.clock = self.clock.wrapping_add(1);
        let slot = Slot { key, size: size.max(1), read_at: self.clock };
        let id = self.spare.last().copied().unwrap_or(self.slots.len() as EntryId);
        let candidate = self.candidate(id, &slot, sample);
        let victims = match self.ask(|policy| policy.offer(&candidate, need)) {
            Some(answer) => self.check(answer?, need).map_err(|fault| self.fail(fault)).ok()?,
            None => (need == 0).then(Vec::new)?,
        };
        match self.spare.pop() {
            Some(_) => self.slots[id as usize] = slot,
            None => self.slots.push(slot),
        }
        self.by_key.insert_unique(key, id, |&id| self.slots[id as usize].key);
        if sample != key {
            self.blocks.entry(sample).or_default().insert(id);
            self.samples.insert(id, sample);
        }
        self.bytes += u64::from(slot.size);
        victims.iter().for_each(|&victim| self.forget(victim));
        Some(Admitted { id, victims })
    }

    fn check(&self, mut victims: Vec<EntryId>, need: u64) -> Result<Vec<EntryId>, Fault> {
        victims.sort_unstable();
        if let Some(pair) = victims.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Fault::answer(format!("it named victim {} twice", pair[0])));
        }
        let mut freed = 0;
        for &id in &victims {
            match self.slots.get(id as usize) {
                Some(slot) if slot.size > 0 => freed += u64::from(slot.size),
                _ => return Err(Fault::answer(format!("it named victim {id}, which is not cached"))),
            }
        }
        if freed < need {
            return Err(Fault::answer(format!("its victims free {freed} bytes, but {need} are needed")));
        }
        Ok(victims)
    }

    /// Removes entries on the host's own account. Each must be cached.
    pub(crate) fn remove(&mut self, ids: &[EntryId]) {
        for piece in ids.chunks(PIECE) {
            self.ask(|policy| policy.remove(piece));
            piece.iter().for_each(|&id| self.forget(id));
        }
    }

    fn forget(&mut self, id: EntryId) {
        let slot = std::mem::take(&mut self.slots[id as usize]);
        if let Ok(found) = self.by_key.find_entry(slot.key, |&other| other == id) {
            found.remove();
        }
        if let Some(sample) = self.samples.remove(&id)
            && let Some(blocks) = self.blocks.get_mut(&sample)
            && blocks.remove(&id)
            && blocks.is_empty()
        {
            self.blocks.remove(&sample);
        }
        self.bytes -= u64::from(slot.size);
        self.spare.push(id);
    }

    /// Sends the policy the present hints of these samples, where they are cached.
    pub(crate) fn rehint(&mut self, samples: impl Iterator<Item = u64>) {
        let ids: Vec<_> = samples.flat_map(|sample| self.entries_of(sample)).collect();
        self.send_hints(&ids);
    }

    pub(crate) fn rehint_all(&mut self) {
        self.send_hints(&self.live().map(|(id, _)| id).collect::<Vec<_>>());
    }

    pub(crate) fn slots(&self) -> usize {
        self.slots.len()
    }

    /// Sends the hints of one piece of the slots, from this one on, and gives the slot after them.
    pub(crate) fn rehint_piece(&mut self, first: usize) -> usize {
        let end = self.slots.len().min(first + PIECE);
        let live = (first..end).filter(|&at| self.slots[at].size > 0);
        self.send_hints(&live.map(|at| at as EntryId).collect::<Vec<_>>());
        end
    }

    fn send_hints(&mut self, ids: &[EntryId]) {
        for piece in ids.chunks(PIECE) {
            let hint = |&id: &EntryId| (id, self.hints.hint(self.sample(id)));
            let hints: Vec<(EntryId, Hint)> = piece.iter().map(hint).collect();
            self.ask(|policy| policy.update(&hints));
        }
    }
}
