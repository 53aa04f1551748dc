//! S3-FIFO (Yang et al., SOSP '23). New entries wait in a small queue, and only those read again
//! there move to the main one. A ghost queue remembers the rest, which enter the main queue directly
//! if they come back.

use std::collections::{HashMap, VecDeque};

use awning_policy::{Entry, Eviction, Id, Param, Queue, Setup, Table, policy};

const SMALL: Param<f64> = Param::number("small", 0.1, 0.01, 0.9, "The small queue's share of the cache");
const PROMOTE: Param<u32> = Param::integer("promote", 2, 1, 3, "Hits that move an entry to the main queue");
const MOST_HITS: u32 = 3;

#[derive(Clone, Copy, Default)]
struct Slot {
    key: u64,
    size: u32,
    hits: u32,
}

/// The keys last evicted from the small queue, up to a total size.
#[derive(Default)]
struct Ghost {
    /// Keys with serial numbers. One that `live` does not confirm has come back since.
    order: VecDeque<(u64, u32)>,
    live: HashMap<u64, (u32, u32)>,
    serial: u32,
    bytes: u64,
}

impl Ghost {
    fn add(&mut self, key: u64, size: u32, limit: u64) {
        self.serial = self.serial.wrapping_add(1);
        self.order.push_back((key, self.serial));
        self.live.insert(key, (self.serial, size));
        self.bytes += u64::from(size);
        let is_live = |live: &HashMap<u64, (u32, u32)>, (key, serial): (u64, u32)| {
            live.get(&key).is_some_and(|found| found.0 == serial)
        };
        while self.bytes > limit {
            let Some(oldest) = self.order.pop_front() else { break };
            if is_live(&self.live, oldest) {
                self.take(oldest.0);
            }
        }
        if self.order.len() > 2 * self.live.len() + 64 {
            self.order.retain(|&item| is_live(&self.live, item));
        }
    }

    fn take(&mut self, key: u64) -> bool {
        self.live.remove(&key).inspect(|&(_, size)| self.bytes -= u64::from(size)).is_some()
    }
}

#[derive(Default)]
struct S3Fifo {
    slots: Table<Slot>,
    small: Queue,
    main: Queue,
    ghost: Ghost,
    small_bytes: u64,
    small_limit: u64,
    main_bytes: u64,
    main_limit: u64,
    promote: u32,
    /// Until the first eviction, what overflows the small queue fills the main one.
    has_evicted: bool,
    /// Whether the entry being admitted was in the ghost queue, before its victims pushed it out.
    returning: bool,
}

impl S3Fifo {
    fn enter_main(&mut self, id: Id) {
        self.slots[id].hits = 0;
        self.main.push(id);
        self.main_bytes += u64::from(self.slots[id].size);
    }
}

impl Eviction for S3Fifo {
    fn new(setup: &Setup, capacity: u64) -> Self {
        let main_limit = (capacity as f64 * (1.0 - setup.get(&SMALL))) as u64;
        Self {
            small_limit: capacity - main_limit,
            main_limit,
            promote: setup.get(&PROMOTE),
            ..Self::default()
        }
    }

    fn admit(&mut self, entry: &Entry, _need: u64) -> bool {
        self.returning = self.ghost.take(entry.key);
        true
    }

    fn victim(&mut self) -> Option<Id> {
        self.has_evicted = true;
        if self.main_bytes <= self.main_limit {
            while let Some(id) = self.small.front() {
                let Slot { key, size, hits } = self.slots[id];
                if hits < self.promote {
                    self.ghost.add(key, size, self.main_limit);
                    return Some(id);
                }
                self.remove(id);
                self.enter_main(id);
            }
        }
        while let Some(id) = self.main.front() {
            if self.slots[id].hits == 0 {
                return Some(id);
            }
            self.slots[id].hits -= 1;
            self.main.push(id);
        }
        self.small.front()
    }

    fn insert(&mut self, entry: &Entry) {
        self.slots[entry.id] = Slot { key: entry.key, size: entry.size, hits: 0 };
        if std::mem::take(&mut self.returning) || (!self.has_evicted && self.small_bytes >= self.small_limit)
        {
            self.enter_main(entry.id);
        } else {
            self.small.push(entry.id);
            self.small_bytes += u64::from(entry.size);
        }
    }

    fn hit(&mut self, id: Id) {
        self.slots[id].hits = MOST_HITS.min(self.slots[id].hits + 1);
    }

    fn remove(&mut self, id: Id) {
        if self.small.remove(id) {
            self.small_bytes -= u64::from(self.slots[id].size);
        } else if self.main.remove(id) {
            self.main_bytes -= u64::from(self.slots[id].size);
        }
    }
}

policy! {
    name: "s3fifo",
    summary: "Three FIFO queues that drop entries read only once",
    params: [SMALL, PROMOTE],
    eviction: S3Fifo,
}

#[test]
fn entries_read_again_or_soon_after_eviction_outlast_a_scan() {
    let mut cache = awning_policy::testing::Cache::<S3Fifo>::new(10);
    for key in (10..20).chain([1, 1, 1, 2, 3, 4, 2]).chain(100..200) {
        cache.read(key);
    }
    assert!(cache.contains(1) && cache.contains(2) && !cache.contains(100));
}
