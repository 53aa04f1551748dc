//! Evicts the entry with the fewest reads since it was cached; among equals, the one read longest ago.

use awning_policy::{Entry, Eviction, Heap, Id, Setup, policy};

#[derive(Default)]
struct Lfu {
    /// Reads, then the time of the last one.
    heap: Heap<(u32, u64)>,
    clock: u64,
}

impl Eviction for Lfu {
    fn new(_: &Setup, _capacity: u64) -> Self {
        Self::default()
    }

    fn victim(&mut self) -> Option<Id> {
        self.heap.peek().map(|(id, _)| id)
    }

    fn insert(&mut self, entry: &Entry) {
        self.hit(entry.id);
    }

    fn hit(&mut self, id: Id) {
        self.clock += 1;
        let reads = self.heap.get(id).map_or(0, |(reads, _)| reads);
        self.heap.set(id, (reads.saturating_add(1), self.clock));
    }

    fn remove(&mut self, id: Id) {
        self.heap.remove(id);
    }
}

policy! { name: "lfu", summary: "Evicts the entry with the fewest reads", eviction: Lfu }

#[test]
fn a_popular_entry_outlasts_a_scan() {
    let mut cache = awning_policy::testing::Cache::<Lfu>::new(2);
    for key in [1, 1, 2, 3, 4] {
        cache.read(key);
    }
    assert!(cache.contains(1) && cache.contains(4));
}
