//! A frozen epoch, and how it is dealt to ranks.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use awning_core::policy::{Draws, SampleId};

use crate::runs::Cursor;
use crate::{Dealing, Runs, Stretch, Stretches};

/// Who made a plan that a trainer brought.
pub const INSTALLED: &str = "installed";

/// An epoch is its listed draws, and then those of its runs. In a paced plan they are only the order that its
/// stretches draw from.
pub struct Plan {
    pub epoch: u32,
    /// Who made it.
    pub policy: String,
    /// The share of the samples that its order holds.
    pub(crate) distinct: f64,
    /// The listed draws, and then any forecast.
    pub draws: Draws,
    pub listed: usize,
    pub runs: Runs,
    /// Given if it is paced.
    pub stretches: Option<Stretches>,
    /// Given if the draws of its runs are reordered for ranks on several machines.
    pub dealing: Option<Dealing>,
    /// How far into the order the epoch is expected to come. Runs count whole as soon as they enter.
    pub(crate) reach: AtomicU32,
}

/// Which draws are dealt, and to how many ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deal {
    pub start: u32,
    pub world: u32,
}

impl Deal {
    pub const WHOLE: Self = Self { start: 0, world: 1 };
}

/// One rank's part of a plan.
pub struct Share {
    pub ids: Vec<SampleId>,
    pub weights: Vec<f32>,
    /// How many of the last draws only make up the count.
    pub padding: usize,
}

impl Plan {
    /// Checks the draws for a job of `samples`. The error completes "the plan ...".
    pub fn new(
        epoch: u32,
        policy: String,
        samples: usize,
        draws: Draws,
        listed: usize,
        runs: Runs,
    ) -> Result<Self, String> {
        let Draws { ids, weights } = &draws;
        if !(listed..=2 * listed).contains(&ids.len()) {
            return Err(format!("has {} draws, but the job has {samples} samples", ids.len()));
        }
        if !(1..u64::from(u32::MAX) + 1).contains(&(ids.len() as u64 + u64::from(runs.draws()))) {
            return Err("must have from 1 to 2^32 - 1 draws".into());
        }
        let last_of_runs = runs.runs().iter().map(|run| u64::from(run.first) + u64::from(run.count) - 1);
        if let Some(id) =
            ids.iter().map(|&id| u64::from(id)).chain(last_of_runs).find(|&id| id >= samples as u64)
        {
            return Err(format!("draws id {id}, but the job's ids end at {}", samples - 1));
        }
        if !weights.is_empty() && (weights.len() != listed || !runs.is_empty()) {
            return Err(format!("has {} weights for {listed} draws", weights.len()));
        }
        if let Some(weight) = weights.iter().find(|weight| !weight.is_finite() || **weight <= 0.0) {
            return Err(format!("has the weight {weight}, but weights are finite and above 0"));
        }
        let distinct = count_distinct(&ids[..listed], &runs, samples) as f64 / samples as f64;
        let mut plan = Self { distinct, ..Self::exact(epoch, policy, draws, listed, runs) };
        plan.scale_weights();
        Ok(plan)
    }

    pub(crate) fn exact(epoch: u32, policy: String, draws: Draws, listed: usize, runs: Runs) -> Self {
        Self {
            epoch,
            policy,
            distinct: 1.0,
            draws,
            listed,
            runs,
            stretches: None,
            dealing: None,
            reach: u32::MAX.into(),
        }
    }

    /// Makes it a paced plan, of which these stretches have been handed out.
    pub fn paced(mut self, stretches: Vec<Stretch>) -> Result<Self, String> {
        self.stretches = Some(Stretches::new(self.size() as u32));
        stretches.into_iter().try_for_each(|stretch| self.push(stretch))?;
        Ok(self)
    }

    pub fn dealt(self, dealing: Dealing) -> Result<Self, String> {
        if !dealing.is_sound() || self.runs.is_empty() {
            return Err("is damaged".into());
        }
        Ok(Self { dealing: Some(dealing), ..self })
    }

    /// The positions whose draws are reordered together with this one's. It has been made.
    pub(crate) fn window(&self, position: usize) -> Range<usize> {
        let Some(dealing) = self.dealing.as_ref().filter(|_| position >= self.listed) else {
            return position..position + 1;
        };
        let all = self.stretches.as_ref().map_or(0..self.size(), |it| it.around(position));
        dealing.window(position, all.start.max(self.listed)..all.end)
    }

    pub fn push(&self, stretch: Stretch) -> Result<(), String> {
        let stretches = self.stretches.as_ref().ok_or("has no stretches")?;
        stretches.push(stretch)?;
        let place = stretches.place_at(self.size() as u32);
        let reach = match place.checked_sub(self.listed as u32).filter(|_| !self.runs.is_empty()) {
            Some(place) => self.listed as u32 + self.runs.draws_entered_before(self.runs.round_at(place) + 1),
            None => place,
        };
        self.reach.store(reach, Relaxed);
        Ok(())
    }

    pub(crate) fn reach(&self) -> u32 {
        self.reach.load(Relaxed)
    }

    /// How many of its draws are fixed.
    pub fn made(&self) -> usize {
        self.stretches.as_ref().map_or(self.size(), |stretches| stretches.end().0 as usize)
    }

    /// The share of the samples that it draws. A paced plan is judged by what has been handed out.
    pub fn distinct(&self) -> f64 {
        match self.stretches.as_ref().map(Stretches::end) {
            Some((draws @ 1.., fresh)) => self.distinct * f64::from(fresh) / f64::from(draws),
            _ => self.distinct,
        }
    }

    /// Weights that already average 1 keep their bits, so a plan that is installed again is the same.
    fn scale_weights(&mut self) {
        let weights = &mut self.draws.weights;
        let mean = weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() / self.listed as f64;
        if (mean - 1.0).abs() > 1e-5 {
            weights
                .iter_mut()
                .for_each(|weight| *weight = ((f64::from(*weight) / mean) as f32).max(f32::MIN_POSITIVE));
        }
        if weights.iter().all(|&weight| weight == 1.0) {
            *weights = Vec::new();
        }
    }

    /// An exact permutation that depends only on the seed and the epoch.
    pub(crate) fn uniform(epoch: u32, policy: String, size: usize, seed: u64) -> Self {
        let mix = |number: u64| fastrand::Rng::with_seed(number).u64(..);
        let mut ids: Vec<SampleId> = (0..size as SampleId).collect();
        fastrand::Rng::with_seed(mix(seed) ^ mix(!u64::from(epoch))).shuffle(&mut ids);
        let draws = Draws { ids, weights: Vec::new() };
        Self::exact(epoch, policy, draws, size, Runs::default())
    }

    /// The same for a job that is too large to list.
    pub(crate) fn uniform_unlisted(epoch: u32, policy: String, samples: u32, seed: u64) -> Self {
        Self::exact(epoch, policy, Draws::default(), 0, Runs::shuffle(seed, samples))
    }

    /// The count of its draws.
    pub fn size(&self) -> usize {
        self.listed + self.runs.draws() as usize
    }

    /// The share of its draws that repeat one of the job's `samples`.
    pub fn repeats(&self, samples: usize) -> f64 {
        1.0 - (self.distinct() * samples as f64).round() / self.size() as f64
    }

    pub(crate) fn listed(&self) -> &[SampleId] {
        &self.draws.ids[..self.listed]
    }

    pub(crate) fn same_draws(&self, other: &Self) -> bool {
        self.listed() == other.listed()
            && self.draws.weights == other.draws.weights
            && self.runs == other.runs
            && self.dealing == other.dealing
            && self.stretches.is_some() == other.stretches.is_some()
    }

    /// At most `most` of the draws `start + rank`, `start + rank + world` and so on. Every rank gets the
    /// same count; one that runs past the end wraps round to the plan's first draws. All have been made.
    pub fn share(&self, deal: Deal, rank: u32, most: usize) -> Share {
        let (start, world, size) = (deal.start as usize, deal.world as usize, self.size());
        let count = size.saturating_sub(start).div_ceil(world).min(most);
        let positions = || (0..count).map(|step| start + rank as usize + step * world);
        let (ids, weights) = self.draws_at(positions().map(|at| at % size));
        Share { ids, weights, padding: usize::from(positions().next_back().is_some_and(|at| at >= size)) }
    }

    pub(crate) fn ids(&self, positions: Range<usize>) -> Vec<SampleId> {
        self.draws_at(positions).0
    }

    fn draws_at(&self, positions: impl Iterator<Item = usize>) -> (Vec<SampleId>, Vec<f32>) {
        let mut cursor = self.runs.cursor();
        let Some(dealing) = &self.dealing else { return self.as_ordered(positions, &mut cursor) };
        let mut window = 0..0;
        let mut ids = Vec::new();
        let draw = |position| {
            if !window.contains(&position) {
                window = self.window(position);
                ids = self.as_ordered(window.clone(), &mut cursor).0;
                dealing.arrange(&mut ids, window.start);
            }
            (ids[position - window.start], 1.0)
        };
        positions.map(draw).unzip()
    }

    fn as_ordered(
        &self,
        positions: impl Iterator<Item = usize>,
        cursor: &mut Cursor<'_>,
    ) -> (Vec<SampleId>, Vec<f32>) {
        let mut draw = |place: usize| match place.checked_sub(self.listed) {
            Some(place) => (cursor.at(place as u32), 1.0),
            None => (self.draws.ids[place], self.draws.weights.get(place).map_or(1.0, |&it| it)),
        };
        let Some(stretches) = &self.stretches else { return positions.map(draw).unzip() };
        // The cursor is quick only if the places ascend.
        let mut places: Vec<_> = stretches.places(positions).into_iter().zip(0..).collect();
        places.sort_unstable();
        let mut draws = vec![(0, 1.0); places.len()];
        places.into_iter().for_each(|(place, at): (_, usize)| draws[at] = draw(place));
        draws.into_iter().unzip()
    }
}

/// A run that leaves some of its samples out is taken to draw its first ones.
fn count_distinct(listed: &[SampleId], runs: &Runs, samples: usize) -> usize {
    if runs.is_empty() && listed.len() >= samples / 8 {
        let mut drawn = vec![false; samples];
        listed.iter().for_each(|&id| drawn[id as usize] = true);
        return drawn.iter().filter(|&&drawn| drawn).count();
    }
    let of_runs = runs.runs().iter().map(|run| (run.first, run.first + run.count.min(run.draws)));
    let mut ranges: Vec<_> = listed.iter().map(|&id| (id, id + 1)).chain(of_runs).collect();
    ranges.sort_unstable();
    let mut covered = 0;
    let mut reach = 0;
    for (start, end) in ranges {
        covered += end.saturating_sub(start.max(reach)) as usize;
        reach = reach.max(end);
    }
    covered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_equal_and_hold_each_remaining_draw_once() {
        let plan = Plan::uniform(0, String::new(), 1001, 0);
        for (start, world, count) in [(0, 4, 251), (600, 3, 134), (1000, 8, 1), (1001, 2, 0)] {
            let shares: Vec<_> =
                (0..world).map(|rank| plan.share(Deal { start, world }, rank, usize::MAX)).collect();
            assert!(shares.iter().all(|share| share.ids.len() == count));
            let steps = (0..count).flat_map(|step| shares.iter().map(move |share| (step, share)));
            let real = steps
                .filter(|(step, share)| step + share.padding < count)
                .map(|(step, share)| share.ids[step]);
            assert_eq!(real.collect::<Vec<_>>(), plan.listed()[start as usize..]);
        }
    }

    #[test]
    fn pieces_make_up_the_share_and_a_saved_plan_deals_the_same() {
        let draws = Draws { ids: vec![9, 9, 4], weights: Vec::new() };
        let plan = Plan::new(0, String::new(), 1000, draws, 3, Runs::shuffle(5, 1000)).unwrap();
        let restored = Plan::restore(0, 1000, &plan.save()).unwrap();
        let whole = plan.share(Deal { start: 1, world: 4 }, 3, usize::MAX);
        let pieces: Vec<_> =
            (1..1100).step_by(40).map(|start| restored.share(Deal { start, world: 4 }, 3, 10)).collect();
        assert_eq!(pieces.iter().flat_map(|piece| piece.ids.clone()).collect::<Vec<_>>(), whole.ids);
        assert_eq!((pieces.iter().map(|piece| piece.padding).sum::<usize>(), whole.padding), (1, 1));
    }

    #[test]
    fn wrong_draws_are_refused_and_weights_average_one() {
        let plan = |ids: &[u32], weights: &[f32]| {
            let draws = Draws { ids: ids.to_vec(), weights: weights.to_vec() };
            Plan::new(0, String::new(), 2, draws, ids.len(), Runs::default())
        };
        assert_eq!(
            plan(&[1, 1], &[1.0, 3.0]).map(|plan| (plan.distinct, plan.draws.weights)),
            Ok((0.5, vec![0.5, 1.5]))
        );
        for wrong in
            [plan(&[], &[]), plan(&[0, 2], &[]), plan(&[0, 1], &[1.0]), plan(&[0, 1], &[1.0, f32::NAN])]
        {
            assert!(wrong.is_err());
        }
    }
}
