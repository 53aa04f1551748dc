//! Fills the cache once and never evicts. On shuffled epochs, no eviction rule does much better.

use awning_policy::{Entry, Eviction, Id, Setup, policy};

struct Keep;

impl Eviction for Keep {
    fn new(_: &Setup, _capacity: u64) -> Self {
        Self
    }
    fn admit(&mut self, _: &Entry, need: u64) -> bool {
        need == 0
    }
    fn victim(&mut self) -> Option<Id> {
        None
    }
    fn insert(&mut self, _: &Entry) {}
    fn remove(&mut self, _: Id) {}
}

policy! { name: "keep", summary: "Fills the cache, then never evicts", eviction: Keep }

#[test]
fn only_an_invalidation_makes_room() {
    let mut cache = awning_policy::testing::Cache::<Keep>::new(2);
    assert_eq!([1, 2, 3, 3, 1].map(|key| cache.read(key)), [false, false, false, false, true]);
    cache.invalidate(1);
    assert_eq!([3, 3].map(|key| cache.read(key)), [false, true]);
}
