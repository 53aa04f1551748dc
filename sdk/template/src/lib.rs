//! Evicts the entry that was read longest ago, and turns large objects away from a full cache.

use awning_policy::{Entry, Eviction, Id, Param, Queue, Setup, policy};

const LARGEST: Param<u32> =
    Param::integer("largest", 250_000, 1, u32::MAX, "Bytes above which an entry may not evict others");

struct Policy {
    queue: Queue,
    largest: u32,
}

impl Eviction for Policy {
    fn new(setup: &Setup, _capacity: u64) -> Self {
        Self { queue: Queue::default(), largest: setup.get(&LARGEST) }
    }

    fn admit(&mut self, entry: &Entry, need: u64) -> bool {
        need == 0 || entry.size <= self.largest
    }

    fn victim(&mut self) -> Option<Id> {
        self.queue.front()
    }

    fn insert(&mut self, entry: &Entry) {
        self.queue.push(entry.id);
    }

    fn hit(&mut self, id: Id) {
        self.queue.push(id);
    }

    fn remove(&mut self, id: Id) {
        self.queue.remove(id);
    }
}

policy! { name: "{{name}}", summary: "LRU that large objects cannot flush", params: [LARGEST], eviction: Policy }

#[cfg(test)]
mod tests {
    use awning_policy::testing::Cache;

    use super::*;

    #[test]
    fn a_large_object_does_not_flush_a_full_cache() {
        let mut cache = Cache::<Policy>::with_setup(&Setup::default().with(&LARGEST, 5), 10);
        cache.read_sized(1, 5);
        cache.read_sized(2, 5);
        cache.read_sized(3, 8);
        assert!(cache.contains(1) && cache.contains(2) && !cache.contains(3));
    }
}
