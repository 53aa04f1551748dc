//! Tells entries that nobody reads any more from those that only wait for the next epoch.
//!
//! Time is counted in reads. In shuffled epochs the entries idle longest are the very ones due next, so
//! hits on the older half of the cache come at a steady rate. When they stop, that half is given up.
//! A reader that repeats one order hits in bursts instead, oldest entry first, and gets a whole pass.

use awning_policy::{Id, Queue, Table};

/// How many expected hits must fail to come. The horizon is one to two epochs, so a false alarm has a
/// chance below e^-8 per hit.
const MISSED_HITS: u64 = 8;
/// A lone entry is given up after this many horizons.
const HORIZONS: u64 = 2;
/// An entry with planned uses gets this many times longer.
const PLANNED_PATIENCE: u64 = 4;
/// Below this many reads, silence says nothing.
const LEAST_WAIT: u64 = 64;
/// The hits over which their order is judged. The last few of a shuffled epoch often come oldest first
/// by chance, and must not pass for a loop.
const ORDER_WINDOW: f32 = 32.0;

#[derive(Default)]
pub(crate) struct Idle {
    /// The halves of the cache by last read, each oldest first.
    old: Queue,
    young: Queue,
    read_at: Table<u64>,
    now: u64,
    /// About the longest that an entry waits for a read that does come.
    horizon: u64,
    last_old_hit: u64,
    /// Misses since the last hit on the old half, or since it was last given up.
    drought: u64,
    /// The same misses, each counted as the entries that it would displace.
    drought_weight: u64,
    /// Entries last read before this time are given up.
    given_up: u64,
    /// How often that happened since the last hit. Each time doubles the wait, or a loop longer than
    /// the cache would never find anything still there.
    fruitless: u32,
    /// The share of recent hits that came in the order of the reads before them.
    in_order: f32,
    /// How long the last of those had waited.
    loop_length: u64,
}

impl Idle {
    /// `share` is the part of the cache that the missed entry would take.
    pub(crate) fn miss(&mut self, share: f64) {
        self.now += 1;
        self.drought += 1;
        self.drought_weight += ((share * (self.old.len() + self.young.len()) as f64) as u64).max(1);
        // No epoch can be shorter than the time for which nothing has come round again.
        self.horizon = self.horizon.max(self.now - self.last_old_hit);
        let steady = (MISSED_HITS * self.horizon / self.old.len().max(1) as u64).max(LEAST_WAIT);
        let is_over = if self.in_order > 0.5 {
            // By weight, or a few large objects would wait out as many reads as a loop of small ones had.
            self.drought > LEAST_WAIT
                && self.drought_weight > LEAST_WAIT + self.loop_length + self.loop_length / 4
        } else {
            self.drought > steady << self.fruitless.min(20)
        };
        if is_over {
            (self.drought, self.drought_weight, self.fruitless) = (0, 0, self.fruitless + 1);
            self.given_up = self.young.front().map_or(self.now, |id| self.read_at[id]);
        }
    }

    pub(crate) fn hit(&mut self, id: Id) {
        self.now += 1;
        let is_near =
            |front: Id| self.read_at[id].abs_diff(self.read_at[front]) <= self.old.len() as u64 / 16;
        let is_next = self.old.front().is_some_and(is_near) || self.young.front().is_some_and(is_near);
        self.in_order += (f32::from(u8::from(is_next)) - self.in_order) / ORDER_WINDOW;
        if is_next {
            self.loop_length = self.now - self.read_at[id];
        }
        // One hit in order may be the first of a burst, so the longer wait stays until that is known.
        if !is_next || self.in_order > 0.5 {
            self.fruitless = 0;
        }
        if self.old.contains(id) {
            // Forget slowly: by a factor of e in about eight passes over the cache.
            let kept = self.horizon - self.horizon / (16 * self.old.len() as u64 + 16);
            self.horizon = kept.max(self.now - self.read_at[id]);
            (self.last_old_hit, self.drought, self.drought_weight, self.given_up) = (self.now, 0, 0, 0);
        }
        self.old.remove(id);
        self.insert(id);
    }

    pub(crate) fn insert(&mut self, id: Id) {
        self.read_at[id] = self.now;
        self.young.push(id);
        while self.old.len() + 1 < self.young.len() {
            let Some(oldest) = self.young.pop() else { break };
            self.old.push(oldest);
        }
    }

    pub(crate) fn remove(&mut self, id: Id) {
        self.old.remove(id);
        self.young.remove(id);
    }

    /// The entry idle longest, if it is no longer worth waiting for.
    pub(crate) fn abandoned(&self, is_planned: impl Fn(Id) -> bool) -> Option<Id> {
        let id = self.old.front().or(self.young.front())?;
        let (idle, limit) = (self.now - self.read_at[id], HORIZONS * self.horizon + LEAST_WAIT);
        let abandoned = if is_planned(id) {
            idle > PLANNED_PATIENCE * limit
        } else {
            idle > limit || self.read_at[id] < self.given_up
        };
        abandoned.then_some(id)
    }
}
