//! A doubly linked list threaded through a table of ids.

use crate::{Id, Table};

/// Slot 0 is the list's own end, which links to the front and the back. Id `n` has slot `n + 1`.
#[derive(Clone, Copy, Default)]
struct Link {
    before: u32,
    after: u32,
}

/// A first-in, first-out queue from which any id can be removed. Each operation is O(1).
#[derive(Default)]
pub struct Queue {
    links: Table<Link>,
    len: usize,
}

impl Queue {
    /// The number of ids.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The id that has waited longest.
    pub fn front(&self) -> Option<Id> {
        self.links[0].after.checked_sub(1)
    }

    /// Whether the id is queued.
    pub fn contains(&self, id: Id) -> bool {
        id.checked_add(1).is_some_and(|slot| self.links[slot].before != 0 || self.links[0].after == slot)
    }

    /// Puts an id at the back, moving it there if it is already queued.
    pub fn push(&mut self, id: Id) {
        self.remove(id);
        let (slot, last) = (id + 1, self.links[0].before);
        self.links[slot] = Link { before: last, after: 0 };
        self.links[last].after = slot;
        self.links[0].before = slot;
        self.len += 1;
    }

    /// Removes an id, and says whether it was there.
    pub fn remove(&mut self, id: Id) -> bool {
        if !self.contains(id) {
            return false;
        }
        let Link { before, after } = std::mem::take(&mut self.links[id + 1]);
        self.links[before].after = after;
        self.links[after].before = before;
        self.len -= 1;
        true
    }

    /// Removes and returns the front.
    pub fn pop(&mut self) -> Option<Id> {
        self.front().inspect(|&id| _ = self.remove(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Rng;

    #[test]
    fn agrees_with_a_vector_under_random_changes() {
        let (mut queue, mut model, mut rng) = (Queue::default(), Vec::new(), Rng::new(2));
        for _ in 0..20_000 {
            let id = rng.below(12);
            assert_eq!(queue.contains(id), model.contains(&id));
            model.retain(|&other| other != id);
            if rng.below(2) == 0 {
                queue.push(id);
                model.push(id);
            } else {
                queue.remove(id);
            }
            assert_eq!((queue.front(), queue.len()), (model.first().copied(), model.len()));
        }
    }
}
