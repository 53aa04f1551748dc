//! Lays the chosen samples' repeats out in time.
//!
//! Time is counted in entries: sample `i` enters at time `i` and has its last draw before `i + window`,
//! so no more than `window` samples are ever needed at once. Draws that fall past the epoch's end are
//! its forecast, and open the next epoch.

use awning_policy::{Epoch, GroupPlan, Grouping, Groups, Id, Job, Plan, Sampling, Setup, pick, window};

use crate::FETCH;
use crate::choose::Chooser;

/// The window's share of the cache. The rest is slack for loaders that read ahead.
const STAY: f64 = 0.9;
/// Repeats are about a window apart. Below this many minibatches, there are fewer of them.
const STEPS_APART: f64 = 4.0;
/// The same for groups, where a cache may hold only a few dozen large samples.
const GROUP_STEPS_APART: f64 = 1.0;
/// The window's share of the cache, for groups.
const GROUP_STAY: f64 = 0.8;
/// A run of known length fetches this much more in its first epoch, and as much less in its last.
/// Seeing every sample sooner leaves more epochs that can choose by loss.
const HASTE: f64 = 0.4;
/// From this share up, an epoch is simply shuffled.
const NEARLY_ALL: f64 = 0.9;
/// The weight left to the carried-over repeats of a sample that turned out to be an outlier.
const OUTLIER_WEIGHT: f32 = 0.2;

#[derive(Clone, Copy)]
struct Draw {
    time: f32,
    id: Id,
    weight: f32,
}

pub(crate) struct Window {
    fetch: f64,
    epochs: Option<u32>,
    chooser: Chooser,
    /// The forecast, and the epoch that it is for.
    carried: Vec<Draw>,
    next_epoch: u32,
}

impl Window {
    /// How many samples enter in this epoch.
    fn entries(&self, epoch: &Epoch, size: f64, window: f64, unseen: usize, steps_apart: f64) -> usize {
        let mut entries = self.fetch * size;
        if let Some(epochs) = self.epochs.filter(|&epochs| epoch.number < epochs) {
            let progress = if epochs > 1 { f64::from(epoch.number) / f64::from(epochs - 1) } else { 0.5 };
            entries *= 1.0 + HASTE.min(NEARLY_ALL / self.fetch - 1.0).max(0.0) * (1.0 - 2.0 * progress);
            entries = entries.max(unseen as f64 / f64::from(epochs - epoch.number));
        }
        let room = window.min(entries) / (steps_apart * f64::from(epoch.batch.max(1)));
        (entries / room.clamp(1e-9, 1.0)).ceil().min(size) as usize
    }
}

impl Sampling for Window {
    fn new(setup: &Setup, job: Job) -> Self {
        let chooser = Chooser::new(setup, job.samples);
        Self { fetch: setup.get(&FETCH), epochs: job.epochs, chooser, carried: Vec::new(), next_epoch: 0 }
    }

    fn report(&mut self, ids: &[Id], losses: &[f32], _: &mut [f32]) {
        self.chooser.report(ids, losses);
    }

    fn plan(&mut self, epoch: &Epoch) -> Plan {
        let size = epoch.size();
        let mut draws = std::mem::take(&mut self.carried);
        let follows = std::mem::replace(&mut self.next_epoch, epoch.number.wrapping_add(1)) == epoch.number;
        let window = STAY * f64::from(epoch.fit);
        let unseen = epoch.samples().filter(|sample| sample.age.is_none()).count();
        let entries = self.entries(epoch, size as f64, window, unseen, STEPS_APART);
        if epoch.fit as usize >= size || entries as f64 > NEARLY_ALL * size as f64 {
            (0..size as Id).for_each(|id| self.chooser.enter(id));
            return Plan::shuffled(epoch);
        }
        let window = window.min(entries as f64);
        // In a steady window each sample has half of its later repeats still to come.
        let is_last = self.epochs == Some(self.next_epoch);
        let forecast =
            if is_last { 0 } else { (window * (size as f64 / entries as f64 - 1.0) / 2.0) as usize };
        if !follows || draws.len() + entries > size + forecast {
            draws.clear();
        }

        let (mut rng, scale) = (epoch.rng(), self.chooser.scale(epoch));
        let mut busy = vec![false; size];
        for draw in &mut draws {
            busy[draw.id as usize] = true;
            if scale.is_outlier(&epoch.sample(draw.id)) {
                draw.weight *= OUTLIER_WEIGHT;
            }
        }
        let chosen = scale.choose(epoch, &busy, entries, &mut rng);
        let (wanted, count) = ((size + forecast - draws.len()) as u64, chosen.len() as u64);
        draws.reserve_exact(wanted as usize);
        for (at, &id) in (0..).zip(&chosen) {
            let (repeats, weight) =
                (wanted * (at + 1) / count - wanted * at / count, scale.weight(&epoch.sample(id)));
            // The jitter keeps one minibatch from coming round again as a whole.
            let delay =
                |repeat: u64| (repeat as f64 - 0.5 * rng.unit()).max(0.0) / (repeats - 1).max(1) as f64;
            let times = (0..repeats).map(delay).map(|delay| (at as f64 + window * delay) as f32);
            draws.extend(times.map(|time| Draw { time, id, weight }));
        }
        chosen.iter().for_each(|&id| self.chooser.enter(id));

        draws.sort_unstable_by(|one, other| one.time.total_cmp(&other.time));
        self.carried =
            draws[size..].iter().map(|&draw| Draw { time: draw.time - count as f32, ..draw }).collect();
        let mut plan = Plan::new(draws[..size].iter().map(|draw| draw.id).collect());
        plan.weights = draws[..size].iter().map(|draw| draw.weight).collect();
        plan.forecast = self.carried.iter().map(|draw| draw.id).collect();
        plan
    }
}

/// A group holds easy and hard samples alike, so losses play no part. The unseen enter first, then
/// those that another job is about to fetch, and then those away longest.
impl Grouping for Window {
    fn plan_groups(&mut self, groups: &Groups) -> GroupPlan {
        let (epoch, size) = (&groups.epoch, u64::from(groups.samples()));
        let unseen = groups.iter().filter(|group| group.age.is_none()).map(|group| group.samples.len()).sum();
        let stay = GROUP_STAY * f64::from(epoch.fit);
        let entries = self.entries(epoch, size as f64, stay, unseen, GROUP_STEPS_APART) as u64;
        let is_exact = u64::from(epoch.fit) >= size || entries as f64 > NEARLY_ALL * size as f64;
        let mut rng = epoch.rng();
        let mut ties = epoch.rng();
        let chosen = pick(groups, if is_exact { size } else { entries } as u32, &mut rng, |group| {
            ties.unit() - group.age.map_or(1e9, f64::from) - group.shared.map_or(0.0, |_| 1e6)
        });
        let total: u64 = chosen.iter().map(|&id| groups.get(id).samples.len() as u64).sum();
        let mut entered = 0;
        let share_of_draws = |id: Id| {
            let before = entered * size / total;
            entered += groups.get(id).samples.len() as u64;
            (id, (entered * size / total - before) as u32)
        };
        GroupPlan::new(window(
            groups,
            &chosen.into_iter().map(share_of_draws).collect::<Vec<_>>(),
            GROUP_STAY,
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use awning_policy::testing::Trainer;

    use super::*;

    fn run(samples: u32, fit: u32, epochs: u32, loss: impl Fn(Id) -> f32) -> Vec<Plan> {
        let mut job = Trainer::<Window>::new(&Setup::default(), samples, fit, Some(epochs));
        // An untrained model's first minibatch, with the losses of guessing.
        job.report(&[0; 32], &[loss(1); 32]);
        (0..epochs).map(|_| job.train(&loss)).collect()
    }

    fn distinct<'a>(plans: impl IntoIterator<Item = &'a Plan>) -> usize {
        plans.into_iter().flat_map(|plan| &plan.ids).collect::<HashSet<_>>().len()
    }

    #[test]
    fn a_cache_that_knows_the_plans_fetches_a_quarter_and_never_overflows() {
        let (mut cached, mut fetches) = (HashMap::<Id, usize>::new(), 0);
        for plan in run(10_000, 1000, 10, |id| (id % 7) as f32 / 4.0) {
            let mut uses = HashMap::<Id, usize>::new();
            plan.ids.iter().chain(&plan.forecast).for_each(|&id| *uses.entry(id).or_default() += 1);
            cached.iter_mut().for_each(|(id, left)| *left = uses[id]);
            for id in plan.ids {
                let left = cached.entry(id).or_insert_with(|| {
                    fetches += 1;
                    uses[&id]
                });
                *left -= 1;
                if *left == 0 {
                    cached.remove(&id);
                }
                assert!(cached.len() <= 1000);
            }
        }
        assert!((24_900..=25_010).contains(&fetches), "{fetches}");
    }

    #[test]
    fn by_group_it_fetches_a_quarter_and_sees_every_group_in_four_epochs() {
        let mut job =
            awning_policy::testing::GroupTrainer::<Window>::new(&Setup::default(), &[100; 400], 4000, None);
        let plans = [(); 4].map(|()| job.plan());
        assert!(
            plans.iter().all(|plan| plan.visits.len() == 100 && plan.visits.iter().all(|it| it.draws == 400))
        );
        assert_eq!(
            plans.iter().flat_map(|plan| &plan.visits).map(|it| it.group).collect::<HashSet<_>>().len(),
            400
        );
    }

    #[test]
    fn a_short_run_still_sees_every_sample() {
        for epochs in 1..5 {
            assert_eq!(distinct(&run(5000, 500, epochs, |_| 1.0)), 5000, "{epochs} epochs");
        }
    }

    #[test]
    fn data_that_fits_or_a_tiny_cache_gives_a_plain_shuffle() {
        for fit in [5000, 20, 0] {
            assert_eq!(distinct(&run(5000, fit, 10, |_| 1.0)[..1]), 5000, "room for {fit}");
        }
    }

    #[test]
    fn hard_samples_return_more_often_and_outliers_less() {
        let plans =
            run(10_000, 1000, 10, |id| [9.0, 2.0, 2.0, 2.0].get(id as usize % 10).map_or(0.1, |&loss| loss));
        let draws = |kind| plans[5..].iter().flat_map(|plan| &plan.ids).filter(|&id| id % 10 == kind).count();
        assert!(draws(1) > 2 * draws(9) && draws(9) > draws(0), "{:?}", [0, 1, 9].map(draws));
    }

    #[test]
    fn the_scale_of_the_losses_changes_no_plan() {
        let plans = |scale: f32| {
            let plans =
                run(5000, 500, 8, |id| scale * if id % 10 == 0 { 9.0 } else { (id % 7) as f32 / 4.0 });
            plans.into_iter().map(|plan| (plan.ids, plan.weights)).collect::<Vec<_>>()
        };
        assert!(plans(1.0) == plans(1024.0) && plans(1.0) == plans(1.0 / 65_536.0));
        assert!(plans(1.0) != plans(0.0));
    }

    #[test]
    fn odd_losses_and_sizes_keep_plans_valid() {
        for (samples, fit) in [(1, 0), (3, 1), (700, 650), (2000, 150)] {
            for loss in [0.0, -5.0, f32::MAX] {
                assert_eq!(distinct(&run(samples, fit, 6, |id| loss * (id % 2) as f32)), samples as usize);
            }
        }
    }

    #[test]
    fn it_follows_another_jobs_fetches() {
        let mut job = Trainer::<Window>::new(&Setup::default(), 10_000, 1000, None);
        job.set_shared(|id| (id < 2500).then_some(id));
        let ids = job.plan().ids;
        assert!(ids.iter().filter(|&&id| id < 2500).count() > 8000);
        assert!(ids[..100].iter().all(|&id| id < 200));
    }
}
