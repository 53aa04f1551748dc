//! The per-entry eviction trait, and the driver that answers the host's calls with it.

use crate::{Id, Setup, Table};

/// What the jobs know of an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Hint {
    /// From 0 to 1: the highest that any job gave it.
    pub score: Option<f32>,
    /// The reads that jobs still plan for it.
    pub uses: u32,
    /// When the first of those is due. Smaller is sooner.
    pub next_use: Option<u64>,
}

impl Hint {
    #[cfg_attr(not(target_arch = "wasm32"), allow(dead_code))]
    pub(crate) fn from_columns(score: f32, uses: u32, next_use: u64) -> Self {
        Self { score: (!score.is_nan()).then_some(score), uses, next_use: (uses > 0).then_some(next_use) }
    }
}

/// An object, or a block of one, that is cached or asks to be.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// Names it while it is cached. Ids are reused.
    pub id: Id,
    /// A hash that names it across evictions.
    pub key: u64,
    /// Its cost in bytes.
    pub size: u32,
    /// Its score and planned uses.
    pub hint: Hint,
}

/// Decides what stays in one partition of the cache.
pub trait Eviction: 'static {
    /// Starts on a partition of `capacity` bytes.
    fn new(setup: &Setup, capacity: u64) -> Self;

    /// Called on each miss: should it be cached? `need` bytes would be evicted first, 0 if there is room.
    fn admit(&mut self, entry: &Entry, need: u64) -> bool {
        let _ = (entry, need);
        true
    }

    /// The next entry to evict. [`remove`](Self::remove) follows with the same id.
    fn victim(&mut self) -> Option<Id>;

    /// The entry is now cached.
    fn insert(&mut self, entry: &Entry);

    /// The entry has left: it was evicted, overwritten or invalidated.
    fn remove(&mut self, id: Id);

    /// The entry was read. Some hits are dropped under overload.
    fn hit(&mut self, id: Id) {
        let _ = id;
    }

    /// The entry's score or planned uses changed.
    fn update(&mut self, id: Id, hint: Hint) {
        let _ = (id, hint);
    }
}

/// Keeps the sizes, so that a policy names one victim at a time and never counts bytes.
pub(crate) struct Driver<E> {
    /// 0 where nothing is cached.
    sizes: Table<u32>,
    pub(crate) policy: E,
}

impl<E: Eviction> Driver<E> {
    pub(crate) fn new(setup: &Setup, capacity: u64) -> Self {
        Self { sizes: Table::default(), policy: E::new(setup, capacity) }
    }

    pub(crate) fn insert(&mut self, entry: &Entry) {
        self.sizes[entry.id] = entry.size;
        self.policy.insert(entry);
    }

    pub(crate) fn remove(&mut self, id: Id) {
        self.sizes[id] = 0;
        self.policy.remove(id);
    }

    /// A wrong answer goes to the host as it is, which names the mistake.
    pub(crate) fn offer(&mut self, entry: &Entry, need: u64) -> Option<Vec<Id>> {
        if !self.policy.admit(entry, need) {
            return None;
        }
        let (mut victims, mut freed) = (Vec::new(), 0);
        while freed < need {
            let Some(victim) = self.policy.victim() else { break };
            victims.push(victim);
            if self.sizes[victim] == 0 {
                break;
            }
            freed += u64::from(self.sizes[victim]);
            self.remove(victim);
        }
        self.insert(entry);
        Some(victims)
    }
}
