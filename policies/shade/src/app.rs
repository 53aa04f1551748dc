//! Adaptive priority-aware prediction: a miss replaces the lowest-scored entry only if it scores higher.
//!
//! Two things outrank scores. An entry with planned uses stays while any other can go, which also lets
//! a job that pins another sampler work under this policy. An entry that nobody reads any more goes first.

use std::cmp::Reverse;

use awning_policy::{Entry, Eviction, Heap, Hint, Id, Setup};

use crate::idle::Idle;

pub(crate) struct App {
    /// Entries without planned uses, by score.
    scored: Heap<f32>,
    /// The others, the one needed last on top.
    planned: Heap<Reverse<u64>>,
    idle: Idle,
    capacity: u64,
    /// An unscored entry counts as the median, so a reader that reports nothing holds what it has.
    median: f32,
}

impl App {
    /// A plan that a dead job left behind protects nothing for ever, but a live one may be far ahead.
    fn abandoned(&self) -> Option<Id> {
        self.idle.abandoned(|id| self.planned.get(id).is_some())
    }
}

impl Eviction for App {
    fn new(_: &Setup, capacity: u64) -> Self {
        Self {
            scored: Heap::default(),
            planned: Heap::default(),
            idle: Idle::default(),
            capacity,
            median: crate::score(0.5),
        }
    }

    fn admit(&mut self, entry: &Entry, need: u64) -> bool {
        self.idle.miss(f64::from(entry.size) / self.capacity.max(1) as f64);
        if need == 0 || self.abandoned().is_some() {
            return true;
        }
        match (entry.hint.next_use, self.scored.peek()) {
            (Some(_), Some(_)) => true,
            (Some(due), None) => self.planned.peek().is_some_and(|(_, Reverse(last))| due < last),
            (None, Some((_, lowest))) => entry.hint.score.unwrap_or(self.median) > lowest,
            (None, None) => false,
        }
    }

    fn victim(&mut self) -> Option<Id> {
        self.abandoned().or(self.scored.peek().map(|(id, _)| id)).or(self.planned.peek().map(|(id, _)| id))
    }

    fn insert(&mut self, entry: &Entry) {
        self.idle.insert(entry.id);
        self.update(entry.id, entry.hint);
    }

    fn hit(&mut self, id: Id) {
        self.idle.hit(id);
    }

    fn update(&mut self, id: Id, hint: Hint) {
        if let Some(due) = hint.next_use {
            self.scored.remove(id);
            self.planned.set(id, Reverse(due));
        } else {
            self.planned.remove(id);
            self.scored.set(id, hint.score.unwrap_or(self.median));
        }
    }

    fn remove(&mut self, id: Id) {
        self.idle.remove(id);
        self.scored.remove(id);
        self.planned.remove(id);
    }
}

#[cfg(test)]
mod tests {
    use awning_policy::Rng;
    use awning_policy::testing::Cache;

    use super::*;

    fn cache_of(scores: &[(u64, f32)]) -> Cache<App> {
        let mut cache = Cache::new(2);
        scores.iter().for_each(|&(key, score)| cache.score(key, score));
        cache.read(1);
        cache.read(2);
        cache
    }

    /// The share of a full cache that each shuffled epoch over `keys` hits.
    fn epochs(cache: &mut Cache<App>, capacity: u64, keys: std::ops::Range<u64>, count: usize) -> Vec<f64> {
        let (mut rng, mut keys) = (Rng::new(keys.end), keys.collect::<Vec<_>>());
        let most = capacity.min(keys.len() as u64) as f64;
        let epoch = |_| {
            rng.shuffle(&mut keys);
            keys.iter().filter(|&&key| cache.read(key)).count() as f64 / most
        };
        (0..count).map(epoch).collect()
    }

    #[test]
    fn a_miss_replaces_the_lowest_score_only_if_it_is_higher() {
        let mut cache = cache_of(&[(1, 0.9), (2, 0.4), (3, 0.3), (4, 0.5)]);
        cache.read(3);
        assert!(!cache.contains(3));
        cache.read(4);
        assert!(cache.contains(1) && cache.contains(4));
    }

    #[test]
    fn planned_uses_outrank_scores_and_the_sooner_wins() {
        let mut cache = cache_of(&[(1, 0.9), (2, 0.1), (3, 0.0)]);
        cache.plan(2, &[50]);
        cache.plan(3, &[20]);
        cache.read(3);
        assert!(cache.contains(2) && cache.contains(3));
        cache.plan(4, &[90]);
        cache.plan(5, &[30]);
        cache.read(4);
        cache.read(5);
        assert!(cache.contains(3) && cache.contains(5));
    }

    #[test]
    fn without_scores_it_holds_a_dataset_and_follows_a_change() {
        for (capacity, first, second) in [
            (100, 500, 500),
            (600, 60_000, 60_000),
            (2000, 10_000, 3000),
            (2000, 4000, 40_000),
            (2000, 8000, 1500),
        ] {
            let mut cache = Cache::new(capacity);
            let before = epochs(&mut cache, capacity, 0..first, 5);
            assert!(before[1..].iter().all(|&share| share >= 0.9), "{capacity} of {first}: {before:?}");
            let after = epochs(&mut cache, capacity, first..first + second, 5);
            assert!(after[2..].iter().all(|&share| share >= 0.9), "{capacity} of {second}: {after:?}");
        }
    }

    #[test]
    fn no_shuffle_ends_so_that_it_passes_for_a_loop() {
        for size in 1200..1500 {
            let mut cache = Cache::new(240);
            epochs(&mut cache, 240, 0..size, 3);
            let after = epochs(&mut cache, 240, size..2 * size, 3);
            assert!(after[2] >= 0.8, "240 of {size}: {after:?}");
        }
    }

    #[test]
    fn a_loop_in_one_order_is_held_too_and_let_go() {
        for (capacity, size) in [(451, 2000), (1000, 1500), (200, 10_000)] {
            let mut cache = Cache::<App>::new(capacity);
            for keys in [0..size, size..2 * size] {
                let passes = [(); 8].map(|()| keys.clone().filter(|&key| cache.read(key)).count() as u64);
                assert!(
                    passes[5..].iter().all(|&hits| hits * 10 >= capacity * 9),
                    "{capacity} of {size}: {passes:?}"
                );
            }
        }
    }

    #[test]
    fn many_small_objects_give_way_to_a_few_large_ones() {
        let mut cache = Cache::new(20_000);
        epochs(&mut cache, 20_000, 0..25_000, 3);
        (0..2).for_each(|_| (0..25_000).for_each(|key| _ = cache.read(key)));
        let passes =
            [(); 6].map(|()| (1 << 20..(1 << 20) + 250).filter(|&key| cache.read_sized(key, 100)).count());
        assert!(passes[5] >= 170, "{passes:?}");
    }

    #[test]
    fn high_scores_do_not_hold_a_dataset_that_nobody_reads() {
        let mut cache = Cache::new(500);
        (0..2500).for_each(|key| cache.score(key, 1.0));
        epochs(&mut cache, 500, 0..2500, 3);
        assert!(epochs(&mut cache, 500, 5000..7500, 3)[2] >= 0.9);
    }
}
