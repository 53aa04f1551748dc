//! A policy without Wasm: first in, first out, with planned entries last. It leaves jobs to a shuffle.

use std::collections::VecDeque;
use std::sync::Arc;

use awning_core::policy::{
    Candidate, EntryId, Eviction, Fault, Given, Hint, JobShape, Policy, Sampler, StoredPolicies,
};

/// It takes any parameters, and only remembers them.
#[derive(Clone, Default)]
pub struct FifoPolicy(Given);

impl Policy for FifoPolicy {
    fn name(&self) -> &str {
        "fifo"
    }

    fn identity(&self) -> u64 {
        1
    }

    fn params(&self) -> Given {
        self.0.clone()
    }

    fn check_params(&self, _: &Given) -> awning_core::Result<()> {
        Ok(())
    }

    fn adapted(&self, given: &Given) -> (Arc<dyn Policy>, Vec<String>) {
        (Arc::new(Self(given.clone())), Vec::new())
    }

    fn eviction(&self, _: u64, _: u64) -> Result<Option<Box<dyn Eviction>>, Fault> {
        Ok(Some(Box::new(Fifo(VecDeque::new()))))
    }

    fn sampler(&self, _: JobShape) -> Result<Option<Box<dyn Sampler>>, Fault> {
        Ok(None)
    }

    fn stored(&self) -> StoredPolicies {
        StoredPolicies { modules: Vec::new(), policies: Vec::new() }
    }
}

struct Fifo(VecDeque<Candidate>);

impl Eviction for Fifo {
    fn restore(&mut self, entries: &[Candidate]) -> Result<(), Fault> {
        self.0.extend(entries);
        Ok(())
    }

    fn offer(&mut self, candidate: &Candidate, need: u64) -> Result<Option<Vec<EntryId>>, Fault> {
        let mut victims = Vec::new();
        let mut freed = 0;
        while freed < need {
            let unplanned = self.0.iter().position(|entry| entry.hint.uses == 0);
            let Some(victim) = self.0.remove(unplanned.unwrap_or(0)) else { break };
            freed += u64::from(victim.size);
            victims.push(victim.id);
        }
        self.0.push_back(*candidate);
        Ok(Some(victims))
    }

    fn hit(&mut self, _: &[EntryId]) -> Result<(), Fault> {
        Ok(())
    }

    fn remove(&mut self, ids: &[EntryId]) -> Result<(), Fault> {
        self.0.retain(|entry| !ids.contains(&entry.id));
        Ok(())
    }

    fn update(&mut self, hints: &[(EntryId, Hint)]) -> Result<(), Fault> {
        for entry in &mut self.0 {
            if let Some(&(_, hint)) = hints.iter().rfind(|(id, _)| *id == entry.id) {
                entry.hint = hint;
            }
        }
        Ok(())
    }

    fn memory(&self) -> usize {
        0
    }
}
