//! The cache's own admission and eviction, holding no bytes: for simulations, checks and shadows.

use std::sync::Arc;

use awning_core::policy::{Eviction, Fault, Hints};

use crate::ledger::Ledger;

pub struct Model {
    ledger: Ledger,
    capacity: u64,
}

impl Model {
    pub fn new(capacity: u64, hints: Arc<dyn Hints>) -> Self {
        Self { ledger: Ledger::new(hints), capacity }
    }

    pub fn install(&mut self, policy: Option<Box<dyn Eviction>>) -> Result<(), Fault> {
        self.ledger.install(policy)
    }

    pub fn contains(&self, key: u64) -> bool {
        self.ledger.find(key).is_some()
    }

    /// Reads an entry that costs `size`, and says whether it was a hit.
    pub fn read(&mut self, key: u64, size: u32) -> bool {
        let found = self.ledger.find(key);
        match found {
            Some(id) => self.ledger.hit(id),
            None => {
                let need = (self.ledger.bytes() + u64::from(size)).saturating_sub(self.capacity);
                self.ledger.offer(key, key, size, need);
            }
        }
        found.is_some()
    }

    pub fn remove(&mut self, key: u64) {
        self.ledger.remove(self.ledger.find(key).as_slice());
    }

    pub fn rehint(&mut self, key: u64) {
        self.ledger.rehint([key].into_iter());
    }

    pub fn rehint_all(&mut self) {
        self.ledger.rehint_all();
    }

    pub fn policy_memory(&self) -> usize {
        self.ledger.policy_memory()
    }

    /// Whether the policy has failed since the last call. From then on, nothing is evicted.
    pub fn health(&mut self) -> Result<(), Fault> {
        self.ledger.tell_hits();
        self.ledger.take_fault().map_or(Ok(()), Err)
    }
}
