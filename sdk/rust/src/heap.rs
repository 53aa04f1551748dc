//! A binary min-heap that can find, change and remove any id.

use crate::{Id, Table};

/// A priority queue of ids, lowest priority first. Each operation is O(log n) or better.
pub struct Heap<P> {
    items: Vec<(P, Id)>,
    /// One more than the id's index in `items`; 0 if absent.
    places: Table<u32>,
}

impl<P> Default for Heap<P> {
    fn default() -> Self {
        Self { items: Vec::new(), places: Table::default() }
    }
}

impl<P: PartialOrd + Copy> Heap<P> {
    /// The number of ids.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The id with the lowest priority, and that priority.
    pub fn peek(&self) -> Option<(Id, P)> {
        self.items.first().map(|&(priority, id)| (id, priority))
    }

    /// The priority of an id.
    pub fn get(&self, id: Id) -> Option<P> {
        self.place(id).map(|at| self.items[at].0)
    }

    /// Adds an id, or changes its priority.
    pub fn set(&mut self, id: Id, priority: P) {
        let at = self.place(id).unwrap_or_else(|| {
            self.items.push((priority, id));
            self.items.len() - 1
        });
        self.settle(at, (priority, id));
    }

    /// Removes an id, and returns its priority if it was there.
    pub fn remove(&mut self, id: Id) -> Option<P> {
        let at = self.place(id)?;
        self.places[id] = 0;
        let (priority, _) = self.items.swap_remove(at);
        if let Some(&moved) = self.items.get(at) {
            self.settle(at, moved);
        }
        Some(priority)
    }

    fn place(&self, id: Id) -> Option<usize> {
        (self.places[id] as usize).checked_sub(1)
    }

    /// Moves the hole at `at` up or down to where `item` belongs, and fills it.
    fn settle(&mut self, mut at: usize, item: (P, Id)) {
        while at > 0 && item.0 < self.items[(at - 1) / 2].0 {
            self.put(at, self.items[(at - 1) / 2]);
            at = (at - 1) / 2;
        }
        while let Some(left) = self.items.get(2 * at + 1) {
            let right_is_lower = self.items.get(2 * at + 2).is_some_and(|right| right.0 < left.0);
            let child = 2 * at + 1 + usize::from(right_is_lower);
            if self.items[child].0 >= item.0 {
                break;
            }
            self.put(at, self.items[child]);
            at = child;
        }
        self.put(at, item);
    }

    fn put(&mut self, at: usize, item: (P, Id)) {
        self.items[at] = item;
        self.places[item.1] = at as u32 + 1;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::Rng;

    #[test]
    fn agrees_with_a_map_under_random_changes() {
        let (mut heap, mut model, mut rng) = (Heap::default(), BTreeMap::new(), Rng::new(1));
        for _ in 0..20_000 {
            let id = rng.below(100);
            if rng.below(3) == 0 {
                assert_eq!(heap.remove(id), model.remove(&id));
            } else {
                let priority = rng.below(1000);
                heap.set(id, priority);
                model.insert(id, priority);
            }
            assert_eq!(heap.len(), model.len());
            assert_eq!(heap.get(id), model.get(&id).copied());
            assert_eq!(heap.peek().map(|(_, lowest)| lowest), model.values().min().copied());
        }
    }
}
