//! A small host for native tests. It panics where the proxy would count a fault.

use std::collections::HashMap;

use crate::eviction::Driver;
use crate::{
    Entry, Epoch, Eviction, GroupPlan, Grouping, Groups, Hint, Id, Job, Plan, Sampling, Setup, sampling,
};

/// A cache that holds no bytes, run by an [`Eviction`].
pub struct Cache<E> {
    driver: Driver<E>,
    room: u64,
    ids: HashMap<u64, Id>,
    entries: HashMap<Id, Entry>,
    spare_ids: Vec<Id>,
    hints: HashMap<u64, Hint>,
}

impl<E: Eviction> Cache<E> {
    /// An empty cache of `capacity` bytes, with default parameters.
    pub fn new(capacity: u64) -> Self {
        Self::with_setup(&Setup::default(), capacity)
    }

    /// An empty cache of `capacity` bytes.
    pub fn with_setup(setup: &Setup, capacity: u64) -> Self {
        let (ids, entries, spare_ids, hints) = Default::default();
        Self { driver: Driver::new(setup, capacity), room: capacity, ids, entries, spare_ids, hints }
    }

    /// Reads an object of one byte, and says whether it was a hit.
    pub fn read(&mut self, key: u64) -> bool {
        self.read_sized(key, 1)
    }

    /// Reads an object of `size` bytes, at least 1, and says whether it was a hit.
    pub fn read_sized(&mut self, key: u64, size: u32) -> bool {
        if let Some(&id) = self.ids.get(&key) {
            self.driver.policy.hit(id);
            return true;
        }
        let id = self.spare_ids.pop().unwrap_or(self.entries.len() as Id);
        let entry = Entry { id, key, size, hint: self.hints.get(&key).copied().unwrap_or_default() };
        let Some(victims) = self.driver.offer(&entry, u64::from(size).saturating_sub(self.room)) else {
            self.spare_ids.push(id);
            return false;
        };
        victims.into_iter().for_each(|victim| self.forget(victim));
        self.room = self.room.checked_sub(size.into()).expect("the victims free too little");
        self.ids.insert(key, id);
        self.entries.insert(id, entry);
        false
    }

    /// Whether the object is cached.
    pub fn contains(&self, key: u64) -> bool {
        self.ids.contains_key(&key)
    }

    /// Removes an object, as a write does.
    pub fn invalidate(&mut self, key: u64) {
        if let Some(&id) = self.ids.get(&key) {
            self.driver.remove(id);
            self.forget(id);
        }
    }

    /// Gives an object a score, cached or not.
    pub fn score(&mut self, key: u64, score: f32) {
        self.change(key, |hint| hint.score = Some(score));
    }

    /// Says when the object's planned reads are due, soonest first.
    pub fn plan(&mut self, key: u64, uses: &[u64]) {
        self.change(key, |hint| (hint.uses, hint.next_use) = (uses.len() as u32, uses.first().copied()));
    }

    fn change(&mut self, key: u64, change: impl FnOnce(&mut Hint)) {
        let hint = self.hints.entry(key).or_default();
        change(hint);
        if let Some(&id) = self.ids.get(&key) {
            self.driver.policy.update(id, *hint);
        }
    }

    fn forget(&mut self, id: Id) {
        let entry = self.entries.remove(&id).unwrap_or_else(|| panic!("victim {id} is not cached"));
        self.ids.remove(&entry.key);
        self.room += u64::from(entry.size);
        self.spare_ids.push(id);
    }
}

/// A training job, run by a [`Sampling`]. A step has 32 draws.
pub struct Trainer<S> {
    sampler: S,
    epoch: Epoch,
}

impl<S: Sampling> Trainer<S> {
    /// A job of `samples`, of which `fit` fit in the cache, that runs for `epochs`.
    pub fn new(setup: &Setup, samples: u32, fit: u32, epochs: Option<u32>) -> Self {
        let size = samples as usize;
        let epoch = Epoch {
            fit,
            batch: 32,
            seed: setup.seed,
            losses: vec![f32::NAN; size],
            scores: vec![f32::NAN; size],
            draws: vec![0; size],
            ages: vec![0; size],
            resident: vec![0; size],
            ..Epoch::default()
        };
        Self { sampler: S::new(setup, Job { samples, epochs }), epoch }
    }

    /// Says which samples are cached.
    pub fn set_resident(&mut self, resident: impl Fn(Id) -> bool) {
        (0..).zip(&mut self.epoch.resident).for_each(|(id, flag)| *flag = resident(id).into());
    }

    /// Says in how many draws another job reads each sample.
    pub fn set_shared(&mut self, due: impl Fn(Id) -> Option<u32>) {
        self.epoch.shared = (0..self.epoch.size() as Id).map(|id| due(id).map_or(0, |due| due + 1)).collect();
    }

    /// Reports one minibatch, and returns its scores.
    pub fn report(&mut self, ids: &[Id], losses: &[f32]) -> Vec<f32> {
        let mut scores = vec![0.0; ids.len()];
        sampling::report(&mut self.sampler, ids, losses, &mut scores);
        for ((&id, &loss), &score) in ids.iter().zip(losses).zip(&scores) {
            assert!((0.0..=1.0).contains(&score), "the score {score} is not from 0 to 1");
            (self.epoch.losses[id as usize], self.epoch.scores[id as usize]) = (loss, score);
        }
        scores
    }

    /// Plans the next epoch.
    pub fn plan(&mut self) -> Plan {
        let plan = self.sampler.plan(&self.epoch);
        let epoch = &mut self.epoch;
        assert_eq!(plan.ids.len(), epoch.size(), "a plan has as many draws as there are samples");
        assert!(plan.forecast.len() <= plan.ids.len(), "the forecast is longer than the plan");
        assert!(plan.weights.is_empty() || plan.weights.len() == plan.ids.len(), "one weight per draw");
        assert!(plan.weights.iter().all(|weight| weight.is_finite() && *weight > 0.0), "weights are above 0");
        epoch.ages.iter_mut().filter(|age| **age > 0).for_each(|age| *age += 1);
        for &id in &plan.ids {
            assert!((id as usize) < epoch.size(), "the id {id} is outside the job");
            epoch.draws[id as usize] = epoch.draws[id as usize].saturating_add(1);
            epoch.ages[id as usize] = 1;
        }
        epoch.number += 1;
        plan
    }

    /// Plans the next epoch and reports each of its minibatches, with the losses that `loss` gives.
    pub fn train(&mut self, loss: impl Fn(Id) -> f32) -> Plan {
        let plan = self.plan();
        for ids in plan.ids.chunks(self.epoch.batch as usize) {
            self.report(ids, &ids.iter().map(|&id| loss(id)).collect::<Vec<_>>());
        }
        plan
    }
}

/// A job in shards that reports nothing, run by a [`Grouping`]. Each sample costs one byte.
pub struct GroupTrainer<S> {
    sampler: S,
    groups: Groups,
}

impl<S: Grouping> GroupTrainer<S> {
    /// A job with groups of these many samples, and `room` bytes of cache, that runs for `epochs`.
    pub fn new(setup: &Setup, counts: &[u32], room: u64, epochs: Option<u32>) -> Self {
        let mut groups = Groups::default();
        counts.iter().for_each(|&count| groups.push(count, count, 0, false, false));
        groups.room = room;
        groups.epoch = Epoch { fit: groups.fit(), batch: 32, seed: setup.seed, ..Epoch::default() };
        Self { sampler: S::new(setup, Job { samples: groups.samples(), epochs }), groups }
    }

    /// Says in how many draws another job is in the middle of each group.
    pub fn set_shared(&mut self, due: impl Fn(Id) -> Option<u32>) {
        self.groups.shared = self.groups.iter().map(|group| due(group.id).map_or(0, |due| due + 1)).collect();
    }

    /// Says which groups are cached.
    pub fn set_resident(&mut self, resident: impl Fn(Id) -> bool) {
        (0..).zip(&mut self.groups.facts).for_each(|(id, group)| group.resident = resident(id));
    }

    /// Plans the next epoch.
    pub fn plan(&mut self) -> GroupPlan {
        let plan = self.sampler.plan_groups(&self.groups);
        let draws = plan.listed.len() as u64 + plan.visits.iter().map(|it| u64::from(it.draws)).sum::<u64>();
        assert_eq!(draws, self.groups.samples().into(), "a plan has as many draws as there are samples");
        assert!(plan.visits.iter().all(|it| it.draws > 0 && it.stay > 0), "a visit has draws, and a round");
        self.groups.facts.iter_mut().filter(|group| group.age > 0).for_each(|group| group.age += 1);
        plan.visits.iter().for_each(|visit| self.groups.facts[visit.group as usize].age = 1);
        self.groups.epoch.number += 1;
        plan
    }
}
