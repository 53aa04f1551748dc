//! The `eviction` interface, as the cache's trait.

use std::time::Duration;

use awning_core::policy::{Candidate, EntryId, Eviction, Fault, Hint};

use crate::Module;
use crate::bindings::exports::awning::policy::eviction::Guest;
use crate::sandbox::{BASE_MEMORY, Sandbox};

/// An interpreted policy takes a few microseconds for each entry.
const TIME_PER_ENTRY: Duration = Duration::from_micros(50);

struct Instance {
    sandbox: Sandbox,
    guest: Guest,
}

/// An instance for a partition of `capacity` bytes, if the module has eviction.
pub(crate) fn open(
    module: &Module,
    values: &[(String, f64)],
    capacity: u64,
    seed: u64,
) -> Result<Option<Box<dyn Eviction>>, Fault> {
    let Some(indices) = &module.eviction else { return Ok(None) };
    // Even an empty object costs over 200 bytes of the capacity, so this is 100 or more for each entry.
    let memory = BASE_MEMORY + capacity / 2;
    let (mut sandbox, guest) =
        Sandbox::new(&module.pre, &module.name, memory, |store, it| indices.load(store, it))?;
    sandbox.call("open", Duration::ZERO, |store| guest.call_open(store, values, seed, capacity))?;
    Ok(Some(Box::new(Instance { sandbox, guest })))
}

fn column<Row, T>(rows: &[Row], field: impl Fn(&Row) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

fn time_for<T>(rows: &[T]) -> Duration {
    TIME_PER_ENTRY * rows.len() as u32
}

impl Eviction for Instance {
    fn restore(&mut self, rows: &[Candidate]) -> Result<(), Fault> {
        let (ids, keys, sizes) =
            (column(rows, |it| it.id), column(rows, |it| it.key), column(rows, |it| it.size));
        let (scores, uses) = (column(rows, |it| it.hint.score), column(rows, |it| it.hint.uses));
        let next = column(rows, |it| it.hint.next_use);
        self.sandbox.call("restore", time_for(rows), |store| {
            self.guest.call_restore(store, &ids, &keys, &sizes, &scores, &uses, &next)
        })
    }

    fn offer(&mut self, candidate: &Candidate, need: u64) -> Result<Option<Vec<EntryId>>, Fault> {
        let &Candidate { id, key, size, hint } = candidate;
        self.sandbox.call("offer", Duration::ZERO, |store| {
            self.guest.call_offer(store, id, key, size, hint.score, hint.uses, hint.next_use, need)
        })
    }

    fn hit(&mut self, ids: &[EntryId]) -> Result<(), Fault> {
        self.sandbox.call("hit", time_for(ids), |store| self.guest.call_hit(store, ids))
    }

    fn remove(&mut self, ids: &[EntryId]) -> Result<(), Fault> {
        self.sandbox.call("remove", time_for(ids), |store| self.guest.call_remove(store, ids))
    }

    fn update(&mut self, rows: &[(EntryId, Hint)]) -> Result<(), Fault> {
        let (ids, scores) = (column(rows, |it| it.0), column(rows, |it| it.1.score));
        let (uses, next) = (column(rows, |it| it.1.uses), column(rows, |it| it.1.next_use));
        self.sandbox.call("update", time_for(rows), |store| {
            self.guest.call_update(store, &ids, &scores, &uses, &next)
        })
    }

    fn memory(&self) -> usize {
        self.sandbox.memory()
    }
}
