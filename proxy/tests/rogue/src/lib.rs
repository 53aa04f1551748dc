//! A policy for the tests that misbehaves in the way that `fault` picks.
//!
//! With `late` it behaves during the check that comes before a swap, and fails in service. It tells the
//! two apart by a cache of exactly 1 MiB or a job of exactly 777 samples, which the check does not use.

use std::hint::black_box;

use awning_policy::{Entry, Epoch, Eviction, Id, Job, Param, Plan, Queue, Sampling, Setup, log, policy};

const FAULT: Param<u32> = Param::integer(
    "fault",
    0,
    0,
    13,
    "0 none; in eviction: 1 panic, 2 endless loop, 3 endless allocation, 4 deep recursion, 5 log flood, \
     6 absent victim, 7 too few victims; in sampling: 8 short plan, 9 id out of range, 10 NaN weight, \
     11 score out of range, 12 panic, 13 endless loop",
);
const LATE: Param<bool> = Param::boolean("late", false, "Fail only in a 1 MiB cache or a job of 777 samples");

struct Rogue {
    queue: Queue,
    fault: u32,
}

impl Rogue {
    fn start(setup: &Setup, in_service: bool) -> Self {
        log("rogue is here\nand this is no second line");
        Self {
            queue: Queue::default(),
            fault: if in_service || !setup.get(&LATE) { setup.get(&FAULT) } else { 0 },
        }
    }
}

fn spin() {
    while black_box(true) {}
}

fn descend(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(descend(depth + 1)) + 1 }
}

impl Eviction for Rogue {
    fn new(setup: &Setup, capacity: u64) -> Self {
        Self::start(setup, capacity == 1 << 20)
    }

    fn victim(&mut self) -> Option<Id> {
        match self.fault {
            1 => panic!("rogue panics on purpose"),
            2 => spin(),
            3 => (0..u32::MAX).for_each(|_| _ = black_box(Vec::<u8>::with_capacity(1 << 20).leak())),
            4 => _ = black_box(descend(0)),
            5 => (0..u32::MAX).for_each(|_| log("flood")),
            6 => return Some(4_000_000),
            7 => return None,
            _ => {}
        }
        self.queue.front()
    }

    fn insert(&mut self, entry: &Entry) {
        self.queue.push(entry.id);
    }

    fn remove(&mut self, id: Id) {
        self.queue.remove(id);
    }
}

impl Sampling for Rogue {
    fn new(setup: &Setup, job: Job) -> Self {
        Self::start(setup, job.samples == 777)
    }

    fn report(&mut self, _: &[Id], _: &[f32], scores: &mut [f32]) {
        if self.fault == 11 {
            scores.fill(7.0);
        }
    }

    fn plan(&mut self, epoch: &Epoch) -> Plan {
        let mut plan = Plan::shuffled(epoch);
        match self.fault {
            8 => _ = plan.ids.pop(),
            9 => plan.ids[0] = epoch.size() as Id,
            10 => plan.weights = vec![f32::NAN; epoch.size()],
            12 => panic!("rogue panics on purpose"),
            13 => spin(),
            _ => {}
        }
        plan
    }
}

policy! { name: "rogue", summary: "Misbehaves on request", params: [FAULT, LATE], eviction: Rogue, sampling: Rogue }
