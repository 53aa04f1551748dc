//! Priority-based adaptive data sampling: draw by score, and repeat the draws that are cached.

use awning_policy::{
    Epoch, GroupPlan, Grouping, Groups, Id, Job, Plan, Sample, Sampling, Setup, Weighted, pick, window,
};

use crate::{REPEATS, importance, score};

/// However large the cache, this share of an epoch is kept for uncached draws, so that none starves.
const UNCACHED_SHARE: f64 = 0.25;
/// A score that is not renewed loses this share of its distance from the median each epoch.
const AGEING: f32 = 0.2;
/// How many losses stand for all, when ranking those that an earlier policy left unscored.
const LOSS_PROBES: usize = 1024;

/// The window's share of the cache once losses are known. The hard samples have the rest.
const WINDOW: f64 = 0.25;

pub(crate) struct Pads {
    repeats: usize,
}

impl Sampling for Pads {
    fn new(setup: &Setup, _: Job) -> Self {
        Self { repeats: setup.get(&REPEATS) as usize }
    }

    fn report(&mut self, _: &[Id], _: &[f32], scores: &mut [f32]) {
        scores.iter_mut().for_each(|rank| *rank = score(*rank));
    }

    fn plan(&mut self, epoch: &Epoch) -> Plan {
        let size = epoch.size();
        let nothing_known = epoch.samples().all(|sample| sample.loss.is_none());
        if epoch.number == 0 || nothing_known || epoch.fit as usize >= size {
            return Plan::shuffled(epoch);
        }
        let mut rng = epoch.rng();
        let mut ids = weights(epoch).collect::<Weighted>().with_replacement(size, &mut rng);

        // Move the cached draws to the front. They are read first, since misses will evict them.
        let mut cached = 0;
        for at in 0..size {
            if epoch.sample(ids[at]).resident {
                ids.swap(cached, at);
                cached += 1;
            }
        }
        let reserved = (size - cached).min((size as f64 * UNCACHED_SHARE).ceil() as usize);
        let repeated = cached.saturating_mul(self.repeats).min(size - reserved);
        for at in cached..repeated {
            ids[at] = ids[at % cached];
        }
        rng.shuffle(&mut ids[..repeated]);
        Plan::new(ids)
    }
}

/// The cached draws are as for loose objects. The others come by group, in proportion to its mean weight.
impl Grouping for Pads {
    fn plan_groups(&mut self, groups: &Groups) -> GroupPlan {
        let (epoch, size) = (&groups.epoch, groups.samples() as usize);
        let fits = epoch.fit as usize >= size;
        if epoch.number == 0 || epoch.size() == 0 || fits {
            let mut plan = GroupPlan::streamed(groups);
            plan.keeps_samples = !fits;
            return plan;
        }
        let mut rng = epoch.rng();
        let weights: Vec<f32> = weights(epoch).collect();
        let mut cached = weights.iter().copied().collect::<Weighted>().with_replacement(size, &mut rng);
        cached.retain(|&id| epoch.sample(id).resident);
        let reserved = (size - cached.len()).min((size as f64 * UNCACHED_SHARE).ceil() as usize);
        let repeated = cached.len().saturating_mul(self.repeats).min(size - reserved);
        let mut listed: Vec<Id> = cached.iter().copied().cycle().take(repeated).collect();
        rng.shuffle(&mut listed);

        let mut left = (size - listed.len()) as u32;
        let mut waits = rng.clone();
        let chosen = pick(groups, left, &mut rng, |group| {
            let total: f32 = group.samples.clone().map(|id| weights[id as usize]).sum();
            -(1.0 - waits.unit()).ln() * group.samples.len() as f64 / f64::from(total)
        });
        let once_each = |id: Id| {
            let draws = left.min(groups.get(id).samples.len() as u32);
            left -= draws;
            (id, draws)
        };
        let visits: Vec<_> = chosen.into_iter().map(once_each).filter(|&(_, draws)| draws > 0).collect();
        let mut plan = GroupPlan::new(window(groups, &visits, WINDOW));
        plan.listed = listed;
        plan.keeps_samples = true;
        plan
    }
}

fn weights(epoch: &Epoch) -> impl Iterator<Item = f32> {
    let step = epoch.size().div_ceil(LOSS_PROBES);
    let mut probes: Vec<f32> = epoch.samples().filter_map(|sample| sample.loss).step_by(step).collect();
    probes.sort_unstable_by(f32::total_cmp);
    let (lowest, median, highest) = (importance(0.0), importance(0.5), importance(1.0));
    let weight = move |sample: Sample| {
        let known = match (sample.score, sample.loss) {
            (Some(score), _) => lowest + score * (highest - lowest),
            (None, Some(loss)) => {
                importance(probes.partition_point(|&probe| probe < loss) as f32 / probes.len() as f32)
            }
            (None, None) => return highest,
        };
        median + (known - median) * (1.0 - AGEING).powi(sample.age.map_or(0, |age| age as i32 - 1))
    };
    epoch.samples().map(weight)
}

#[cfg(test)]
mod tests {
    use awning_policy::testing::Trainer;

    use super::*;

    fn is_permutation(mut ids: Vec<Id>) -> bool {
        ids.sort_unstable();
        ids.iter().copied().eq(0..ids.len() as Id)
    }

    /// The share of cached draws in the second epoch, when the `fit` hardest of 10,000 are cached.
    fn cached_share(fit: u32, repeats: u32) -> f64 {
        let mut job = Trainer::<Pads>::new(&Setup::default().with(&REPEATS, repeats), 10_000, fit, None);
        assert!(is_permutation(job.train(|id| -(id as f32)).ids));
        job.set_resident(|id| id < fit);
        job.plan().ids.iter().filter(|&&id| id < fit).count() as f64 / 10_000.0
    }

    #[test]
    fn scores_follow_ranks_whatever_the_batch_size() {
        let mut job = Trainer::<Pads>::new(&Setup::default(), 10, 2, None);
        assert_eq!(job.report(&[0, 1, 2], &[900.0, -1.0, 0.2]), [1.0, 0.0, score(0.5)]);
        assert_eq!(job.report(&[3, 4], &[0.0, 0.0]), [score(0.5); 2]);
        assert_eq!(job.report(&[5], &[7.0]), [score(0.5)]);
    }

    #[test]
    fn cached_draws_are_favoured_and_repeated() {
        assert!((0.22..0.25).contains(&cached_share(2000, 1)));
        assert!((0.44..0.50).contains(&cached_share(2000, 2)));
    }

    #[test]
    fn a_quarter_of_the_epoch_stays_uncached() {
        assert_eq!(cached_share(5000, 4), 0.75);
    }

    #[test]
    fn data_that_fits_is_only_shuffled() {
        let mut job = Trainer::<Pads>::new(&Setup::default(), 500, 500, None);
        job.train(|id| id as f32);
        assert!(is_permutation(job.plan().ids));
    }
}
