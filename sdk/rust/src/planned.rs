//! Belady's rule on the jobs' plans. Entries with no planned use go first, least recently read first.

use std::cmp::Reverse;

use crate::{Entry, Eviction, Heap, Hint, Id, Queue, Setup};

/// Keeps what the jobs will read soonest. It suits any sampler that counts on its plan staying cached.
#[derive(Default)]
pub struct Planned {
    spent: Queue,
    /// The entry needed last is on top.
    planned: Heap<Reverse<u64>>,
}

impl Eviction for Planned {
    fn new(_: &Setup, _capacity: u64) -> Self {
        Self::default()
    }

    fn admit(&mut self, entry: &Entry, need: u64) -> bool {
        let sooner =
            entry.hint.next_use.zip(self.planned.peek()).is_some_and(|(due, (_, last))| due < last.0);
        need == 0 || !self.spent.is_empty() || sooner
    }

    fn victim(&mut self) -> Option<Id> {
        self.spent.front().or(self.planned.peek().map(|(id, _)| id))
    }

    fn insert(&mut self, entry: &Entry) {
        self.update(entry.id, entry.hint);
    }

    fn hit(&mut self, id: Id) {
        if self.spent.contains(id) {
            self.spent.push(id);
        }
    }

    fn update(&mut self, id: Id, hint: Hint) {
        if let Some(due) = hint.next_use {
            self.spent.remove(id);
            self.planned.set(id, Reverse(due));
        } else if !self.spent.contains(id) {
            self.planned.remove(id);
            self.spent.push(id);
        }
    }

    fn remove(&mut self, id: Id) {
        self.spent.remove(id);
        self.planned.remove(id);
    }
}

#[test]
fn nothing_displaces_an_entry_that_is_needed_sooner() {
    let mut cache = crate::testing::Cache::<Planned>::new(2);
    for (key, uses) in [(1, &[10][..]), (2, &[30]), (3, &[40]), (4, &[]), (5, &[20])] {
        cache.plan(key, uses);
        cache.read(key);
    }
    assert!(cache.contains(1) && cache.contains(5));
    cache.plan(1, &[]);
    cache.read(3);
    assert!(cache.contains(3) && cache.contains(5));
}
