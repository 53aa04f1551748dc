//! Spaces the repeats. Each lane follows the fresh draws through the order, one gap behind the lane before it.
//!
//! No lane passes a place twice, so a sample has at most one draw in each. The gap starts small, since only
//! what was read after repeats began is sure to be cached, and it widens as far as the cache allows.

use awning_policy::{Repeat, Stretch};

/// The share of the cache that the lanes span. A window of groups needs most of it for itself.
const SPAN: f64 = 0.5;
const SPAN_BY_GROUP: f64 = 0.08;
const FIRST_GAP: f64 = 64.0;
/// The places by which the gap widens for each fresh draw. That slows the lanes, so it takes lanes to spare.
const WIDENING: (f64, f64) = (0.02, 0.25);

pub(crate) struct Lanes {
    /// Where each lane stands.
    places: Vec<u32>,
    gap: f64,
    /// The place at which the next stretch begins, while repeats go on.
    next: Option<u32>,
}

impl Lanes {
    pub(crate) fn new(count: u32) -> Self {
        Self { places: vec![0; count as usize], gap: 0.0, next: None }
    }

    /// Repeats that come as near to `rate` draws for each fresh one as the lanes allow.
    pub(crate) fn lay_out(&mut self, stretch: &Stretch, rate: f64) -> Vec<Repeat> {
        let count = self.places.len() as f64;
        let widest = if stretch.by_group { SPAN_BY_GROUP } else { SPAN } * f64::from(stretch.fit) / count;
        // A repeat within one training step would add nothing.
        if rate <= 1.0 || widest * rate < f64::from(stretch.batch) {
            self.next = None;
            return Vec::new();
        }
        if self.next != Some(stretch.place) {
            self.places.fill(stretch.place);
            self.gap = FIRST_GAP.max(f64::from(stretch.batch) / rate);
        }
        let spare = (count + 1.0 - rate) / (count * (count + 1.0));
        let gap =
            |fresh: u32| (self.gap + spare.clamp(WIDENING.0, WIDENING.1) * f64::from(fresh)).min(widest);
        let ends = |fresh: u32| {
            let behind = move |lane: u32| (f64::from(lane) * gap(fresh)) as u32;
            let end = move |(lane, &place): (u32, &u32)| {
                (stretch.place + fresh).saturating_sub(behind(lane)).max(place)
            };
            (1..).zip(&self.places).map(end)
        };
        let fills = |fresh: u32| {
            let passed: u64 = ends(fresh).zip(&self.places).map(|(end, place)| u64::from(end - place)).sum();
            u64::from(fresh) + passed >= stretch.draws.into()
        };
        let fresh = least(((f64::from(stretch.draws) / rate).ceil() as u32).max(1), stretch.draws, fills);

        let mut left = stretch.draws - fresh;
        let mut repeats = Vec::new();
        for (end, &first) in ends(fresh).zip(&self.places) {
            let draws = left.min(end - first);
            left -= draws;
            if draws > 0 {
                repeats.push(Repeat { first, count: end - first, draws });
            }
        }
        (self.places, self.gap) = (ends(fresh).collect(), gap(fresh));
        self.next = Some(stretch.place + fresh);
        repeats
    }
}

/// The least number from `low` on that is enough, where `high` is.
fn least(mut low: u32, mut high: u32, is_enough: impl Fn(u32) -> bool) -> u32 {
    while low < high {
        let middle = low + (high - low) / 2;
        if is_enough(middle) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    high
}

#[test]
fn repeats_are_even_stay_within_the_cache_and_reach_the_rate() {
    let mut rng = awning_policy::Rng::new(1);
    for rate in [1.3, 2.5, 4.0] {
        let mut lanes = Lanes::new(3);
        let mut stretch = Stretch::default();
        stretch.fit = 6000;
        stretch.batch = 64;
        let mut total = 0;
        for _ in 0..300 {
            stretch.draws = 1 + rng.below(3000);
            let before = lanes.places.clone();
            let repeats = lanes.lay_out(&stretch, rate);
            let end = stretch.place + stretch.draws - repeats.iter().map(|it| it.draws).sum::<u32>();
            for (repeat, before) in repeats.iter().zip(before) {
                assert!(
                    repeat.first >= before && repeat.first <= stretch.place && repeat.draws <= repeat.count
                );
                assert!((64..=3000).contains(&(end - repeat.first - repeat.count)));
            }
            assert!(end > stretch.place && (end < 50_000 || rate == 4.0 || repeats.len() <= rate as usize));
            stretch.place = end;
            total += stretch.draws;
        }
        assert!((0.95 * rate..=rate).contains(&(f64::from(total) / f64::from(stretch.place))));
    }
}
