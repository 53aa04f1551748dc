//! Evicts the entry that was read longest ago.

use awning_policy::{Entry, Eviction, Id, Queue, Setup, policy};

struct Lru(Queue);

impl Eviction for Lru {
    fn new(_: &Setup, _capacity: u64) -> Self {
        Self(Queue::default())
    }
    fn victim(&mut self) -> Option<Id> {
        self.0.front()
    }
    fn insert(&mut self, entry: &Entry) {
        self.0.push(entry.id);
    }
    fn hit(&mut self, id: Id) {
        self.0.push(id);
    }
    fn remove(&mut self, id: Id) {
        self.0.remove(id);
    }
}

policy! { name: "lru", summary: "Evicts the entry that was read longest ago", eviction: Lru }

#[test]
fn a_hit_saves_an_entry_from_eviction() {
    let mut cache = awning_policy::testing::Cache::<Lru>::new(2);
    let hits = [1, 2, 1, 3, 1, 2].map(|key| cache.read(key));
    assert_eq!(hits, [false, false, true, false, true, false]);
}
